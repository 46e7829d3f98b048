"""Files that exist to hold credentials. There every value is a secret, unless it plainly is not."""

import re
from collections.abc import Callable, Iterator
from fnmatch import translate
from functools import cache

from .assignments import is_literal
from .keys import MARKER, Suspicion, holds_secret, is_about_a_secret, suspicion, words_of
from .likeness import is_harmless, looks_made_up, names_something
from .spans import Found

_Finder = Callable[[str], Iterator[Found]]

_NETRC = re.compile(r"""\b(?:password|account)\s+(?:"((?:[^"\\\n]|\\.)*)"|(\S+))""")
_PGPASS = re.compile(r"^(?!#)(?:(?:[^:\\\n]|\\.)*:){4}([^\r\n]+)", re.MULTILINE)
_AFTER_USER = re.compile(r"^[^:\n]*:([^\r\n]+)", re.MULTILINE)
_URL_LOGIN = re.compile(r"^[^:\n]{0,20}://(?:[^:@/\s]*:)?(\S+)@", re.MULTILINE)
_LINE = re.compile(r"^\ufeff?[ \t]*(?!-----|#|\ufeff)(\S(?:[^\r\n]*\S)?)", re.MULTILINE)
_SCALAR = r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s"'\[{|>=]\S*(?:[ \t]+[^\s#]\S*)*))"""
_JSON_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*)"(\s*:)?')
_SETTING = re.compile(
    rf"""^\ufeff?[ \t#;-]{{0,40}}(?:export[ ])?(?P<key>[^\s=]{{1,200}}?)["']?"""
    rf"(?:[ \t]{{0,80}}=|:(?=\s))[ \t]{{0,80}}{_SCALAR}"
    r"|^\ufeff?[ \t]*(?:- )?(?![#;\[\ufeff])([\w+/-]{16,}=+|\S*[^\s:=])[ \t]*\r?$",
    re.MULTILINE,
)
# Who logs in, and where.
_PUBLIC = frozenset(
    {"account", "bucket", "database", "email", "endpoint", "entity", "host", "hostname", "level"}
    | {"login", "machine", "model", "output", "port", "profile", "project", "region", "registry"}
    | {"repository", "server", "servers", "uri", "user", "username", "version"}
)
_MODULE = re.compile(r"(?:^|[/_])(?:secrets?|credentials|creds|api_keys)\.py\Z")
_WORD_IN_QUOTES = re.compile(r"""["']([^\s"'\\{}]{8,})(?=["'])""")
# The lines of a file of certificates must not crowd out other secrets that are to be remembered.
_MOST_LEARNED = 16
_TEMPLATE = re.compile(r"[._-](?:example|sample|template|dist|pub)\b")


def _group_of(pattern: re.Pattern[str]) -> _Finder:
    def find(text: str) -> Iterator[Found]:
        for number, match in enumerate(pattern.finditer(text)):
            if holds_secret(Suspicion.CERTAIN, match[match.lastindex or 0]):
                yield Found(*match.span(match.lastindex or 0), quoted=number < _MOST_LEARNED)

    return find


def _settings(text: str) -> Iterator[Found]:
    """Of JSON, INI, YAML, TOML or a shell's variables; a line of one word is a value too."""
    if text.lstrip("\ufeff \t\r\n").startswith("{"):
        key = ""
        for string in _JSON_STRING.finditer(text):
            if string[2]:
                key = string[1]
            elif _is_secret(key, string[1]):
                yield Found(*string.span(1), quoted=_is_sure(key, string[1]))
        return
    for setting in _SETTING.finditer(text):
        key, value = setting["key"] or "", setting.lastindex or 0
        if _is_secret(key, setting[value]):
            yield Found(*setting.span(value), quoted=_is_sure(key, setting[value]))


def _is_sure(key: str, value: str) -> bool:
    """`DATASET=imagenet-1k` goes from the file, but must not vanish everywhere."""
    return bool(suspicion(key)) or (
        len(value) >= 10 and "/" not in value[:1] and looks_made_up(value)
    )


def _is_secret(key: str, value: str) -> bool:
    if MARKER in value:
        return False
    if not holds_secret(Suspicion.CERTAIN, value) or is_literal(value) or is_harmless(value):
        return False
    if suspicion(key):
        return True
    is_public = is_about_a_secret(key) or not _PUBLIC.isdisjoint(words_of(key)[-1:])
    return not (is_public or (names_something(value) and not looks_made_up(value)))


_SETTINGS_SUFFIX = re.compile(r"\.(?:cfg|conf|csv|ini|json|toml|txt|ya?ml)\Z")
_STORES = ("credentials", "creds", "secret", "secrets", "*[._-]secrets", "*[._-]credentials")
_KEYS = ("*api[_-]key", "*api[_-]keys", "*apikey", "password", "passwords", "*[_-]password")
_TOKENS = ("token", *(f"{kind}[_-]token" for kind in ("access", "api", "auth", "github", "hf")))
_FORMATS: dict[_Finder, tuple[str, ...]] = {
    _group_of(_NETRC): ("netrc", "_netrc", "*.netrc", "authinfo"),
    _group_of(_PGPASS): ("pgpass", "pgpass.conf"),
    _group_of(_AFTER_USER): ("htpasswd", "passwd-s3fs"),
    _group_of(_URL_LOGIN): ("git-credentials",),
    _group_of(_LINE): (
        *("id_rsa", "id_dsa", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.ppk", "*.p8"),
        *("*.token", "*.secret", "vault-token", "vault_pass*"),
    ),
    _settings: (
        *("*.env", ".env.*", ".env[_-]*", "envrc", "pypirc", "npmrc", "yarnrc"),
        *("s3cfg", "boto", "my.cnf"),
        *("databrickscfg", "dockercfg", "docker/config.json", "kube/config", "kubeconfig"),
        *("kaggle.json", "auth.json", "rclone.conf", "clearml.conf", "comet.config", "*.tfvars"),
        *("gh/hosts.yml", "dvc/config.local", "stored_tokens", "client_secret*.json"),
        *("*service[_-]account*.json", "*[_-]key.json", "*accesskeys.csv"),
        *(*_STORES, *_KEYS, *_TOKENS),
    ),
}
_CODE_SUFFIXES = (".py", ".pyi", ".ipynb", ".md", ".rst", ".js", ".ts")


def finder_for(path: str) -> _Finder | None:
    """None unless the path is that of a credential file."""
    *_, folder, name = ["", *path.lower().replace("\\", "/").split("/")]
    if name.endswith(_CODE_SUFFIXES) or _TEMPLATE.search(name):
        return None
    bare = name.lstrip(".")
    places = (name, bare, _SETTINGS_SUFFIX.sub("", bare), f"{folder.lstrip('.')}/{bare}")
    return next((find for find, names in _compiled() if any(map(names.match, places))), None)


@cache
def _compiled() -> list[tuple[_Finder, re.Pattern[str]]]:
    return [(find, re.compile("|".join(map(translate, names)))) for find, names in _FORMATS.items()]


def find_in_module_of_secrets(path: str, text: str) -> Iterator[Found]:
    """In a `secrets.py`, a string that looks made up needs no telling name."""
    for string in _WORD_IN_QUOTES.finditer(text) if _MODULE.search(path) else ():
        if looks_made_up(string[1]) and not (is_harmless(string[1]) or names_something(string[1])):
            yield Found(*string.span(1), quoted=True)


def is_key_store(path: str) -> bool:
    """A binary file of keys, which nothing can redact."""
    return path.lower().endswith((".jks", ".kdbx", ".keystore", ".keytab", ".p12", ".pfx"))


def is_credential_file(path: str) -> bool:
    return finder_for(path) is not None
