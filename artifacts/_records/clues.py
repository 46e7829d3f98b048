"""data/clues.json: what only the live process has, and some family of causes needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from .fields import KeepsGivenKeys, SectionRecord, sparse
from .memory import Memory
from .site import Site
from .values import ValueSummary


@dataclass
class Loader:
    samples: int = 0
    batch_size: int = 1
    drop_last: bool = False


@dataclass
class OddSample:
    """The first sample of a batch whose `field` differs from most others' in shape or type."""

    index: int | None = None
    field: str = ""
    has: str = ""
    others: str = ""
    # How many different layouts the batch has.
    kinds: int = 0


@dataclass
class SampleFrame:
    site: Site = field(default_factory=Site)
    locals: list[ValueSummary] = field(default_factory=list)


@dataclass
class FailedSample:
    dataset: str = ""
    batch: list[int] = field(default_factory=list)
    index: int | None = None
    collating: bool = False
    odd_sample: OddSample | None = None
    frames: list[SampleFrame] = field(default_factory=list)


@dataclass
class Unregistered:
    """A layer or learnable tensor that a module holds but `parameters()` does not give."""

    owner: str = ""
    attribute: str = ""
    container: str = ""
    type: str = ""
    is_module: bool = False
    is_derived: bool = False
    # Something else updates it, or its whole model is in no optimizer, as a perceptual loss is.
    may_be_meant: bool = False
    values: int = 0
    has_gradient: bool = False


@dataclass
class Resized:
    key: str = ""
    saved: list[int] = field(default_factory=list)
    wanted: list[int] = field(default_factory=list)


@dataclass
class RejectedState:
    """A state dict that `load_state_dict` refused."""

    type: str = ""
    missing: list[str] = field(default_factory=list)
    missing_count: int = 0
    unexpected: list[str] = field(default_factory=list)
    unexpected_count: int = 0
    # Keys whose values are dicts themselves.
    nested: list[str] = field(default_factory=list)
    resized: list[Resized] = field(default_factory=list)


@dataclass
class RejectedGroups:
    """How many parameters each group has, in an optimizer and in the state that it refused."""

    type: str = ""
    own: list[int] = field(default_factory=list)
    saved: list[int] = field(default_factory=list)


@dataclass
class StaleNode:
    """The autograd node whose saved tensor was overwritten, and what that tensor is called."""

    node: str = ""
    parameter: str | None = None
    variable: str | None = None
    module: str | None = sparse(None)


@dataclass
class GraphHolder(KeepsGivenKeys):
    """What ties a loss to an earlier computation."""

    # A module's attribute, a variable, or else the kind of the call that it was an argument of.
    kind: Literal["attribute", "variable", "module", "function", "backward"] = "variable"
    module: str | None = sparse(None)
    name: str | None = None
    argument: str | None = sparse(None)
    node: str | None = sparse(None)
    site: Site | None = sparse(None)


@dataclass
class GraphExit:
    """A call that took a tensor out of the graph."""

    name: str = ""
    site: Site | None = None


@dataclass
class Backward:
    """The graph on which a backward failed."""

    loss: str | None = None
    loss_requires_grad: bool = False
    stale: StaleNode | None = None
    holders: list[GraphHolder] = field(default_factory=list)
    exits: list[GraphExit] = field(default_factory=list)
    update_site: Site | None = None
    earlier_backward_site: Site | None = None


@dataclass
class Holder:
    """A module's attribute. `classes` are the module's class and its bases."""

    classes: list[str] = field(default_factory=list)
    attribute: str = ""


@dataclass
class ModelPart:
    """A submodule or a single parameter, and the attributes that lead to it, innermost first."""

    path: str = ""
    is_module: bool = True
    parameters: list[str] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)


@dataclass
class Reduction:
    """The parameters over which DDP raised, as its reducer names them."""

    problem: Literal["unused", "ready-twice"] = "unused"
    parts: list[ModelPart] = field(default_factory=list)
    # Of the parameters. Torch lists only the first hundred.
    count: int = 0
    is_complete: bool = True
    # How many of them no longer require a gradient.
    frozen: int = 0
    finds_unused: bool = False
    is_static: bool = False
    finished_before: bool = False
    has_reentrant_checkpoint: bool = False


@dataclass
class CompileSite:
    """The user's line at which torch.compile gave up, and the modules whose class has it."""

    site: Site | None = None
    modules: list[str] = field(default_factory=list)


@dataclass
class Clues(SectionRecord):
    section = "clues"

    problems: list[str] = field(default_factory=list)
    loaders: list[Loader] = field(default_factory=list)
    sample: FailedSample | None = None
    # Whole-number settings of the models, by the user's names.
    settings: dict[str, Any] = field(default_factory=dict)
    unregistered: list[Unregistered] = field(default_factory=list)
    state_dict: RejectedState | None = None
    optimizer_state: RejectedGroups | None = sparse(None)
    backward: Backward | None = None
    reduction: Reduction | None = sparse(None)
    compile: CompileSite | None = None
    memory: Memory | None = None
