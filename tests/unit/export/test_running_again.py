"""The user's code runs again in a forked child, or failing that under the undo log."""

import collections
import errno
import functools
import hashlib
import itertools
import logging
import os
import queue
import random
import subprocess
import sys
import threading
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from support import TIME_BUDGET
from support.runs import files_mentioning, only_bundle
from torch import nn

import artifacts
from artifacts._playback import sandbox
from artifacts._playback.experiment import apart

needs_fork = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="needs a fork with autograd in it"
)


@pytest.fixture
def without_fork(monkeypatch):
    def refuse():
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(os, "fork", refuse)
    # It would import torch again for a finding that only test_bad_arguments.py reads.
    monkeypatch.setattr(apart, "_in_a_fresh_python", lambda *_: ())


@pytest.fixture(params=["forked", "in the process"])
def anywhere(request):
    if request.param != "forked":
        request.getfixturevalue("without_fork")


class Net(nn.Linear):
    def __init__(self, act):
        super().__init__(3, 2)
        self.act = act

    def forward(self, x):
        self.act()
        return super().forward(x)


def fail(model, **options):
    """The forward is healthy, so every tracer could run it."""
    options = {"graphs": False, "time_budget": TIME_BUDGET, **options}
    with pytest.raises(RuntimeError, match="shape"), artifacts.DebugArtifacts(**options):
        model(torch.ones(4, 3)).view(7)
    return only_bundle()


def graph_reasons(bundle):
    return {graph["kind"]: graph.get("reason") for graph in bundle.data("graphs")["graphs"]}


def new_name():
    return f"acts/{len(os.listdir('acts'))}"


@pytest.mark.parametrize(
    "act",
    [
        lambda: Path(new_name()).write_text("x"),
        lambda: os.mkdir(new_name()),
        lambda: subprocess.run(["touch", new_name()], check=True),
    ],
    ids=["write", "mkdir", "program"],
)
def test_a_forward_that_acts_outside_runs_once_more(anywhere, act):
    os.mkdir("acts")
    bundle = fail(Net(act), graphs=True)
    assert len(os.listdir("acts")) == 2
    assert bundle.data("replay")["verdict"] == "reproduced"
    assert "acts outside the process" in graph_reasons(bundle)["export"]


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs the kernel's count of writes")
def test_a_write_by_native_code_is_an_outside_act():
    os.mkdir("acts")
    fail(Net(lambda: torch.save(torch.ones(1), new_name())), graphs=True, replay=False)
    assert len(os.listdir("acts")) == 2


@needs_fork
def test_output_is_no_outside_act(capfd):
    bundle = fail(Net(lambda: os.write(1, b"native\n")), graphs=True, replay=False)
    assert graph_reasons(bundle)["export"] is None
    assert capfd.readouterr().out == "native\n"


@needs_fork
def test_a_playback_that_crashes_costs_only_itself():
    run = os.getpid()
    bundle = fail(Net(lambda: os.getpid() == run or os.abort()), graphs=True)
    assert bundle.manifest["complete"]
    assert "Aborted" in bundle.reason_of("rerun")
    assert bundle.has("1.model-modules.graph.txt")


@needs_fork
def test_a_tracer_that_crashes_costs_only_its_graph():
    bundle = fail(Net(lambda: torch.compiler.is_compiling() and os.abort()), graphs=True)
    reasons = graph_reasons(bundle)
    assert "Aborted" in reasons["export"]
    assert reasons["torchscript"] is None
    assert bundle.data("replay")["verdict"] == "reproduced"


def test_a_collector_inside_the_forward_does_not_export_from_the_child():
    class Watched(nn.Linear):
        @artifacts.DebugArtifacts(graphs=False, time_budget=TIME_BUDGET)
        def forward(self, x):
            return super().forward(x).view(7)

    assert fail(Watched(3, 2)).data("rerun")["last"]["outcome"] == "same-error"


def test_what_the_child_redacts_is_counted_and_removed_elsewhere():
    class Named(nn.Module):
        def forward(self, x):
            torch._assert(x.sum() > 0, " ".join(["password", "=", repr(secret)]))
            return x

    secret = "-".join(["not", "real", "42"])
    with artifacts.DebugArtifacts(replay=False, time_budget=TIME_BUDGET) as debug:
        debug.add_attachment("notes.txt", f"just {secret}")
        debug.add_model(Named(), example_inputs=torch.ones(2))
        debug.export()
    assert not files_mentioning(only_bundle(), secret)
    assert sum(entry["count"] for entry in only_bundle().manifest["redactions"]) >= 2


class Box:
    def __init__(self):
        self.inner = types.SimpleNamespace(items=[], count=0)

    def get(self):
        return self.inner


def add_to_first(boxes):
    boxes[0].inner.items.append(1)


def counting():
    counting.calls = getattr(counting, "calls", 0) + 1


def cases():
    box, table, window = Box(), collections.UserDict(), collections.deque(maxlen=9)
    draws, generator, values = random.Random(1), torch.Generator(), np.zeros(3)
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1.0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.step()
    return {
        "returned object": (lambda: box.get().items.append(1), lambda: len(box.inner.items)),
        "in a new list": (lambda: add_to_first([box]), lambda: len(box.inner.items)),
        "setattr": (lambda: setattr(box, f"n{len(vars(box))}", 1), lambda: len(vars(box))),
        "function attribute": (counting, lambda: vars(counting).pop("calls")),
        "UserDict": (lambda: table.update({len(table): 1}), lambda: len(table)),
        "partial": (functools.partial(window.append, 1), lambda: len(window)),
        "bound draw": (draws.random, draws.getstate),
        "generator": (lambda: torch.rand(1, generator=generator), lambda: generator.get_state()[8]),
        "array": (lambda: np.add(values, 1, out=values), values.tolist),
        "schedule": (schedule.step, lambda: (schedule.last_epoch, optimizer.param_groups[0]["lr"])),
    }


@pytest.mark.parametrize("name", cases())
def test_the_undo_log_puts_back_what_the_step_reaches(without_fork, name):
    act, look = cases()[name]
    act()
    expected = look()
    act, look = cases()[name]
    assert fail(Net(act)).data("rerun")["last"]["outcome"] == "same-error"
    assert look() == expected


@pytest.mark.parametrize(
    ("held", "use", "kind"),
    [
        (itertools.count(), next, "an iterator"),
        (queue.Queue(), lambda held: held.put(1), "queue"),
        (np.zeros(2**24), len, "an array of over 64 MB"),
        (hashlib.blake2s(), lambda held: held.update(b"x"), "a native blake2s"),
    ],
    ids=["iterator", "queue", "array", "native"],
)
def test_a_step_is_stopped_before_it_touches_what_cannot_be_put_back(without_fork, held, use, kind):
    uses = []

    def act():
        use(held)
        os.write(uses[0], b"x")

    reading, writing = os.pipe()
    with open(reading, "rb", 0) as pipe, open(writing, "wb"):
        uses.append(writing)
        assert kind in fail(Net(act)).reason_of("rerun")
        assert pipe.read(10) == b"x"


def test_a_nan_whose_step_was_skipped_is_not_said_to_be_no_failure(without_fork):
    model = Net(itertools.count().__next__)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with artifacts.DebugArtifacts(graphs=False):
        model(torch.full((4, 3), torch.nan)).sum().backward()
        optimizer.step()
    assert "holds an iterator" in only_bundle().reason_of("replay")


def test_state_that_the_step_does_not_name_is_no_obstacle(without_fork):
    model = Net(lambda: [sum(n for n in zip(range(3), "abc", strict=True) if not n)])
    model.batches = iter(range(9))
    assert fail(model).data("replay")["verdict"] == "reproduced"


def test_a_debugger_s_trace_function_comes_back(without_fork):
    def debugger(*_):
        return None

    earlier = sys.gettrace()
    sys.settrace(debugger)
    try:
        fail(Net(int), replay=False, graphs=True)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(earlier)


def test_the_sandbox_leaves_other_threads_alone(capsys, caplog):
    def train():
        model(torch.ones(1)).backward()
        optimizer.step()
        optimizer.zero_grad()
        print("printed")
        logging.getLogger("other").warning("logged")
        warnings.warn("warned", stacklevel=1)

    model = nn.Linear(1, 1)
    optimizer, before = torch.optim.SGD(model.parameters(), 1.0), model.bias.item()
    with pytest.warns(UserWarning, match="warned"), sandbox.borrowed(()):
        print("muted")
        thread = threading.Thread(target=train)
        thread.start()
        thread.join()
    assert model.bias.item() == pytest.approx(before - 1)
    assert model.bias.grad is None
    assert (capsys.readouterr().out, caplog.messages) == ("printed\n", ["logged"])
