"""The product's fixed limits on waiting, which a busy machine could reach in any test."""

# Each is raised to TIME_BUDGET, in forks too. A test of one sets it back to something short.
LIMITS = (
    "artifacts._export.stages._SECONDS_AFTER_SIGTERM",
    "artifacts._export.venue._SECONDS_TO_KILL",
    "artifacts._host.forking.moment._SECONDS_TO_REST",
    "artifacts._host.repository._SECONDS",
    "artifacts._playback.forked._SECONDS_TO_START",
    "artifacts._scene.config._READ_SECONDS",
    "artifacts._scene.inspector.CALL_SECONDS",
    "artifacts._sections.clues.section._SECONDS_EACH",
    "artifacts._sections.environment.collect_env._SECONDS",
    "artifacts._sections.failure.section.MAX_SECONDS",
    "artifacts._sections.failure.traceback_text._SECONDS",
)
