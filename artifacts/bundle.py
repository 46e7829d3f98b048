"""Reading, comparing and packing bundles. Nothing here runs a bundle's code.

Torch is imported only when tensors are asked for.
"""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._own_imports.scope import own_imports
from ._storage.layout import DEFAULT_DIRECTORY, TENSORS
from ._storage.locate import locate, locate_with_run
from ._storage.reader import BundleReader
from ._values import jsonform
from ._values.text import format_size, one_line
from .errors import BundleError

if TYPE_CHECKING:
    from torch import Tensor

    from ._records.replay import Replay, SavedTensor, TensorGroup
    from ._storage.ranks.runs import Run


__all__ = ["Bundle", "diff", "load"]

_FAILURE_FIELDS = ("kind", "type", "message", "file", "line", "step")


class Bundle:
    """An exported bundle, in a folder or a zip. `artifacts.export` and `load` return one."""

    def __init__(self, reader: BundleReader, run: Run | None = None) -> None:
        self._reader = reader
        # The distributed run that it stands for.
        self._run = run

    def __repr__(self) -> str:
        return f"Bundle({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """The summary that a notebook shows."""
        from ._report.inline import render_inline

        with own_imports():
            return render_inline(self._reader)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        return self._reader.path

    def to_dict(self) -> dict[str, Any]:
        """What `artifacts show --json` prints: strict JSON, with NaN as {"$float": "nan"}."""
        reader = self._reader
        manifest = reader.manifest
        failure = reader.data("failure")
        parameters = (reader.data("parameters") or {}).get("parameters")
        summary = {
            "format_version": manifest["format_version"],
            "path": str(self.path),
            "complete": manifest["complete"],
            "time": manifest["time"],
            "rank": manifest["rank"],
            "attempt": manifest["ids"]["attempt"],
            "signature": manifest["ids"]["signature"],
            "config_hash": manifest["ids"]["config_hash"]
            or (reader.data("config") or {}).get("hash"),
            "failure": {**dict.fromkeys(_FAILURE_FIELDS), **failure} if failure else None,
            "findings": self._findings(),
            "parameters": parameters if isinstance(parameters, list) else [],
            "replay": self._replay_data(),
            "files_read": _files_read(reader),
            "sections": manifest["sections"],
            "redactions": manifest["redactions"],
            "faults": manifest["faults"],
            "holds_tensor_data": reader.holds_tensor_data,
            "warnings": reader.warnings,
        }
        encoded: dict[str, Any] = jsonform.encode(summary)
        return encoded

    def _findings(self) -> Any:
        if self._run is None:
            return _with_later_fields(self._reader.data("findings") or [])
        with own_imports():
            from ._diagnosis.across_ranks.findings import findings_of
            from ._records.convert import to_plain

            return [to_plain(finding) for finding in findings_of(self._run)]

    def zip(self, path: str | os.PathLike[str] | None = None, *, with_data: bool = False) -> Path:
        """Pack the bundle for sharing, by default beside it.

        Tensor values, and changes to data files and notebooks' outputs, need `with_data`.
        Warns if the zip is over GitHub's 25 MB, or if files were dropped to keep it under.
        """
        from ._report.packing import pack_bundle
        from ._storage.archive import GITHUB_LIMIT_BYTES, TOO_LARGE

        with own_imports():
            packed = pack_bundle(self._reader, path, with_data=with_data)
        limit = f"GitHub's {format_size(GITHUB_LIMIT_BYTES)}"
        if dropped := [name for name, reason in packed.left_out.items() if reason == TOO_LARGE]:
            warnings.warn(f"left out to stay under {limit}: {', '.join(dropped)}", stacklevel=2)
        if packed.size > GITHUB_LIMIT_BYTES:
            size = format_size(packed.size)
            warnings.warn(f"{packed.path} is {size}, over {limit}", stacklevel=2)
        return packed.path

    def batch(self) -> dict[str, Tensor]:
        """The inputs and targets of the replayed step, by name, on the CPU."""
        return self._tensors("batch")

    def weights(self) -> dict[str, Tensor]:
        """The parameters and buffers as the replayed step met them, by name, on the CPU.

        Warns if the cap on tensor data left some out.
        """
        found = self._tensors("weights")
        if not self._replay().has_all_weights:
            message = f"{self.path} has only some of the weights; max_tensor_mb sets the cap"
            warnings.warn(message, stacklevel=2)
        return found

    def _tensors(self, group: TensorGroup) -> dict[str, Tensor]:
        reader, replay, where = self._reader, self._replay(), one_line(self.path)
        if reader.is_omitted(TENSORS):
            raise BundleError(f"{where} was packed without tensors; ask for `zip --with-data`")
        if TENSORS not in reader.manifest["files"]:
            raise BundleError(f"{where} holds no tensors: {one_line(replay.reason)}")
        if reader.is_damaged(TENSORS):
            raise BundleError(f"{TENSORS} in {where} is missing or damaged")
        with reader.expecting_edits():
            entries = [entry for entry in replay.tensors if entry.group == group]
            if not entries:
                raise BundleError(
                    f"{where} holds no {group}: the step used none, or max_tensor_mb left no room"
                )
            return _unpacked(reader.read_bytes(TENSORS), entries)

    def _replay(self) -> Replay:
        from ._records.convert import from_plain
        from ._records.replay import Replay

        with self._reader.expecting_edits():
            return from_plain(Replay, self._replay_data())

    def _replay_data(self) -> dict[str, Any]:
        reason = self._reader.reason_of("replay") or "this bundle has no replay"
        found = self._reader.data("replay")
        return {"verdict": "unavailable", "reason": None if found else reason, **(found or {})}


def load(path: str | int | os.PathLike[str] = DEFAULT_DIRECTORY) -> Bundle:
    """Open a bundle folder, a zip, a number under .artifacts, or an output directory's newest.

    Of a distributed run, that is the bundle of the rank that failed first, with the run's findings.
    """
    reader, run = locate_with_run(path)
    for message in reader.warnings:
        warnings.warn(f"{reader.path}: {message}", stacklevel=2)
    return Bundle(reader, run)


def diff(a: Bundle | str | int | os.PathLike[str], b: Bundle | str | int | os.PathLike[str]) -> Any:
    """What changed from bundle `a` to bundle `b`, likeliest cause first."""
    from ._compare.bundles import compare

    first, second = (side._reader if isinstance(side, Bundle) else locate(side) for side in (a, b))
    with first.expecting_edits(), second.expecting_edits():
        return compare(first, second)


def _files_read(reader: BundleReader) -> list[dict[str, Any]]:
    from ._storage.bundle_data import BundleData

    with own_imports():
        record = BundleData(reader).files_read
    return [
        {
            "path": file.path,
            "size": file.size,
            "sha256": file.sha256,
            "stored": file.copy is not None and reader.has(file.copy),
            "kind": file.kind,
        }
        for file in (record.files if record else ())
    ]


def _with_later_fields(findings: Any) -> Any:
    """An older bundle's findings lack these keys."""
    later: dict[str, Any] = {"origin": None, "tested": False, "trail": []}
    if not isinstance(findings, list):
        return findings
    return [{**item, **later, **item} if isinstance(item, dict) else item for item in findings]


def _unpacked(content: bytes, entries: list[SavedTensor]) -> dict[str, Tensor]:
    """safetensors has no sparse, expanded or tied tensors; `entries` says how to rebuild them."""
    try:
        import torch

        with own_imports():
            from safetensors import SafetensorError
            from safetensors.torch import load as load_tensors
    except ImportError as error:
        raise BundleError(f"reading tensors needs torch and safetensors ({error})") from None
    try:
        stored = load_tensors(content)
    except SafetensorError as error:
        raise BundleError(f"cannot read {TENSORS}: {one_line(error)}") from None
    found: dict[str, Tensor] = {}
    for entry in entries:
        tensor = stored[entry.stored]
        if entry.complex:
            tensor = torch.view_as_complex(tensor)
        if entry.indices is not None:
            indices = stored[entry.indices]
            tensor = torch.sparse_coo_tensor(indices, tensor, entry.shape, check_invariants=True)
        elif list(tensor.shape) != entry.shape:
            tensor = tensor.expand(entry.shape)
        # A model that was called twice gives two inputs one name.
        found[entry.stored if entry.name in found else entry.name] = tensor
    return found
