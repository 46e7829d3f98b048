"""What Hydra knows about a job, read without importing Hydra."""

import os
import sys
from contextlib import suppress
from typing import Any

from .._values import peek
from ..errors import ConfigError


def job_config(library_variables: dict[str, Any]) -> Any:
    """The config of the job that failed or is running, if any. Takes the variables of `run_job`."""
    holder = _holder()
    if holder is None:
        return None
    config, own = library_variables.get("task_cfg"), library_variables.get("hydra_cfg")
    if not (_is_config(config) and _is_config(own)):
        return _running_config(holder)
    if holder.cfg is not None:
        return config
    # Late, since every collector imports this module.
    from .._values.config.plain import to_plain

    # The job is over, and `${hydra:...}` resolves only while Hydra's own settings are in place.
    holder.cfg = own
    try:
        return to_plain(config)
    except ConfigError:  # The config section gives the reason.
        return config
    finally:
        holder.cfg = None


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


def _running_config(holder: Any) -> Any:
    """For a failure away from the job's frames. Hydra's own settings hang from the whole config."""
    if holder.cfg is None:
        return None
    whole: Any = peek.attributes(holder.cfg.hydra).get("_parent")
    if not _is_config(whole):
        return None
    settings = [key for key in whole if key != "hydra"]
    return sys.modules["omegaconf"].OmegaConf.masked_copy(whole, settings) if settings else None


def _is_config(value: object) -> bool:
    return peek.inherits(value, "omegaconf", "DictConfig")
