"""`artifacts restore`: rebuild a run's working folder, and say what is still needed to run it."""

import argparse
import signal

from .._containment import say
from .._restore.outcome import Outcome
from .._restore.restoring import restore
from .._storage.bundle_data import BundleData
from .._storage.locate import locate
from .._values.text import listed, one_line, plural
from .printing import emit, note_edits, say_warnings

INCOMPLETE = 1
INTERRUPTED = 130
_MOST_ENTRIES = 100


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", help="a bundle folder, a zip, a number or an output directory")
    add("directory", metavar="DIR", help="a new or empty folder")
    add(
        "--repo",
        metavar="SOURCE",
        help="the path or URL of a git repository that has the run's commit, to start from that",
    )
    parser.epilog = "Exits 1 if some of the run's source, or a stored config, is not in place."


def run(args: argparse.Namespace) -> int:
    reader = locate(args.bundle)
    note_edits(reader)
    # So that the folder is cleared away after a `kill` too.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcome = restore(BundleData(reader), args.directory, args.repo)
    except KeyboardInterrupt:
        say("artifacts: interrupted; nothing was restored")
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, handler)
    say_warnings(reader)
    emit(_account(outcome))
    return INCOMPLETE if outcome.is_incomplete else 0


def _account(outcome: Outcome) -> str:
    lists = {
        "Not restored:": outcome.not_restored,
        "Data files still needed:": outcome.needed,
        "From the Hugging Face Hub:": outcome.hub,
        "Redacted values to fill in:": outcome.redacted,
        "Environment variables that the files look up, and the bundle lacks:": outcome.variables,
        "Paths into the old folder, changed to lead into this one:": outcome.moved_paths,
        "Paths of the run's machine, which you may have to change:": outcome.old_paths,
        "Left out of the requirements, for you to install if you need them:": outcome.not_installed,
        "Notes:": outcome.notes,
    }
    blocks = [[one_line(_summary(outcome))]]
    for heading, entries in lists.items():
        shown = [f"  - {one_line(entry)}" for entry in entries[:_MOST_ENTRIES]]
        more = [f"  and {len(entries) - len(shown):,} more"] if len(entries) > len(shown) else []
        blocks += [[heading, *shown, *more]] if shown else []
    if outcome.commands:
        heading = "These run what the bundle names, so use them only if you trust it:"
        blocks.append([heading, *(f"  {command}" for command in outcome.commands)])
    return "\n\n".join(map("\n".join, blocks))


def _summary(outcome: Outcome) -> str:
    parts = [f"commit {outcome.commit[:12]}"] if outcome.commit else []
    if outcome.patched:
        parts.append(f"the changes to {plural(len(outcome.patched), 'file')}")
    nouns = {"source": "source file", "config": "config"}
    parts += [plural(count, nouns[kind]) for kind, count in outcome.restored.items()]
    text = f"Restored {listed(parts) or 'nothing'} in {outcome.folder}."
    if outcome.project != ".":
        text += f" The run reached above its project, which is {outcome.project}/ in there."
    return text
