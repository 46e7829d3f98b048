"""What the generated code looks like, and that users' text in it stays data."""

import ast

import pytest
import torch

from artifacts._replay.expressions import text
from artifacts._torch import trees

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.unused = nn.Sequential(nn.Linear(4, 3), nn.ReLU()), nn.Linear(4, 4)

    def forward(self, x):
        self.unused(x).cos()
        h = 1 - self.encoder(x.to("cpu", torch.float64).float())[:, ::2] * 2
        with torch.autocast("cpu", torch.bfloat16):
            return h @ x

Net()(torch.randn(5, 4))
"""


def test_the_code_reads_like_torch_code(replay):
    source = replay(NET).text("repro.py")
    assert "encoder_0_out = F.linear(float_2, encoder_0_weight, encoder_0_bias)" in source
    assert "[:, ::2]" in source
    assert "1 - mul" in source
    assert "# encoder.0 (Linear), train.py:" in source
    assert ": return h @ x\n    rsub @ x\n" in source


def test_calls_that_do_not_matter_are_dropped(replay):
    assert "unused" not in replay(NET).text("repro.py")


def test_a_gpu_tape_replays_on_a_cpu(replay, edit_scene):
    def move_to_gpu(scene):
        tape = scene.playbacks.last
        for value in tape.values:
            value.device = torch.device("cuda", 1)
        for call in tape.calls:
            call.args = tuple("cuda:1" if argument == "cpu" else argument for argument in call.args)
            call.kwargs = trees.replace(call.kwargs, torch.device, lambda _: torch.device("cuda"))
            call.autocast = tuple(("cuda", dtype) for _, dtype in call.autocast)

    edit_scene(move_to_gpu)
    found = replay(NET)
    assert found.record["verdict"] == "reproduced", found.reason
    assert 'DEVICE = "cpu"  # The run used "cuda".' in found.text("repro.py")
    assert "torch.autocast(DEVICE, torch.bfloat16)" in found.text("repro.py")
    assert "The run used cuda" in found.record["note"]
    assert found.record["minimal"]


@pytest.mark.parametrize(
    "name",
    [
        "a\nmarker = 1\n#",
        "a\rmarker = 1",
        'q"""\'{marker}\\',
        "caf\udce9\0\u202e\u2028",
        "class",
        "F",
        "7",
    ],
    ids=ascii,
)
def test_a_modules_name_stays_data(replay, name):
    found = replay(f"""
        class Log(nn.Linear):
            def forward(self, x):
                return super().forward(x).log()  # \x0c ''' \u2028 marker = 1 \\

        Log.__name__ = "coding: rot13\\nmarker = 1"
        model = nn.Sequential()
        model.add_module({name!a}, Log(4, 9))
        train(model, lambda step: model(torch.randn(5, 4)).sum())
    """)
    assert (found.record["verdict"], found.record["minimal"]) == ("reproduced", True), found.reason
    for script in ("repro.py", "minimal.py"):
        assert "marker" not in found.variables(script)


@pytest.mark.parametrize("string", ["", '"', "'", "'\"", "\\", "\n", "\udc80", "é{x}"], ids=ascii)
def test_a_string_comes_back_from_its_literal(string):
    assert ast.literal_eval(text(string)) == string


def test_a_secret_in_a_name_reaches_no_file(replay, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tq81-zzk4-99ab")
    found = replay("""
        model = nn.Sequential()
        model.add_module("tq81-zzk4-99ab", nn.Linear(4, 2))
        model(torch.randn(3, 5))
    """)
    assert found.record["verdict"] == "reproduced", found.reason
    files = [path for path in found.bundle.path.rglob("*") if path.is_file()]
    part = b"tq81-zzk4-99ab"[5:9]  # This file is in the bundle too.
    assert [path.name for path in files if part in path.read_bytes()] == []


def test_a_script_that_redaction_broke_is_not_called_reproduced(replay):
    found = replay("nn.Linear(4, 2)(torch.randn(3, 5))", redact=(r"F\.linear",))
    assert (found.record["verdict"], found.record["minimal"]) == ("different", False), found.reason
    assert not found.path("repro.py").exists()
