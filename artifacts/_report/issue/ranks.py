"""What the other ranks of a distributed run did."""

from collections.abc import Iterator

from ..._storage.bundle_data import BundleData
from ..._storage.ranks.runs import Run
from .. import run_text
from .markup import Room, fence, folded
from .tracebacks import traceback_block

_MOST_OTHER_STACKS = 3


def blocks(run: Run, room: Room) -> Iterator[str]:
    # The opening has said why.
    rows = (row for row in run_text.run_rows(run) if row[0] != "why" and row[1])
    yield fence(
        "\n".join(f"{label}: {text}" if label else text for label, text in rows), room(5000)
    )
    # Where the others waited is half of the story of a hang.
    groups = run_text.stack_groups(run.first_round)
    others = [group.bundles[0] for group in groups if run.first.rank not in group.ranks]
    for other in others[:_MOST_OTHER_STACKS]:
        stack = traceback_block(BundleData(other.reader), lambda size: room(size // 4))
        yield folded(f"Traceback of rank {other.rank}", stack)
