"""One pass, from its first module call to `backward`: enough for a playback.

An event holds no tensor that the pass itself made, only a `Link` to the event that made it.
Passes and events are made at every step, so what they rarely need has a default on the class.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Literal

import torch
from torch import Tensor, is_grad_enabled, nn

from .._host.sites import Site
from .._torch import internals, trees
from .._torch.internals import any_autocast, next_sequence_number
from .._torch.modules import named_arguments
from .._torch.trees import ATOMS
from .._values import peek
from .._values.text import dtype_name
from .ambient import RandomState, autocast_state
from .held import Held, Link, shape_of
from .history import InputLayout
from .inventory import Inventory, Saved

MAX_EVENTS = 1024
MAX_MODULE_CALLS = 256
# A pass that references this much starts over, so that nothing large piles up on our account.
MAX_HELD_BYTES = 2**28
# Up to here, a pass is kept while the next one runs.
MAX_LIGHT_BYTES = 2**22
_MAX_DESCRIBED_CALLS = 8
_MAX_DESCRIBED_INPUTS = 16

_layout = attrgetter("layout")

EventKind = Literal["module", "function", "backward"]


class Event:
    """A call to a module, to a torch function between modules, or to `backward`."""

    kind: EventKind
    # Gives the module or function; None once a model has been deleted.
    target: Callable[[], Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    site: Site | None
    grad_enabled: bool
    autocast: tuple[tuple[str, torch.dtype], ...] = ()
    random_state: RandomState | None = None
    inventory: Inventory | None = None
    state: Sequence[Saved] = ()
    training = True
    is_custom_function = False
    # Holding the error itself would keep all its frames alive.
    raised: tuple[int, type] | None = None

    @property
    def has_parameters(self) -> bool:
        return self.inventory is not None and self.inventory.has_parameters

    def named_arguments(self) -> dict[str, Any]:
        names = self.inventory.argument_names if self.inventory else ()
        return named_arguments(names, self.args, self.kwargs)

    def links(self) -> list[Link]:
        return trees.flatten((self.args, self.kwargs), Link)


class Pass:
    # Set when a GradScaler scaled the loss: the loss before, and the scale.
    scaled: tuple[Tensor, Tensor] | None = None
    # A custom Function's node number -> its event. Its results are known only by their node.
    custom_functions: Mapping[int, int] = MappingProxyType({})
    # The latest calls that took a result's values into Python, such as `item`.
    exits: Sequence[tuple[str, Site | None]] = ()
    # The tensors that came from outside with a graph, and whether the pass took in their making.
    carried: tuple[Held, ...] = ()
    is_joined = False
    _former_links: Mapping[int, Link] = MappingProxyType({})

    def __init__(self, step: int) -> None:
        self.step = step
        self.events: list[Event] = []
        self.module_calls: list[Event] = []
        self.closed = False
        self.held_bytes = 0
        # Parameters that the pass used outside any module.
        self.loose_parameters: dict[int, Tensor] = {}
        # Autograd nodes numbered below this are from before the pass.
        self.first_sequence = next_sequence_number()
        self._links: dict[int, Link] = {}
        self._held: dict[int, Held] = {}

    def is_open(self) -> bool:
        return not (
            self.closed
            or len(self.events) >= MAX_EVENTS
            or len(self.module_calls) >= MAX_MODULE_CALLS
            or self.held_bytes >= MAX_HELD_BYTES
        )

    @property
    def has_forward(self) -> bool:
        return any(event.kind != "backward" for event in self.events)

    def differentiable_results(self) -> list[Tensor]:
        """The results that the script still has and could call backward on, oldest first."""
        links = sorted(self._links.values(), key=lambda link: link.event)
        results = (link.tensor() for link in links)
        return [tensor for tensor in results if tensor is not None and tensor.requires_grad]

    def link_of(self, tensor: Tensor) -> Link | None:
        link = self._links.get(id(tensor))
        if link is not None and link.tensor() is tensor:
            return link
        if self.custom_functions and tensor.grad_fn is not None:
            event = self.custom_functions.get(internals.sequence_number(tensor.grad_fn) or -1)
            return None if event is None else Link(event, tensor.output_nr, tensor)
        return None

    def uses_own_results(self, tensors: list[Tensor]) -> bool:
        return any(self.link_of(tensor) is not None for tensor in tensors)

    def add(
        self,
        kind: EventKind,
        target: Callable[[], Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        site: Site | None,
        draws: bool = True,
    ) -> Event:
        event = Event()
        event.kind = kind
        event.target = target
        event.args = tuple(map(self._recorded, args))
        if not kwargs or ATOMS.issuperset(map(type, kwargs.values())):
            event.kwargs = kwargs.copy()
        else:
            event.kwargs = {name: self._recorded(value) for name, value in kwargs.items()}
        event.site = site
        event.grad_enabled = is_grad_enabled()
        if any_autocast():
            event.autocast = autocast_state()
        if draws:
            event.random_state = RandomState()
        self.events.append(event)
        return event

    def note_results(self, result: Any) -> None:
        """Remember the last event's tensors, weakly."""
        event = len(self.events) - 1
        if type(result) is Tensor:
            self._links[id(result)] = Link(event, 0, result)
            return
        for position, tensor in enumerate(trees.flatten(result, Tensor)):
            if not isinstance(tensor, nn.Parameter):
                self._links[id(tensor)] = Link(event, position, tensor)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._former_links, self._links = self._links, {}
            self._held.clear()

    def former_link(self, tensor: Tensor | None) -> Link | None:
        """As `link_of`, once the pass is closed."""
        link = self._former_links.get(id(tensor))
        return link if link is not None and link.tensor() is tensor else None

    def begin_with(self, earlier: list[Event]) -> None:
        """Put events before this pass's own. Their links must count from the first of them."""
        used = (link for event in self.events for link in event.links())
        for link in {*self._links.values(), *used}:
            link.event += len(earlier)
        self.custom_functions = {
            node: event + len(earlier) for node, event in self.custom_functions.items()
        }
        self.events[:0] = earlier
        self.module_calls[:0] = [event for event in earlier if event.kind == "module"]
        for held in trees.flatten([(event.args, event.kwargs) for event in earlier], Held):
            self.held_bytes += held.size
            if held.is_parameter:
                self.loose_parameters[id(held.values)] = held.values
        self.is_joined = True

    def inputs(self) -> dict[str, Tensor]:
        """What the first call took from outside the pass, by name; then what other models took."""
        found: dict[str, Tensor] = {}
        for call in self.module_calls[:_MAX_DESCRIBED_CALLS]:
            is_first_model = call.inventory is self.module_calls[0].inventory
            if is_first_model or call.has_parameters:
                prefix = "" if is_first_model else f"{peek.type_name(call.target())}."
                for name, held in trees.leaves(call.named_arguments(), Held):
                    found.setdefault(prefix + name, held.values)
        return dict(islice(found.items(), _MAX_DESCRIBED_INPUTS))

    def describe_inputs(self) -> list[InputLayout]:
        return [
            {"name": name, "shape": shape_of(values), "dtype": dtype_name(values.dtype)}
            for name, values in self.inputs().items()
        ]

    def input_layout(self) -> list[tuple[Any, ...]]:
        """Cheap to compare, so that equal batches can share one description."""
        return list(map(_layout, self._held.values()))

    def _recorded(self, value: Any) -> Any:
        if type(value) is not Tensor:
            if type(value) in ATOMS:
                return value
            if not isinstance(value, Tensor):
                return trees.replace(value, Tensor, self._recorded)
        key = id(value)
        if key in self._links or self.custom_functions:
            link = self.link_of(value)
            if link is not None:
                return link
        if key in self._held:
            held = self._held[key]
            if held.source() is value and held.version == internals.version_of(value):
                return held
        held = self._held[key] = Held(value)
        self.held_bytes += held.size
        if held.is_parameter:
            self.loose_parameters[key] = value
        elif held.graph is not None:
            self.carried += (held,)
        return held
