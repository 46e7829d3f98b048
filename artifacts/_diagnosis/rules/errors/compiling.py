"""Code that torch.compile cannot turn into a graph."""

import re

from ...._records.failure import Error
from ...._records.findings import Finding
from ...._values.text import code, codes
from ...case import Case
from ...provenance.data import new_inputs, size_changes
from ...provenance.source import calls_to
from ...raised import GRAPH_BREAKS, compiler_error
from ...wording import count, describe_size_change, quoted, sentence
from ..rule import Rule

# (a pattern in the compiler's reason, what the line does, what to do)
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


def find(case: Case) -> list[Finding]:
    error = compiler_error(case)
    if error is None:
        return []
    refused = case.clues.compile
    module = refused.modules[0] if refused and refused.modules else None
    line = quoted(case, refused.site) if refused else "the compiled code"
    summary, hint = _explain(error, f"{line} in {code(module)}" if module else line)
    return [
        Finding(
            id="compile-error",
            severity="cause",
            module=module,
            summary=sentence(summary),
            evidence=_evidence(case, error),
            hint=hint,
        )
    ]


def _evidence(case: Case, error: Error) -> list[str]:
    headline = error.message.strip().partition("\n")[0][:160].rstrip(".")
    strict = calls_to(case, "compile", keyword="fullgraph")
    completed, last, new = case.steps.completed, case.tapes.last, new_inputs(case)
    runs_eagerly = last is not None and last.step == completed and last.outcome == "no-error"
    return [
        f"torch.compile says: {headline}.",
        f"The model is compiled on {quoted(case, strict[0])}." if strict else "",
        f"It fails after {count(completed, 'healthy step')}, so this call is of a new kind."
        if completed
        else "",
        f"It is the first call with a tensor for {codes(new)}." if new else "",
        *map(describe_size_change, size_changes(case)[:1]),
        "The same step runs without an error when it is not compiled." if runs_eagerly else "",
    ]


def _explain(error: Error, line: str) -> tuple[str, str]:
    """A summary and a hint."""
    if "Limit" in error.type or "recompile_limit" in error.message:
        return (
            f"{line} was compiled again so often that it hit the recompile limit",
            "Run with `TORCH_LOGS=recompiles` to see which value keeps changing, and pass it as a "
            "tensor or mark its size dynamic.",
        )
    if error.type in GRAPH_BREAKS:
        # The first lines give the reason; the rest is advice and the user's own code.
        reason = "\n".join(error.message.strip().splitlines()[:2])
        matching = ((does, fix) for pattern, does, fix in _REASONS if re.search(pattern, reason))
        does, fix = next(matching, ("cannot be traced", "Rewrite that line"))
        return (
            f"{line} {does}, which breaks the graph, and `fullgraph=True` forbids that",
            f"{fix}; or drop `fullgraph=True` to allow the break.",
        )
    return (
        f"torch.compile fails on {line}",
        'Try `backend="eager"`, then `"aot_eager"`, to see which stage fails, and keep that part '
        "out with `torch.compiler.disable`.",
    )


RULE = Rule(ids=("compile-error",), group="errors", find=find)
