"""A file that is missing, damaged, or of another kind than its reader takes."""

import os
import re
from dataclasses import replace

from ...._records.findings import Finding
from ...._records.origins import Content, FileFacts, Trail
from ...._values.text import code
from ... import file_wording
from ...case import Case
from ...provenance.trails import located, root, traced, walk
from ...raised import REFUSED_CLASS, error_says
from ...trail_advice import advice
from ...trail_wording import history, told
from ...wording import quoted
from ..rule import Rule
from .data_lines import with_the_line

_INSTALL = "Install it with the system's package manager, or put its folder on PATH."
_AGAIN = "Download or copy it again, and compare its size with the source's."
_CUT_SHORT = f"Its writing or download was cut short. {_AGAIN}"
_DAMAGE: dict[Content | None, str] = {
    "empty file": "Its writer failed or has not flushed yet, or opening it for writing emptied it.",
    "git-lfs pointer": "Run `git lfs install` and `git lfs pull` to fetch the real file.",
    "web page": "A download saved the server's page in its place. Fetch the file's direct link.",
    "macOS metadata file": "Skip names that begin with a dot when listing the folder.",
    "truncated zip archive": _CUT_SHORT,
    "truncated safetensors file": _CUT_SHORT,
}
_READERS: dict[Content | None, str] = {
    "torch checkpoint": "torch.load",
    "TorchScript archive": "torch.jit.load",
    "safetensors file": "safetensors.torch.load_file",
    "pickle": "pickle.load",
    "NumPy array": "numpy.load",
    "gzip archive": "gzip.open",
    "HDF5 file": "h5py.File",
}
_TEXT_HINTS: dict[Content | None, str] = {
    "JSON Lines file": "Parse it line by line, with `json.loads`.",
    "text file with a byte order mark": 'Open it with `encoding="utf-8-sig"`.',
    "text file that is not UTF-8": "Open it with the `encoding=` that it was saved in.",
    "UTF-16 text file": 'Open it with `encoding="utf-16"`.',
}
_ABOUT_TEXT = r"(?i)codec can't decode|\bBOM\b|Extra data|Expecting value: line 1 column 1 "
_PARSE_ERRORS = r"Unpickling|Decode|Parser|Scanner|Unidentified|BadZip|EOF|Safetensor|^Error$"


def is_damaged(case: Case) -> bool:
    trail = case.origins.file
    return trail is not None and trail.file is not None and trail.file.content in _DAMAGE


def find(case: Case) -> list[Finding]:
    trail = case.origins.file
    if trail is None or trail.file is None:
        return []
    facts = trail.file
    is_missing = facts.state in ("missing", "broken-link")
    explain = _missing if is_missing else _a_folder if facts.state == "folder" else _unreadable
    trail = _without_what_exists(trail, facts) if is_missing else trail
    finding = explain(case, trail, facts)
    if finding is None:
        return []
    # The name's own trail would say again what is at the path.
    bare = replace(trail, file=None)
    if bare.kind != "unknown" or bare.steps:
        finding.evidence += [told(case, bare), *history(case, bare)]
    finding.evidence.append(f"It fails on {quoted(case, case.first_site)}.")
    return [with_the_line(case, finding) if is_missing else finding]


def _without_what_exists(trail: Trail, facts: FileFacts) -> Trail:
    """Of a path that was put together, the parts that name an existing folder are not at fault."""
    there = os.path.normpath(facts.folder or ".").split(os.sep)

    def exists(part: Trail) -> bool:
        names = os.path.normpath(part.value.strip("'")).split(os.sep)
        return trail.kind == "computed" and set(names) <= set(there)

    return replace(
        trail, because=[part for part in trail.because if not exists(part)] or trail.because
    )


def _finding(kind: str, summary: str, evidence: list[str], hint: str) -> Finding:
    return Finding(id=kind, severity="cause", summary=summary, evidence=evidence, hint=hint)


def _missing(case: Case, trail: Trail, facts: FileFacts) -> Finding:
    if facts.is_program and " " in facts.path:
        summary = f"The whole of {code(facts.path)} is taken for the name of a program."
        hint = "Pass a list of words, as `shlex.split` gives."
        return traced(case, _finding("missing-file", summary, [], hint), trail)
    if facts.is_program:
        summary = f"The program {code(facts.path)} is not installed, or not on PATH."
        return traced(case, _finding("missing-file", summary, [], _INSTALL), trail)
    if facts.is_output and facts.state == "missing":
        folder = code(os.path.dirname(facts.path))
        summary = f"{code(facts.path)} cannot be written, since the folder {folder} does not exist."
        hint = "Make it first, with `os.makedirs(..., exist_ok=True)`, or correct the path."
        return traced(case, _finding("missing-file", summary, [], hint), trail)
    summary, evidence = f"{file_wording.absence(facts)}.", file_wording.surroundings(facts)
    if facts.moved_to and os.path.normpath(facts.path) in facts.elsewhere:
        return traced(case, _left_behind(facts), trail)
    names = {os.path.basename(facts.path), os.path.dirname(facts.path)} - {""}
    for child in reversed(case.touched.failed_children):
        if any(name in child.command for name in names) and child.site is not None:
            failed = f"exited with code {child.exit_code} on {quoted(case, child.site)}"
            finding = _finding(
                "missing-file",
                f"{summary} The command {code(child.command)}, which names it, {failed}.",
                evidence,
                "If that command was to make it, fix it, and check its exit code (`check=True`).",
            )
            return located(case, finding, child.site)
    is_misnamed = (
        file_wording.better_path(facts) and not facts.apart and facts.path == facts.path.strip()
    )
    hint = advice(trail) if is_misnamed and facts.path[0] != "~" else _to_make(facts)
    return traced(case, _finding("missing-file", summary, evidence, hint), trail)


def _left_behind(facts: FileFacts) -> Finding:
    mover = "Hydra" if facts.moved_by_hydra else "the run"
    hint = "Make the path absolute before the working directory changes."
    if facts.moved_by_hydra:
        hint = "Use `hydra.utils.to_absolute_path`, or pass `hydra.job.chdir=False`."
    return _finding(
        "missing-file",
        f"{code(facts.path)} is a relative path that exists in the project, but {mover} has "
        f"changed the working directory to {code(facts.moved_to)}.",
        [],
        hint,
    )


def _to_make(facts: FileFacts) -> str:
    if facts.state == "broken-link":
        return "Make what it points to, or point it elsewhere."
    if facts.path != facts.path.strip():
        return "Call `.strip()` on the name: a line that is read from a file keeps its newline."
    if facts.apart:
        return "Join the names with `os.path.join`."
    if facts.path.startswith("~"):
        return "Python does not expand `~` by itself: use `os.path.expanduser`."
    return "Put it there, by the step that downloads or prepares it, or correct the path."


def _a_folder(case: Case, trail: Trail, facts: FileFacts) -> Finding | None:
    if not error_says(case, r"Is a directory|File exists"):
        return None
    summary = f"{code(facts.path)} is a folder, which {file_wording.holdings(facts)}."
    hint = "Name a file in it; when listing, leave folders out."
    if error_says(case, "File exists"):
        hint = "Pass `exist_ok=True`, or choose another name."
    return traced(case, _finding("bad-file", summary, [], hint), trail)


def _unreadable(case: Case, trail: Trail, facts: FileFacts) -> Finding | None:
    is_listed = any(part.kind == "listing" for part in walk(trail))
    summary = f"{code(facts.path)} is {file_wording.content(facts)}"
    refused = error_says(case, REFUSED_CLASS)
    if facts.content in _DAMAGE:
        hint = _DAMAGE[facts.content]
    elif refused:
        summary = f"`weights_only` refuses {code(facts.path)} for the class {code(refused[1])}"
        hint = (
            "If you trust the file, pass `weights_only=False`, or allow the class with "
            "`torch.serialization.add_safe_globals`."
        )
    elif facts.content in _TEXT_HINTS and error_says(case, _ABOUT_TEXT):
        hint = _TEXT_HINTS[facts.content]
    elif is_listed and _is_the_odd_one(facts):
        summary += ", unlike most in its folder"
        hint = advice(root(trail))
    elif _has_the_wrong_reader(facts):
        summary += f", which {code(facts.reader)} does not read"
        hint = f"Read it with {code(_READERS[facts.content])}, or name the file that is meant."
    elif case.origins.suspects or case.origins.lookup or facts.parses or not facts.reader:
        return None
    elif facts.content == "pickle" and case.errors[-1].type == "EOFError":
        return None  # It may only have been read to its end.
    elif case.clues.state_dict is None and _fails_to_parse(case):
        summary = f"{code(facts.reader)} cannot read {code(facts.path)}, which is "
        summary += file_wording.content(facts)
        hint = "Check that the file is whole, and in the format that the reader expects."
    else:
        return None
    finding = _finding("bad-file", f"{summary}.", [file_wording.authorship(case, facts)], hint)
    finding = traced(case, finding, trail)
    is_stray = is_listed and (_is_the_odd_one(facts) or facts.content == "macOS metadata file")
    if not is_stray:
        finding.origin = file_wording.place_of(facts)
    return finding


def _is_the_odd_one(facts: FileFacts) -> bool:
    usual = next(iter(facts.suffixes), None)
    return usual is not None and os.path.splitext(facts.path)[1] != usual


def _has_the_wrong_reader(facts: FileFacts) -> bool:
    right = _READERS.get(facts.content)
    is_loader = (facts.reader or "").endswith(("load", "load_file"))
    if right is None or not is_loader or facts.reader is None:
        return False
    # torch's old format begins as a pickle does.
    is_legacy = facts.content == "pickle" and facts.reader.startswith(("torch", "joblib", "numpy"))
    return not is_legacy and right.partition(".")[0] != facts.reader.partition(".")[0]


def _fails_to_parse(case: Case) -> bool:
    """A loader also fails for what the file refers to, or for its other arguments."""
    return any(re.search(_PARSE_ERRORS, error.type) for error in case.errors)


RULE = Rule(ids=("missing-file", "bad-file"), group="errors", find=find)
