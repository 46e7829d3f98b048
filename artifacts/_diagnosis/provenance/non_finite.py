"""The story of a NaN or Inf, which the rules for input, forward, backward and overflow share."""

from dataclasses import dataclass

from ..._records.findings import Severity
from .. import wording
from ..case import Case
from ..wording import code
from .tape import Call, Json, Trace

_ABOUT_NON_FINITE = r"(?i)\bnans?\b|\binf\b|infinit|finite|between 0 and 1"
_WITH_POLES = ("pow", "log", "div", "reciprocal", "rsqrt", "atanh", "xlogy", "lgamma", "digamma")


@dataclass
class Story:
    facts: Case
    trace: Trace
    # From the value that did the harm back to the first non-finite one.
    chain: list[Json]

    @property
    def accident(self) -> Json:
        """The earliest link that nobody meant; a mask's infinities are meant."""
        return next((each for each in reversed(self.chain) if not each["is_mask"]), self.chain[0])

    @property
    def is_overflow(self) -> bool:
        """Finite operands whose result was too large, rather than a pole such as log(0)."""
        origin = self.accident
        if origin["source"] != "op":
            return False
        operands = origin["operands"]
        is_huge = max(map(largest, operands), default=0) > origin["largest_finite"] ** 0.5
        if origin["op"].startswith(_WITH_POLES):
            # A square has no pole, so a large base has overflowed even if it also takes 0.
            critical = operands[-1] if origin["op"].startswith("div") else operands[0]
            is_large_base = origin["op"].startswith("pow") and is_huge
            if (critical.get("min") or 0) <= 0 <= (critical.get("max") or 0) and not is_large_base:
                return False
        return bool(origin["kind"] == "inf" or is_huge)

    def call(self, origin: Json) -> Call | None:
        return self.trace.calls.get(origin["call"])

    def where(self, origin: Json) -> str:
        """`sqrt` in `distance` on line 8 (`...`)."""
        call = self.call(origin)
        if call is None:
            return code(origin["backward_node"] or origin["op"])
        return f"{code(call.name)} {self.facts.place(call)}"

    def module(self, origin: Json) -> str | None:
        call = self.call(origin)
        return None if call is None else call.module

    def operands(self, origin: Json) -> str | None:
        call = self.call(origin)
        ranged = [each for each in call.inputs if each.min is not None] if call else []
        ranges = [wording.span(each.min, each.max) for each in ranged[:3]]
        if not ranges:
            return None
        if len(ranges) == 1:
            return f"Its input ranges over {ranges[0]}."
        return f"Its inputs range over {wording.listed(ranges)}."

    def spread(self) -> str | None:
        """The later links: an Inf that turned into NaN."""
        final = self.chain[0]
        if final is self.accident or final["source"] != "op":
            return None
        if final["call"] == self.accident["call"]:
            return None
        phase = "the backward of " if final["backward_node"] else ""
        return wording.sentence(f"{phase}{self.where(final)} then turns the inf into NaN")

    def aftermath(self) -> str | None:
        facts, step = self.facts, self.trace.step
        spoiled = facts.spoiled
        now = facts.steps.get("completed")
        if not spoiled or now is None or now == step:
            return None
        noticed = f"stopped in step {now}" if facts.failure else f"ran on to step {now}"
        return (
            f"The update then spread it to {len(spoiled)} of {len(facts.parameters)} parameters, "
            f"and the script {noticed}."
        )


def tell(facts: Case) -> Story | None:
    for trace in (facts.birth, facts.last):
        if trace is not None and trace.data["origin"] is not None:
            chain = [trace.data["origin"]]
            while chain[-1]["parent"] is not None:
                chain.append(chain[-1]["parent"])
            return Story(facts, trace, chain)
    return None


def blame(facts: Case) -> Severity:
    """A NaN is the cause only of a failure that could come from one."""
    if not facts.failure:
        return "cause" if facts.spoiled else "warning"
    reached_error = facts.trace is not None and facts.trace.data["reached"] == "error"
    return (
        "cause"
        if facts.is_own_check or reached_error or facts.says(_ABOUT_NON_FINITE)
        else "warning"
    )


def kind_of(origin: Json) -> str:
    if origin["kind"] == "nan":
        return "NaN"
    return "inf" if origin["plus_inf"] else "-inf"


def extent(origin: Json) -> str:
    """`3 values, in row 2`."""
    amount = origin["nan"] or origin["plus_inf"] + origin["minus_inf"]
    values = wording.count(amount, f"{kind_of(origin)} value")
    if not origin["shape"]:
        return kind_of(origin)
    rows = origin["rows"]
    if origin["row_count"] == origin["shape"][0] > 1:
        return f"{values}, in every row"
    if amount == 1 and len(origin["shape"]) > 1:
        return f"{values}, in row {rows[0]} at {wording.shape(origin['first'])}"
    more = f" and {origin['row_count'] - 4} more" if origin["row_count"] > 4 else ""
    named = wording.listed(rows[:4]) if not more else ", ".join(map(str, rows[:4])) + more
    return f"{values}, in {'row' if len(rows) == 1 else 'rows'} {named}"


def largest(scan: Json) -> float:
    return float(max(abs(scan.get("min") or 0), abs(scan.get("max") or 0)))
