"""The keys of state dicts."""

from collections import Counter
from collections.abc import Iterable

# What each wrapper puts before the keys of the model inside it.
WRAPPERS = {
    "module.": "DataParallel or DistributedDataParallel",
    "_orig_mod.": "torch.compile",
}


def commonest_prefix(longer: Iterable[str], shorter: Iterable[str]) -> tuple[str, int]:
    """The prefix by which the most longer keys differ from a shorter one, and how many do."""
    endings = set(shorter)
    prefixes = Counter(
        key[: position + 1]
        for key in longer
        for position, character in enumerate(key)
        if character == "." and key[position + 1 :] in endings
    )
    return prefixes.most_common(1)[0] if prefixes else ("", 0)


def layers_of(keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key.rpartition(".")[0] or key for key in keys))


def without_wrappers(key: str) -> str:
    return ".".join(part for part in key.split(".") if f"{part}." not in WRAPPERS)
