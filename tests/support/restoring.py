"""Bundles of runs that never happened, and what `artifacts restore` prints about them."""

import hashlib
from dataclasses import dataclass

from artifacts._cli.main import main
from artifacts._values.text import safe_file_name

from .stored_bundles import make_bundle

ROOT = "/old/work/project"


def bundle_of(source, *, read=None, root=ROOT, cwd=None, command=("train.py",), **more):
    """`source` and `read` have each file's content by its path."""
    files = dict(more.pop("files", {}))
    listed = []
    for number, (path, text) in enumerate(source.items()):
        stored = f"source/{number}/{safe_file_name(path)}"
        listed.append({"path": path, "stored": stored})
        files[stored] = text
    if read is not None:
        more["files_read"] = {"files": []} | more.get("files_read", {})
    for number, (path, content) in enumerate((read or {}).items()):
        copy = f"files/{number}/{safe_file_name(path)}"
        files[copy] = content = content if isinstance(content, bytes) else content.encode()
        entry = {"path": path, "kind": "config", "copy": copy}
        more["files_read"]["files"].append(entry | {"sha256": hashlib.sha256(content).hexdigest()})
    environment = {"command": list(command), "cwd": cwd or root} | more.pop("environment", {})
    records = {"source": {"files": listed}, "lock": {"project_root": root}} | more
    return make_bundle("sent", files=files, environment=environment, **records)


@dataclass
class Printed:
    status: int
    out: str
    err: str

    def under(self, heading):
        blocks = [block.splitlines() for block in self.out.split("\n\n")]
        entries = next((rest for first, *rest in blocks if first.startswith(heading)), [])
        return [entry.strip().removeprefix("- ") for entry in entries]

    @property
    def commands(self):
        return self.under("These run")


def in_this_process(capsys, *arguments):
    capsys.readouterr()
    status = main(list(map(str, arguments)))
    return Printed(status, *capsys.readouterr())
