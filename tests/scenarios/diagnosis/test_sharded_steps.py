"""A step that would wait for other ranks is diagnosed from its failing call."""

import sys
from collections import OrderedDict
from types import ModuleType

import pytest
import torch
import torch.distributed as dist
from support.diagnosed import assert_cause, causes, diagnose, text_of
from support.lone_rank import lone_rank  # noqa: F401
from support.runs import only_bundle

import artifacts

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("lone_rank"),
    pytest.mark.skipif(torch.__version__ < "2.7", reason="its FSDP needs a GPU"),
]

SCRIPT = """
from torch.distributed import fsdp

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.zeros({positions}, 4))
        self.block = nn.Sequential(nn.Linear(4, 8), nn.Linear({hidden}, 4))
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        x = self.block(x)
        x = x + self.positions[: len(x)]
        return self.head(x)

model = Net()
{wrap}
for step in range(2):
    labels = torch.tensor([0, 1, {label} * step])
    F.cross_entropy(model(torch.randn(3, 4)), labels).backward()
    optimizer.step()
{end}
"""
ADAM = "\noptimizer = torch.optim.Adam(model.parameters())"
FSDP2 = """
mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
for part in (model.block, model):
    fsdp.fully_shard(part, mesh=mesh)"""
FSDP1 = """
policy = fsdp.wrap.ModuleWrapPolicy([nn.Sequential])
cpu = torch.device("cpu")
model = fsdp.FullyShardedDataParallel(
    model, device_id=cpu, auto_wrap_policy=policy, use_orig_params=True
)"""
FLAT_FSDP1 = FSDP1.replace("use_orig_params=True", "use_orig_params=False")
# As DeepSpeed does it.
FLAT_PIECE = """
piece = nn.utils.parameters_to_vector(model.parameters()).detach().requires_grad_()
optimizer = torch.optim.Adam([piece])"""
HEALTHY = {"positions": 3, "hidden": 8, "label": 2, "end": "", "wrap": FSDP2 + ADAM}


def run(*, replay=False, **changes):
    return diagnose(SCRIPT.format(**HEALTHY | changes), replay=replay)


def statuses():
    rows = only_bundle().data("parameters")["parameters"]
    return {status for row in rows for status in row["status"]}


def test_a_bad_label_has_its_cause_and_both_scripts():
    bundle = run(label=7, replay=True)
    assert_cause(bundle, "target-out-of-range", None, "label 7", "3 classes", "`labels`")
    replay = bundle["replay"]
    assert (replay["verdict"], replay["scope"], replay["minimal"]) == ("reproduced", "op", True)
    assert "only the failing op" in replay["note"]


@pytest.mark.parametrize("wrap", [FSDP2, FSDP1], ids=["fsdp2", "fsdp1"])
def test_a_gathered_block_runs_again_without_the_sharding_hooks(wrap):
    bundle = run(hidden=6, wrap=wrap + ADAM)
    facts = ("got 8 features and expects 6", "in `block.0`", "The module began from")
    assert_cause(bundle, "shape-mismatch", "block.1", *facts)
    assert statuses().isdisjoint({"not-in-optimizer", "not-in-model"})


def test_an_operator_between_blocks_is_given_its_operands():
    assert_cause(run(positions=2), "shape-mismatch", None, "`add` got shapes [3, 4] and [2, 4]")


def test_an_op_on_a_dtensor_does_not_run_again():
    run(end="weight = model.block[0].weight\nweight.view(5)")
    assert "communicates" in only_bundle().reason_of("rerun")


def test_a_collective_of_the_users_is_not_repeated():
    hook = "model.head.register_forward_hook(lambda *_: torch.distributed.barrier())"
    before = dist.group.WORLD._get_sequence_number_for_group()
    bundle = run(label=7, wrap=hook + ADAM)
    assert "label 7" in text_of(causes(bundle)[0])
    assert dist.group.WORLD._get_sequence_number_for_group() - before == 2


@pytest.mark.parametrize(("summed", "scope"), [("logits.detach().clone()", None), ("logits", "op")])
def test_a_collective_between_calls_is_left_out_only_if_the_loss_does_not_need_it(summed, scope):
    diagnose(f"""
        model = nn.Linear(4, 3).requires_grad_(False)
        logits = model(torch.randn(2, 4))
        torch.distributed.all_reduce({summed})
        F.cross_entropy(logits, torch.tensor([0, 7]))
    """)
    tape = only_bundle().data("rerun")["last"]
    assert (tape["outcome"], tape.get("scope")) == ("same-error", scope)


@pytest.mark.parametrize(
    "wrap", [FSDP1 + ADAM, FLAT_FSDP1 + ADAM, FLAT_PIECE], ids=["fsdp1", "flat", "piece"]
)
def test_weights_that_train_through_stand_ins_get_no_warning(wrap):
    assert run(wrap=wrap, end="assert False")["findings"] == []
    assert statuses() - {"all-zero"} == {"trainable"}


def test_zero3s_table_of_weights_gathers_nothing_during_the_export(monkeypatch):
    gathered = []

    class ZeROOrderedDict(OrderedDict):
        def __getitem__(self, name):
            gathered.append(name)
            return super().__getitem__(name)

    library = ModuleType("deepspeed.runtime.zero.parameter_offload")
    library.ZeROOrderedDict = ZeROOrderedDict
    monkeypatch.setitem(sys.modules, library.__name__, library)
    model = torch.nn.Linear(2, 2)
    model._parameters = ZeROOrderedDict(model._parameters)
    artifacts.DebugArtifacts(model=model, graphs=False).export()
    assert gathered == []
    assert model.bias is not None and gathered == ["bias"]


def test_a_sharded_layer_that_is_really_left_out_is_still_named():
    wrap = FSDP2 + "\noptimizer = torch.optim.Adam(model.block.parameters())"
    finding = run(wrap=wrap, end="assert False")["findings"][0]
    assert finding["id"] == "not-in-optimizer"
    assert "`head.weight`" in finding["summary"]
