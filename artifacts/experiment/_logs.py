"""Python's logging, set up for one rank of many."""

import logging
import os
import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path

import psutil

from .._host.installed import installed_packages
from .._own_imports.scope import own_imports
from .._process import run_log
from .._sections.environment import section as environment_section
from .._values.redaction.redactor import Redactor
from ..errors import ArtifactsError
from . import _ranks

logger = logging.getLogger(__package__)

_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
_MAX_KEPT_RECORD = 20_000
# How long after rank 0 another rank may start, where no launcher tells us when the run began.
_LATE_START_SECONDS = 60
_installed: list[logging.Handler] = []


def setup_logging(
    log_all_ranks: bool = True, filename: str | os.PathLike[str] | None = None, filemode: str = "w"
) -> None:
    """Send INFO and above to stdout, and DEBUG and above to `filename`, with timestamps.

    With `log_all_ranks`, each line carries its rank; without, only rank 0 logs. All ranks may name
    the same file. A second call replaces the first.
    """
    if filemode not in ("w", "a"):
        raise ArtifactsError(f'filemode must be "w" or "a", not {filemode!r}')
    rank = _ranks.rank()
    handlers: list[logging.Handler] = [logging.NullHandler()]
    if log_all_ranks or rank == 0:
        console = _Console(logging.INFO)
        console.setFormatter(_PrefixedLines(f"{rank}: " if log_all_ranks else ""))
        is_shared = log_all_ranks and _ranks.world_size() > 1
        keeper = _Memory() if filename is None else _File(Path(filename), filemode, is_shared)
        rank_field = f"{rank} - " if log_all_ranks else ""
        line = f"%(asctime)s - %(levelname)s - {rank_field}%(message)s"
        keeper.setFormatter(logging.Formatter(line, _TIME_FORMAT))
        handlers = [console, keeper]
    root = logging.getLogger()
    for handler in list(root.handlers):
        if handler in _installed or _is_plain_console(handler):
            root.removeHandler(handler)
    for handler in _installed:
        handler.close()
    _installed[:] = handlers
    for handler in handlers:
        root.addHandler(handler)
    root.setLevel(logging.DEBUG)


def log_env_info() -> None:
    """Log what a bundle's environment.txt holds. It does not start CUDA."""
    with own_imports():
        packages = installed_packages()
        environment = environment_section.describe_environment(packages)
        text = environment_section.environment_text(environment, packages)
    logger.info("%s", Redactor().text(text).rstrip())


def open_log_file(path: Path) -> FileIO:
    """Unbuffered and appending, so that lines from several ranks stay whole and survive a kill."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = FileIO(path, "a")
        run_log.current.add_file(path.absolute())
    except OSError as error:
        raise ArtifactsError(f"cannot write the log {path}: {error.strerror}") from None
    return file


def empty(file: FileIO) -> None:
    with suppress(OSError):  # /dev/null, a pipe
        file.truncate(0)


def _is_plain_console(handler: logging.Handler) -> bool:
    """As basicConfig and a bare logging.info() add; it would print every line a second time."""
    consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    return type(handler) is logging.StreamHandler and handler.stream in consoles


class _PrefixedLines(logging.Formatter):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(self._prefix + line for line in super().format(record).split("\n"))


class _Console(logging.Handler):
    """Looks stdout up for each line, since output capture and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if sys.stdout is not None:
                sys.stdout.write(self.format(record) + "\n")
                sys.stdout.flush()
        except Exception:
            self.handleError(record)


class _Memory(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
        except Exception:
            self.handleError(record)
            return
        # Cutting it short could leave half a secret, which redaction would not recognise.
        is_short = len(line) <= _MAX_KEPT_RECORD
        run_log.current.lines.append(line if is_short else f"[{len(line):,} characters left out]")


class _File(logging.Handler):
    def __init__(self, path: Path, mode: str, is_shared: bool) -> None:
        self._file = open_log_file(path)
        self._path = path.absolute()
        super().__init__()
        if mode == "w" and is_shared:
            _empty_if_from_an_earlier_run(self._file)
        elif mode == "w":
            empty(self._file)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._file.closed:
                # logging.config closes every handler, also those that stay in use.
                self._file = FileIO(self._path, "a")
            self._file.write(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        self._file.close()
        super().close()


def _empty_if_from_an_earlier_run(file: FileIO) -> None:
    """Whichever rank comes first does it. A barrier would hang if some rank never came."""
    began = _ranks.torchrun_start_time()
    if began is None:
        began = psutil.Process().create_time() - (_LATE_START_SECONDS if _ranks.rank() else 0)
    _lock(file, held=True)
    try:
        if os.fstat(file.fileno()).st_mtime < began:
            empty(file)
    finally:
        _lock(file, held=False)


def _lock(file: FileIO, *, held: bool) -> None:
    # Without locks (Windows, some network file systems), a rank's first lines can be lost.
    with suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if held else fcntl.LOCK_UN)
