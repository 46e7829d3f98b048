"""Ranks that took different paths through the code: which condition or loop made them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, permutations

from ..._records.collectives import Activity
from ..._records.findings import Finding
from ..._records.site import Site
from ..._values.text import code, listed, plural
from .. import flow
from ..provenance.source import assigned_where
from .control import Control, Decider, Stack
from .parting import Parting, Side
from .phrases import Teller, cause, what, who
from .variation import sources_of

_MOST_SIDES = 4
_ON_EVERY_RANK = "Call it on every rank, and keep only the rest, such as printing, under the test."
_UNWRAP = "Where only some ranks run the model, call `model.module` in place of DDP's wrapper."
_AGREE = "Let the ranks decide together: `all_reduce` a flag, and branch on the result."
_EVEN_OUT = (
    "Give every rank the same number of batches, as DistributedSampler does, or run the loop "
    "inside `with model.join():`."
)


class Fork:
    """Supposes that `other` went past the collective that `caller` started."""

    def __init__(self, teller: Teller, parting: Parting, caller: Side, other: Side) -> None:
        self.teller, self.parting, self.caller, self.other = teller, parting, caller, other
        control = teller.control
        self._around = control.deciders(caller.stack)
        self._theirs = {decider: decider for decider in control.deciders(other.stack)}
        self._passed = set(control.deciders(other.previous))
        self._loops = [decider for decider in self._around if decider.kind == "loop"]
        self.is_first = other.has_finished or control.comes_first(
            caller.previous, caller.stack, other.stack
        )
        self.suspects = [one for one in self._around if one not in self._theirs and self._may(one)]

    @property
    def is_possible(self) -> bool:
        """Also a later line, if the other rank may have gone round a loop that holds both."""
        inner = [one for one in self._theirs if one.kind == "loop" and one not in self._loops]
        is_in_a_new_round = bool(self._passed.intersection(inner)) and any(
            loop in self._theirs for loop in self._loops
        )
        return bool(self.is_first) or (self.is_first is False and is_in_a_new_round)

    def _may(self, decider: Decider) -> bool:
        sources = decider.sources
        if not sources - {"count"}:
            return False
        if decider.kind == "loop":
            return not self._has_equal_loaders(decider)
        if decider in self._passed and (sources == {"rank"} or not self._is_repeated(decider)):
            return False
        skips = self.skips(decider)
        return not (skips is not None and skips[1] == 0) and not self._is_balanced(decider)

    def _is_repeated(self, decider: Decider) -> bool:
        return any(
            len(loop.callers) < len(decider.callers) or loop.node in flow.lineage(decider.node)
            for loop in self._loops
        )

    def _is_balanced(self, decider: Decider) -> bool:
        """Whether the ranks that fail the test have a call of their own for this collective."""
        node, op = decider.node, self.caller.call.op if self.caller.call else ""
        if decider.kind != "condition" or not isinstance(node, ast.If):
            return False
        if op in _calls_in(node.orelse if decider.needs else node.body):
            return True
        # As in "the others wait at this barrier until rank 0 has come to that one".
        return op == "barrier" and any(
            isinstance(twin, ast.If)
            and ast.dump(twin.test) != ast.dump(node.test)
            and _calls_in(twin.body)[-1:] == [op]
            and Decider("condition", twin, (), decider.site).sources == {"rank"}
            for twin in flow.own_nodes(flow.scope_of(node))
        )

    def _has_equal_loaders(self, loop: Decider) -> bool:
        stacks = (stack for stack in self._tallied("batch") if _is_at(stack, loop))
        stack = next(stacks, None)
        return (
            stack is not None
            and self.other.count("loader-end", stack) > 0
            and not self._ran_dry(stack)
        )

    def _tallied(self, *activities: Activity) -> list[Stack]:
        record = self.caller.record
        return [record.stack_of(one) for one in record.tallies if one.activity in activities]

    def _ran_dry(self, loader: Stack) -> bool:
        ours, theirs = self.caller, self.other
        has_fewer = theirs.count("batches-at-end", loader) < ours.count("batch", loader)
        return has_fewer and theirs.count("loader-end", loader) > ours.count("loader-end", loader)

    def short_loader(self) -> Stack | None:
        """A DataLoader that ended for the other side, and still feeds the caller's loop."""
        in_library = self.caller.call is not None and self.caller.call.purpose is not None
        ours, theirs = self.caller.stack, self.other.stack
        for stack in self._tallied("batch"):
            feeds = any(_is_at(stack, loop) and loop not in self._theirs for loop in self._loops)
            # The loop is a comprehension or a `map` on that line, or a library's below it.
            is_below = ours[: len(stack)] == stack != theirs[: len(stack)]
            if (feeds or is_below or (in_library and stack == ours)) and self._ran_dry(stack):
                return stack
        return None

    def skips(self, decider: Decider) -> tuple[int, int] | None:
        """How often each side was turned away by it, from the counts of a line before and after."""
        control, record = self.teller.control, self.caller.record
        before: list[tuple[Activity, Stack]] = []
        after: list[tuple[Activity, Stack]] = []
        for tally in record.tallies:
            around = control.deciders(stack := record.stack_of(tally))
            in_loop = [one for one in around if one.kind == "loop"] == self._loops != []
            others = [one for one in around if one.kind != "loop" and one != decider]
            is_regular = all(one in self._theirs or not one.sources for one in others)
            if in_loop and is_regular and tally.activity in ("forward", "backward", "batch"):
                (after if decider in around else before).append((tally.activity, stack))
        if not before or not after or decider.word not in ("", "continue", "except"):
            return None
        if control.comes_first((), before[0][1], after[0][1]) is not True:
            return None
        # The caller stopped in the middle of a round, perhaps between the two lines.
        is_between = control.comes_first((), self.caller.stack, after[0][1]) is True
        ours, theirs = (s.count(*before[0]) - s.count(*after[0]) for s in (self.caller, self.other))
        return ours - is_between, theirs

    def rounds(self) -> tuple[int, int] | None:
        """The two sides' counts of backward calls in the caller's innermost loop."""
        for stack in self._tallied("backward"):
            loops = [one for one in self.teller.control.deciders(stack) if one.kind == "loop"]
            if loops[:1] == self._loops[:1]:
                return self.caller.count("backward", stack), self.other.count("backward", stack)
        return None

    def is_innermost(self, loop: Decider) -> bool:
        return self._loops[:1] == [loop]

    def opposite_arm(self) -> Decider | None:
        """The condition of which each side is in another arm."""
        conditions = (one for one in self._around if one.kind == "condition")
        return next((c for c in conditions if self._theirs.get(c, c).needs != c.needs), None)


def _is_at(stack: Stack, loop: Decider) -> bool:
    at = stack[-1].file, stack[-1].line
    return stack[:-1] == loop.callers and at == (loop.site.file, loop.site.line)


def _calls_in(block: list[ast.stmt]) -> list[str]:
    calls = [
        node for statement in block for node in ast.walk(statement) if isinstance(node, ast.Call)
    ]
    return [ast.unparse(call.func).rpartition(".")[2] for call in sorted(calls, key=flow.end)]


def forks_of(teller: Teller, parting: Parting, sides: list[Side]) -> list[Fork]:
    """The likelier way round first."""
    pairs = permutations(sides[:_MOST_SIDES], 2)
    forks = [Fork(teller, parting, a, b) for a, b in pairs if a.call and a.stack != b.stack]
    return sorted(forks, key=lambda fork: not fork.is_first)


def find(forks: list[Fork]) -> Finding | None:
    """From the surest kind of evidence to the least sure."""
    steps = (_other_arms, _counted, for_some_ranks, _unsynchronized, _narrowed_down)
    return next((found for step in steps for found in step(forks)), None)


def across_groups(teller: Teller, partings: list[Parting]) -> Finding | None:
    """Of ranks that wait in different groups, those that went past the others' collective."""
    forks = []
    for parting in partings:
        for other in parting.absent[:_MOST_SIDES]:
            # The last that it got through, in whichever group.
            last = [other.record.stack_of(call) for call in other.record.calls[-2:-1]]
            caller = replace(parting.callers[0], previous=last[0] if last else ())
            forks.append(Fork(teller, parting, caller, other))
    if any(fork.opposite_arm() for fork in forks):
        return None
    gone_past = [fork for fork in forks if fork.is_first]
    return next(chain(_counted(gone_past), _narrowed_down(gone_past)), None)


def _other_arms(forks: list[Fork]) -> Iterator[Finding]:
    for fork in forks:
        decider, a, b, teller = fork.opposite_arm(), fork.caller, fork.other, fork.teller
        if decider is None or not decider.sources - {"count"} or b.call is None:
            continue
        node = decider.node
        arms = (node.body, node.orelse) if isinstance(node, ast.If) else ([], [])
        one, other = ([ast.unparse(statement) for statement in arm] for arm in arms)
        calls = [_calls_in(arm) for arm in arms]
        ops = {side.call.op for side in (a, b) if side.call}
        is_shuffled = (one != other and sorted(one) == sorted(other)) or (
            len(ops) > 1 and all(ops <= set(called) for called in calls)
        )
        did = (
            f"{who(a.ranks)} called {what(a.call)}{teller.on(a.stack)} while {who(b.ranks)} "
            f"called {what(b.call)}{teller.on(b.stack)}"
        )
        if is_shuffled:
            opening = "the ranks call the same collectives in a different order"
            hint = "Collectives pair up by their order alone, so use one order on every rank."
        else:
            opening = "the ranks call different collectives"
            hint = "Both branches must start the same collectives, with the same sizes and dtypes."
        summary = f"{opening}, in the two branches of {teller.test(decider)}: {did}."
        name = "collective-order" if is_shuffled else "collective-skipped"
        yield cause(name, summary, teller.table(fork.parting), hint, decider.site)


def _counted(forks: list[Fork]) -> Iterator[Finding]:
    for fork in forks:
        if (loader := fork.short_loader()) is not None:
            ours = fork.caller.count("batch", loader)
            theirs = fork.other.count("batches-at-end", loader)
            counts = (
                f"{who(fork.other.ranks)} ran out of data after {plural(theirs, 'batch')} in all, "
                f"while {who(fork.caller.ranks)} had got {ours:,}"
            )
            yield _uneven(fork, loader[-1], "batches", counts)
        for decider in fork.suspects if fork.is_possible else ():
            if (skips := fork.skips(decider)) is not None and skips[1] > skips[0]:
                counts = f"rounds skipped there: {skips[1]:,} on {who(fork.other.ranks)}, and "
                counts += f"{max(skips[0], 0):,} on {who(fork.caller.ranks)}."
                yield _skipped(fork, decider, [counts])


def for_some_ranks(forks: list[Fork]) -> Iterator[Finding]:
    """In the default group, a collective under a test of the rank is a fault wherever it is."""
    for fork in forks:
        is_everyones = fork.parting.alignment.members is None
        for decider in fork.suspects:
            if decider.kind == "handler" and fork.other.stack:
                yield _skipped(fork, decider)
            elif decider.kind != "loop" and "rank" in decider.sources:
                is_sure = is_everyones and "data" not in decider.sources
                if fork.is_possible or is_sure:
                    yield _skipped(fork, decider)


def _unsynchronized(forks: list[Fork]) -> Iterator[Finding]:
    for fork in forks:
        a, b = fork.caller, fork.other
        ours, theirs = (side.count("backward", a.stack) for side in (a, b))
        if b.has_gone_on:  # Its count includes what came after.
            continue
        if a.call is not None and a.call.purpose == "gradients" and theirs >= ours > 0:
            summary = (
                f"{who(b.ranks)} ran the backward{fork.teller.on(a.stack)} at least as often as "
                f"{who(a.ranks)}, but DDP reduced the gradients less often there: "
                f"{who(a.ranks)} waited for that, and {who(b.ranks)} {fork.teller.doing(b)}."
            )
            hint = (
                "`no_sync()` may be on for different passes on different ranks, or a parameter may "
                "have got no gradient on some, which needs `find_unused_parameters=True`."
            )
            evidence, at = fork.teller.table(fork.parting), _no_sync_at(fork.teller, a.stack)
            if at is not None:
                evidence.insert(0, f"`no_sync` is used on {fork.teller.line(at)}.")
            yield cause("collective-skipped", summary, evidence, hint, at)


def _no_sync_at(teller: Teller, stack: Stack) -> Site | None:
    for site in reversed(stack):
        node = teller.control.node_at(site)
        for inner in flow.own_nodes(flow.scope_of(node)) if node else ():
            if isinstance(inner, ast.Attribute) and inner.attr == "no_sync":
                return Site(site.file, inner.lineno)
    return None


def _narrowed_down(forks: list[Fork]) -> Iterator[Finding]:
    """All that could have parted them, if the counts do not tell."""
    left = [(fork, decider) for fork in forks if fork.is_possible for decider in fork.suspects]
    by_rank = [pair for pair in left if "rank" in pair[1].sources]
    # A test is the likelier fault, since data that is shared out is mostly shared out evenly.
    left = by_rank or sorted(left, key=lambda pair: pair[1].kind == "loop")
    for fork, decider in left[:1]:
        rivals = list(dict.fromkeys(other for _, other in left if other != decider))
        if decider.kind != "loop":
            yield _skipped(fork, decider, rivals=rivals)
            continue
        a, b = fork.caller, fork.other
        rounds = None if b.has_gone_on else fork.rounds()
        counts = f"{who(b.ranks)} left the loop while {who(a.ranks)} was still in it"
        unit = "rounds"
        if rounds is not None and rounds[0] > rounds[1]:
            counts = (
                f"{who(b.ranks)} left the loop after {plural(rounds[1], 'backward pass')} in all, "
            )
            counts += f"while {who(a.ranks)} had begun {rounds[0]:,}"
            unit = "batches"
        elif a.call is not None and a.call.purpose is not None:
            unit = "batches"
        if not fork.is_innermost(decider):
            unit = "rounds"
        yield _with_its_flag(fork, decider, _uneven(fork, decider.site, unit, counts, rivals))


def _with_its_flag(fork: Fork, loop: Decider, found: Finding) -> Finding:
    """A `while` whose variable only some ranks set, as in early stopping on rank 0."""
    teller = fork.teller
    for name in ast.walk(loop.node.test) if isinstance(loop.node, ast.While) else ():
        if not isinstance(name, ast.Name):
            continue
        for binding in flow.bindings(flow.scope_of(name), name.id)[-1:]:
            site = Site(loop.site.file, flow.start(binding.target)[0])
            guard = rank_test_around(teller.control, (site,))
            if guard is not None and loop.node in flow.lineage(guard.node):
                why = f"{teller.line(site)} runs only where {teller.test(guard)} is "
                why += f"{str(guard.needs).lower()}, and the loop's test reads what it sets."
                hint = "`broadcast` the decision to every rank before the loop tests it."
                return cause(found.id, found.summary, [why, *found.evidence], hint, guard.site)
    return found


def _uneven(
    fork: Fork, loop: Site, unit: str, counts: str, rivals: list[Decider] | None = None
) -> Finding:
    teller, a, b = fork.teller, fork.caller, fork.other
    summary = (
        f"the ranks have a different number of {unit} on {teller.line(loop)}: {counts}. So "
        f"{who(a.ranks)} waited in {what(a.call)}{teller.on(a.stack)}, and {who(b.ranks)} "
        f"{teller.doing(b)}."
    )
    evidence = [*_feeds(teller, loop), *_or_else(teller, rivals), *teller.table(fork.parting)]
    hint = (
        _EVEN_OUT if unit == "batches" else "Give every rank as many, or move the call out of it."
    )
    return cause("uneven-batches", summary, evidence, hint, loop)


def _feeds(teller: Teller, loop: Site) -> Iterator[str]:
    """Where the loop's data was made."""
    iterated = getattr(teller.control.node_at(loop), "iter", None)
    for name in ast.walk(iterated) if iterated else ():
        if isinstance(name, ast.Name) and "data" in sources_of(name, steps=0):
            origin = assigned_where(teller.case, name.id, loop)
            if origin is not None and origin.site is not None:
                yield f"{code(name.id)} comes from {teller.line(origin.site)}."
                return


def _or_else(teller: Teller, rivals: list[Decider] | None) -> list[str]:
    named = [
        f"the length of the loop on {teller.short_line(rival.site)}"
        if rival.kind == "loop"
        else teller.test(rival)
        for rival in rivals or ()
    ]
    return [f"the record does not rule out {listed(named, 3)}."] if named else []


def _skipped(
    fork: Fork,
    decider: Decider,
    counts: list[str] | None = None,
    rivals: list[Decider] | None = None,
) -> Finding:
    teller, a, b = fork.teller, fork.caller, fork.other
    summary = (
        f"only {who(a.ranks)} started {what(a.call)}{teller.on(a.stack)}; {who(b.ranks)} "
        f"skipped it and {teller.doing(b)}. {guard_sentence(teller, decider, bool(rivals))}"
    )
    if decider.word in ("continue", "except"):
        summary = summary.replace("skipped it and", "skipped it at some point, and", 1)
    evidence = [*(counts or ()), *_or_else(teller, rivals), *teller.table(fork.parting)]
    return cause("collective-skipped", summary, evidence, hint_for(a, decider), decider.site)


def guard_sentence(teller: Teller, decider: Decider, is_doubtful: bool = False) -> str:
    test, value = teller.test(decider), "true" if decider.needs else "false"
    if decider.kind == "handler":
        why = f"it is in the block of {test}"
    elif decider.test is decider.node:
        why = f"its function is under the decorator {test}"
    elif decider.kind == "condition":
        why = f"it runs only where {test} is {value}"
    elif decider.test is None:
        why = f"an error that is caught by {test} leads past it"
    else:
        why = f"{code(decider.word)} leads past it where {test} is {str(not decider.needs).lower()}"
    return f"The reason may be that {why}." if is_doubtful else f"{why[0].upper()}{why[1:]}."


def hint_for(caller: Side, decider: Decider) -> str:
    if decider.sources - {"count"} != {"rank"} or decider.word not in ("", "return"):
        return _AGREE
    is_forward = caller.call is not None and caller.call.purpose in ("buffers", "buckets")
    return _UNWRAP if is_forward else _ON_EVERY_RANK


def rank_test_around(control: Control, stack: Stack) -> Decider | None:
    """A condition on nothing but the rank, with no other branch."""
    conditions = (one for one in control.deciders(stack) if one.kind == "condition")
    plain = (one for one in conditions if not getattr(one.node, "orelse", None))
    return next((one for one in plain if one.sources - {"count"} == {"rank"}), None)
