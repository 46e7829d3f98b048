"""How each of two compared runs ended."""

from dataclasses import dataclass

from .._records.walks import unwrapped
from .._storage.bundle_data import BundleData


@dataclass(frozen=True)
class Side:
    path: str
    outcome: str
    failed: bool


def side_of(bundle: BundleData) -> Side:
    failure = bundle.failure
    if failure is None:
        return Side(str(bundle.reader.path), "no failure" if bundle.healthy else "unknown", False)
    failure = unwrapped(failure)
    message = failure.message.strip().partition("\n")[0]
    outcome = ": ".join(filter(None, (failure.type or failure.kind, message)))
    return Side(str(bundle.reader.path), outcome[:200], True)
