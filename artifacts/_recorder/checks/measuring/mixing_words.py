"""Words what mixed the samples of a batch, and how to mend it."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor, nn

from ...._host.sites import Site
from ...._values import peek
from ...._values.text import code, format_shape, number
from ..watching.names import Names
from ..watching.wording import layer, line
from .sample_influence import Leak, Mixer, SampleInfluence


class Mixing(NamedTuple):
    """It keeps nothing of the run alive, so it may wait for more evidence."""

    mixer: Mixer
    shape: tuple[int, ...]
    cause: str
    measured: str
    hint: str
    origin: Site | None


def describe(
    leak: Leak, influence: SampleInfluence, output: Tensor, names: Names, attention: Site | None
) -> Mixing:
    """`attention` is the line that built the attention layers of which the model has copies."""
    mixer = leak.mixer
    origin, given = mixer.site, format_shape(mixer.given)
    where = f"{code(mixer.name)} on {line(mixer.site)}"
    if mixer.kind == "sequence":
        batch_first = peek.attribute(module := mixer.module(), "batch_first")
        subject = where if module is None or batch_first is None else layer(names, module)
        cause = f"{subject} is given {given} and takes dimension {mixer.axis}, the batch, "
        cause += "for the sequence, so it runs across the samples and not along each one."
        hint = "Swap the first two dimensions of its input, or change `batch_first` to match."
        if len(mixer.given) == 2:
            hint = "An input of two dimensions is one sequence. Give it [batch, sequence, "
            hint += "features], and build it with `batch_first=True`."
        elif batch_first is False:
            original = attention if isinstance(module, nn.MultiheadAttention) else None
            origin = names.built_at(module) or original or origin
            hint = "Build it with `batch_first=True`, or give it [sequence, batch, features]."
    elif mixer.kind == "reshape":
        cause = f"{where} turns {given} into {format_shape(mixer.made)}. That keeps the order "
        cause += "of the elements and moves no dimension, so values land in other samples."
        hint = "Move dimensions with `permute` or `transpose`, and reshape only after that."
    else:
        cause = f"{where} works across dimension {mixer.axis} of {given}, which is the batch."
        hint = "Name only dimensions within a sample, such as `dim=-1`. To normalize over the "
        hint += "batch, use BatchNorm, which has fixed statistics in evaluation."
    measured = (
        f"With only sample {influence.row} of the input {format_shape(influence.shape)} "
        f"replaced, the output {format_shape(output.shape)} changed for {leak.rows} of the "
        f"{influence.size - 1} other samples, by up to {number(leak.largest)}."
    )
    return Mixing(mixer, influence.shape, cause, measured, hint, origin)
