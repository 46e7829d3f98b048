"""The files that the user attached."""

import io
import os
from pathlib import Path

from .._containment import Unavailable
from .._records.attachments import Attachment, Attachments
from .._scene.additions import AttachmentAddition
from .._scene.scene import Captured, Scene
from .._storage.content import CHUNK_BYTES, HEAD_BYTES, text_encoding
from .._values.redaction.credential_files import is_credential_file, is_key_store
from .._values.text import format_size, safe_file_name, unique_name

MAX_ATTACHMENT_BYTES = 10**9
_KEYS = "it is a file of credentials that cannot be redacted"


def capture(scene: Scene) -> Captured:
    attachments = scene.added(AttachmentAddition)
    if not attachments:
        raise Unavailable("nothing was attached")
    record = Attachments()
    captured = Captured(record)
    taken: set[str] = set()
    for attachment in attachments:
        name, content = attachment.name, attachment.content
        paths = [content.as_posix(), name] if isinstance(content, Path) else [name]
        reason = _why_not(content) or (_KEYS if any(map(is_key_store, paths)) else None)
        if reason is None and (path := next(filter(is_credential_file, paths), None)):
            text = _text(content)
            reason = _KEYS if text is None else None
            content = scene.redactor.file(path, text or "")
        stored = None
        if reason is None:
            # Redacted first: a secret that was made safe for a file name is no longer recognised.
            stored = "attachments/" + unique_name(safe_file_name(scene.redactor.text(name)), taken)
            captured.files[stored] = content
        record.files.append(Attachment(name, stored, reason))
    return captured


def _text(content: bytes | str | Path) -> str | None:
    """Of a credential file, which is redacted here: the writer does not know its true name."""
    if isinstance(content, str):
        return content
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
        raw = stream.read(CHUNK_BYTES)
    encoding = text_encoding("", raw[:HEAD_BYTES])
    return raw.decode(encoding, "replace") if encoding and len(raw) < CHUNK_BYTES else None


def _why_not(content: bytes | str | Path) -> str | None:
    if isinstance(content, Path):
        try:
            if not content.is_file():
                return f"{content} " + ("is not a file" if content.exists() else "does not exist")
            with content.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
        except OSError as error:
            return f"{content} cannot be read ({error.strerror})"
    else:
        size = len(content)
    if size > MAX_ATTACHMENT_BYTES:
        return f"it takes {format_size(size)}; the limit is {format_size(MAX_ATTACHMENT_BYTES)}"
    return None
