"""An allocation that failed: what was asked for, and what holds the memory."""

import math

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.data import size_changes
from ...provenance.tape import Call, Json
from ...wording import code, shape, size
from ..rule import Rule
from ..silent.broadcasts import broadcast, is_accidental

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}
_PAIRWISE = ("cdist", "matmul", "mm", "bmm", "einsum", "outer", "scaled_dot_product_attention")


def find(facts: Case) -> list[Finding]:
    memory = facts.clues.get("memory")
    if not memory:
        return []
    stated = facts.says(r"(?i:allocate) ([\d.]+) (bytes|[KMGTP]iB)")
    asked = float(stated[1]) * _UNITS[stated[2]] if stated else None
    call = facts.failing_call
    device = "GPU" if memory["device"] == "cuda" else "machine"
    who = f"{code(call.name)} {facts.place(call)}" if call else facts.quoted(facts.failure_site)
    amount = "more memory than is left" if asked is None else size(asked)
    summary = wording.sentence(
        f"{who} asks for {amount}; the {device} has {size(memory['capacity'])}, and this process "
        f"uses {size(memory['in_use'])}"
    )
    is_absurd = asked is not None and asked > memory["capacity"]
    why, hint = _why_so_large(call) if call else (None, None)
    evidence = [
        why,
        *map(str, size_changes(facts)[:1]),
        *(_hoard(each) for each in memory["lists"][:2] if not is_absurd),
        _held(memory),
        _largest(memory),
    ]
    return [
        Finding(
            id="out-of-memory",
            severity="cause",
            module=facts.failing_module,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint or _hint(memory, is_absurd),
        )
    ]


def _why_so_large(call: Call) -> tuple[str | None, str | None]:
    shapes = [each.shape for each in call.inputs[:3]]
    if not shapes:
        sizes = shape([int(each) for each in call.numbers])
        return (f"The size asked for is {sizes}." if call.numbers else None), None
    given = wording.listed(map(shape, shapes))
    result = broadcast(*shapes[:2]) if len(shapes) > 1 and call.name not in _PAIRWISE else None
    if result is not None and math.prod(result) > max(map(math.prod, shapes)):
        hint = "Work through the rows in chunks: all pairs at once do not fit."
        if is_accidental(call):
            hint = "Give both the same shape, with `squeeze(-1)` or `[:, None]` on one of them."
        pair = wording.listed(map(shape, shapes[:2]))
        return f"Its inputs {pair} broadcast to {shape(result)}: every row with every other.", hint
    if call.name in _PAIRWISE:
        hint = "The result grows with the square of the length: work in chunks, or shorten it."
        return f"It pairs up inputs of shape {given}.", hint
    numbers = f" and the arguments {wording.listed(map(wording.number, call.numbers))}"
    return f"It got shape {given}{numbers if call.numbers else ''}.", None


def _held(memory: Json) -> str | None:
    kinds = memory["kinds"] | {"activations kept for backward": memory.get("activations", 0)}
    ranked = sorted(kinds.items(), key=lambda pair: -pair[1])
    total = sum(kinds.values())
    parts = [f"{name} {size(amount)}" for name, amount in ranked if amount * 100 > total]
    return f"Held: {', '.join(parts)}." if parts else None


def _largest(memory: Json) -> str | None:
    parts = [
        f"{code(each['name'])} {shape(each['shape'])} ({size(each['bytes'])})"
        for each in memory["variables"][:3]
    ]
    return f"The largest variables are {wording.listed(parts)}." if parts else None


def _hoard(found: Json) -> str:
    graphs = f", {found['graphs']} with their autograd graphs" if found["graphs"] else ""
    held = f"{found['count']} tensors ({size(found['bytes'])})"
    return f"The list {code(found['name'])} holds {held}{graphs}."


def _hint(memory: Json, is_absurd: bool) -> str:
    if is_absurd:
        return "Freeing memory cannot help: check the sizes that go into this line."
    if any(each["graphs"] for each in memory["lists"]):
        return "Store `.item()` or `.detach()` in that list, so that each step's graph is freed."
    if memory.get("reserved", 0) - memory["in_use"] > memory["capacity"] / 5:
        return (
            "Much is reserved but unused, which is fragmentation: set "
            "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
        )
    return (
        "Use a smaller batch with gradient accumulation, mixed precision or activation "
        "checkpointing, and evaluate under `torch.no_grad()`."
    )


RULE = Rule(("out-of-memory",), "errors", find)
