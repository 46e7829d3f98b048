"""Which names hold secrets, and which values under a doubtful name look like one."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Any

MARKER = "[REDACTED]"
# Every name that `suspicion` flags holds one of these, so text is searched for them alone.
STEMS = (
    *("auth", "bearer", "cookie", "cred", "key", "pass", "pw"),
    *("secret", "token", "wandb", "webhook"),
)
MAX_KEY_LENGTH = 128


class Suspicion(IntEnum):
    NONE = 0
    # `key`, `cache_key`: a secret only if the value looks machine-made.
    IF_RANDOM = 1
    # `token`, `auth`: a secret unless the value could be a word or a tokenizer's symbol.
    UNLESS_WORD = 2
    CERTAIN = 3


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SECRET_WORDS = _words(
    "password passwords passwd passphrase passcode secret secrets credential credentials creds "
    "authorization apikey apikeys apitoken authtoken accesstoken accesskey secretkey privatekey "
    "clientsecret hftoken pgpassword sshpass"
)
_SERVICES = _words(
    "access account admin anthropic api app auth aws azure bearer bot ci client cohere comet "
    "consumer databricks deploy discord gcp gemini gh git github gitlab google groq hf hub "
    "huggingface jwt kaggle license mlflow neptune npm oauth openai personal private pypi refresh "
    "s3 sas secret security service slack ssh subscription telegram vault wandb"
)
_QUALIFIERS = {
    "key": _SERVICES - {"client", "app"} | _words("encryption signing"),
    "keys": _words("api access private anthropic aws hf openai secret wandb"),
    "token": _SERVICES | _words("face csrf"),
    "tokens": _words("api access auth"),
    **dict.fromkeys(
        ("pass", "pw", "pwd"),
        _words("admin db database ftp mail mysql pg proxy redis root smtp ssh user"),
    ),
}
_DOUBTFUL = {
    **dict.fromkeys(_words("token auth bearer cookie pass pwd webhook"), Suspicion.UNLESS_WORD),
    **dict.fromkeys(_words("key pw wandb"), Suspicion.IF_RANDOM),
}
_VOCABULARY = _words(
    "audio begin blank bos boi cls current cur decoder end eoi eos eot first image last mask new "
    "next pad padding pred predicted prev sep sos special start stop sub target unk unknown video"
)
# After a secret word, these say that the value is about the secret and not the secret itself.
_ABOUT = _words(
    "arg bits column count dim dir directory enabled env error expiry field file filename format "
    "id ids idx index len length limit loss method mode name names path pattern policy prefix "
    "prompt provider regex required shape size source timeout type url var variable weight"
)
# Before or after a secret's name, these leave it the secret.
_VARIANTS = _words("backup bytes default dev fallback list new old prod raw str string test value")
_QUESTIONS = (["has"], ["is"], ["n"], ["no"], ["num"])
_WORD = re.compile(r"[Ss]3|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PLACEHOLDER = re.compile(
    r"\$?\{[^{}]*\}|\{\{[^{}]*\}\}|\$[A-Z_]+|\$\([^()]*\)|<[^<>]*>|%(\(\w+\))?s|[*.?]+"
)
_SYMBOL_OR_PATH = re.compile(r"<.*>|\[.*\]|~?/.*|[A-Za-z]:\\.*")
_NATURAL_WORD = re.compile(r"(##|\W)?([^\W\d_][^\W\d_A-Z]{0,13}|[A-Z_]{1,14})\W?")
_PAIR_NAME = re.compile(r"(?:b')?([A-Za-z_][\w.-]*)'?")
_FIELD_NAME = re.compile(r"[a-z]+(_[a-z]+)+|[A-Z]+(_[A-Z]+)+|user(name)?|login|email|host")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-MAX_KEY_LENGTH:])]


def suspicion(name: str) -> Suspicion:
    """Judge a name by its whole words, in any case style. Of `a.b.c`, the end counts most."""
    return _suspicion(name[-MAX_KEY_LENGTH:])


@lru_cache(maxsize=4096)
def _suspicion(name: str) -> Suspicion:
    words = words_of(name)
    if not words:
        return Suspicion.NONE
    if words[-3:] == ["access", "key", "id"]:
        return Suspicion.CERTAIN
    if words[-2:] == ["webhook", "url"]:
        return Suspicion.UNLESS_WORD
    last_part = max(len(_WORD.findall(name.rpartition(".")[2])), 1)
    for index in reversed(range(len(words) - last_part, len(words))):
        word, before = words[index], words[index - 1] if index else ""
        if word in _ABOUT:
            break
        if word in _SECRET_WORDS or before in _QUALIFIERS.get(word, ()):
            return Suspicion.CERTAIN
    if words[-1] == "token" and _VOCABULARY.intersection(words):
        return Suspicion.NONE
    return _DOUBTFUL.get(words[-1], Suspicion.NONE)


def suspicion_of_field(record: dict[Any, Any], key: str, above: str) -> Suspicion:
    """A field is also judged by the key above it, as in {"wandb": {"key": ...}}.

    In {"name": "API_KEY", "value": ...} and in a string's summary, the name is the key.
    """
    value, name = record[key], record.get("name")
    if key not in ("value", "text") or not (isinstance(value, str) and isinstance(name, str)):
        level = suspicion(key)
        return max(level, suspicion(f"{above}.{key}")) if level else level
    if key == "text" and record.get("type") != "str":
        return Suspicion.NONE
    return Suspicion.CERTAIN if is_secret(name, value.strip("'\"")) else Suspicion.NONE


def suspicion_of_pair(name: object, value: object, *, is_listed: bool) -> Suspicion:
    """Of the value in ("api_key", value). `is_listed` says that the pair is an item of a list.

    Two names, as in `columns = ("token", "label_ids")`, are no pair.
    """
    key = _PAIR_NAME.fullmatch(name) if type(name) is str and len(name) <= MAX_KEY_LENGTH else None
    level = suspicion(key[1]) if key else Suspicion.NONE
    if level and type(value) is str:
        is_sure = is_listed and level is Suspicion.CERTAIN
        if value.lower() in _SECRET_WORDS or (not is_sure and _FIELD_NAME.fullmatch(value)):
            return Suspicion.NONE
    return level


def is_about_a_secret(name: str) -> bool:
    """Whether a field below a secret key only describes it, as `type` and `path` do."""
    return not _ABOUT.isdisjoint(words_of(name)[-1:]) and not suspicion(name)


def ends_in_secret(name: str) -> bool:
    """Whether the name is surely the secret's own: not so `password_help` or `has_api_key`."""
    words = [word for word in words_of(name) if word not in _VARIANTS]
    if not is_secret_key(name) or words_of(name.rpartition(".")[2])[:1] in _QUESTIONS:
        return False
    return words[-1] in _SECRET_WORDS or words[-1] in _QUALIFIERS or words[-2:] == ["key", "id"]


def is_usual_name(value: str) -> bool:
    """Whether it is made only of words that name secrets: `HF_TOKEN`, but not `my_secret`."""
    words = set(words_of(value)) - _SECRET_WORDS - _QUALIFIERS.keys()
    is_name = bool(re.fullmatch(r"[A-Za-z_.-]+", value)) and bool(suspicion(value))
    return is_name and words <= _QUALIFIERS["token"] | _QUALIFIERS["pass"] | {"id", "hugging"}


def is_field_name(value: str) -> bool:
    return value.lower() in _SECRET_WORDS or bool(_FIELD_NAME.fullmatch(value))


def is_secret_key(name: str) -> bool:
    """Whether the name alone settles it. With the value at hand, `is_secret` knows better."""
    return suspicion(name) is Suspicion.CERTAIN


def is_secret(name: str, value: str) -> bool:
    """Also judges doubtful names: `token` holds a secret in "x8Fq2LmZ" and none in "the"."""
    return holds_secret(suspicion(name), value)


def holds_secret(level: Suspicion, value: str) -> bool:
    if not level or not value.strip() or value == MARKER or _PLACEHOLDER.fullmatch(value):
        return False
    if level is Suspicion.CERTAIN:
        return True
    value = value.strip()
    if len(value) < 8 or not value.isascii() or " " in value or _SYMBOL_OR_PATH.fullmatch(value):
        return False
    if level is Suspicion.UNLESS_WORD:
        return not _NATURAL_WORD.fullmatch(value)
    return looks_random(value)


def looks_random(value: str) -> bool:
    return any(sum(map(str.isdigit, run)) >= 3 for run in _LONG_RUN.findall(value)) or bool(
        re.fullmatch(r"[0-9a-f]{32,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value)
    )


def could_be(redacted: str, text: str) -> bool:
    """Whether the text is the redacted one, with anything in place of each marker."""
    if MARKER not in redacted:
        return redacted == text
    first, *middle, last = (piece.strip("\n") for piece in redacted.split(MARKER))
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text[position:].rstrip("\n").endswith(last)
