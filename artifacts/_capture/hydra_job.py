"""What Hydra knows about a job, read without importing Hydra."""

import sys
from typing import Any

from .._values import peek
from .._values.plain import to_plain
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
    # The job is over, and `${hydra:...}` resolves only while Hydra's own settings are in place.
    holder.cfg = own
    try:
        return to_plain(config)
    except ConfigError:  # The config section gives the reason.
        return config
    finally:
        holder.cfg = None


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
