"""An object with a part that cannot be pickled or copied."""

from ...._records.findings import Finding
from ...._records.site import Place
from ...._values.text import code
from ...case import Case
from ...provenance.trails import is_explained, traced
from ...raised import error_says
from ...trail_wording import source
from ...wording import quoted
from ..rule import Rule


def find(case: Case) -> list[Finding]:
    part = next((one for one in case.origins.suspects if one.suspicion == "copy"), None)
    if part is None:
        return []
    is_spawning = any(
        "popen_spawn" in frame.file or "popen_forkserver" in frame.file
        for error in case.errors
        for frame in error.frames
    )
    local = error_says(case, r"[\w.]*<(locals|lambda)>[\w.<>]*")
    if part.type == "Tensor":
        what = (
            "was computed from other tensors and is no leaf of the graph, which `deepcopy` refuses"
        )
        hint = (
            "Store it with `.detach()`. The old `weight_norm` and `spectral_norm` leave such a "
            "`weight`; those in `torch.nn.utils.parametrizations` do not."
        )
    elif local:
        what = f"is {code(local[0])}, which has no name at the top of a module to be pickled by"
        hint = "Define it at the top of a module; bind arguments with `functools.partial`."
    else:
        what = f"is {part.value}, which cannot be pickled or copied"
        hint = "Make it where it is used, such as in the worker, or leave it out in `__getstate__`."
    finding = Finding(
        id="cannot-copy",
        severity="cause",
        summary=f"{code(part.name)} {what}.",
        evidence=[
            "A process that is started with spawn gets all that it needs by pickle." * is_spawning,
            f"It {source(case, part)}." if part.steps else "",
            f"It fails on {quoted(case, case.first_site)}.",
        ],
        hint=hint,
    )
    finding = traced(case, finding, part if is_explained(part) else None)
    if local and part.steps:
        finding.origin = Place(part.steps[0].file, part.steps[0].line)
    return [finding]


RULE = Rule(ids=("cannot-copy",), group="errors", find=find)
