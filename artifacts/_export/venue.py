"""Where the user's code runs again: in a forked child if that is safe, else in this process."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from .._containment import Unavailable
from .._devices import ACCELERATORS
from .._host.forking.line import InParent
from .._host.threads import others_are_at_work
from .._playback import conditions
from .._playback.conditions import Conditions
from .._scene.scene import Options, Scene

if TYPE_CHECKING:
    from .._host.forking.child import ForkedChild
    from .._values.redaction.redactor import Progress

# Past the time budget, for a native call or an import to finish and the result to be written.
_SECONDS_TO_KILL = 10.0

T = TypeVar("T")


class Venue:
    """One for an export, since the replay is made from what the playback left there."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._conditions = Conditions(run_may_go_on=not scene.is_final)

    def __enter__(self) -> Venue:
        return self

    def __exit__(self, *_: object) -> None:
        if (child := vars(self).get("_child")) is not None:
            child.close()

    def refusal(self) -> str | None:
        """Why nothing can be done here any more."""
        return None if self._child is None else self._child.loss

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """`work(scene, *arguments)`. What it changes in the scene is seen only by later calls."""
        options = self.scene.options
        if self._child is not None:
            seconds = options.time_budget + _SECONDS_TO_KILL
            result: T
            result, redacted = self._child.call(_there, options, work, *arguments, seconds=seconds)
            self.scene.redactor.take_over(redacted)
            return result
        if others_are_at_work(daemons_too=self._conditions.run_may_go_on):
            self._conditions.exclusion = (
                "another thread is at work, and this process cannot be forked to keep the step "
                "away from its models and random generators"
            )
        plain = [given.value if isinstance(given, InParent) else given for given in arguments]
        with conditions.applying(self._conditions):
            return work(self.scene, *plain)

    @cached_property
    def _child(self) -> ForkedChild[Scene] | None:
        if not _runs_user_code(self.scene) or not _is_fork_safe(self.scene):
            return None
        from .._playback.forked import fork_for_torch

        with suppress(Unavailable), conditions.applying(self._conditions):
            return fork_for_torch(self.scene)
        return None


def _there(
    scene: Scene, options: Options, work: Callable[..., Any], *arguments: Any
) -> tuple[Any, Progress]:
    scene.options = options
    scene.redactor.hand_over()  # The parent has these counts already.
    return work(scene, *arguments), scene.redactor.hand_over()


def _runs_user_code(scene: Scene) -> bool:
    return scene.options.may_run_user_code and sys.modules.get("torch") is not None


def _is_fork_safe(scene: Scene) -> bool:
    """No device's driver survives a fork, nor do the system frameworks of macOS."""
    if sys.platform != "linux" or not hasattr(os, "fork") or not os.path.isdir("/proc/self/fd"):
        return False
    if any(accelerator.is_started() for accelerator in ACCELERATORS):
        return False
    weights = chain.from_iterable(model.parameters() for model in scene.models.values())
    return all(weight.device.type in ("cpu", "meta") for weight in weights)
