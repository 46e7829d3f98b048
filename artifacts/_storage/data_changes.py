"""Tells a patch's changes to code and settings from those to data, which a zip leaves out.

It goes by the patch alone, so that it holds for a bundle of any age. What it does not know is data.
"""

import re
from pathlib import PurePosixPath

from .._values.patches import NEW, OLD, FileChange, parse_patch
from .._values.redaction.credential_files import is_credential_file
from .._values.redaction.keys import words_of
from .._values.text import one_line


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CODE_SUFFIXES = _words(
    "py pyi pyw pyx pxd c cc cpp cxx cu cuh h hh hpp hip cl metal mm f90 go java jl js jsx ts tsx "
    "kt lua m pl r rb rs scala swift proto thrift sh bash zsh fish bat cmd ps1 sbatch slurm pbs "
    "sub job cmake mk bazel bzl gradle nix tf def dockerfile cfg conf gin ini in toml jsonnet "
    "libsonnet prototxt pbtxt properties lock dvc j2 jinja jinja2 tpl css scss vue smk nf patch "
    "diff example sample template"
)
_PROSE_SUFFIXES = _words("md mdx rst tex bib adoc")
_SETTINGS_SUFFIXES = _words("json jsonc json5 yaml yml xml")
_PROJECT_FILE = re.compile(
    r"BUILD|CHANGELOG|CMakeLists|CODEOWNERS|LICEN[CS]E|NOTICE|(?i:readme)|Singularity|VERSION|WORKSPACE"
    r"|(?:Container|Docker|Gem|Jenkins|[Jj]ust|[Mm]ake|Pip|Proc|Snake)file"
    r"|(?:\w+[-_])?(?:requirements|constraints)(?:[-_][\w.-]+)?"
)
SETTINGS_WORDS = _words(
    "args cfg cfgs conf config configs configuration deepspeed environment github hparams "
    "hyperparameters options package params schema settings sweep tsconfig vscode"
)
DATA_FOLDERS = _words("annotations corpora corpus data dataset datasets logs outputs results")
DATA_NAMES = _words(
    "annotations answers corpus customers examples labels patients predictions prompts questions "
    "records responses results rows samples users vocab"
)
# As JSON, these are data too; as YAML, they are settings for the data or for a stage.
_SPLITS = _words("data dataset dev eval test train val valid validation")
_LONGEST_SETTINGS, _LONGEST_LINE = 400, 400
_RECORD = re.compile(r'\A\s*\{(?:"|\s*\Z)')
_LIST_OF_OBJECTS = re.compile(r"\A\[|\[ ?\{")
_YAML_RECORD = re.compile(r"\s*- (?:\{|[\w-]+: )")
_KEY = re.compile(r'"([^"\\]{1,80})":')
# Jupyter indents by one, so only a cell's source has bare strings at this depth.
_CELL_LINE = re.compile(
    r' {4}"(?:[^"\\]|\\.)*",?|[\s\[\]{},]*'
    r'| {1,3}"(?:cells|cell_type|execution_count|id|metadata|outputs|source)": '
    r'(?:\[\]?|\{\}?|null|\d+|"[\w-]{1,64}"),?'
)
_PROGRAM_OR_LINK = re.compile(r"(?:index \S+|.* mode) (?:100755|120000|160000)")


def is_data(change: FileChange) -> bool:
    path = PurePosixPath(change.path)
    suffix, name = path.suffix[1:].lower(), set(words_of(path.stem))
    folders = {word for folder in path.parts[:-1] for word in words_of(folder)}
    if not change.hunks or suffix.removesuffix("_template") in _CODE_SUFFIXES:
        return change.is_binary
    if suffix in _SETTINGS_SUFFIXES:
        return _holds_records(change, suffix, name, folders)
    if suffix == "ipynb":
        return not all(_CELL_LINE.fullmatch(line.rstrip("\r")) for line in _shown(change))
    is_named = bool(_PROJECT_FILE.fullmatch(path.stem))
    if suffix in _PROSE_SUFFIXES:
        return not is_named and not DATA_FOLDERS.isdisjoint(folders)
    if suffix == "txt":
        return not (is_named or "requirements" in folders)
    is_script = any(map(_PROGRAM_OR_LINK.fullmatch, change.header))
    is_docker = path.stem == "Dockerfile"
    return not (is_docker or (not suffix and (is_named or is_script or path.name[:1] == ".")))


def without_data(patch: str) -> tuple[str, list[str]]:
    """The rest of the patch, empty if no file is left, and the files that were taken out."""
    preamble, changes = parse_patch(patch)
    kept, names = [], []
    for change in changes:
        # Only an older release put credential files into a patch.
        if is_data(change) or is_credential_file(change.path):
            names.append(change.path)
        else:
            kept.append(change.text)
    if not names:
        return patch, []
    notes = [f"# Changed too, and left out as data: {one_line(name)}\n" for name in names]
    return "".join([preamble, *notes, *kept]) if kept else "", names


def _holds_records(change: FileChange, suffix: str, name: set[str], folders: set[str]) -> bool:
    is_yaml = suffix in ("yaml", "yml")
    is_named_as_data = not DATA_NAMES.isdisjoint(name)
    if not SETTINGS_WORDS.isdisjoint(name | folders if is_yaml or not is_named_as_data else name):
        return False
    if is_named_as_data:
        return True
    lines, in_data_folder = _shown(change), not DATA_FOLDERS.isdisjoint(folders)
    if is_yaml:
        first_line = [change.lines(NEW).get(1, "")]
        return any(map(_YAML_RECORD.match, lines if in_data_folder else first_line))
    if suffix == "xml" or in_data_folder or not _SPLITS.isdisjoint(name):
        return True
    return any(_is_table(change.lines(side)) for side in (OLD, NEW))


def _is_table(lines: dict[int, str]) -> bool:
    """JSON that is long, is a list, or has objects in one."""
    keys = [key for line in lines.values() for key in _KEY.findall(line)]
    return (
        max(lines, default=0) > _LONGEST_SETTINGS
        or len(keys) >= 2 * len(set(keys))
        or any(
            len(line) > _LONGEST_LINE or _LIST_OF_OBJECTS.search(line) for line in lines.values()
        )
        or any(_RECORD.match(line) for number, line in lines.items() if number > 1)
    ) and bool(lines)


def _shown(change: FileChange) -> list[str]:
    return [line for side in (OLD, NEW) for line in change.lines(side).values()]
