"""Small bundles made with the real writer, without torch."""

import json
import zipfile
from pathlib import Path

from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor

FAILURE = {
    "kind": "exception",
    "type": "RuntimeError",
    "message": "shapes do not match",
    "file": "train.py",
    "line": 22,
    "step": 6,
}


def start_bundle(directory=".artifacts", **identity):
    return BundleWriter.create(directory, Redactor(), identity)


def make_bundle(directory=".artifacts", *, files=None, failure=FAILURE, **data):
    writer = start_bundle(directory)
    for section, content in {"failure": failure, **data}.items():
        writer.write_json(f"data/{section}.json", content)
        writer.record_section(section, "ok", None, 0.0)
    for name, content in (files or {}).items():
        writer.write_file(name, content)
    writer.commit(complete=True)
    return writer.path


def edit_manifest(folder, **fields):
    path = Path(folder, "manifest.json")
    path.write_text(json.dumps({**json.loads(path.read_bytes()), **fields}))


def contents(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_zip(entries, path="bundle.zip", compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return Path(path)
