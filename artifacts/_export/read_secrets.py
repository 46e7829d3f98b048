"""Learns the secrets in the files that the run read, since its variables may hold them."""

import csv
import re
from contextlib import suppress
from itertools import islice

from .._host.touched.record import snapshot
from .._origins.outlines import text_of
from .._scene.scene import Scene
from .._values.redaction.credential_files import is_credential_file
from .._values.redaction.keys import is_secret_key, looks_random
from .._values.redaction.redactor import Redactor

_WORD = re.compile(r"[\w+/-]+")
_MAX_TABLES = 10
_MAX_ROWS = 500


def learn_what_was_read(scene: Scene) -> None:
    redactor = scene.redactor
    for file in scene.read_files:
        if file.kind in ("config", "code"):
            redactor.learn_file(file.name, file.text)
    listed = [file.input.path for file in scene.read_files if file.kind == "credentials"]
    paths = list(dict.fromkeys([*listed, *(use.path for use in snapshot().reads)]))
    for path in filter(is_credential_file, paths):
        text = text_of(path)
        redactor.learn_file(path, text)
        # A path or a host in such a file must not vanish from the traceback.
        redactor.learn({"secret": list(filter(looks_random, _WORD.findall(text)))})
    for path in [path for path in paths if path.endswith((".csv", ".tsv"))][-_MAX_TABLES:]:
        with suppress(csv.Error):
            _learn_table(redactor, text_of(path), "\t" if path.endswith(".tsv") else ",")


def _learn_table(redactor: Redactor, text: str, delimiter: str) -> None:
    rows = csv.DictReader(text.splitlines(), delimiter=delimiter)
    columns = [name for name in rows.fieldnames or () if is_secret_key(name)]
    for row in islice(rows, _MAX_ROWS) if columns else ():
        redactor.learn({name: row[name] for name in columns})
