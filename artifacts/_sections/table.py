"""The sections of a bundle, in the order in which they are captured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    """`module` has `capture(scene) -> Captured`; it is imported only when its turn comes."""

    name: str
    module: str
    needs_torch: bool = False


# These only look. They are on disk before any of the user's code runs again.
OBSERVING = (
    Section("rng", ".rng_state"),
    Section("config", ".config"),
    Section("failure", ".failure.section"),
    Section("output", ".output"),
    Section("start", ".start"),
    Section("steps", ".steps", needs_torch=True),
    Section("git", ".git"),
    Section("source", ".source.section"),
    Section("model", ".model", needs_torch=True),
    Section("parameters", ".parameters.section"),
    Section("clues", ".clues.section", needs_torch=True),
    Section("metrics", ".metrics"),
    Section("attachments", ".attachments"),
    Section("packages", ".packages"),
    Section("environment", ".environment.section"),
    Section("lock", ".lock"),
)
RUNNING = (
    Section("rerun", ".playback.section", needs_torch=True),
    Section("graphs", ".graphs.section"),
)
