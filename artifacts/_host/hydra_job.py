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

    def settings(self, *, passive: bool = False) -> Any:
        # Late, since every collector imports this module.
        from .._values.config.plain import to_plain

        # So that `${now:...}` gives what the run got.
        _omegaconf().copy_cache(self._live, self._config)
        # `${hydra:...}` resolves only while Hydra's own settings are in place.
        holder = _holder()
        is_over = holder.cfg is None
        try:
            holder.cfg = self._own if is_over else holder.cfg
            return to_plain(self._config, passive=passive)
        finally:
            holder.cfg = None if is_over else holder.cfg

    def overrides(self) -> dict[str, str | None]:
        """As typed, by key; None for a key that was deleted."""
        typed = _omegaconf().to_container(self._own.hydra.overrides.task)
        parts = (text.partition("=") for text in typed)
        return {key.lstrip("+~"): None if key[:1] == "~" else value for key, _, value in parts}

    def unsteady_keys(self) -> list[str]:
        return list(_unsteady(_omegaconf().to_container(self._config), ""))


def _unsteady(written: Any, above: str) -> Iterator[str]:
    for key, value in written.items() if isinstance(written, dict) else ():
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
