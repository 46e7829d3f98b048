import logging
import math
import os
import random
import sys
import time
import warnings

import numpy as np
import pytest
import torch
from support.scenes import scene_of
from torch import nn

from artifacts._host.budget import OutOfTime
from artifacts._scene.additions import Inputs
from artifacts._scene.scene import Options
from artifacts._sections.graphs import graph_dumps, tracers
from artifacts._sections.graphs import section as graphs_section
from artifacts._sections.graphs.sources import Sources

PATIENT = Options(time_budget=600)


class Messy(nn.Module):
    """Changes everything that it can reach, and then calls `finish`."""

    def __init__(self, finish=lambda x: None):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()
        self.table = nn.Embedding(3, 4, max_norm=0.1)
        self.calls, self.seen, self.finish = 0, [], finish

    def forward(self, x):
        print("noise")
        print("noise", file=sys.stderr)
        warnings.warn("noise", stacklevel=1)
        logging.getLogger("messy").critical("noise")
        os.environ["MESSY"] = "1"
        self.calls += 1
        self.seen.append(x)
        self.last = x
        self.drop.register_forward_hook(lambda *_: None)
        for parameter in self.linear.parameters():
            parameter.data.mul_(2)
        x.add_(random.random() + np.random.rand())
        y = self.drop(self.norm(self.linear(x))) + self.table(torch.tensor(1)) * math.sqrt(2)
        self.norm.eval()
        self.finish(y)
        return y


def trained(model):
    for parameter in model.parameters():
        parameter.grad = torch.rand_like(parameter)
    return model


def state_of(model, x):
    tensors = [x, *model.parameters(), *model.buffers(), *(p.grad for p in model.parameters())]
    loggers = logging.root.manager.loggerDict
    return {
        "rng": (random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()),
        "tensors": [(id(t), t._version, t.requires_grad, t.tolist()) for t in tensors],
        "attributes": [
            {
                name: (id(value), len(value) if isinstance(value, list | dict) else None)
                for name, value in vars(module).items()
            }
            for module in model.modules()
        ],
        "environment": dict(os.environ),
        "logging": [
            logging.root.manager.disable,
            *((loggers[name].level, loggers[name].handlers[:]) for name in ("torch", "torch.fx")),
        ],
        "output": (sys.stdout, sys.stderr, warnings.filters[:]),
        "patches": (nn.Module.__call__, nn.Module.__getattr__, dict(vars(math))),
        "modes": (
            torch.is_grad_enabled(),
            torch.compiler.is_compiling(),
            torch.jit.is_tracing(),
            torch.backends.mkldnn.enabled,
            torch._C._len_torch_function_stack(),
            torch._C._len_torch_dispatch_stack(),
            str(torch._C._dispatch_tls_local_include_set()),
            str(torch._C._dispatch_tls_local_exclude_set()),
        ),
    }


@pytest.fixture(autouse=True)
def _export_is_loaded():
    logging.getLogger("torch.fx")
    graph_dumps.export_something_small()


def reasons(captured):
    return {entry.kind: entry.reason for entry in captured.data.graphs}


def test_tracing_changes_nothing_and_prints_nothing(capfd, caplog, recwarn):
    model, x = trained(Messy()), torch.ones(3, 4)
    before = state_of(model, x)
    found = reasons(graphs_section.capture(scene_of(model, x, options=PATIENT)))
    assert state_of(model, x) == before
    assert (found["ops"], found["fx"], found["torchscript"]) == (None, None, None)
    assert (*capfd.readouterr(), caplog.text, len(recwarn)) == ("", "", "", 0)


def run_tracer(dump, model, x, options):
    scene = scene_of(model, x, options=options)
    return tracers.Tracers(scene)._run_tracer(Sources(scene, "model", lambda: 1.0), dump)


def spin_in_python(x):
    while True:
        time.sleep(0.001)


def spin_in_torch(x):
    while True:
        x = x.neg()
        time.sleep(0.001)


@pytest.mark.parametrize("spin", [spin_in_python, spin_in_torch])
@pytest.mark.parametrize("tracer", ["forward", "fx", "export"])
def test_a_tracer_that_overruns_is_stopped_and_changes_nothing(tracer, spin, capfd):
    model, x = trained(Messy(spin)), torch.ones(3, 4)
    before = state_of(model, x)
    result = run_tracer(getattr(graph_dumps, tracer), model, x, Options(time_budget=0.6))
    assert "time budget" in result.reason
    assert state_of(model, x) == before
    assert capfd.readouterr() == ("", "")


def test_a_trace_of_the_ops_that_overruns_is_stopped_and_changes_nothing(monkeypatch, capfd):
    model, x = trained(Messy(torch.Tensor.erf)), torch.ones(3, 4)
    before, call_method = state_of(model, x), torch.fx.Interpreter.call_method
    tape = Sources(scene_of(model, x), "model", lambda: 600.0).ops()

    def stall_at_the_last(self, name, args, kwargs):
        return spin_in_torch(args[0]) if name == "erf" else call_method(self, name, args, kwargs)

    monkeypatch.setattr(torch.fx.Interpreter, "call_method", stall_at_the_last)
    runner = tracers.Tracers(scene_of(model, options=Options(time_budget=0.6)))
    assert "time budget" in tracers._outcome(lambda: runner._trace(tape, tape)).reason
    assert state_of(model, x) == before
    assert capfd.readouterr() == ("", "")


def test_an_interruption_of_fx_s_own_clean_up_is_repaired(monkeypatch):
    def interrupted(self):
        raise OutOfTime

    model, x = trained(Messy()), torch.ones(3, 4)
    before = state_of(model, x)
    monkeypatch.setattr(torch.fx._symbolic_trace._Patcher, "revert_all_patches", interrupted)
    assert "time budget" in run_tracer(graph_dumps.fx, model, x, PATIENT).reason
    assert state_of(model, x) == before


def test_one_budget_bounds_all_tracers_of_all_models():
    naps = []

    def spin(x):
        while True:
            naps.append(time.sleep(0.001))

    models = {f"model{index}": Messy(spin) for index in range(30)}
    inputs = dict.fromkeys(models, Inputs((torch.ones(3, 4),)))
    scene = scene_of(models=models, example_inputs=inputs, options=Options(time_budget=1))
    captured = graphs_section.capture(scene)
    assert len(naps) < 5000
    assert "time budget of 1 s was used up" in reasons(captured)["fx"]
    assert sum(entry.kind == "modules" for entry in captured.data.graphs) == 30


def test_the_user_s_compiled_model_does_not_recompile():
    compiled_graphs = []

    def backend(graph, inputs):
        compiled_graphs.append(graph)
        return graph

    torch.compiler.reset()
    inner = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    model, x = torch.compile(inner, backend=backend, fullgraph=True), torch.ones(3, 4)
    model(x)
    found = reasons(graphs_section.capture(scene_of(model, x, options=PATIENT)))
    with torch.compiler.set_stance("fail_on_recompile"):
        model(x)
    torch.compile(lambda x: x + 1, backend=backend)(x)
    assert (found["export"], found["dynamo"]) == (None, None)
    assert len(compiled_graphs) == 2
