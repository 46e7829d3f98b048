"""The files that the user attached."""

import os
from pathlib import Path

from .._containment import Unavailable
from .._records.attachments import Attachment, Attachments
from .._scene.additions import AttachmentAddition
from .._scene.scene import Captured, Scene
from .._values.text import format_size, safe_file_name, unique_name

MAX_ATTACHMENT_BYTES = 10**9


def capture(scene: Scene) -> Captured:
    attachments = scene.added(AttachmentAddition)
    if not attachments:
        raise Unavailable("nothing was attached")
    record = Attachments()
    captured = Captured(record)
    taken: set[str] = set()
    for attachment in attachments:
        name, content = attachment.name, attachment.content
        reason = _why_not(content)
        stored = None
        if reason is None:
            # Redacted first: a secret that was made safe for a file name is no longer recognised.
            stored = "attachments/" + unique_name(safe_file_name(scene.redactor.text(name)), taken)
            captured.files[stored] = content
        record.files.append(Attachment(name, stored, reason))
    return captured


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
