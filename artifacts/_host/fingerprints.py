"""Hashes of a project's files that tell whether one was edited, at a bounded cost."""

import hashlib
import os
import stat
from pathlib import Path

from .._values.redaction.finders import find_all

LOCK_HEADER = "# Experiment lock. Check a machine against it with `artifacts verify`.\n"
_WHOLE_FILE_BYTES = 16 * 2**20
_SAMPLE_BYTES = 2**20
_READ_BUDGET = 256 * 2**20
# Larger than any file whose text goes into a bundle.
_TEXT_FILE_BYTES = 2**20
_TEXT_BUDGET = 4 * 2**20


def is_lock_file(path: Path) -> bool:
    if path.suffix.lower() not in (".yaml", ".yml", ".lock") or not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return LOCK_HEADER.strip().encode() in file.read(2 * len(LOCK_HEADER))
    except OSError:
        return False


class Fingerprinter:
    """One per set of files: they share its budgets."""

    def __init__(self, *, with_secrets: bool = False) -> None:
        self._with_secrets = with_secrets
        self._read_left = _READ_BUDGET
        self._text_left = _TEXT_BUDGET

    def of(self, path: Path) -> str | None:
        """None if there is no such file."""
        try:
            return hashlib.sha256(self._content(path)).hexdigest()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            return "unreadable"

    def _content(self, path: Path) -> bytes:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return b"link to " + os.fsencode(os.readlink(path))
        if not stat.S_ISREG(status.st_mode):
            return b"not a file"
        size = b"%d bytes" % status.st_size
        if self._read_left <= 0:
            return size
        with path.open("rb") as file:
            if status.st_size > _WHOLE_FILE_BYTES:
                start = file.read(_SAMPLE_BYTES)
                file.seek(-_SAMPLE_BYTES, os.SEEK_END)
                content = size + start + file.read(_SAMPLE_BYTES)
            else:
                content = file.read(_WHOLE_FILE_BYTES)
        self._read_left -= len(content)
        if len(content) > min(_TEXT_FILE_BYTES, self._text_left) or b"\0" in content:
            return content
        self._text_left -= len(content)
        # A bundle shows the rest of this text, so its hash would confirm a guess at a secret.
        text = content.decode(errors="backslashreplace").replace("\r\n", "\n")
        return (text if self._with_secrets else _without_secrets(path, text)).encode()


def _without_secrets(path: Path, text: str) -> str:
    """Unlike a Redactor's, this result does not depend on the home folder or the environment."""
    kept, position = [], 0
    for start, end in sorted(find_all(path.as_posix(), text)):
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return "\0".join([*kept, text[position:]])
