"""What a bundle needs and only the living script can tell, in case it dies without a word."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from .._collector import nesting
from .._export.plan import merge_options
from .._export.shown_warnings import warnings_muted
from .._host.imported.loaded import loaded_modules
from .._host.sites import is_user_file
from .._host.touched import folder_counts, inputs
from .._host.user_files import main_script, module_file
from .._own_imports.scope import own_imports
from .._process import link, made_settings
from .._process.messages import Message, ProcessInfo, SettingsMade, TrainingInfo
from .._scene.additions import ConfigAddition
from .._torch.process_group import seat_in_process_group
from .._values import jsonform
from ..errors import ConfigError


class SelfDescription:
    def __init__(self) -> None:
        self._modules_seen: set[str] = set()

    def news(self, training: bool) -> Iterator[Message]:
        """Before `training` starts, only what costs no further imports."""
        redact = list(merge_options(nesting.open_plans()).redact)
        files, modules, reads = self._new_user_files(), loaded_modules(), folder_counts.totals()
        yield ProcessInfo(files, main_script(), dict(os.environ), redact, modules, reads)
        if training:
            with own_imports():
                info = _training_info()
            yield info

    def _new_user_files(self) -> list[str]:
        modules = {
            name: sys.modules.get(name) for name in sys.modules.copy().keys() - self._modules_seen
        }
        self._modules_seen.update(modules.keys() - {"__main__"})
        files = filter(None, map(module_file, modules.values()))
        return [file for file in files if is_user_file(file) and os.path.exists(file)]


def _training_info() -> TrainingInfo:
    from .._torch import torch_facts

    rank, world_size = seat_in_process_group() or (None, None)
    # Reading the flags changes the warning filters, in the middle of the user's run.
    with warnings_muted():
        flags, threads = torch_facts.flags(), torch_facts.threads()
    return TrainingInfo(rank, world_size, flags, threads, _config_as_json())


def _config_as_json() -> str | None:
    """The config that was given."""
    additions = (item for plan in nesting.open_plans() for item in reversed(plan.additions))
    config = next((item.config for item in additions if isinstance(item, ConfigAddition)), None)
    with suppress(ConfigError):
        if config is not None:
            return json.dumps(jsonform.encode(made_settings.plain(config)))
    return None


def pass_on_what_is_heard() -> None:
    """At once, since a script may be killed while it still loads its data."""
    inputs.listeners.append(link.send)
    made_settings.listeners.append(_send_settings)


def _send_settings(settings: made_settings.Settings) -> None:
    with suppress(ConfigError):
        fields = vars(settings) | {"values": made_settings.plain(settings.values)}
        link.send(SettingsMade(json.dumps(jsonform.encode(fields))))
