"""The report of torch's collect_env, made in a child that does not import torch.

In our own process it would start CUDA and edit os.environ, and a child that imports torch takes
five times as long. We hand the child what only torch knows.
"""

import json
import os
import sys

from ..._containment import Unavailable
from ..._devices import CUDA
from ..._host.child import Child
from ..._host.fresh_python import python_variables
from ..._host.installed import InstalledPackage
from ..._torch.torch_facts import cudnn_version, torch_build, torch_folder

_SECONDS = 20.0
_MAX_BYTES = 2**20
_PROGRAM = """
import json, runpy, sys
sys.modules["torch"] = None
script, known, frozen = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
names = runpy.run_path(script)["get_env_info"].__globals__
run = names["run"]
names["run"] = lambda command: (0, frozen, "") if "--format=freeze" in command else run(command)
info = names["get_env_info"]()
info = info._replace(**{name: known[name] for name in info._fields if name in known})
sys.stdout.buffer.write(names["pretty_str"](info).encode("utf-8", "replace"))
"""

# Both by process id and command: a forked process cannot wait for its parent's child, and the
# command changes with what torch knows.
_running: dict[tuple[int, tuple[str, ...]], Child] = {}
_reports: dict[tuple[int, tuple[str, ...]], str] = {}


def start(packages: list[InstalledPackage]) -> tuple[int, tuple[str, ...]]:
    key = (os.getpid(), _command(packages))
    if key not in _running and key not in _reports:
        _running[key] = Child("collect_env", key[1], python_variables())
    return key


def report(packages: list[InstalledPackage]) -> str:
    """Raises Unavailable with the reason."""
    key = start(packages)
    if key not in _reports:
        output = _running.pop(key).finish(_SECONDS, _MAX_BYTES)
        if output.error is not None:
            raise Unavailable("collect_env failed: " + output.error.rpartition("\n")[2])
        _reports[key] = output.content.decode(errors="replace").rstrip()
    return _reports[key]


def _command(packages: list[InstalledPackage]) -> tuple[str, ...]:
    folder = torch_folder()
    if folder is None or not (script := folder / "utils" / "collect_env.py").is_file():
        raise Unavailable("torch's collect_env is not installed")
    if not sys.executable or getattr(sys, "frozen", False):
        raise Unavailable("there is no Python interpreter to run collect_env")
    build = torch_build(packages)
    known = {
        "torch_version": build.version,
        "is_debug_build": build.debug,
        "cuda_compiled_version": build.cuda or "None",
        "hip_compiled_version": build.hip or "N/A",
        "is_cuda_available": "Not started by this run" if build.cuda or build.hip else "False",
    }
    if CUDA.is_started():
        known["is_cuda_available"] = "True"
        known["cuda_module_loading"] = os.environ.get("CUDA_MODULE_LOADING", "")
    if cudnn := cudnn_version(packages):
        known["cudnn_version"] = cudnn
    # In place of `pip list`, which is slow and needs pip.
    frozen = "\n".join(f"{package.name}=={package.version}" for package in packages)
    return sys.executable, "-I", "-S", "-c", _PROGRAM, str(script), json.dumps(known), frozen
