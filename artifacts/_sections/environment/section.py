"""The machine, the interpreter, torch's settings and the command line."""

import os
import platform
import re
import sys
from contextlib import suppress
from typing import Any

import psutil

from ..._containment import Unavailable
from ..._host.installed import installed_packages
from ..._host.interpreter import split_command
from ..._host.memory_limits import Counters
from ..._host.user_files import working_directory
from ..._scene.scene import Captured, Scene
from ..._torch import torch_facts
from . import collect_env

# An allow-list: the rest of the environment is none of a maintainer's business.
_SHOWN_VARIABLES = re.compile(
    r"""(CUBLAS|CUDA|CUDNN|DNNL|GLOO|HIP|KMP|MKL|NCCL|OMP|ONEDNN|OPENBLAS|PYTORCH|ROCR|TRITON)_\w+
    | TORCH(DYNAMO|ELASTIC|INDUCTOR)?_\w+ | NVIDIA_(TF32_OVERRIDE|VISIBLE_DEVICES)
    | (GROUP_|LOCAL_|NODE_)?RANK | (LOCAL_)?WORLD_SIZE
    | SLURM_(CPUS_PER_TASK|JOB_ID|LOCALID|MEM_PER_CPU|MEM_PER_NODE|NNODES|NODEID|NTASKS|PROCID)
    | PYTHON(HASHSEED|OPTIMIZE|PATH|WARNINGS) | LD_(LIBRARY_PATH|PRELOAD) | ATEN_CPU_CAPABILITY
    | CONDA_DEFAULT_ENV | VIRTUAL_ENV | TOKENIZERS_PARALLELISM | (HF_HUB|TRANSFORMERS)_OFFLINE
    | ACCELERATE_MIXED_PRECISION | PL_GLOBAL_SEED""",
    re.VERBOSE,
)


def prefetch() -> None:
    """Start collect_env now, to run beside the other sections."""
    with suppress(Unavailable):
        collect_env.start()


def capture(scene: Scene) -> Captured:
    data = environment_facts()
    data["command"] = scene.redactor.argv(scene.command or split_command(sys.orig_argv).program)
    return Captured(data, {"environment.txt": environment_text(data)})


def environment_facts() -> dict[str, Any]:
    packages = installed_packages()
    build = torch_facts.torch_build(packages)
    return {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "executable": sys.executable,
        "torch": build.version,
        "cuda": build.cuda,
        "hip": build.hip,
        "cudnn": torch_facts.cudnn_version(packages),
        "cpu": _cpu_name(),
        "cpu_count": _usable_cpus(),
        "memory": _memory(),
        "devices": torch_facts.started_devices(),
        "flags": torch_facts.flags(),
        "threads": torch_facts.threads(),
        "cwd": working_directory(),
        "variables": {k: v for k, v in sorted(os.environ.items()) if _SHOWN_VARIABLES.fullmatch(k)},
    }


def environment_text(facts: dict[str, Any]) -> str:
    try:
        report = collect_env.report()
    except Unavailable as reason:
        report = f"PyTorch version: {facts['torch']}\nNo more could be collected: {reason}"
    groups = {
        "Devices in use": {each["device"]: _device_line(each) for each in facts["devices"]},
        "Flags": facts["flags"],
        "Threads": facts["threads"],
        "Variables": facts["variables"],
    }
    blocks = [f"{facts['platform']}\nPython {facts['python']}", report]
    for title, entries in groups.items():
        if entries:
            blocks.append("\n".join([f"{title}:", *(f"{k}={v}" for k, v in entries.items())]))
    return "\n\n".join(blocks) + "\n"


def _device_line(device: dict[str, Any]) -> str:
    sizes = {"allocated": "allocated", "reserved": "reserved", "total_memory": "in all"}
    known = [f"{device[k] / 2**20:,.0f} MiB {label}" for k, label in sizes.items() if device[k]]
    return ", ".join([device["name"], *known])


def _cpu_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _usable_cpus() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _memory() -> dict[str, int]:
    """In bytes."""
    memory: dict[str, int] = {}
    with suppress(OSError, psutil.Error):
        machine = psutil.virtual_memory()
        memory |= {"total": machine.total, "available": machine.available}
        # A process without torch may be the supervisor, whose own size says nothing.
        if sys.modules.get("torch") is not None:
            memory["process"] = psutil.Process().memory_info().rss
        if (limit := Counters().limit()) < machine.total:
            memory["limit"] = limit
    return memory
