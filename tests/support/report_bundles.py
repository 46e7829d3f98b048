"""Bundles with chosen contents, written by the real writer, for testing views and the diff."""

from artifacts._storage.reader import BundleReader
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor

TRAIN = '''\
"""Trains a small net."""
import torch


class Net(torch.nn.Module):
    def forward(self, x):
        return self.fc1(x.view(32, -1))


Net()(torch.ones(19, 128))
'''


def make_bundle(directory="out", *, files=None, tensors=(), complete=True, rank=None, **sections):
    writer = BundleWriter.create(directory, Redactor(), {"rank": rank})
    for name, data in sections.items():
        writer.write_json(f"data/{name}.json", data)
        writer.record_section(name, "ok", None, 0.01)
    for name, text in (files or {}).items():
        writer.write_file(name, text)
    for name in tensors:
        writer.write_file(name, b"\0" * 16, tensor_data=True)
    writer.commit(complete=complete)
    return BundleReader.open(writer.path)


def frame(file="train.py", line=7, function="forward", user=True, **fields):
    context = {"first_line": 5, "lines": TRAIN.split("\n")[4:8]}
    place = {"file": file, "line": line, "function": function, "user": user}
    return {**place, "context": context, "locals": [], "module": None, "repeated": 0, **fields}


def error(type="RuntimeError", message="shapes cannot be multiplied", frames=None, **fields):
    return {"type": type, "message": message, "frames": frames or [frame()], **fields}


def parameter(name, *status, **fields):
    numbers = {"min": -0.125, "max": 0.125, "mean": 0.00123, "std": 0.0456, "nan": 0, "inf": 0}
    kind = {"shape": [48, 128], "dtype": "float32", "device": "cpu", "tied_to": None}
    gradient = {"min": -0.00123, "max": 0.00234, "nan": 0, "inf": 0}
    status = list(status or ["trainable"])
    return {"name": name, "status": status, **kind, **numbers, "grad": gradient, **fields}


def module(path, type="Linear", size=0, extra=""):
    return {"path": path, "type": type, "extra": extra, "total_parameters": size}


def full_contents():
    """Arguments for `make_bundle` that fill every section."""
    batch = {"name": "x", "type": "Tensor", "text": "float32[32, 76]", "nan": 0, "items": []}
    frames = [
        frame(line=10, function="<module>"),
        frame(locals=[batch], module=""),
        frame("torch/nn/modules/module.py", 6, "_call_impl", user=False),
        frame("torch/nn/modules/linear.py", 6, user=False, module="fc1"),
    ]
    losses = [2.3, 1.2, 9.0, 4e3, float("inf"), float("nan")]
    rows = [{"step": n, "loss": loss, "grad_norm": 0.5 + n} for n, loss in enumerate(losses)]
    inputs = [{"name": "x", "shape": [32, 128], "dtype": "float32"}]
    return {
        "failure": {
            "kind": "exception",
            "type": "RuntimeError",
            "message": "shapes cannot be multiplied",
            "file": "train.py",
            "line": 7,
            "function": "forward",
            "step": 6,
            "module": "fc1",
            "module_type": "Linear",
            "module_inputs": [batch],
            "exception": error(frames=frames, notes=["while training"], cause=error("KeyError")),
            "stacks": [],
            "note": "It happened in the main thread.",
        },
        "findings": [
            {
                "id": "shape-mismatch",
                "severity": "cause",
                "module": "fc1",
                "summary": "`fc1` got 76 features and expects 128.",
                "evidence": ["This batch has 19 rows."],
                "hint": "Use `x.flatten(1)`.",
            },
            {"id": "never-trains", "severity": "warning", "summary": "`fc2` never trains."},
        ],
        "source": {
            "files": [{"path": "train.py", "stored": "source/train.py", "reason": None}],
            "added": [{"name": "len", "available": False, "reason": "it is built in"}],
        },
        "git": {"commit": "abc123", "branch": "main", "is_dirty": True, "untracked": ["new.py"]},
        "model": {
            "models": [
                {
                    "name": "model",
                    "type": "Net",
                    "modules": [module("", "Net", 9), module("fc1", size=6), module("fc2", size=3)],
                }
            ]
        },
        "parameters": {
            "parameters": [
                parameter("fc1.weight", max=0.5),
                parameter("fc1.bias", "frozen", max=10.0, shape=[48]),
                parameter("fc2.weight", "trainable", "nan", max=2.0, nan=3),
            ],
            "added": [{"name": "x", "status": "encrypted"}],
            "optimizers": [
                {"type": "SGD", "groups": [{"settings": {"lr": 0.1}, "parameters": ["fc1.weight"]}]}
            ],
        },
        "graphs": {
            "graphs": [
                {"name": "ops", "kind": "text", "file": "1.ops.graph.txt", "reason": None},
                {"name": "fx", "kind": "fx", "file": None, "reason": "control flow on data"},
            ]
        },
        "config": {"config": {"optim": {"lr": 0.1}, "name": "tiny"}, "hash": "9f2c"},
        "packages": {"packages": [{"name": "torch", "version": "2.13.0", "origin": None}]},
        "environment": {
            "platform": "Linux",
            "python": "3.12.1",
            "torch": "2.13.0",
            "command": ["python", "train.py"],
            "flags": {"cudnn.benchmark": False},
            "variables": {"OMP_NUM_THREADS": "1"},
        },
        "metrics": {
            "metrics": [{"name": "accuracy", "value": n / 4, "step": n} for n in range(3)],
            "targets": [{"name": "accuracy", "value": 0.5, "at_least": 0.9, "passed": False}],
            "context": {"lightning": {"batch_idx": 7}},
        },
        "attachments": {"files": [{"name": "big.bin", "stored": None, "reason": "too large"}]},
        "steps": {
            "completed": 6,
            "recent": [{**row, "lr": 0.1, "inputs": inputs} for row in rows[-2:]],
            "history": rows,
            "first_bad": {"step": 4, "what": "loss"},
            "memory": [{"step": n, "rss": 1e8 * (n + 1)} for n in range(4)],
        },
        "replay": {"verdict": "reproduced", "reason": None, "scope": "step", "minimal": True},
        "files": {
            "source/train.py": TRAIN,
            "function.txt": "class Net: ...\n",
            "traceback.txt": "Traceback (most recent call last):\nRuntimeError: shapes\n",
            "environment.txt": "Linux\nPython 3.12.1\nPyTorch version: 2.13.0\n",
            "1.ops.graph.txt": "aten.view\naten.addmm\n",
            "git.patch": "--- a/train.py\n+++ b/train.py\n@@ -1 +1 @@\n-old\n+new\n",
            "output.log": "\x1b[32mepoch 1\x1b[0m\n 10%\r100%\n",
            "replay/minimal.py": "import torch\ntorch.ones(32, 76) @ torch.ones(128, 48)\n",
            "replay/repro.py": "import torch\n",
        },
        "tensors": ["replay/tensors.safetensors"],
    }


def step(file, line, code, name, value):
    return {"file": file, "line": line, "code": code, "name": name, "value": value}


def traced_contents():
    """Changes for a wrapped error, whose cause has an origin and a trail."""
    contents = full_contents()
    first = {"type": "KeyError", "message": "'width'", "file": "train.py", "line": 6}
    first |= {"function": "load", "worker": "spawned process 1", "code": "sizes['width']"}
    trail = [
        step("conf/run.yaml", 2, "rows: 19", "", "19"),
        step("train.py", 2, "import torch", "rows", "19"),
        step("train.py", 7, "return self.fc1(x.view(32, -1))", "x", "a Tensor of float32[19, 128]"),
    ]
    cause = {"origin": {"file": "conf/run.yaml", "line": 2}, "tested": True, "trail": trail}
    return {
        "failure": {**contents["failure"], "first": first},
        "findings": [{**contents["findings"][0], **cause}, *contents["findings"][1:]],
    }


def spoiled_contents():
    """Changes for a run that raised nothing, and whose NaN weights no finding explains."""
    return {"failure": None, "findings": []}


def healthy_contents():
    weights = {"parameters": [parameter("fc1.weight")]}
    return {"failure": None, "findings": [], "parameters": weights, "steps": {"completed": 6}}


def read_contents():
    """Changes for a config from two sources, and the files that the run read."""
    changed = [{"key": "lr", "value": "1e-3", "default": "0.1"}]
    sources = [
        {"name": "arguments", "kind": "arguments", "changed": changed, "unhashed": ["out"]},
        {"name": "conf/run.yaml", "kind": "file"},
    ]
    arguments = {"lr": "1e-3", "out": {"dir": "runs/7"}, "outer": True}
    config = {"arguments": arguments, "conf/run.yaml": {"rows": 19, "decay": 0.001}}
    files = [
        {"path": "conf/run.yaml", "size": 23, "kind": "config", "copy": "files/conf/run.yaml"},
        {"path": "conf/big.json", "kind": "config", "reason": "larger than 256 KiB"},
        {"path": "data/train.bin", "size": 2_000_000, "sha256": "9f2c" * 16, "kind": "data"},
    ]
    hub = [{"id": "org/tiny", "kind": "model", "revision": "5f91d94b"}]
    folders = [{"path": "data/images", "reads": 1_200_000}]
    return {
        "config": {"config": config, "sources": sources, "note": "One parser was not heard."},
        "files_read": {"files": files, "folders": folders, "hub": hub},
        "files": {**full_contents()["files"], "files/conf/run.yaml": "decay: 0.001\nrows: 19\n"},
    }


def unexplained_contents():
    """Changes for a failed check that no finding explains."""
    parts = [
        {"code": "width % heads", "value": "2", "worked": "32 % 6"},
        {"code": "heads", "value": "6"},
    ]
    site = {"file": "train.py", "line": 7, "code": "assert width % heads == 0"}
    expression = {"site": site, "code": "width % heads == 0", "parts": parts, "is_check": True}
    return {"findings": [], "origins": {"expression": {**expression, "choices": ["4", "8"]}}}


def full_bundle(**changes):
    return make_bundle(**{**full_contents(), **changes})


def with_text_everywhere(text, **changes):
    """A full bundle in which all text that could come from a user has `text` added."""
    fixed = {"kind", "severity", "stored", "copy"}

    def add(value, key=None):
        if isinstance(value, dict):
            return {name: add(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [add(item) for item in value]
        keep = not isinstance(value, str) or key in fixed or value.endswith(".graph.txt")
        return value if keep else value + text

    contents = {**full_contents(), **changes}
    contents.update(add({name: data for name, data in contents.items() if name != "tensors"}))
    contents["config"]["config"][text] = text
    return make_bundle(**contents)
