"""Starts to watch this process, be it the script or one below it."""

from __future__ import annotations

import faulthandler
from typing import Any

from .._collector.hooks import Hooks
from .._containment import contained
from .._export.plan import Plan
from .._process import link, output
from .._recorder import recorder
from . import seats
from .self_description import SelfDescription, pass_on_what_is_heard

# A fork inherits both.
_has_connected = False
_is_faulthandler_ours = False


def watch(plan: Plan, line: dict[str, Any] | None, *, shares_output: bool = True) -> None:
    """`line` has the arguments of `link.connect`, or is None without a supervisor."""
    global _has_connected, _is_faulthandler_ours
    if line is not None:
        if _is_faulthandler_ours:
            faulthandler.disable()  # It still writes to the parent's file.
        _is_faulthandler_ours = not faulthandler.is_enabled()
        link.connect(recorder.acquire(), SelfDescription().news, **line)
        if not _has_connected:
            pass_on_what_is_heard()
        _has_connected = True
        if not shares_output:
            output.read_from(None)
    Hooks(plan, threads_only=True)
    seats.follow(tell_of_seat)


def tell_of_seat() -> None:
    """At once, since a rank may be stopped before its first step."""
    with contained():
        for message in SelfDescription().news(training=True):
            link.send(message)
