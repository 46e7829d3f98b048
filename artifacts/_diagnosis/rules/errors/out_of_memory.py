"""An allocation that failed: what was asked for, and what holds the memory."""

import math

from ...._records.clues import Memory, TensorList
from ...._records.findings import Finding
from ...._records.tape import CallRecord
from ...._values.text import listed
from ...case import Case
from ...provenance.broadcasts import broadcast, is_accidental_broadcast
from ...provenance.data import size_changes
from ...raised import error_says
from ...tape_index import TapeIndex, numbers, sizes
from ...wording import (
    SAME_SHAPE_HINT,
    code,
    describe_size_change,
    failing_line,
    number,
    placed,
    sentence,
    shape,
    size,
)
from ..rule import Rule

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}
_PAIRWISE = ("cdist", "matmul", "mm", "bmm", "einsum", "outer", "scaled_dot_product_attention")


def find(case: Case) -> list[Finding]:
    memory = case.clues.memory
    if memory is None:
        return []
    stated = error_says(case, r"(?i:allocate) ([\d.]+) (bytes|[KMGTP]iB)")
    asked = float(stated[1]) * _UNITS[stated[2]] if stated else None
    can_never_fit = asked is not None and asked > memory.capacity
    call = case.tape.failing_call
    who = placed(case, call) if call else failing_line(case)
    amount = "more memory than is left" if asked is None else size(asked)
    device = "GPU" if memory.device == "cuda" else "machine"
    why, hint = _why_so_large(case.tape, call) if call else ("", "")
    return [
        Finding(
            id="out-of-memory",
            severity="cause",
            module=case.failing_module,
            summary=sentence(
                f"{who} asks for {amount}; the {device} has {size(memory.capacity)}, and this "
                f"process uses {size(memory.in_use)}"
            ),
            evidence=[
                why,
                *map(describe_size_change, size_changes(case)[:1]),
                *map(_describe_list, [] if can_never_fit else memory.lists[:2]),
                _held(memory),
                _largest(memory),
            ],
            hint=hint or _hint(memory, can_never_fit),
        )
    ]


def _why_so_large(tape: TapeIndex, call: CallRecord) -> tuple[str, str]:
    """A line of evidence and a hint, of which either may be empty."""
    shapes = [sizes(tensor) for tensor in tape.inputs(call)[:3]]
    passed = numbers(call)
    if not shapes:
        return f"The size asked for is {shape(map(int, passed))}." if passed else "", ""
    given = listed(map(shape, shapes))
    if call.name in _PAIRWISE:
        hint = "The result grows with the square of the length: work in chunks, or shorten it."
        return f"It pairs up inputs of shape {given}.", hint
    result = broadcast(*shapes[:2]) if len(shapes) > 1 else None
    if result is not None and math.prod(result) > max(map(math.prod, shapes)):
        hint = "Work through the rows in chunks: all pairs at once do not fit."
        if is_accidental_broadcast(tape, call):
            hint = SAME_SHAPE_HINT
        pair = listed(map(shape, shapes[:2]))
        return f"Its inputs {pair} broadcast to {shape(result)}: every row with every other.", hint
    arguments = f" and the arguments {listed(map(number, passed))}" if passed else ""
    return f"It got shape {given}{arguments}.", ""


def _held(memory: Memory) -> str:
    kinds = memory.kinds | {"activations kept for backward": memory.activations or 0}
    ranked = sorted(kinds.items(), key=lambda pair: -pair[1])
    total = sum(kinds.values())
    parts = [f"{name} {size(amount)}" for name, amount in ranked if amount * 100 > total]
    return f"Held: {', '.join(parts)}." if parts else ""


def _largest(memory: Memory) -> str:
    parts = [
        f"{code(variable.name)} {shape(variable.shape)} ({size(variable.bytes)})"
        for variable in memory.variables[:3]
    ]
    return f"The largest variables are {listed(parts)}." if parts else ""


def _describe_list(tensors: TensorList) -> str:
    graphs = f", {tensors.graphs} with their autograd graphs" if tensors.graphs else ""
    held = f"{tensors.count} tensors ({size(tensors.bytes)})"
    return f"The list {code(tensors.name)} holds {held}{graphs}."


def _hint(memory: Memory, can_never_fit: bool) -> str:
    if can_never_fit:
        return "Freeing memory cannot help: check the sizes that go into this line."
    if any(tensors.graphs for tensors in memory.lists):
        return "Store `.item()` or `.detach()` in that list, so that each step's graph is freed."
    if (memory.reserved or 0) - memory.in_use > memory.capacity / 5:
        return (
            "Much is reserved but unused, which is fragmentation: set "
            "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
        )
    return (
        "Use a smaller batch with gradient accumulation, mixed precision or activation "
        "checkpointing, and evaluate under `torch.no_grad()`."
    )


RULE = Rule(ids=("out-of-memory",), group="errors", find=find)
