"""Picks the run's config among the values in sight."""

import argparse
import re
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from ..._host.hydra_job import find_job
from ..._host.user_files import is_users_class
from ..._process.made_settings import Settings
from ..._torch.modules import unwrap
from ..._values import peek
from ..visible_values import Sighting

MAX_ENTRIES = 200
TRAINER = "trainer"
_CONFIG_WORDS = frozenset({"cfg", "conf", "config", "configs", "configuration", "settings"})
_OPTION_WORDS = frozenset(
    {"args", "arguments", "flags", "hp", "hparams", "hps", "hyperparameters", "hyperparams"}
    | {"opt", "options", "opts", "params"}
)
# Deeper than any frame.
_LAST = 10**6


def choose_config(
    sightings: list[Sighting], model: object, namespaces: list[dict[str, Any]]
) -> Settings | None:
    """Hydra's or the user's own config, else the model's, else the script's constants.

    The outermost wins, since that one is in sight wherever the run fails.
    """
    if job := find_job({s.name: s.value for s in sightings if s.direct and not s.by_user}):
        return Settings.of_job(job)
    ranked = [
        Settings(sighting.name, "script", found[1], rank=[sighting.depth, *found[0]])
        for sighting in sightings
        if sighting.by_user and (found := _ranked(sighting))
    ]
    best = min(ranked, key=lambda entry: entry.rank, default=None)
    if (best is None or _is_trainers_part(best.values)) and (both := _of_trainer(sightings, model)):
        return Settings(TRAINER, "script", both, rank=[0])
    if best is not None:
        return best
    if (carried := _carried_by(model)) is not None:
        return Settings("model", "script", carried, rank=[_LAST, 0], is_last_resort=True)
    if constants := _constants(namespaces[0]) if namespaces else None:
        return Settings("constants", "script", constants, rank=[_LAST, 1], is_last_resort=True)
    return None


def _is_trainers_part(value: object) -> bool:
    return _is_pretrained_config(value) or peek.inherits(value, "transformers", "TrainingArguments")


def _of_trainer(sightings: list[Sighting], model: object) -> dict[str, Any] | None:
    """Neither a Trainer's arguments nor its model's config describe the run alone."""
    for sighting in sightings:
        if peek.inherits(sighting.value, "transformers", "Trainer"):
            stored = peek.attributes(sighting.value)
            trained = stored.get("model")
            if (
                "args" in stored
                and trained is not None
                and (model is None or unwrap(trained) is model)
            ):
                config = _carried_by(unwrap(trained))
                return {"arguments": stored["args"].to_dict(), "model": config}
    return None


def _ranked(sighting: Sighting) -> tuple[tuple[int, ...], Any] | None:
    """Lower is likelier to describe the whole run rather than one part of it."""
    value = sighting.value
    naming = _naming(sighting.name)
    if not sighting.direct and sighting.name[-1:].isdigit():
        return None  # One of a list, as in a sweep: nothing says that it is this run's.
    if peek.inherits(value, "omegaconf", "DictConfig"):
        if not sighting.direct and naming is None:
            return None
        is_part = peek.attributes(value).get("_parent") is not None
        return (0, is_part, not sighting.direct), value
    if peek.is_a(value, argparse.Namespace) and (sighting.direct or naming is not None):
        # As `args`, it comes after a `config`, which is often what `--config path` loaded.
        return (1, False, 1 if naming is None else naming, not sighting.direct), value
    if _is_record(value):
        by_type = _naming(peek.type_name(value)) if sighting.direct else None
        naming = by_type if naming is None else naming
    config = None if naming is None else _as_config(value)
    if naming is None or config is None:
        return None
    if not sighting.direct and _is_librarys(value):
        return None
    is_class = peek.is_a(value, type)
    return (1, _is_librarys(value) or is_class, naming, not sighting.direct), config


def _naming(name: str) -> int | None:
    """0 for `cfg`, 1 for `args`, 2 for `model_cfg` or `TrainArgs`; None for other names."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[-100:])]
    if not words or words[-1] not in _CONFIG_WORDS | _OPTION_WORDS:
        return None
    if len(words) > 1:
        return 2
    return 0 if words[0] in _CONFIG_WORDS else 1


def _is_record(value: object) -> bool:
    return (
        peek.class_attribute(type(value), "__dataclass_fields__") is not None
        or peek.inherits(value, "pydantic", "BaseModel")
        or _is_pretrained_config(value)
    )


def _is_pretrained_config(value: object) -> bool:
    return peek.inherits(value, "transformers", "PretrainedConfig", "PreTrainedConfig")


def _is_librarys(value: object) -> bool:
    return peek.class_module(type(value)).partition(".")[0] in (
        "transformers",
        "lightning",
        "torch",
    )


def _as_config(value: Any) -> Any:
    if _is_record(value):
        return value
    if peek.is_a(value, dict):
        entries = dict(dict.items(value))
        holds_weights = any(map(_is_live, entries.values()))
        return entries if entries and not holds_weights else None
    if peek.is_a(value, SimpleNamespace):
        return _as_config(peek.attributes(value))
    # A plain class of settings, used as it is or through an instance.
    cls = value if peek.is_a(value, type) else type(value)
    if not is_users_class(cls) or _is_live(value) or _naming(peek.class_name(cls)) is None:
        return None
    stored: dict[str, Any] = {}
    for base in reversed(peek.lineage(cls)):
        stored.update(peek.class_namespace(base))
    if value is not cls:
        stored.update(peek.attributes(value))
    return {k: v for k, v in stored.items() if not k.startswith("_") and _is_plain(v)} or None


def _is_live(value: object) -> bool:
    return peek.is_tensor(value) or peek.is_module(value) or peek.is_optimizer(value)


def _carried_by(model: object) -> Any:
    stored = peek.attributes(model)
    hyperparameters: Any = stored.get("_hparams")
    if peek.is_a(hyperparameters, dict) and dict.__len__(hyperparameters):
        return dict(dict.items(hyperparameters))
    for config in (hyperparameters, stored.get("config"), stored.get("cfg")):
        if _is_record(config) or peek.inherits(config, "omegaconf", "DictConfig"):
            return config
    return None


def _constants(namespace: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in namespace.items()
        if type(name) is str and name.isupper() and name[0] != "_" and _is_plain(value)
        if name != "TYPE_CHECKING"
    }


def _is_plain(value: Any, depth: int = 3) -> bool:
    kind = type(value)
    if kind is dict:
        value, kind = [*value, *value.values()], list
    if kind is list or kind is tuple:
        small = depth > 0 and len(value) <= MAX_ENTRIES
        return small and all(_is_plain(entry, depth - 1) for entry in value)
    if kind is str:
        return len(value) <= 10 * MAX_ENTRIES
    return (
        value is None or kind is bool or kind is int or kind is float or peek.is_a(value, PurePath)
    )
