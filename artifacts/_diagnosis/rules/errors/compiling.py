"""Code that torch.compile cannot turn into a graph."""

import re

from ...._records.findings import Finding
from ... import wording
from ...case import GRAPH_BREAKS, Case
from ...provenance.data import size_changes
from ...wording import code
from ..rule import Rule

_REASONS = (
    (
        r"(?i)data-dependent (branching|jump)|dynamic control flow|could not guard on data",
        "branches on a tensor's value",
        "Use `torch.where` or `torch.cond`, or decide outside the compiled code",
    ),
    (
        r"(?i)\.item\(\)|tolist|Tensor\.item|dynamic shape operator|data dependent operator",
        "needs a tensor's values in Python",
        "Keep the value a tensor, or take it out after the compiled call",
    ),
    (
        r"(?i)\bprint\b|logging|logger",
        "prints or logs",
        "Move that out of the compiled code",
    ),
)


def find(facts: Case) -> list[Finding]:
    error = facts.compiler_error
    if error is None:
        return []
    message = error["message"]
    headline = message.strip().partition("\n")[0][:160].rstrip(".")
    clue = facts.clues.get("compile") or {}
    modules = clue.get("modules") or [None]
    strict = [
        site
        for node, site in facts.source.calls_to("compile")
        if any(each.arg == "fullgraph" for each in node.keywords)
    ]
    earlier = facts.steps.get("completed")
    evidence = [
        f"torch.compile says: {headline}.",
        f"The model is compiled on {facts.quoted(strict[0])}." if strict else None,
        f"It fails after {wording.count(earlier, 'healthy step')}, so this call is of a new kind."
        if earlier
        else None,
        _new_inputs(facts),
        *map(str, size_changes(facts)[:1]),
        "The same step runs without an error when it is not compiled."
        if facts.last and facts.last.step == earlier and facts.last.data["outcome"] == "no-error"
        else None,
    ]
    where = f" in {code(modules[0])}" if modules[0] else ""
    line = f"{facts.quoted(clue['site'])}{where}" if clue else "the compiled code"
    summary, hint = _explain(error["type"], message, line)
    return [
        Finding(
            id="compile-error",
            severity="cause",
            module=modules[0],
            summary=wording.sentence(summary),
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    ]


def _explain(kind: str, message: str, line: str) -> tuple[str, str]:
    if "Limit" in kind or "recompile_limit" in message:
        return (
            f"{line} was compiled again so often that it hit the recompile limit",
            "Run with `TORCH_LOGS=recompiles` to see which value keeps changing, and pass it as a "
            "tensor or mark its size dynamic.",
        )
    if kind in GRAPH_BREAKS:
        # The first lines give the reason; the rest is advice and the user's own code.
        reason = "\n".join(message.strip().splitlines()[:2])
        matching = [each[1:] for each in _REASONS if re.search(each[0], reason)]
        does, fix = matching[0] if matching else ("cannot be traced", "Rewrite that line")
        return (
            f"{line} {does}, which breaks the graph, and `fullgraph=True` forbids that",
            f"{fix}; or drop `fullgraph=True` to allow the break.",
        )
    return (
        f"torch.compile fails on {line}",
        'Try `backend="eager"`, then `"aot_eager"`, to see which stage fails, and keep that part '
        "out with `torch.compiler.disable`.",
    )


def _new_inputs(facts: Case) -> str | None:
    known = {each["name"] for row in facts.steps.get("recent", []) for each in row["inputs"]}
    now = (facts.steps.get("last_pass") or {}).get("inputs", [])
    new = [each["name"] for each in now if known and each["name"] not in known]
    return f"It is the first call with a tensor for {wording.codes(new)}." if new else None


RULE = Rule(("compile-error",), "errors", find)
