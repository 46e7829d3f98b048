"""The folder in which a run keeps its results."""

import itertools
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

from .._storage.replacing import replacing
from .._torch.process_group import seat_in_process_group
from ..errors import ArtifactsError
from . import _ranks
from ._logs import logger

_STORE_TIMEOUT = timedelta(seconds=60)
_calls = itertools.count()


def create_exp_dir(
    path: str | os.PathLike[str],
    scripts_to_save: Iterable[str | os.PathLike[str]] | None = None,
    debug: bool = False,
) -> None:
    """Make the folder, and copy the scripts to its `scripts/`. With `debug`, do nothing.

    Scripts with one base name keep the folders that tell them apart. Every rank may call it.
    """
    if debug:
        return
    given = [scripts_to_save] if isinstance(scripts_to_save, str | os.PathLike) else scripts_to_save
    scripts = list(dict.fromkeys(Path(os.path.abspath(script)) for script in given or ()))
    for script in scripts:
        if not script.is_file():
            raise ArtifactsError(f"cannot save the script {script}: there is no such file")
    try:
        os.makedirs(path, exist_ok=True)
        for script, name in _distinct_names(scripts).items():
            _copy(script, Path(path, "scripts", name))
    except OSError as error:
        raise ArtifactsError(f"cannot fill {os.fspath(path)}: {error.strerror}") from None
    logger.info("Experiment directory: %s", os.fspath(path))


def build_work_dir_name(
    work_dir: str | os.PathLike[str], dataset: str, append_dataset: bool, append_time: bool
) -> str:
    """`work_dir`, then `-dataset`, then `/YYYYMMDD-HHMMSS`, the same on every rank.

    With `append_time` and a process group, it is a collective: every rank must call it.
    """
    name = os.fspath(work_dir)
    if append_dataset:
        name = f"{name.rstrip('/' + os.sep) or name}-{dataset}"
    if append_time:
        # The digits are shared, not the instant: nodes can be in different time zones.
        digits = str(_agreed(int(time.strftime("%Y%m%d%H%M%S"))))
        name = os.path.join(name, f"{digits[:8]}-{digits[8:]}")
    return name


def _distinct_names(scripts: list[Path]) -> dict[Path, Path]:
    # Case is ignored, as some file systems ignore it.
    uses = Counter(script.name.lower() for script in scripts)
    clashing = [script for script in scripts if uses[script.name.lower()] > 1]
    common = os.path.commonpath([script.parent for script in clashing]) if clashing else ""
    return {s: s.relative_to(common) if s in clashing else Path(s.name) for s in scripts}


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def _agreed(number: int) -> int:
    if seat_in_process_group():
        from torch.distributed import broadcast_object_list

        proposals = [number]
        broadcast_object_list(proposals, src=0)
        return proposals[0]
    if _ranks.world_size() == 1:
        return number
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return _agreed_through_torchrun(number)
    logger.warning("The ranks cannot agree on a time before init_process_group; call that first.")
    return number


def _agreed_through_torchrun(number: int) -> int:
    """torchrun keeps a store for its ranks. The first to ask sets the number, and nobody waits."""
    from torch.distributed import TCPStore

    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store = TCPStore(address, port, is_master=False, timeout=_STORE_TIMEOUT)
    return int(store.compare_set(f"artifacts/work-directory/{next(_calls)}", "", str(number)))
