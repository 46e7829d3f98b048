"""What is known of a layer whose units may be dead, and how that is put into words."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import ref

from torch import Tensor, nn

from ...._host.sites import Site
from ...._values.text import code, number, plural
from ...places import Place, site_at
from ...tensor_refs import TensorRef
from ..watching.names import Names
from ..watching.weak_map import WeakMap
from ..watching.wording import layer, line
from .activations import FLAT_SLOPE, SQUASHING, Outputs
from .elements import readable, spread_over

_LARGE_INPUT = 10
_NEARLY_ZERO = 1e-4


class Draft(NamedTuple):
    """Worded while the model is alive, for a run that ends before the verdict."""

    summary: str
    evidence: list[str]
    hint: str
    origin: Site | None


@dataclass(eq=False)
class Layer:
    """A trainable layer and the activation after it."""

    references: list[TensorRef]
    unit_dimension: int
    place: Place | None
    # The activation, if it is a module.
    activation: ref[nn.Module] | None
    units: int = 0
    # Whether another layer of its model follows.
    is_hidden: bool = False
    was_alive: bool = False
    # In the pass under way.
    calls: int = 0
    now: Outputs | None = None
    # In the unbroken row of looks that found it stuck.
    stuck: Outputs | None = None
    batches: int = 0
    first_pass: int = 0
    first_step: int = 0
    draft: Draft | None = None

    def parameters(self) -> list[Tensor]:
        found = (reference() for reference in self.references)
        return [parameter for parameter in found if parameter is not None]

    def module(self) -> nn.Module | None:
        return None if self.activation is None else self.activation()


@dataclass
class Suspects:
    """What commonly kills units."""

    largest_input: float = 0.0
    rate: float | None = None
    optimizer: Site | None = None
    # The user's lines that initialised parameters.
    initialised: WeakMap[Tensor, Place | None] = field(default_factory=WeakMap)


def word(
    found: Layer, stuck: Outputs, dead: Tensor | None, names: Names, suspects: Suspects
) -> Draft:
    """`dead` marks the units, and is None for a layer that is only saturated."""
    module, parameters = found.module(), found.parameters()
    site = (None if module is None else names.built_at(module)) or site_at(found.place)
    function = f"The {code(stuck.function)} on {line(site)}"
    weight = names.parameter(parameters[0])
    feed = code(weight.removesuffix(".weight")) if weight else "the layer before it"
    summary = (
        f"{function if module is None else layer(names, module)} is {_state(stuck, dead, feed)}"
    )

    since = f"step {found.first_step} on; it was alive before" if found.was_alive else "the start"
    evidence = [f"It was so in {plural(found.batches, 'sampled batch')} in a row, from {since}."]
    is_unscaled = suspects.largest_input >= _LARGE_INPUT
    if is_unscaled:
        reach = number(suspects.largest_input)
        evidence.append(f"The model's inputs reach {reach}, and may be unscaled.")
    scale = "Standardise the inputs" if is_unscaled else "Check the scale of the inputs"
    set_at = [site_at(suspects.initialised.get(parameter)) for parameter in parameters]
    if _is_all_zero(parameters[0]):
        evidence.append(f"The weights of {feed} are all zero, and stay so without a gradient.")
        hint = "Initialise the weights at random, not to zero."
        return Draft(summary, evidence, hint, set_at[0] or site)
    if found.was_alive:
        evidence.append(f"The learning rate is {suspects.rate:.2g}." if suspects.rate else "")
        hint, cause = f"{scale}, and lower the learning rate.", suspects.optimizer
        cause = cause if found.is_hidden else None
    else:
        hint = f"{scale}, and check the initial weights and bias of {feed}."
        # A bias silences units, and large weights saturate them.
        cause = next(filter(None, set_at if dead is None else reversed(set_at)), None)
    if stuck.is_clipping and not found.is_hidden:
        hint = f"Remove this last activation, or use softplus in its place. {hint}"
    return Draft(summary, evidence, hint, site if is_unscaled else cause or site)


def _state(stuck: Outputs, dead: Tensor | None, feed: str) -> str:
    if dead is None:
        return (
            f"saturated: {int(100 * float(stuck.saturated or 0))}% of its outputs lie where its "
            f"slope is under {FLAT_SLOPE:.0%} of the steepest, so the gradient that it passes back "
            f"to {feed} vanishes."
        )
    units, values = len(dead), stuck.high[dead]
    which = (
        f"{len(values)} of its {units} units are inactive and output" if units > 1 else "it outputs"
    )
    is_zero = float(values.abs().max()) < _NEARLY_ZERO
    is_at_a_bound = stuck.function in SQUASHING and all(
        min(abs(value - bound) for bound in SQUASHING[stuck.function]) < _NEARLY_ZERO
        for value in values.tolist()
    )
    return (
        f"{'saturated and ' * is_at_a_bound}dead: {which} {'0' if is_zero else 'a constant'} for "
        f"every sample, and {'no' if stuck.is_clipping else 'next to no'} gradient passes through "
        f"{'them' if units > 1 else 'it'} to {feed}."
    )


def _is_all_zero(weight: Tensor) -> bool:
    values = readable(weight)
    return values is not None and not spread_over(values, 256).any() and not values.any()
