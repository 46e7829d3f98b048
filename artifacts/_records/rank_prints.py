"""What a rank notes of its weights and batches under `--check`, to compare with other ranks."""

from dataclasses import dataclass, field
from typing import Literal

from .site import Place

# How a weight's gradients came about. `outside` is beside a DDP wrapper, `alone` without any.
Route = Literal["ddp", "no-sync", "bypassed", "outside", "alone"]


@dataclass
class WeightPrint:
    # Which wrapper's or optimizer's, and which of its weights.
    slot: str = ""
    name: str = ""
    size: int = 0
    route: Route = "alone"
    # The lowest rank of those that DDP averages it with.
    group: int = 0
    # Of a few sampled elements: their norm, and their sum under fixed factors.
    norm: float = 0.0
    checksum: float = 0.0
    # Digests, after the backward and before the update. None if it is absent or zero.
    gradient: int | None = None
    final_gradient: int | None = None
    # The line that chose the route, else the one that built the model.
    origin: Place | None = None


@dataclass
class Snapshot:
    """Taken after a backward."""

    passes: int = 0
    step: int = 0
    rates: list[float] = field(default_factory=list)
    weights: list[WeightPrint] = field(default_factory=list)


@dataclass
class BatchPrint:
    """Of the inputs of one backward pass through DDP."""

    passes: int = 0
    group: int = 0
    digest: int = 0
    # Whether a match would be no chance.
    is_telling: bool = False
    loss: int | None = None


@dataclass
class RankPrints:
    snapshots: list[Snapshot] = field(default_factory=list)
    batches: list[BatchPrint] = field(default_factory=list)
    # Whether something besides the optimizer has changed the weights, as periodic averaging does.
    is_rejoined: bool = False
    # Whether a DistributedSampler gives each rank of the world a share.
    has_sharded_data: bool = False
    # Whether a backward began from something other than a loss, as in a pipeline.
    is_a_stage: bool = False
    loader: Place | None = None
    optimizer: Place | None = None
    update: Place | None = None
    # What last gave torch a seed, and which.
    seeding: Place | None = None
    seed: int | None = None
