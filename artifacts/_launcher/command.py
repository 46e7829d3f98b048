"""Starts a script under our launcher, or any other program with the hook in its variables."""

from __future__ import annotations

import errno
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._host.interpreter import split_command
from .._values.text import printable
from ..errors import ArtifactsError
from .handing_down import Settings, hooked

_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")


@dataclass(frozen=True)
class Launch:
    """How the plan's command is started."""

    # Else it is a script or `-m module`, and runs under our launcher.
    is_program: bool = False
    # Python's own, beside those that we were started with.
    flags: tuple[str, ...] = ()
    watches_children: bool = True


def launcher_command(
    settings: Settings, launch: Launch, link: Mapping[str, object] | None
) -> list[str]:
    assert settings.plan.command is not None
    flags = [*split_command(sys.orig_argv).flags, *launch.flags]
    told = {
        "settings": settings.encode(),
        "flags": flags,
        "watches_children": launch.watches_children,
        "link": link,
    }
    return [sys.executable, *flags, str(_BOOTSTRAP), json.dumps(told), *settings.plan.command]


def start_process(
    settings: Settings, launch: Launch, link: Mapping[str, object] | None, **options: Any
) -> subprocess.Popen[bytes]:
    """Takes the options of `Popen`."""
    if not launch.is_program:
        return subprocess.Popen(launcher_command(settings, launch, link), **options)
    words = settings.plan.command or []
    options["env"] = hooked(os.environ, settings.as_variable(os.getpid()))
    try:
        try:
            return subprocess.Popen(words, **options)
        except OSError as error:
            if error.errno != errno.ENOEXEC or os.name != "posix":
                raise
            # As shells do with a script that has no `#!` line.
            script = shutil.which(words[0]) or words[0]
            return subprocess.Popen(["/bin/sh", script, *words[1:]], **options)
    except OSError as error:
        # The program itself was there a moment ago.
        is_missing = error.errno == errno.ENOENT
        reason = "the interpreter on its `#!` line is missing" if is_missing else error.strerror
        raise ArtifactsError(printable(f"cannot run {words[0]}: {reason}")) from None
