"""Meters, rank-aware logs, targets and work directories. What they log lands in the bundle."""

from ._logs import log_env_info, setup_logging
from ._meter import AverageMeter
from ._metric_log import MetricLogger, setup_dllogger
from ._targets import check_targets
from ._work_directory import build_work_dir_name, create_exp_dir

__all__ = [
    "AverageMeter",
    "MetricLogger",
    "build_work_dir_name",
    "check_targets",
    "create_exp_dir",
    "log_env_info",
    "setup_dllogger",
    "setup_logging",
]
