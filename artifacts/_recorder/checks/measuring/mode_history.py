"""The modes that a model was called in, to tell a forgotten `train()` from a chosen `eval()`."""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType

from torch import Tensor

from ...._host.sites import Site
from ...places import Place, user_place
from ...tensor_refs import TensorRef
from ..watching.events import ModuleCall, Update

# The calling code, the offset in it, and whether gradients were on.
Caller = tuple[CodeType, int, bool]


@dataclass
class Switch:
    """A call to `eval()`."""

    site: Site | None
    # None if a library made it, as `from_pretrained` does.
    users_code: CodeType | None


class History:
    def __init__(self) -> None:
        # The id of the optimizer that stepped its parameters when it was in training mode.
        self.trained_by: int | None = None
        self.was_trained = False
        self.switch: Switch | None = None
        # The first call in eval mode since the switch, and the latest with gradients.
        self.evaluation: Caller | None = None
        self.evaluated_at: Place | None = None
        self.training: Caller | None = None
        self.trained_at: Place | None = None
        self.updates_in_eval = 0
        self.is_excused = False
        self.is_full_batch = False
        self._batch: TensorRef | None = None

    def switched(self, switch: Switch) -> None:
        self.switch, self.evaluation = switch, None

    def called_in_training(self, call: ModuleCall) -> None:
        self.was_trained, self.is_excused = True, False
        self.switch = self.evaluation = self.training = None
        self.updates_in_eval = 0
        if call.args and isinstance(call.args[0], Tensor):
            self.is_full_batch = self.is_given_its_batch(call)
            self._batch = TensorRef(call.args[0])

    def is_given_its_batch(self, call: ModuleCall) -> bool:
        return bool(call.args) and self._batch is not None and self._batch() is call.args[0]

    def called_in_eval(self, call: ModuleCall, caller: Caller) -> None:
        if self.evaluation is None:
            self.evaluation, self.evaluated_at = caller, user_place(call.frame)
        if call.grad_enabled and self.training != caller:
            self.training, self.trained_at = caller, user_place(call.frame)

    def was_left_in_eval(self, update: Update) -> bool:
        """Eval mode was set for an evaluation, and not for the training that followed it."""
        if self.evaluation is None or self.training is None or self.evaluation == self.training:
            return False
        if self.was_trained:  # A new optimizer may begin a stage with frozen statistics.
            return self.trained_by == id(update.optimizer)
        switched_in = None if self.switch is None else self.switch.users_code
        return switched_in is self.evaluation[0] and switched_in is not self.training[0]
