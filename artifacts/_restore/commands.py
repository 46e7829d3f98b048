"""The commands that the user is to paste, in which a stranger's text stays text."""

from __future__ import annotations

import os
import re
import shlex

from .._records.environment import Environment
from .._rerun.command import Command
from .._storage.bundle_data import BundleData
from .._values.text import one_line

# Not a path on the run's machine, nor one of git's transports that name a program.
_REMOTE = re.compile(
    r"(?:(?:https?|ssh|git)://\w|\w[\w.-]*@\w[\w.-]*:)[\w.@:/~+%-]{1,300}", re.ASCII
)
# A launcher sets these, or they belong to the old machine.
_OF_THE_JOB = re.compile(
    r"(RANK|WORLD_SIZE|PORT|_VISIBLE_DEVICES)$|^(SLURM|OMPI|PMI|TORCHELASTIC)_"
)
_PLAIN_ASSIGNMENT = re.compile(
    r"(?!PATH=)[A-Za-z_]\w*=(?i:[-+.\de]{1,30}|true|false|yes|no|on|off)", re.ASCII
)


def shell_line(*words: object) -> str:
    return " ".join(_quoted(str(word)) for word in words)


def _quoted(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    # A line break or an escape code must not reach the terminal, and must reach the script.
    return "$'" + "".join(f"\\{byte:03o}" for byte in word.encode(errors="replace")) + "'"


def suggested_remote(bundle: BundleData) -> str | None:
    remotes = bundle.git.remotes if bundle.git else {}
    return next(filter(_REMOTE.fullmatch, [remotes.get("origin", ""), *remotes.values()]), None)


def world_size(bundle: BundleData) -> int:
    size = (bundle.reader.manifest["run"] or {}).get("world_size")
    return size if type(size) is int and size > 1 else 1


def launcher(bundle: BundleData) -> list[str]:
    """What starts the ranks, with `artifacts` last; empty if that is not known."""
    variables, ranks = (bundle.environment or Environment()).variables, str(world_size(bundle))
    if "TORCHELASTIC_RUN_ID" in variables:
        return ["torchrun", "--standalone", "--nproc-per-node", ranks, "-m", "artifacts"]
    if "SLURM_PROCID" in variables and world_size(bundle) > 1:
        return ["srun", "--ntasks", ranks, "artifacts"]
    return []


def _settings(bundle: BundleData) -> str:
    """The numbers and switches that the run's code took from its environment."""
    recorded = (bundle.environment or Environment()).variables
    names = bundle.source.variables if bundle.source else []
    pairs = (f"{name}={recorded.get(name, '')}" for name in names if not _OF_THE_JOB.search(name))
    return "".join(f"{pair} " for pair in pairs if _PLAIN_ASSIGNMENT.fullmatch(pair))


def run_command(bundle: BundleData, command: Command) -> str:
    """`rerun` starts one process, so ranks run under their launcher."""
    if not launcher(bundle) and world_size(bundle) == 1:
        path = os.path.abspath(bundle.reader.path)
        return _settings(bundle) + shell_line("artifacts", "rerun", path, "--cwd", command.folder)
    words = command.words
    # Or the bundle could pass options to `artifacts run`.
    program = ["--", *words] if words[0].startswith("-") and words[0] != "-m" else words
    line = _settings(bundle) + shell_line(*(launcher(bundle) or ["artifacts"]), "run", *program)
    if command.import_paths:
        line = f"PYTHONPATH={shell_line(os.pathsep.join(command.import_paths))} {line}"
    return f"{shell_line('cd', command.folder)} && {line}"
