"""The phrases and sentences that findings share. A sentence about nothing is empty."""

from functools import partial

from .._records.clues import Loader
from .._records.site import Site
from .._records.tape import CallRecord, TensorRecord
from .._values.text import (
    code,
    codes,
    format_shape,
    format_size,
    plural,
    span,
    with_article,
)
from .case import Case
from .provenance.data import SizeChange
from .provenance.freezing import Freezing
from .provenance.origin import Origin
from .tape_index import TapeIndex

count = partial(plural, grouped=False)
shape = format_shape
size = partial(format_size, prose=True)

SAME_SHAPE_HINT = "Give both the same shape, with `squeeze(-1)` or `[:, None]` on one of them."


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "."


def otherwise(hint: str) -> str:
    return hint and f"Or {hint[:1].lower()}{hint[1:]}"


def quoted(case: Case, site: Site | None) -> str:
    """line 21 (`x = f(y)`), with the file unless it is the one that failed."""
    if site is None:
        return "a line in a library"
    is_elsewhere = case.failure is not None and site.file != case.failure.file
    file = f" of {site.file}" if is_elsewhere else ""
    line = f"line {site.line}" if site.line else "an unknown line"
    return f"{line}{file}" + (f" ({code(site.code)})" if site.code else "")


def failing_line(case: Case) -> str:
    return quoted(case, case.failure_site)


def place(case: Case, call: CallRecord) -> str:
    """Where a call is: its module, and the line that the user can edit or else look up."""
    module = f"in {code(call.module)} " if call.module else ""
    if call.library_site is not None and call.module:
        return f"{module}({code(call.library_site.code)})"
    return f"{module}on {quoted(case, call.site)}"


def placed(case: Case, call: CallRecord) -> str:
    """`sqrt` in `distance` on line 8 (`...`)."""
    return f"{code(call.name)} {place(case, call)}"


def culprit(case: Case, call: CallRecord | None) -> str:
    """What to call the thing that failed: a layer by its path, anything else by its op."""
    kind = case.failure.module_type if case.failure else None
    if played_back := case.tape.record.failing_module:
        kind = played_back.type
    if case.failing_module:
        return f"{code(case.failing_module)} ({kind})"
    if call is not None:
        return code(call.name)
    return code(kind) if kind else "the operation"


def label(tape: TapeIndex, tensor: TensorRecord | None) -> str:
    """What the user would call a tensor."""
    if tensor is not None:
        if tensor.name and tensor.variable and tensor.name not in tensor.variable:
            return f"{code(tensor.variable)} (passed as {code(tensor.name)})"
        if tensor.variable or tensor.name:
            return code(tensor.variable or tensor.name)
        if maker := tape.maker(tensor):
            return f"the result of {code(maker.name)}"
        if tensor.shape is not None:
            return f"{with_article(tensor.dtype)} tensor of shape {shape(tensor.shape)}"
    return "a tensor"


def describe_source(case: Case, origin: Origin | None) -> str:
    """For an assignment or a definition."""
    if origin is None:
        return ""
    verb = "is built on" if origin.kind == "definition" else "comes from"
    return f"{code(origin.name)} {verb} {quoted(case, origin.site)}."


def describe_size_change(change: SizeChange) -> str:
    usual = span(change.low, change.high)
    before = "the one before" if change.batches == 1 else f"the {change.batches} before"
    if change.dimension == 0:
        return f"This batch has {count(change.size, 'row')} and {before} had {usual}."
    now = f"{code(change.name)} has shape {shape(change.shape)} in this batch"
    if change.dimension is None or change.low == change.high:
        return f"{now}; {before} had {shape(change.usual_shape)}."
    return f"{now}: {change.size} along dimension {change.dimension}, where {before} had {usual}."


def describe_last_batch(loader: Loader | None) -> str:
    if loader is None:
        return ""
    return (
        f"The DataLoader has {loader.samples} samples in batches of {loader.batch_size} with "
        f"`drop_last=False`, so its last batch has {loader.samples % loader.batch_size}."
    )


def describe_freezing(case: Case, freezing: Freezing) -> list[str]:
    tops = codes(dict.fromkeys(weight.name.partition(".")[0] for weight in case.parameters), 6)
    selectors = [
        code(repr(text)) + (f" in {code(variable)}" if variable else "")
        for text, variable in freezing.unmatched
    ]
    return [
        *(f"{named} matches no parameter: their names begin with {tops}." for named in selectors),
        *(f"It is set on {quoted(case, site)}." for site in freezing.sites[-2:]),
    ]
