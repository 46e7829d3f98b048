"""A running average."""

from typing import Any


class AverageMeter:
    """The latest value, and the weighted average of all but the first `warmup` updates.

    With `keep`, `vals` lists the values that count.
    """

    def __init__(self, warmup: int = 0, keep: bool = False) -> None:
        self.warmup = warmup
        self.keep = keep
        self.reset()

    def reset(self) -> None:
        """Forget everything; the warm-up starts again."""
        self.val: Any = 0
        self.avg: Any = 0
        self.sum: Any = 0
        self.count: float = 0
        self.iters = 0
        self.vals: list[Any] = []

    def update(self, val: Any, n: float = 1) -> None:
        """`val` is the mean of `n` items. A tensor is stored without its autograd graph."""
        self.val, n = _without_graph(val), _without_graph(n)
        self.iters += 1
        if self.iters <= self.warmup:
            return
        self.sum = self.sum + self.val * n
        self.count += n
        if self.count:
            self.avg = self.sum / self.count
        if self.keep:
            self.vals.append(self.val)


def _without_graph(value: Any) -> Any:
    """A Python number where there is one value: a half-precision sum would soon stop growing."""
    if hasattr(value, "detach"):
        return value.item() if value.numel() == 1 else value.detach().cpu().double().clone()
    if hasattr(value, "astype"):
        return value.item() if value.size == 1 else value.astype("float64")
    return value
