"""How the run was started: its command, commit, changed settings and inputs."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator

from ..._records.config import ChangedSetting, SourceKind
from ..._records.files_read import FilesRead
from ..._records.git import Git
from ..._storage.bundle_data import BundleData
from ..._storage.data_changes import without_data
from ..._storage.layout import PATCH
from ..._values.text import format_size, listed, plural
from .markup import Room, bullets, fence, folded, short_code, short_prose

# Where redaction wrote `~` for the home folder.
_HOME = re.compile(r"(?:^|(?<=[=,:]))~(?=/|$)")
_NOTEBOOKS = ("ipykernel", "ipykernel_launcher", "colab_kernel_launcher")
_MOST_SETTINGS = 30
_MOST_NAMES = 8
_LONGEST_PATCH = 6000


def blocks(bundle: BundleData, room: Room) -> Iterator[str]:
    yield fence(command(bundle), room(4000), "sh", keep="start")
    yield bullets(_facts(bundle, room))
    sources = bundle.config.sources if bundle.config else []
    if changed := [(setting, source.kind) for source in sources for setting in source.changed]:
        lines = [_setting(setting, kind, room) for setting, kind in changed[:_MOST_SETTINGS]]
        rest = changed[_MOST_SETTINGS:]
        yield "**Changed settings:**"
        yield bullets([*lines, f"and {len(rest):,} more" if rest else ""])
    # A patch that is cut short would not apply.
    patch = without_data(bundle.text(PATCH) or "")[0]
    if len(patch) <= room(_LONGEST_PATCH):
        yield folded("Uncommitted changes to code and settings", fence(patch, len(patch), "diff"))


def _setting(setting: ChangedSetting, kind: SourceKind, room: Room) -> str:
    key, value = short_code(setting.key, room(120)), json.dumps(setting.value, ensure_ascii=False)
    # Hydra's are recorded as they were typed, so quotes would make a string of a number.
    if kind == "hydra" and setting.value is None:
        return f"{key} is removed"
    if kind == "hydra" and isinstance(setting.value, str):
        value = setting.value or value
    default = short_code(setting.default or "", room(200))
    return f"{key} = {short_code(value, room(200))}" + (f" (default {default})" if default else "")


def command(bundle: BundleData) -> str:
    """As it would be typed in the project's root. Empty for a prompt or a notebook."""
    environment = bundle.environment
    if environment is None or not any(environment.command) or _is_notebook(bundle):
        return ""
    words, variables = list(environment.command), environment.variables
    folder, name = posixpath.split(words[0])
    if "TORCHELASTIC_RUN_ID" in variables and "LOCAL_WORLD_SIZE" in variables:
        per_node, ranks = str(variables["LOCAL_WORLD_SIZE"]), str(variables.get("WORLD_SIZE"))
        is_known = re.fullmatch(r"[1-9]\d{0,8} \d{1,9}", f"{per_node} {ranks}")
        nodes = int(ranks) // int(per_node) if is_known else 1
        words[:0] = [
            "torchrun",
            *[f"--nnodes={nodes}"] * (nodes > 1),
            f"--nproc-per-node={per_node}",
        ]
    elif folder and folder == posixpath.dirname(environment.executable or ""):
        words[0] = name
    else:
        words.insert(0, "python")
    typed = bundle.start.typed_with_tilde if bundle.start else []
    line = " ".join(shlex.quote(word) if word in typed else _quoted(word) for word in words)
    root, cwd = (bundle.lock.project_root, bundle.lock.cwd) if bundle.lock else (None, None)
    if root and cwd and cwd.startswith(f"{root}/"):
        return f"cd {shlex.quote(cwd.removeprefix(f'{root}/'))}\n{line}"
    return line


def _quoted(word: str) -> str:
    """A shell expands `~` only at the start of a word, and never in quotes."""
    parts = _HOME.split(word)
    if len(parts) == 1:
        return shlex.quote(word)
    if not parts[0] and len(parts) == 2:
        return "~" + (parts[1][:1] + shlex.quote(parts[1][1:]) if parts[1][1:] else parts[1])
    return '"$HOME"'.join(part and shlex.quote(part) for part in parts)


def _is_notebook(bundle: BundleData) -> bool:
    words = bundle.environment.command if bundle.environment else []
    return words[:1] == ["-m"] and "".join(words[1:2]) in _NOTEBOOKS


def _facts(bundle: BundleData, room: Room) -> Iterator[str]:
    if _is_notebook(bundle):
        yield "It ran in a notebook."
    if outer := bundle.environment and bundle.environment.outer_command:
        yield f"**Started by:** {short_code(outer, room(1000))}"
    if bundle.rank is not None:
        yield f"**Rank:** {bundle.rank}"
    if bundle.git is not None:
        yield f"**Commit:** {_commit(bundle.git, bundle, room)}"
    elif "git" in bundle.sections:
        yield f"**Commit:** {short_prose(bundle.why_missing('git'), room(300))}"
    if bundle.lock and bundle.lock.seed is not None:
        yield f"**Seed:** {bundle.lock.seed}"
    yield from _inputs(bundle.files_read or FilesRead(), room)


def _commit(git: Git, bundle: BundleData, room: Room) -> str:
    def names(paths: list[str]) -> str:
        return listed((short_code(path, room(120)) for path in paths), _MOST_NAMES)

    text = short_code(git.commit or "", 64) or "none yet"
    if git.commit_date:
        text += " " + short_prose(f"of {git.commit_date}", 20)
    if git.branch:
        text += f" on {short_code(git.branch, room(120))}"
    if remote := git.remotes.get("origin") or next(iter(git.remotes.values()), ""):
        text += f", remote {short_code(remote, room(200))}"
    if git.note:
        return f"{text}; its changes are not known: {short_prose(git.note, room(300))}"
    if git.changed:
        text += f", with uncommitted changes to {names(git.changed)}"
    elif git.is_dirty:
        text += ", with uncommitted changes"
    elif git.commit:
        text += ", with no uncommitted changes"
    used = [file.path for file in bundle.source.files] if bundle.source else []
    used += (
        [file.path for file in bundle.files_read.files if file.copy] if bundle.files_read else []
    )
    if untracked := [path for path in dict.fromkeys(used) if path in git.untracked]:
        text += f"; the run used {names(untracked)}, which git does not track"
    return text


def _inputs(read: FilesRead, room: Room) -> Iterator[str]:
    for repository in read.hub[:_MOST_NAMES]:
        name, revision = (
            short_code(text, room(120)) for text in (repository.id, repository.revision)
        )
        kind = short_prose(repository.kind, 20)
        yield f"**Hub {kind}:** {name}" + (f" at revision {revision}" if revision else "")
    entries = [
        f"{short_code(folder.path, room(200))} ({plural(folder.reads, 'read')} below it)"
        for folder in read.folders
    ]
    # What a reader lacks comes first.
    for file in sorted(read.files, key=lambda file: file.copy is not None):
        if not file.written and file.kind != "credentials":
            size = "" if file.size is None else f" ({format_size(file.size)})"
            entries.append(short_code(file.path, room(200)) + size)
    if entries:
        yield f"**Files read:** {listed(entries, _MOST_NAMES)}"
