"""What Hydra knows about a job, read without importing Hydra."""

import copy
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._values import peek

_NEW_IN_EACH_RUN = re.compile(
    r"\$\{\s*(now:|hydra:\s*(runtime\.output_dir|run\.dir|sweep\.|job\.(id|num|name)))"
)


class Job:
    """A job's config as it is now, whatever the script does to it later."""

    def __init__(self, config: Any, own: Any) -> None:
        self._live, self._own = config, own
        self._config = copy.deepcopy(config)

    def settings(self, left_as_written: re.Pattern[str] | None = None) -> Any:
        """None of the user's resolvers is called: it may draw a number or make a folder."""
        # Late, since every collector imports this module.
        from .._values.config.plain import to_plain
        from .._values.config.stored_settings import CUSTOM_RESOLVER, with_calls_as_text

        written, now = map(_omegaconf().to_container, (self._config, self._live))
        written = _with_results(written, now, CUSTOM_RESOLVER)
        # The live config's cache has what `${now:...}` gave the run.
        calls = "|".join(kind.pattern for kind in (CUSTOM_RESOLVER, left_as_written) if kind)
        config = with_calls_as_text(self._live, written, re.compile(calls))
        # `${hydra:...}` resolves only while Hydra's own settings are in place.
        holder = _holder()
        is_over = holder.cfg is None
        try:
            holder.cfg = self._own if is_over else holder.cfg
            return to_plain(config, passive=True)
        finally:
            holder.cfg = None if is_over else holder.cfg

    def overrides(self) -> dict[str, str | None]:
        """As typed, by key; None for a key that was deleted."""
        typed = _omegaconf().to_container(self._own.hydra.overrides.task)
        parts = (text.partition("=") for text in typed)
        return {key.lstrip("+~"): None if key[:1] == "~" else value for key, _, value in parts}

    def unsteady_keys(self) -> list[str]:
        return list(_unsteady(self.settings(_NEW_IN_EACH_RUN), ""))


def _with_results(written: Any, now: Any, calls: re.Pattern[str]) -> Any:
    """Where the script has resolved such a call in place, the value that it got."""
    if isinstance(written, dict) and isinstance(now, dict):
        return {
            key: _with_results(item, now.get(key, item), calls) for key, item in written.items()
        }
    return now if isinstance(written, str) and calls.search(written) else written


def _unsteady(settings: Any, above: str) -> Iterator[str]:
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if isinstance(value, dict):
            yield from _unsteady(value, f"{above}{key}.")
        elif _NEW_IN_EACH_RUN.search(str(value)):
            yield f"{above}{key}"


def find_job(library_variables: dict[str, Any]) -> Job | None:
    """The job that failed or is running, if any. Takes the variables of `run_job`."""
    holder = _holder()
    if holder is None:
        return None
    config, own = library_variables.get("task_cfg"), library_variables.get("hydra_cfg")
    if _is_config(config) and _is_config(own):
        return Job(config, own)
    # Away from the job's frames. Hydra's own settings hang from the whole config.
    whole: Any = None if holder.cfg is None else peek.attributes(holder.cfg.hydra).get("_parent")
    settings = [key for key in whole if key != "hydra"] if _is_config(whole) else []
    return Job(_omegaconf().masked_copy(whole, settings), holder.cfg) if settings else None


def launch_directory() -> str | None:
    """Where the run was started, while `hydra.job.chdir` has moved it to the job's folder."""
    holder = _holder()
    if holder is None or holder.cfg is None:
        return None
    runtime = holder.cfg.hydra.runtime
    with suppress(OSError):
        if os.path.samefile(os.curdir, runtime.get("output_dir") or os.curdir):
            return str(runtime.cwd)
    return None


def _holder() -> Any:
    module = sys.modules.get("hydra.core.hydra_config")
    return None if module is None else module.HydraConfig.instance()


def _omegaconf() -> Any:
    return sys.modules["omegaconf"].OmegaConf


def _is_config(value: object) -> bool:
    return peek.inherits(value, "omegaconf", "DictConfig")
