"""Tells a text file of settings from one of data, by its shape, keys, name and place.

A doubtful file is data: a config that is only listed costs a question, a stored record a leak.
"""

import re
from pathlib import PurePath

from .._storage.data_changes import DATA_FOLDERS, DATA_NAMES, SETTINGS_WORDS
from .._values.redaction.keys import words_of

_HAND_WRITTEN = (".args", ".cfg", ".conf", ".gin", ".ini", ".toml", ".yaml", ".yml")
_TRAINING_WORDS = frozenset(
    {"activation", "backbone", "batch", "checkpoint", "decay", "depth", "device", "dim", "dropout"}
    | {"dtype", "epoch", "epochs", "heads", "hidden", "layers", "learning", "lr", "model", "seed"}
    | {"momentum", "optim", "optimizer", "precision", "scheduler", "steps", "warmup", "workers"}
    | {"width"}
)
_COMMENT = re.compile(r"(?:^|\s)(?:#|//|;).*")
_KEY = re.compile(r"""(?<![\w./-])([\w./-]{1,80})["']?[ \t]*[:=]""")
_ITEM = re.compile(r"^[ \t]*- |,", re.MULTILINE)
_PROSE = re.compile(r"(?<!\S)(?:[^\s:=]{1,30} ){4,}[^\s:=]{1,30}")
_NUMBERED = re.compile(r"\d{4}|^\d+$")
# How many keys or items make a table; more, beside settings of a training.
_TABLE, _TABLE_AMONG_SETTINGS = 8, 200


def holds_settings(paths: list[PurePath], text: str, *, is_offered: bool) -> bool:
    """`paths` are the file's name and, for a link, its target's.

    `is_offered` says that a config library opened it, or that a flag such as `--config` names it.
    """
    text = _COMMENT.sub("", text)
    keys = [re.sub(r"\d+", "", key) for key in _KEY.findall(text)]
    is_about_training = any(_TRAINING_WORDS.intersection(words_of(key)) for key in set(keys))
    if _is_table_or_prose(text, keys, _TABLE_AMONG_SETTINGS if is_about_training else _TABLE):
        return False
    name = set(words_of(paths[0].stem))
    folders = {word for path in paths for part in path.parts[:-1] for word in words_of(part)}
    if is_offered or name & SETTINGS_WORDS:
        return True
    if name & DATA_NAMES:
        return False
    if folders & SETTINGS_WORDS:
        return True
    if folders & (DATA_FOLDERS | {"prompts"}) or paths[0].suffix == ".txt":
        return False
    is_numbered = _NUMBERED.search(paths[0].stem)
    return is_about_training or (paths[0].suffix in _HAND_WRITTEN and not is_numbered)


def _is_table_or_prose(text: str, keys: list[str], table: int) -> bool:
    kinds = len(set(keys))
    has_records = len(keys) >= max(table, 4 * kinds)
    has_long_list = len(_ITEM.findall(text)) >= max(2 * table, 10 * kinds)
    prose = sum(map(len, _PROSE.findall(text)))
    return has_records or has_long_list or 2 * prose > len(text.strip())
