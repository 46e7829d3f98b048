"""The wording that the rules for NaN and Inf share."""

from ...._records.site import Place
from ...._records.tape import CallRecord, NonFiniteOrigin, TensorRecord
from ...._values.text import code, listed, span
from ...case import Case
from ...provenance.non_finite import NonFiniteChain, non_finite_parameters
from ...provenance.tape import first_user
from ...tape_index import TapeIndex
from ...wording import count, label, placed, sentence, shape


def kind_of(link: NonFiniteOrigin) -> str:
    if link.kind == "nan":
        return "NaN"
    return "inf" if link.plus_inf else "-inf"


def extent(link: NonFiniteOrigin) -> str:
    """`3 NaN values, in row 2`."""
    if not link.shape:
        return kind_of(link)
    amount = link.nan or link.plus_inf + link.minus_inf
    values = count(amount, f"{kind_of(link)} value")
    rows = link.rows
    if link.row_count == link.shape[0] > 1:
        return f"{values}, in every row"
    if amount == 1 and len(link.shape) > 1:
        return f"{values}, in row {rows[0]} at {shape(link.first)}"
    more = [f"{link.row_count - 4} more"] if link.row_count > 4 else []
    return f"{values}, in {'row' if len(rows) == 1 else 'rows'} {listed([*rows[:4], *more], 5)}"


def line_of(call: CallRecord | None) -> Place | None:
    site = call.site if call else None
    return Place(site.file, site.line) if site and site.line else None


def name_of(tape: TapeIndex, tensor: TensorRecord | None) -> str:
    """As `label`; one that has no name of its own goes by the argument that it is first."""
    if tensor is not None and (tensor.variable or tensor.name or tape.maker(tensor)):
        return label(tape, tensor)
    user = first_user(tape, tensor) if tensor else None
    if tensor is None or user is None:
        return "a tensor"
    name = next(given.name for given in user.arguments if tensor.index in given.values)
    return f"{f'the {code(name)} argument' if name else 'an argument'} of {code(user.name)}"


def op_of(case: Case, chain: NonFiniteChain, link: NonFiniteOrigin) -> str:
    call = chain.tape.call(link.call)
    return placed(case, call) if call else code(link.backward_node or link.op)


def op_or_its_backward(case: Case, chain: NonFiniteChain, link: NonFiniteOrigin) -> str:
    return ("the backward of " if link.backward_node else "") + op_of(case, chain, link)


def describe_operands(chain: NonFiniteChain) -> str:
    inputs = chain.tape.inputs(chain.call) if chain.call else []
    read = [tensor for tensor in inputs if tensor.min is not None][:3]
    ranges = [span(tensor.min, tensor.max) for tensor in read]
    if len(ranges) > 1:
        return f"Its inputs range over {listed(ranges)}."
    if not read:
        return ""
    return f"Its input {'is' if read[0].min == read[0].max else 'ranges over'} {ranges[0]}."


def describe_turn_to_nan(case: Case, chain: NonFiniteChain) -> str:
    final = chain.links[0]
    if final.source != "op" or final.call == chain.origin.call:
        return ""
    return sentence(f"{op_or_its_backward(case, chain, final)} then turns the inf into NaN")


def describe_spread(case: Case, chain: NonFiniteChain) -> str:
    spoiled, now = non_finite_parameters(case), case.steps.completed
    if not spoiled or now is None or now == chain.step:
        return ""
    noticed = f"stopped in step {now}" if case.failure else f"ran on to step {now}"
    return (
        f"The update then spread it to {len(spoiled)} of {len(case.parameters)} parameters, "
        f"and the script {noticed}."
    )
