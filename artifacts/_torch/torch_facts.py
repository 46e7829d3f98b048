"""Facts about torch that need neither importing it nor starting an accelerator."""

import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._host.installed import Package
from .._values.text import dtype_name
from .generators import ACCELERATORS, CUDA, Accelerator

_BUILD_FIELD = re.compile(r"^(\w+)(?::[^=]+)? ?= ?(?:['\"](.*)['\"]|(True|False))", re.MULTILINE)
_FLAGS: dict[str, Callable[[Any], Any]] = {
    "deterministic_algorithms": lambda torch: torch.are_deterministic_algorithms_enabled(),
    "deterministic_warn_only": lambda torch: torch.is_deterministic_algorithms_warn_only_enabled(),
    "cudnn_enabled": lambda torch: torch.backends.cudnn.enabled,
    "cudnn_benchmark": lambda torch: torch.backends.cudnn.benchmark,
    "cudnn_deterministic": lambda torch: torch.backends.cudnn.deterministic,
    "cudnn_allow_tf32": lambda torch: torch.backends.cudnn.allow_tf32,
    "cudnn_conv_fp32_precision": lambda torch: torch.backends.cudnn.conv.fp32_precision,
    "matmul_allow_tf32": lambda torch: torch.backends.cuda.matmul.allow_tf32,
    "matmul_fp32_precision": lambda torch: torch.backends.cuda.matmul.fp32_precision,
    "float32_matmul_precision": lambda torch: torch.get_float32_matmul_precision(),
    "fp16_reduced_precision_reduction": lambda torch: (
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
    ),
    "bf16_reduced_precision_reduction": lambda torch: (
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    ),
    "flash_attention": lambda torch: torch.backends.cuda.flash_sdp_enabled(),
    "memory_efficient_attention": lambda torch: torch.backends.cuda.mem_efficient_sdp_enabled(),
    "mkldnn_enabled": lambda torch: torch.backends.mkldnn.enabled,
    "default_dtype": lambda torch: dtype_name(torch.get_default_dtype()),
    "anomaly_detection": lambda torch: torch.is_anomaly_enabled(),
}


@dataclass(frozen=True)
class Build:
    version: str | None = None
    cuda: str | None = None
    hip: str | None = None
    debug: str | None = None


def torch_folder() -> Path | None:
    torch = sys.modules.get("torch")
    if torch is not None:
        origin = getattr(torch, "__file__", None)
    else:
        # find_spec refuses a name that is blocked with None in sys.modules.
        spec = PathFinder.find_spec("torch") if "torch" in sys.modules else find_spec("torch")
        origin = spec and spec.origin
    return Path(origin).parent if origin else None


def torch_build(packages: list[Package]) -> Build:
    """Read from the installed files, so that a run and a process without torch agree."""
    fields: dict[str, str] = {}
    folder = torch_folder()
    if folder is not None and (folder / "version.py").is_file():
        text = (folder / "version.py").read_text(errors="replace")
        fields = {name: quoted or flag for name, quoted, flag in _BUILD_FIELD.findall(text)}
    listed = next((each.version for each in packages if each.key == "torch"), None)
    version = fields.get("__version__", listed)
    return Build(version, fields.get("cuda"), fields.get("hip"), fields.get("debug"))


def cudnn_version(packages: list[Package]) -> str | None:
    """torch's own answer starts CUDA, so until the run has done that, the package's is used."""
    if CUDA.is_started() and (loaded := loaded_cudnn_version()):
        return loaded
    versions = (each.version for each in packages if each.key.startswith("nvidia-cudnn-cu"))
    return next((".".join(version.split(".")[:3]) for version in versions), None)


def loaded_cudnn_version() -> str | None:
    torch = sys.modules["torch"]
    number = _answer(torch.backends.cudnn.version) if torch.version.cuda else None
    if not number:
        return None
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1_000)
    return f"{major}.{rest // 100}.{rest % 100}"


def flags() -> dict[str, Any]:
    """The determinism and precision settings in force; none before torch is imported."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        answers = {name: _answer(read, torch) for name, read in _FLAGS.items()}
    return {name: answer for name, answer in answers.items() if answer is not None}


def threads() -> dict[str, int]:
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    return {"intra_op": torch.get_num_threads(), "inter_op": torch.get_num_interop_threads()}


def started_devices() -> list[dict[str, Any]]:
    return [
        _device(accelerator, index)
        for accelerator in ACCELERATORS
        if accelerator.is_started()
        for index in range(_answer(accelerator.device_count) or 0)
    ]


def _device(accelerator: Accelerator, index: int) -> dict[str, Any]:
    """Only the allocator's counters are read: asking for free memory would start each device."""
    backend = accelerator.backend

    def ask(question: str, *arguments: int) -> Any:
        return _answer(lambda: getattr(backend, question)(*arguments))

    properties = ask("get_device_properties", index)
    device = {
        "device": f"{accelerator.name}:{index}",
        "name": getattr(properties, "name", accelerator.name),
        "total_memory": getattr(properties, "total_memory", None),
        "allocated": ask("memory_allocated", index),
        "reserved": ask("memory_reserved", index),
        "peak_allocated": ask("max_memory_allocated", index),
    }
    if accelerator.name == "mps":
        device["total_memory"] = ask("recommended_max_memory")
        device["allocated"] = ask("current_allocated_memory")
    if hasattr(properties, "major"):
        device["capability"] = f"{properties.major}.{properties.minor}"
    return device


def _answer(question: Callable[..., Any], *arguments: Any) -> Any:
    """None where this torch lacks the interface, or refuses: after a device-side assert, or once
    its old and new TF32 settings have been mixed.
    """
    try:
        return question(*arguments)
    except (AttributeError, RuntimeError):
        return None
