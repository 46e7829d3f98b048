"""Whether the rows of a batch were drawn at random from a data set in the caller's variables."""

from types import FrameType

from torch import Tensor

from ...._values import peek
from .elements import is_readable
from .script_variables import in_frames

_ROWS_COMPARED = 8
_MAX_DATA_SETS = 4
_MAX_ELEMENTS = 2**22


def are_drawn_at_random(batch: Tensor, frame: FrameType) -> bool:
    """The steps of a sequence come in order, and so may the samples of a batch."""
    data_sets = [
        value
        for _, value in in_frames(frame)
        if peek.is_tensor(value) and is_readable(value) and _could_hold(value, batch)
    ]
    for data in data_sets[:_MAX_DATA_SETS]:
        rows = [_matches(data, row) for row in batch[:_ROWS_COMPARED]]
        if all(len(found) == 1 for found in rows) and len(rows) > _ROWS_COMPARED // 2:
            return rows not in (sorted(rows), sorted(rows, reverse=True))
    return False


def _could_hold(data: Tensor, batch: Tensor) -> bool:
    if data.dim() != batch.dim() or data.shape[1:] != batch.shape[1:] or len(data) <= len(batch):
        return False
    return data.dtype == batch.dtype and data.numel() <= _MAX_ELEMENTS


def _matches(data: Tensor, row: Tensor) -> list[int]:
    is_equal = (data == row.to(data.device)).reshape(len(data), -1).all(1)
    return is_equal.nonzero().flatten().tolist()
