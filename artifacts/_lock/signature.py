"""Names for an experiment (equal for equal settings and code) and for one attempt at it."""

import random
import string
from collections.abc import Iterable, Mapping
from typing import Any

from .._host.git import get_git_metadata
from .._values.config.canonical import config_hash
from ..errors import ConfigError

_BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
_DIGEST_LENGTH = 64


def compute_experiment_signature(
    config: Any,
    *,
    ignore_keys: Iterable[str] | None = None,
    git_metadata: Mapping[str, Any] | None = None,
    extra: Any = None,
    hash_len: int = 16,
) -> str:
    """A hash of the config, the commit, the uncommitted changes and `extra`.

    `git_metadata` defaults to that of the working directory; pass `{}` to leave git out.
    """
    if not isinstance(hash_len, int) or not 1 <= hash_len <= _DIGEST_LENGTH:
        raise ConfigError(f"hash_len must be from 1 to {_DIGEST_LENGTH}, not {hash_len!r}")
    git = get_git_metadata() if git_metadata is None else git_metadata
    parts = {
        "config": config_hash({} if config is None else config, ignore_keys=ignore_keys),
        "commit": git.get("commit"),
        "is_dirty": bool(git.get("is_dirty")),
        "diff_sha": git.get("diff_sha"),
        "extra": {} if extra is None else extra,
    }
    return config_hash(parts)[:hash_len]


def generate_attempt_id(length: int = 8) -> str:
    """Random base62 from the operating system: seeding does not repeat it, nor it shift a seed."""
    if not isinstance(length, int) or length < 1:
        raise ConfigError(f"length must be a positive integer, not {length!r}")
    return "".join(random.SystemRandom().choices(_BASE62, k=length))
