"""What fills a device, and the advice that fits it. Of several things, the easiest to mend."""

import ast
from collections.abc import Callable
from typing import NamedTuple

from .._records import memory as kinds
from .._records.memory import Memory, TensorList
from .._records.memory_shares import (
    ACTIVATIONS,
    BESIDE,
    OTHER_PROCESSES,
    UNKNOWN,
    UNTRACED,
    UNUSED,
    Growth,
    growth,
    shares,
)
from .._records.site import Site
from .._values.text import code, listed
from .case import Case
from .provenance.data import SizeChange, size_changes
from .provenance.source import assigned_where, find_nodes
from .wording import count, describe_size_change, shape, size

_MODEL_STATE = (kinds.PARAMETERS, kinds.BUFFERS, kinds.GRADIENTS, kinds.OPTIMIZER_STATE)
_MANY_GRAPHS = 8
_GATHERS = ("append", "appendleft", "extend", "insert", "update")
_SMALLER_STEP = (
    "Use a smaller batch with gradient accumulation, mixed precision or activation checkpointing"
)


class Verdict(NamedTuple):
    # A sentence for the summary; it may be empty.
    why: str
    hint: str
    origin: Site | None = None


class _Facts:
    def __init__(self, case: Case, memory: Memory) -> None:
        self.case, self.memory = case, memory
        self.shares = shares(memory)
        self.growth = growth(memory)
        self.requested = memory.requested or 0
        self.limit = memory.allowed or memory.capacity
        self.in_use = memory.in_use

    def of(self, *names: str) -> int:
        return sum(self.shares.get(name, 0) for name in names)

    def is_crowded_out_by(self, amount: int) -> bool:
        """Whether that is much, and the request would have been granted without it."""
        needed = (self.memory.reserved or self.in_use) + self.requested
        return amount * 3 > self.memory.capacity and needed <= self.limit


def verdict(case: Case, memory: Memory) -> Verdict:
    facts = _Facts(case, memory)
    found = (judge(facts) for judge in _JUDGES)
    return next(filter(None, found), None) or _largest_share(facts)


def can_never_fit(memory: Memory) -> bool:
    return 0 < memory.capacity < (memory.requested or 0)


def larger_batch(case: Case) -> SizeChange | None:
    changes = (one for one in size_changes(case) if one.dimension is not None)
    return next((change for change in changes if change.size > change.high), None)


def _absurd_request(facts: _Facts) -> Verdict | None:
    if not can_never_fit(facts.memory):
        return None
    return Verdict("", "Freeing memory cannot help: check the sizes that go into this line.")


def _where_to_look(memory: Memory) -> str:
    return "`nvidia-smi`" if memory.device == "cuda" else "the device's monitor"


def _not_by_torch(facts: _Facts) -> Verdict | None:
    """A library's error has no figures, and what torch holds may be far too little to blame."""
    memory = facts.memory
    held = max(memory.reserved or 0, memory.in_use)
    if memory.library is None or held * 4 > memory.capacity:
        return None
    free = "" if memory.free is None else f", and {size(memory.free)} was free afterwards"
    return Verdict(
        f"Torch holds too little to explain it{free}.",
        f"Other processes may have filled the device: look with {_where_to_look(memory)}, and stop "
        "them or choose a free GPU.",
    )


def _neighbours(facts: _Facts) -> Verdict | None:
    memory, known, unknown = facts.memory, facts.of(OTHER_PROCESSES), facts.of(UNKNOWN)
    if not facts.is_crowded_out_by(known + unknown):
        return None
    if known < unknown:
        return Verdict(
            f"{size(known + unknown)} is held outside torch's allocator, by other processes or by "
            "another library in this one.",
            f"Look for other processes on this device with {_where_to_look(memory)}, and for a "
            "library such as JAX or TensorFlow that takes most of it at its start.",
        )
    pids = listed([str(process.pid) for process in memory.processes], 4)
    is_one = len(memory.processes) == 1
    who = f"Another process ({pids}) holds" if is_one else f"Other processes ({pids}) hold"
    hint = "Wait for it or stop it" if is_one else "Wait for them or stop them"
    hint += ", or choose a free GPU with `CUDA_VISIBLE_DEVICES`."
    if facts.case.rank is not None:
        hint += " If the ranks share this GPU, call `torch.cuda.set_device(local_rank)` first."
    return Verdict(f"{who} {size(known)}.", hint)


def _outside_the_allocator(facts: _Facts) -> Verdict | None:
    if (beside := facts.of(BESIDE)) <= facts.in_use or not facts.is_crowded_out_by(beside):
        return None
    return Verdict(
        f"It holds {size(beside)} more outside torch's allocator.",
        "Limit the other library or runtime that takes this device's memory in this process.",
    )


def _unused_cache(facts: _Facts) -> Verdict | None:
    unused, library = facts.of(UNUSED), facts.memory.library
    if unused < facts.requested or unused * 6 < facts.limit or not unused:
        return None
    if library is not None:
        return Verdict(
            f"Torch's cache has {size(unused)} unused, which {library} cannot take.",
            f"Call `torch.{facts.memory.device}.empty_cache()` before this line, or leave room "
            "with `set_per_process_memory_fraction`.",
        )
    variables = facts.case.environment.variables
    is_set = any("expandable_segments:True" in str(value) for value in variables.values())
    name = "PYTORCH_CUDA_ALLOC_CONF" if facts.memory.device == "cuda" else "PYTORCH_ALLOC_CONF"
    sizes = "keep the shapes of the batches alike"
    return Verdict(
        f"{size(unused)} is reserved but unallocated, in pieces that cannot serve the request: "
        "that is fragmentation.",
        f"{sizes.capitalize()}, and use fewer streams and memory pools."
        if is_set
        else f"Set `{name}=expandable_segments:True`, or {sizes}.",
    )


def _evaluation(facts: _Facts) -> Verdict | None:
    graphs = facts.of(ACTIVATIONS, kinds.EARLIER_GRAPHS)
    if not facts.memory.evaluates_with_grad or graphs * 3 < facts.in_use:
        return None
    keeper = _keeper(facts)
    return Verdict(
        f"The model runs in eval mode with gradients on, so {size(graphs)} is kept for a backward.",
        "If no backward follows, run it under `torch.no_grad()` or `torch.inference_mode()`.",
        _gathered_where(facts.case, keeper) if keeper else None,
    )


def _keeper(facts: _Facts) -> TensorList | None:
    """The list or running sum that holds much, and is seen to gather it step by step."""
    for kept in facts.memory.lists:
        is_large = (kept.bytes + kept.graph_bytes) * 4 >= facts.in_use
        # On the host, a graph's nodes take memory too, which is not counted.
        is_large |= facts.memory.device == "cpu" and kept.graphs >= _MANY_GRAPHS
        if is_large and (kept.graphs > 1 or facts.growth is not None):
            return kept
    return None


def _leak(facts: _Facts) -> Verdict | None:
    if (kept := _keeper(facts)) is not None:
        name = code(kept.name)
        if kept.is_tensor or kept.graph_bytes > kept.bytes:
            hint = (
                f"Keep only `.item()` or `.detach()` in {name}, so "
                "that each call's graph is freed. If it is trained on, call backward more often."
            )
        else:
            move = ".detach()" if facts.memory.device == "cpu" else ".detach().cpu()"
            hint = f"Store `.item()` or `{move}` in {name}, or only what is needed, or empty it."
        return Verdict(describe_list(kept), hint, _gathered_where(facts.case, kept))
    if facts.growth is None or facts.growth.bytes * 3 < facts.in_use:
        return None
    hint = "Look for a list, cache or running sum that gains a tensor at each step."
    return Verdict(describe_growth(facts.growth), hint)


def _gathered_where(case: Case, kept: TensorList) -> Site | None:
    """The line that adds to it, if only one line could."""
    # A model's own code calls it `self`.
    last = kept.name.rpartition(".")[2].replace('"', "'")

    def is_it(node: ast.AST) -> bool:
        text = ast.unparse(node)
        return text.endswith(f".{last}") if "." in kept.name else text == last

    def adds(node: ast.AST) -> bool:
        if isinstance(node, ast.AugAssign):
            return is_it(node.target)
        if isinstance(node, ast.Assign):
            targets = [part for target in node.targets for part in ast.walk(target)]
            if kept.is_tensor:
                return any(map(is_it, targets)) and any(map(is_it, ast.walk(node.value)))
            return any(isinstance(part, ast.Subscript) and is_it(part.value) for part in targets)
        called = node.func if isinstance(node, ast.Call) else None
        return isinstance(called, ast.Attribute) and called.attr in _GATHERS and is_it(called.value)

    sites = [site for _, site in find_nodes(case, adds)]
    return sites[0] if len(sites) == 1 else None


def _odd_batch(facts: _Facts) -> Verdict | None:
    change = larger_batch(facts.case)
    scales = facts.of(ACTIVATIONS, UNTRACED, kinds.VARIABLES) + facts.requested
    if change is None or facts.memory.phase == "optimizer" or scales * 4 < facts.in_use:
        return None
    hint = (
        "Keep the batch as small as those that fitted, or split it and accumulate gradients."
        if change.dimension == 0
        else "Cap that size: truncate the longest samples, or put fewer of them in a batch."
    )
    return Verdict(describe_size_change(change), hint)


def _low_limit(facts: _Facts) -> Verdict | None:
    memory = facts.memory
    if memory.allowed is None or (memory.free or 0) < max(facts.requested, memory.allowed):
        return None
    largest = _largest_share(facts)
    hint = largest.hint + " Or raise the limit of `set_per_process_memory_fraction`."
    return largest._replace(hint=hint)


def _largest_share(facts: _Facts) -> Verdict:
    shares: list[tuple[int, Callable[[_Facts], Verdict]]] = [
        (facts.of(ACTIVATIONS, kinds.EARLIER_GRAPHS), _activations),
        (facts.of(*_MODEL_STATE), _model_state),
        (facts.of(kinds.VARIABLES), _variables),
        (facts.of(kinds.RECORDER), _recorder),
        (0 if facts.memory.phase == "optimizer" else facts.requested, _large_request),
    ]
    amount, explain = max(shares, key=lambda pair: pair[0])
    if amount > facts.of(UNTRACED, kinds.OTHER_TENSORS):
        return explain(facts)
    return Verdict("", f"{_SMALLER_STEP}, and evaluate under `torch.no_grad()`.")


def _activations(facts: _Facts) -> Verdict:
    amount = size(facts.of(ACTIVATIONS, kinds.EARLIER_GRAPHS))
    return Verdict(f"Activations take {amount} of that.", f"{_SMALLER_STEP}.")


def _model_state(facts: _Facts) -> Verdict:
    names = [name for name in _MODEL_STATE if facts.of(name) * 100 > facts.in_use]
    is_updating = facts.memory.phase == "optimizer"
    amount = size(facts.of(*_MODEL_STATE))
    why = f"Whatever the input, {amount} of that goes to the model's {listed(names)}"
    if is_updating and not facts.case.steps.completed:
        why += ", and the optimizer's first step is still making its state"
    if is_updating or facts.of(kinds.OPTIMIZER_STATE):
        hint = (
            "Use an optimizer with less state (8-bit Adam, Adafactor, SGD), train fewer weights "
            "(freezing, LoRA), or shard them with FSDP."
        )
        hint += " `fused=True` or `foreach=False` needs less room for the update." * is_updating
    elif facts.of(kinds.GRADIENTS) or facts.memory.phase == "backward":
        hint = (
            "Train fewer weights (freezing, LoRA), keep them in bfloat16, or shard them with FSDP."
        )
    else:
        hint = "Load the weights in bfloat16 or quantized, or spread them over several devices."
    if facts.of(ACTIVATIONS) * 4 > facts.in_use:
        hint += " Checkpointing would shrink the activations."
    return Verdict(f"{why}.", hint)


def _variables(facts: _Facts) -> Verdict:
    amount, memory = facts.of(kinds.VARIABLES), facts.memory
    keep = "Delete" if memory.device == "cpu" else "Delete, or keep on the CPU,"
    hint = f"{keep} what this step does not need, and work through the rest in pieces."
    for kept in memory.lists[:1]:
        if kept.bytes * 2 > amount:
            return Verdict(describe_list(kept), hint, _gathered_where(facts.case, kept))
    for large in memory.variables[:1]:
        if large.bytes * 2 > amount:
            source = assigned_where(facts.case, large.name, facts.case.failure_site)
            why = f"{code(large.name)} {shape(large.shape)} takes {size(large.bytes)} of that."
            return Verdict(why, hint, source.site if source else None)
    return Verdict(f"The script's variables take {size(amount)} of that.", hint)


def _recorder(facts: _Facts) -> Verdict:
    return Verdict(
        f"{size(facts.of(kinds.RECORDER))} of that is what `artifacts` keeps for a playback.",
        "The run may fit without `artifacts`, or with a slightly smaller batch.",
    )


def _large_request(_facts: _Facts) -> Verdict:
    return Verdict(
        "This one request is larger than anything that it holds.",
        "Check the sizes that go into this line. If they are right, work in smaller pieces.",
    )


def describe_list(kept: TensorList) -> str:
    name, saved = code(kept.name), size(kept.graph_bytes)
    if kept.is_tensor:
        return f"{name} keeps the autograd graphs of earlier calls alive ({saved})."
    graphs = f", {kept.graphs} with their autograd graphs" if kept.graphs else ""
    graphs += f" ({saved})" if kept.graph_bytes else ""
    return f"{name} holds {count(kept.count, 'tensor')} ({size(kept.bytes)}){graphs}."


def describe_growth(rise: Growth) -> str:
    calls = count(rise.last.calls - rise.first.calls, "call")
    return (
        f"The memory in use grew from {size(rise.first.bytes)} to {size(rise.last.bytes)} over "
        f"{calls} of the model, by {size(rise.per_call)} each on average."
    )


_JUDGES = (
    _absurd_request,
    _neighbours,
    _not_by_torch,
    _outside_the_allocator,
    _evaluation,
    _leak,
    _unused_cache,
    _odd_batch,
    _low_limit,
)
