"""Reads torch's flight recorder: that of this process, or the file that NCCL left of another's."""

from __future__ import annotations

import io
import os
import pickle
import pickletools
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ..._host.sites import Site, is_our_file
from ..._process.collective_log import MOST_TENSORS
from ..._records.collectives import Purpose
from ..._torch.collective_names import op_of, purpose_of, user_frames

_MOST_FILE_BYTES = 2**26
_MOST_ENTRIES, _MOST_FRAMES, _MOST_DIMENSIONS, _LONGEST_TEXT = 20_000, 256, 64, 4096
_NAMES_CODE = "names code to run, which a flight record never does"
_NO_DUMP = "is no flight record"
_DTYPES = {
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
# Which tensors must be alike on every rank. Of other collectives, none has to.
_ALIKE = {
    **dict.fromkeys(("all_reduce", "broadcast", "reduce", "gather"), "input"),
    **dict.fromkeys(("all_gather", "_all_gather_base"), "input"),
    **dict.fromkeys(("scatter", "reduce_scatter", "_reduce_scatter_base"), "output"),
}


class UnreadableDump(Exception):
    """Its text completes "The file ..."."""


@dataclass(frozen=True)
class FlightRecord:
    group: str
    backend: str
    sequence: int
    op: str
    purpose: Purpose | None
    sizes: list[list[int]]
    dtypes: list[str]
    # The user's, outermost first.
    frames: tuple[Site, ...]
    # In seconds since the epoch.
    time: float
    # gloo says so too of one that timed out.
    is_done: bool
    # Whether the recorder had no older entry to drop when it took this one.
    follows_all: bool


def of_this_process() -> list[FlightRecord]:
    native = sys.modules.get("torch._C._distributed_c10d")
    records = []
    for name in ("_dump_fr_trace", "_dump_nccl_trace"):
        if (dump := getattr(native, name, None)) is not None:
            try:
                with _inductor_left_alone():
                    content = dump(True, True, False)
            except (AttributeError, RuntimeError):
                content = dump(True, False, False)
            with suppress(UnreadableDump):
                records += _records_in(content)
    return records


@contextmanager
def _inductor_left_alone() -> Iterator[None]:
    """To name frames, torch looks at `torch._inductor`, and takes seconds to import it."""
    names = vars(sys.modules["torch"])
    names.setdefault("_inductor", None)
    try:
        yield
    finally:
        if names["_inductor"] is None:
            del names["_inductor"]


def of_dead_rank(rank: int, variables: Mapping[str, str], since: float) -> list[FlightRecord]:
    """NCCL writes the file on a timeout. One that an earlier run left is not read."""
    for path in _dump_files(rank, variables):
        with suppress(OSError):
            facts = path.stat()
            if not stat.S_ISREG(facts.st_mode) or facts.st_mtime < since:
                continue
            if facts.st_uid != os.getuid():
                raise UnreadableDump("belongs to another user")
            if facts.st_size > _MOST_FILE_BYTES:
                raise UnreadableDump(f"is larger than {_MOST_FILE_BYTES // 2**20} MiB")
            records = parse(path.read_bytes())
            if any(record.time < since for record in records):
                raise UnreadableDump("is that of another run")
            return records
    return []


def _dump_files(rank: int, variables: Mapping[str, str]) -> list[Path]:
    names = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    prefixes = [variables[name] for name in names if variables.get(name)]
    in_home = os.path.join(variables.get("HOME", "/tmp"), ".cache")
    prefixes = prefixes or [
        *(
            os.path.join(cache, "torch", name)
            for cache in (variables.get("XDG_CACHE_HOME", in_home), in_home)
            for name in ("comm_lib_trace_rank_", "nccl_trace_rank_")
        ),
        "/tmp/nccl_trace_rank_",
    ]
    return [Path(f"{prefix}{rank}") for prefix in prefixes]


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise UnreadableDump(_NAMES_CODE)


def parse(content: bytes) -> list[FlightRecord]:
    """Oldest first, without sends and receives. Raises UnreadableDump."""
    try:
        for opcode, argument, position in pickletools.genops(content):
            # The unpickler allocates a table as long as any index that it is given.
            if opcode.name.endswith("PUT") and int(argument or 0) > (position or 0):
                raise UnreadableDump(_NO_DUMP)
    except ValueError:
        raise UnreadableDump("is cut off or damaged") from None
    return _records_in(content)


def _records_in(content: bytes) -> list[FlightRecord]:
    try:
        entries = _DataOnly(io.BytesIO(content)).load().get("entries", [])[-_MOST_ENTRIES:]
        is_whole = bool(entries) and entries[0].get("record_id") == 0
        return [_record(entry, is_whole) for entry in entries if not entry.get("is_p2p")]
    except UnreadableDump:
        raise
    except Exception:  # A damaged pickle can raise nearly anything.
        raise UnreadableDump(_NO_DUMP) from None


def _text(value: object) -> str:
    """Not `str`, which may never end on lists that share their parts."""
    if not isinstance(value, str):
        raise UnreadableDump(_NO_DUMP)
    return value[:_LONGEST_TEXT]


def _record(entry: dict[str, Any], is_whole: bool) -> FlightRecord:
    backend, _, name = _text(entry["profiling_name"]).rpartition(":")
    stack = [
        Site(_text(frame["filename"]), int(frame["line"]), _text(frame["name"]))
        for frame in reversed(entry.get("frames", ())[:_MOST_FRAMES])
        if not is_our_file(frame["filename"])
    ]
    side = _ALIKE.get(name)
    shapes, kinds = (entry.get(f"{side}_{of}", ())[:MOST_TENSORS] for of in ("sizes", "dtypes"))
    return FlightRecord(
        group=_text(entry["process_group"][0]),
        backend=backend,
        sequence=int(entry["collective_seq_id"]),
        op=op_of(stack, name),
        purpose=purpose_of(stack, name),
        sizes=[[int(size) for size in shape[:_MOST_DIMENSIONS]] for shape in shapes],
        dtypes=[_DTYPES.get(kind, kind.lower()) for kind in map(_text, kinds)],
        frames=user_frames(stack),
        time=entry["time_created_ns"] / 1e9,
        is_done=bool(entry["retired"]) if backend == "gloo" else entry["state"] == "completed",
        follows_all=is_whole,
    )
