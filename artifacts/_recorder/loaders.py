"""The arithmetic of a DataLoader's batches."""

from .._records.clues import Loader
from .._values import peek


def batching(loader: object, *, any_sampler: bool) -> Loader | None:
    """None for a loader that does not count its samples.

    Torch's own samplers take the dataset's length anyway. Others are asked only if `any_sampler`.
    """
    batches = peek.attributes(peek.attributes(loader).get("batch_sampler"))
    size, sampler = batches.get("batch_size"), batches.get("sampler")
    is_torchs = peek.class_module(type(sampler)).startswith("torch.")
    if type(size) is not int or not (is_torchs or any_sampler):
        return None
    try:
        samples = len(sampler)  # type: ignore[arg-type]
    except Exception:  # An iterable dataset, or whatever the user's `__len__` raises.
        return None
    return Loader(samples, size, drop_last=batches.get("drop_last") is True)
