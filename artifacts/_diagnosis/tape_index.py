"""Resolves the indices by which a tape's calls and tensors refer to each other."""

from .._records.tape import Argument, CallRecord, Role, TapeRecord, TensorRecord

WEIGHT_ROLES: tuple[Role, ...] = ("parameter", "buffer", "attribute")


class TapeIndex:
    def __init__(self, record: TapeRecord) -> None:
        self.record = record
        self._calls = {call.index: call for call in record.calls}
        self._tensors = {tensor.index: tensor for tensor in record.values}

    def call(self, index: int | None) -> CallRecord | None:
        return None if index is None else self._calls.get(index)

    def tensor(self, index: int | None) -> TensorRecord | None:
        return None if index is None else self._tensors.get(index)

    def maker(self, tensor: TensorRecord) -> CallRecord | None:
        return self.call(tensor.maker)

    def inputs(self, call: CallRecord) -> list[TensorRecord]:
        return self._tensors_in(call.arguments)

    def outputs(self, call: CallRecord) -> list[TensorRecord]:
        return [self._tensors[index] for index in call.outputs]

    @property
    def failing_call(self) -> CallRecord | None:
        return self.call(self.record.failing_call)

    @property
    def operands(self) -> list[TensorRecord]:
        """The tensors that the failing call got; if a module's own check failed, the module's."""
        failing = self.failing_call or self.record.failing_module
        return self._tensors_in(failing.arguments) if failing else []

    def _tensors_in(self, arguments: list[Argument]) -> list[TensorRecord]:
        return [self._tensors[index] for argument in arguments for index in argument.values]


def sizes(tensor: TensorRecord) -> list[int]:
    """Its shape, which is empty if it is unknown."""
    return tensor.shape or []


def is_weight(tensor: TensorRecord) -> bool:
    return tensor.role in WEIGHT_ROLES


def is_loss(call: CallRecord) -> bool:
    return any(word in call.name for word in ("loss", "entropy", "kl_div"))


def numbers(call: CallRecord) -> list[float]:
    return [number for argument in call.arguments for number in argument.numbers or ()]


def argument_named(call: CallRecord, name: str) -> Argument | None:
    return next((argument for argument in call.arguments if argument.name == name), None)
