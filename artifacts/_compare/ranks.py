"""Where the ranks of one run differ: in step, config, code and versions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from .._records.config import Config
from .._records.packages import Packages
from .._storage.ranks.first_failure import grouped
from .._storage.ranks.rank_bundles import RankBundle
from .._values import jsonform

T = TypeVar("T")

_VERSIONS = {"python": "Python", "torch": "torch", "cuda": "CUDA", "cudnn": "cuDNN"}
_MOST_DETAILS = 20
_MOST_VARIANTS_READ = 16
_ABSENT = "(absent)"


@dataclass(frozen=True)
class Difference:
    name: str
    # Each value with its ranks, the commonest first.
    values: list[tuple[str, list[int]]]


def rank_differences(ranks: list[RankBundle]) -> list[Difference]:
    """A rank that could not capture something does not differ in it."""
    environments = {bundle: bundle.section("environment", dict[str, Any]) or {} for bundle in ranks}
    compared: dict[str, dict[RankBundle, Any]] = {
        "step": {bundle: bundle.info.step for bundle in ranks},
        "config hash": {
            bundle: (bundle.reader.manifest["ids"]["config_hash"] or "")[:12] for bundle in ranks
        },
    }
    for key, name in _VERSIONS.items():
        compared[name] = {bundle: environments[bundle].get(key) for bundle in ranks}
    found = [
        _difference(name, [([bundle], value) for bundle, value in compared[name].items()])
        for name in compared
    ]
    found[2:2] = _details(ranks, "config", Config, _settings)
    packages = _details(ranks, "packages", Packages, _versions)
    return [difference for difference in (*found, *packages) if len(difference.values) > 1]


def _difference(name: str, values: list[tuple[list[RankBundle], Any]]) -> Difference:
    ranks: dict[str, list[int]] = defaultdict(list)
    for bundles, value in values:
        if value not in (None, ""):
            ranks[str(value)] += (bundle.rank for bundle in bundles)
    in_order = sorted(ranks.items(), key=lambda item: -len(item[1]))
    return Difference(name, [(value, sorted(numbers)) for value, numbers in in_order])


def _details(
    ranks: list[RankBundle], section: str, kind: type[T], flatten: Callable[[T], dict[str, str]]
) -> list[Difference]:
    """Files with the same hash are read once."""
    file = f"data/{section}.json"
    alike = grouped(ranks, lambda bundle: bundle.reader.sha256(file))
    variants = []
    for group in sorted(alike, key=len, reverse=True)[:_MOST_VARIANTS_READ] if alike[1:] else ():
        if data := next(filter(None, (bundle.section(section, kind) for bundle in group)), None):
            variants.append((group, flatten(data)))
    names = sorted({name for _, values in variants for name in values})
    differing = [name for name in names if len({values.get(name) for _, values in variants}) > 1]
    return [
        _difference(name, [(group, values.get(name, _ABSENT)) for group, values in variants])
        for name in differing[:_MOST_DETAILS]
    ]


def _versions(packages: Packages) -> dict[str, str]:
    others = (package for package in packages.packages if package.name != "torch")
    return {f"package {package.name}": package.version for package in others}


def _settings(config: Config) -> dict[str, str]:
    """Those that the hash covers; each rank has its own values of the others."""
    unhashed = tuple(
        f"config.{source.name}.{key}." if config.sources[1:] else f"config.{key}."
        for source in config.sources
        for key in source.unhashed
    )
    leaves = _leaves(config.config, "config")
    return {key: text for key, text in leaves if not f"{key}.".startswith(unhashed)}


def _leaves(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{name}.{key}")
    else:
        yield name, " ".join(jsonform.dumps(value).split())
