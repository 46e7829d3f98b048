"""The command line that starts the script under our launcher."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from .._export.plan import Plan
from .._host.interpreter import split_command

_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")


def launcher_command(plan: Plan, link: Mapping[str, object] | None) -> list[str]:
    assert plan.command is not None
    flags = split_command(sys.orig_argv).flags
    settings = {
        "directory": str(plan.directory),
        "directory_is_chosen": plan.directory_is_chosen,
        "options": asdict(plan.options),
        "flags": flags,
        "link": link,
    }
    return [sys.executable, *flags, str(_BOOTSTRAP), json.dumps(settings), *plan.command]
