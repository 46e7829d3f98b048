"""The words for ranks, their collectives and their lines."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ..._records.collectives import Collective, Purpose
from ..._records.findings import Finding
from ..._records.site import Place, Site
from ..._values.text import code, format_shape, listed, named_ranks, shorten
from ..case import Case
from ..engine import cut_to_length
from ..wording import quoted
from .control import Control, Decider, Stack
from .parting import Parting, Side

_PURPOSES: dict[Purpose, str] = {
    "model-check": "DDP's check of the models",
    "weights": "DDP's broadcast of the weights",
    "buffers": "DDP's broadcast of the buffers",
    "buckets": "DDP's broadcast of its bucket order",
    "gradients": "DDP's all_reduce of the gradients",
}
_MOST_SIDES = 4


def who(ranks: list[int]) -> str:
    return named_ranks(ranks, 4)


def what(call: Collective | None) -> str:
    if call is None or not call.op:
        return "a collective"
    return _PURPOSES.get(call.purpose, code(call.op)) if call.purpose else code(call.op)


def tensors(call: Collective) -> str:
    pairs = zip(call.dtypes, call.sizes, strict=False)
    return listed(f"{dtype} {format_shape(sizes)}" for dtype, sizes in pairs)


def cause(name: str, summary: str, evidence: Iterable[str], hint: str, at: Site | None) -> Finding:
    return cut_to_length(
        Finding(
            id=name,
            severity="cause",
            summary=summary[:1].upper() + summary[1:],
            evidence=[line[:1].upper() + line[1:] for line in evidence],
            hint=hint,
            origin=None if at is None else Place(at.file, at.line),
        )
    )


class Teller:
    def __init__(self, case: Case) -> None:
        self.case, self.control = case, Control(case)

    def line(self, site: Site) -> str:
        return quoted(self.case, self.control.site(site.file, site.line))

    def short_line(self, site: Site) -> str:
        return quoted(self.case, Site(site.file, site.line))

    def on(self, stack: Stack) -> str:
        return f" on {self.short_line(stack[-1])}" if stack else ""

    def test(self, decider: Decider) -> str:
        text = decider.site.code if decider.test is None else ast.unparse(decider.test)
        return f"{code(shorten(text, 80))} ({self.short_line(decider.site)})"

    def doing(self, side: Side) -> str:
        """What the side did instead of another's collective."""
        if side.call is not None:
            return f"went on to {what(side.call)}{self.on(side.stack)}"
        return "ended without an error" if side.has_finished else f"went on{self.to(side.stack)}"

    def to(self, stack: Stack) -> str:
        return f" to {self.short_line(stack[-1])}" if stack else ""

    def path(self, stack: Stack) -> str:
        """The innermost line in full, and the two that led to it."""
        callers = ", from ".join(map(self.short_line, stack[-2:-4:-1]))
        return (
            f" on {self.line(stack[-1])}{callers and f', called from {callers}'}" if stack else ""
        )

    def table(self, parting: Parting) -> list[str]:
        """What each side did at the collective where they part."""
        members = parting.alignment.members
        number = f"collective {parting.number}" + (f" of {who(members)}" if members else "")
        lines = []
        for side in parting.sides[:_MOST_SIDES]:
            if side.call is None:
                lines.append(f"{who(side.ranks)} never started {number}.")
            else:
                given = f" with {tensors(side.call)}" if side.call.sizes else ""
                did = f"{what(side.call)}{given}{self.path(side.stack)}"
                lines.append(f"on {who(side.ranks)}, {number} is {did}.")
        return lines
