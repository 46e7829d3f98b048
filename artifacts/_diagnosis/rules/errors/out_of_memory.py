"""An allocation that failed: what was asked for, and what holds the memory."""

import math

from ...._records.findings import Finding
from ...._records.memory import Memory, ModuleMemory, TensorList
from ...._records.memory_shares import FREE, UNKNOWN, device_name, growth, module_label, shares
from ...._records.tape import CallRecord
from ...._values.text import code, listed, number
from ...case import Case
from ...memory_advice import (
    can_never_fit,
    describe_growth,
    describe_list,
    larger_batch,
    verdict,
)
from ...provenance.broadcasts import broadcast, is_accidental_broadcast
from ...provenance.trails import located
from ...tape_index import TapeIndex, numbers, sizes
from ...wording import (
    SAME_SHAPE_HINT,
    describe_size_change,
    failing_line,
    placed,
    sentence,
    shape,
    size,
)
from ..rule import Rule

_PAIRWISE = ("cdist", "matmul", "mm", "bmm", "einsum", "outer", "scaled_dot_product_attention")
_PHASES = {"backward": "the backward on ", "optimizer": "the optimizer's step on "}


def find(case: Case) -> list[Finding]:
    memory = case.clues.memory
    if memory is None:
        return []
    call = case.tape.failing_call
    who = placed(case, call) if call else _PHASES.get(memory.phase or "", "") + failing_line(case)
    how_large, hint = _why_so_large(case.tape, call) if call else (_operands(case, memory), "")
    asked = sentence(f"{who} {_request(memory)}; {_room(case, memory)}")
    found = verdict(case, memory)
    change, rise = larger_batch(case), growth(memory)
    causes = [
        describe_size_change(change) if change else "",
        describe_growth(rise) if rise else "",
        *map(describe_list, [] if can_never_fit(memory) else _large_lists(memory)),
    ]
    evidence = [how_large, _held(memory), *causes, _by_module(memory), _largest(memory)]
    finding = Finding(
        id="out-of-memory",
        severity="cause",
        module=case.failing_module,
        summary=f"{asked} {found.why}".strip(),
        evidence=[line for line in (*evidence, _other_devices(case, memory)) if line != found.why],
        hint=hint or found.hint,
    )
    return [located(case, finding, found.origin)]


def _request(memory: Memory) -> str:
    amount = "more memory than is left" if memory.requested is None else size(memory.requested)
    return f"asks {memory.library} for {amount}" if memory.library else f"asks for {amount}"


def _room(case: Case, memory: Memory) -> str:
    device = "the machine" if memory.device == "cpu" else "the GPU"
    if memory.index or len(case.environment.devices) > 1:
        device = (
            f"the fullest GPU, {device_name(memory)}," if memory.is_fullest else device_name(memory)
        )
    has = f"{device} {'allows' if memory.device == 'mps' else 'has'} {size(memory.capacity)}"
    uses = f"this process uses {size(memory.in_use)}"
    if memory.allowed is not None:
        uses += f" of the {size(memory.allowed)} that it is allowed"
    return f"{has}, and {uses}" if memory.capacity else uses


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


def _operands(case: Case, memory: Memory) -> str:
    """Without a playback, for a request that is out of proportion to all else."""
    expression = case.origins.expression
    if expression is None or not expression.parts or (memory.requested or 0) <= memory.in_use:
        return ""
    parts = (f"{code(part.code)} is {part.value}" for part in expression.parts)
    return f"In {code(expression.code)}, {listed(parts, 3)}."


def _held(memory: Memory) -> str:
    held = {name: amount for name, amount in shares(memory).items() if name != FREE}
    if held.get(UNKNOWN, 0) * 100 < memory.capacity:  # It may be the message's rounding.
        held.pop(UNKNOWN, None)
    ranked = sorted(held.items(), key=lambda pair: -pair[1])
    # Our own tensors count against each other, however little of the device they take.
    least = (sum(memory.kinds.values()) + (memory.activations or 0)) / 100
    parts = [f"{name} {size(amount)}" for name, amount in ranked if amount > least]
    return f"Held: {'; '.join(parts)}." if parts else ""


def _is_much(amount: int, memory: Memory) -> bool:
    return amount * 20 > sum(memory.kinds.values()) + (memory.activations or 0)


def _large_lists(memory: Memory) -> list[TensorList]:
    return [kept for kept in memory.lists[:2] if _is_much(kept.bytes + kept.graph_bytes, memory)]


def _by_module(memory: Memory) -> str:
    def described(module: ModuleMemory) -> str:
        if module.path is None:
            return f"{size(module.bytes)} {module_label(module)}"
        several = f", {module.count} alike" if module.count > 1 else ""
        kind = f" ({module.type}{several})" if module.path else ""
        return f"{size(module.bytes)} in {code(module_label(module))}{kind}"

    parts = [described(module) for module in memory.modules[:3] if _is_much(module.bytes, memory)]
    return f"Of the activations, {listed(parts)}." if parts else ""


def _largest(memory: Memory) -> str:
    parts = [
        f"{code(variable.name)} {shape(variable.shape)} ({size(variable.bytes)})"
        for variable in memory.variables[:3]
        if _is_much(variable.bytes, memory)
    ]
    return f"The largest variables: {listed(parts)}." if parts else ""


def _other_devices(case: Case, memory: Memory) -> str:
    parts = [
        f"{size(other.allocated or 0)} on {other.device}"
        for other in case.environment.devices
        if other.device.startswith(f"{memory.device}:") and other.device != device_name(memory)
    ]
    return f"This process has {listed(parts, 3)}." if parts and memory.index is not None else ""


RULE = Rule(ids=("out-of-memory",), group="errors", find=find)
