"""Tells the failures that another rank or the launcher brings about from a rank's own."""

from __future__ import annotations

import re
import signal

from ..._records.ranks import Symptom

_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
# Raised by the SIGTERM handlers of Lightning and torch.
_STOP_ERRORS = ("KeyboardInterrupt", "SIGTERMException", "SignalException")
_STOPPED_WORKER = re.compile(r"DataLoader worker .* killed by signal: Terminated")
# A download that loses its connection is the rank's own failure.
_FROM_A_BACKEND = re.compile(
    r"gloo|nccl|c10d|TCPStore|monitoredBarrier|on ranks|^Dist\w*Error", re.I
)
_SYMPTOMS: dict[Symptom, str] = {
    "out-of-step": r"preamble\.length|mismatch between collectives|distributed collective mismatch",
    "timed-out": r"timed out|timeout (after|caused)|(operation|socket) timeout|to pass monitored",
    "lost-peer": r"connection (was likely )?(closed|reset|refused)|broken pipe|socket closed"
    r"|ncclRemoteError|remote process exited|communicator was aborted",
}
_LONGEST_TEXT = 8000


def symptom_of_error(error: BaseException) -> Symptom | None:
    """Goes by what began the chain: a barrier that fails in `finally` does not excuse a bug."""
    seen = {id(error)}
    while (earlier := error.__cause__ or error.__context__) is not None and id(earlier) not in seen:
        if _is_stop(error):
            break
        seen.add(id(earlier))
        error = earlier
    if _is_stop(error):
        return "stopped"
    if not isinstance(error, RuntimeError):
        return None
    texts = [argument for argument in error.args if isinstance(argument, str)]
    return symptom_of_text(" ".join([type(error).__name__, *texts])[:_LONGEST_TEXT])


def _is_stop(error: BaseException) -> bool:
    code = error.code if isinstance(error, SystemExit) else None
    return type(error).__name__ in _STOP_ERRORS or (type(code) is int and _is_stop_status(code))


def _is_stop_status(status: int) -> bool:
    return status == 128 + signal.SIGTERM


def symptom_of_text(text: str) -> Symptom | None:
    if _STOPPED_WORKER.search(text):
        return "stopped"
    if not _FROM_A_BACKEND.search(text):
        return None
    return next((name for name, words in _SYMPTOMS.items() if re.search(words, text, re.I)), None)


def symptom_of_death(name: str, status: int, output: bytes) -> Symptom | None:
    """gloo and NCCL's watchdog abort the process from their own threads, and say why first."""
    if name in _STOP_SIGNALS or _is_stop_status(status):
        return "stopped"
    if name != "SIGABRT":
        return None
    _, aborted, reason = output.decode(errors="replace").rpartition("terminate called")
    return symptom_of_text(reason[:_LONGEST_TEXT]) if aborted else None
