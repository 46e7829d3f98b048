"""Sentences about what is at a path."""

import os

from .._records.origins import FileFacts
from .._records.site import Place
from .._values.text import code, codes, listed, with_article
from .case import Case
from .wording import count, quoted, size


def content(facts: FileFacts) -> str:
    """As in "a git-lfs pointer of 132 bytes"."""
    if facts.content == "empty file":
        return "empty (0 bytes)"
    return f"{with_article(facts.content or 'file')} of {size(facts.size or 0)}"


def folder_name(facts: FileFacts) -> str:
    return "the working folder" if facts.folder in (".", None) else code(facts.folder)


def holdings(facts: FileFacts) -> str:
    """What the folder holds, as in "holds 12 entries: 8 `.wav` and 4 folders"."""
    if not facts.entry_count:
        return "is empty"
    if facts.entry_count <= 4:
        return f"holds {codes(facts.entries)}"
    kinds = [
        count(amount, "folder") if suffix == "/" else f"{amount} {_ending(suffix)}"
        for suffix, amount in facts.suffixes.items()
    ]
    return f"holds {listed(kinds)}, such as {codes(facts.entries[:2])}"


def _ending(suffix: str) -> str:
    return f"ending in {code(suffix)}" if suffix else "without a suffix"


def absence(facts: FileFacts) -> str:
    if facts.state == "broken-link":
        return f"{code(facts.path)} is a symbolic link to {code(facts.link)}, which does not exist"
    if facts.path != facts.path.strip():
        exists = (
            ", and the file exists without it"
            if facts.elsewhere[:1] == [facts.path.strip()]
            else ""
        )
        return f"{code(repr(facts.path))} begins or ends with whitespace or a newline{exists}"
    return f"{code(facts.path)} does not exist"


def surroundings(facts: FileFacts) -> list[str]:
    """Of a path that is missing."""
    if facts.state == "broken-link" or facts.elsewhere[:1] == [facts.path.strip()] != [facts.path]:
        return []
    if facts.apart:
        return [f"{code(facts.apart)} exists: a separator is missing between the two names."]
    parent = os.path.dirname(os.path.normpath(facts.path)) or "."
    lacks_parent = os.path.normpath(facts.folder or ".") != parent and facts.folder is not None
    name = folder_name(facts)
    return [
        f"That name exists as {codes(facts.elsewhere, 3)}." if facts.elsewhere else "",
        f"The nearest name there is {code(facts.similar[0])}." if facts.similar else "",
        f"The run has changed its working folder to {code(facts.moved_to)}, and the path is taken "
        "from there."
        if facts.moved_to
        else "",
        f"The path is absolute, and this machine has no {code(facts.first_missing)}."
        if facts.first_missing
        else f"Its folder {code(parent)} does not exist either; {name} {holdings(facts)}."
        if lacks_parent
        else f"{name[:1].upper()}{name[1:]} {holdings(facts)}.",
    ]


def better_path(facts: FileFacts) -> str | None:
    """A file of that name in a folder of another name is another file."""
    wanted = os.path.normpath(facts.path)
    moved = [path for path in facts.elsewhere if f"/{path}".endswith(f"/{wanted}")]
    return next(iter((*moved, *facts.similar)), None) if facts.state == "missing" else None


def empty_listing(facts: FileFacts) -> list[str]:
    """Why a listing of this folder finds nothing."""
    if facts.state != "folder":
        if facts.state == "file":
            return [f"{code(facts.path)} is a file, not a folder."]
        return [f"The folder {absence(facts)}.", *surroundings(facts)]
    wanted = f"Nothing matches {code(facts.pattern)}: " if facts.pattern else "The folder "
    deeper = f"Its subfolders hold {facts.deeper} such files." if facts.deeper else ""
    return [f"{wanted}{code(facts.path)} {holdings(facts)}.", deeper]


def place_of(facts: FileFacts) -> Place:
    """A file that the run writes anew each time is fixed where it is written."""
    written = facts.written_on
    return Place(written.file, written.line) if written else Place(facts.path)


def authorship(case: Case, facts: FileFacts) -> str:
    return f"This run wrote it on {quoted(case, facts.written_on)}." if facts.written_on else ""
