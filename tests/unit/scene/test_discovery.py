import argparse
import gc
import textwrap
import weakref

import pytest
import torch
from support.raised import scene_of, script_error
from torch import nn

from artifacts._recorder import recorder
from artifacts._scene.additions import Inputs
from artifacts._scene.discovery.completion import complete_scene

PRELUDE = """
import argparse, dataclasses, torch
from torch import nn
class Small(nn.Sequential):
    def __init__(self): super().__init__(nn.Linear(4, 2))
class Large(nn.Sequential):
    def __init__(self): super().__init__(nn.Linear(4, 64), nn.Linear(64, 4))
x, wrong = torch.ones(3, 4), torch.ones(3, 9)
"""


def discover(source, **given):
    scene = scene_of(script_error(PRELUDE + textwrap.dedent(source)), **given)
    complete_scene(scene)
    return scene


def kinds(scene):
    return {name: type(model).__name__ for name, model in scene.models.items()}


def input_shapes(scene):
    inputs = scene.example_inputs["model"]
    return [tuple(each.shape) for each in (*inputs.args, *inputs.kwargs.values())]


def test_root_is_the_model_that_owns_the_failing_module():
    scene = discover("""
        generator, critic = Large(), Small()
        first = torch.optim.SGD(generator.parameters())
        second = torch.optim.SGD(critic.parameters())
        critic[0](wrong)
    """)
    assert list(kinds(scene).items()) == [("model", "Small"), ("generator", "Large")]
    assert len(scene.optimizers) == 2


def test_trained_model_comes_before_a_larger_teacher():
    scene = discover("""
        teacher, student = Large(), Small()
        optimizer = torch.optim.SGD(student.parameters())
        1 / 0
    """)
    assert kinds(scene) == {"model": "Small", "teacher": "Large"}


def test_criterion_with_weights_is_not_a_model():
    scene = discover("""
        class PerceptualLoss(Large): ...
        net, criterion = Small(), PerceptualLoss()
        criterion(net(x))
    """)
    assert kinds(scene) == {"model": "Small"}


def test_trained_criterion_is_a_second_model():
    scene = discover("""
        class MarginLoss(Large): ...
        net, margin = Small(), MarginLoss()
        optimizer = torch.optim.SGD([*net.parameters(), *margin.parameters()])
        margin(net(x))
    """)
    assert kinds(scene) == {"model": "Small", "margin": "MarginLoss"}


def test_settings_of_a_collector_or_a_library_are_not_the_config():
    scene = discover("""
        import artifacts, logging
        debug, holder = artifacts.DebugArtifacts(), logging.Filter()
        holder.config = {"level": 1}
        1 / 0
    """)
    assert scene.found_config is None


def test_model_named_after_its_loss_is_taken_when_it_is_the_only_one():
    scene = discover("class NetWithLoss(Small): ...\nNetWithLoss()(wrong)")
    assert kinds(scene) == {"model": "NetWithLoss"}


def test_failing_transform_is_not_the_model():
    assert kinds(discover("net = Small()\nnn.Unflatten(1, (5, 5))(x)")) == {"model": "Small"}


def test_layer_in_a_plain_list_belongs_to_its_holder():
    scene = discover("""
        class Holder(nn.Module):
            def __init__(self):
                super().__init__()
                self.stack = [Large()]
            def forward(self, x):
                for layer in self.stack:
                    return layer(x)
        Holder()(wrong)
    """)
    assert kinds(scene) == {"model": "Holder"}


@pytest.mark.parametrize(
    "wrap", ["nn.DataParallel(Small())", "torch.compile(Small(), backend='eager')"]
)
def test_wrappers_are_taken_off(wrap):
    scene = discover(f"wrapped = {wrap}\nwrapped(wrong)")
    assert (kinds(scene), input_shapes(scene)) == ({"model": "Small"}, [(3, 9)])


def test_trainer_object_gives_model_optimizer_and_config():
    scene = discover("""
        class Trainer:
            def __init__(self):
                self.cfg = {"lr": 0.1}
                self.nets = {"actor": Small()}
                self.optimizers = [torch.optim.SGD(self.nets["actor"].parameters())]
            def fit(self):
                raise ValueError
        Trainer().fit()
    """)
    assert kinds(scene) == {"model": "Small"}
    assert (len(scene.optimizers), scene.found_config.values) == (1, {"lr": 0.1})


def test_second_model_does_not_share_a_name_with_the_roots_child():
    scene = discover("""
        net, head = nn.ModuleDict({"head": Large()}), Small()
        net.head(wrong)
    """)
    assert list(scene.models) == ["model", "head_2"]


def test_what_was_given_is_kept():
    model, inputs = nn.Linear(1, 1), {"mine": Inputs((1,))}
    given = {"models": {"mine": model}, "example_inputs": inputs, "config": {"a": 1}}
    scene = discover("config = {'b': 2}\nnet = Large()\n1 / 0", **given)
    assert (scene.models, scene.example_inputs, scene.config) == tuple(given.values())


def test_failing_model_is_added_to_those_given():
    scene = discover("critic = Small()\ncritic(wrong)", models={"model": nn.Linear(1, 1)})
    assert kinds(scene) == {"model": "Linear", "critic": "Small"}


def test_callers_variables_are_searched_without_an_error():
    net = nn.Linear(2, 2)
    scene = scene_of()
    complete_scene(scene)
    assert scene.models == {"model": net}


def test_search_keeps_no_variable_of_the_callers_alive():
    activations = torch.ones(3)
    reference = weakref.ref(activations)
    complete_scene(scene_of(models={"model": nn.Identity()}))
    del activations
    assert reference() is None


def test_search_leaves_a_kept_copy_of_the_locals_whole():
    rate = 0.5
    settings = locals()
    complete_scene(scene_of(models={"model": nn.Identity()}))
    assert settings["rate"] == rate


def test_recorder_knows_a_model_and_inputs_that_no_frame_holds():
    active = recorder.acquire(keep_models=True)
    try:
        scene = discover("def work(): Small()(x)\nwork()\n1 / 0", recorder=active)
    finally:
        recorder.release()
    assert (kinds(scene), input_shapes(scene)) == ({"model": "Small"}, [(3, 4)])


def test_last_resort_finds_a_model_and_its_optimizer_anywhere():
    gc.collect()
    scene = discover("""
        def hide(net):
            optimizer = torch.optim.SGD(net.parameters())
            return lambda: optimizer and net
        hidden = hide(nn.Embedding(10**9, 10**3, device="meta"))
        1 / 0
    """)
    assert (kinds(scene), len(scene.optimizers)) == ({"model": "Embedding"}, 1)


def test_no_property_or_lazy_attribute_runs():
    scene = discover("""
        touched = []
        class Lazy:
            __class__ = model = config = property(touched.append)
            def __getattr__(self, name): touched.append(name)
        class Net(Small):
            config = hparams = property(touched.append)
        config, model, net = Lazy(), Lazy(), Net()
        raise ValueError(touched)
    """)
    assert (kinds(scene), scene.exception.args) == ({"model": "Net"}, ([],))


@pytest.mark.parametrize(
    "call", ["net(x)", "net(input=x)", "net(**batch)", "net.forward(batch['input'])"]
)
def test_inputs_of_a_finished_call_come_from_its_line(call):
    scene = discover(f"net, batch = Small(), dict(input=x)\nout = {call}\nout @ wrong")
    assert input_shapes(scene) == [(3, 4)]


@pytest.mark.parametrize("lines", ["x = net(x)", "net(x)\nx = wrong", "net(x + 1)", "pass"])
def test_inputs_are_not_guessed(lines):
    assert discover(f"net = Small()\n{lines}\n1 / 0\nnet(x)").example_inputs == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("flags = argparse.Namespace(lr=1)", argparse.Namespace(lr=1)),
        ("train_cfg = {'lr': 1}", {"lr": 1}),
        ("args = argparse.Namespace(config='a.yaml')\nconfig = {'lr': 1}", {"lr": 1}),
        ("class CFG:\n    lr = 1\n    def method(self): ...", {"lr": 1}),
        ("params = {'w': x}\nLR, SIZES, X, name = 1, (2, 3), x, 'a'", {"LR": 1, "SIZES": (2, 3)}),
    ],
)
def test_config_is_found(source, expected):
    assert discover(f"{source}\n1 / 0").found_config.values == expected


@pytest.mark.parametrize(
    "source",
    [
        "@dataclasses.dataclass\nclass TrainConfig:\n    lr: int = 1\nrun = TrainConfig()",
        "import pydantic\nclass Run(pydantic.BaseModel):\n    lr: int = 1\nsettings = Run()",
        "from omegaconf import OmegaConf\nrun = OmegaConf.create({'lr': '${a.b}', 'a': {'b': 1}})"
        "\nconfig = run.a",
    ],
)
def test_config_object_is_found(source):
    assert discover(f"{source}\nLR = 2\n1 / 0").found_config.values.lr == 1


def test_lightning_gives_module_optimizer_and_hyperparameters():
    pytest.importorskip("lightning")
    scene = discover("""
        import lightning
        class Task(lightning.LightningModule):
            def __init__(self, width=5):
                super().__init__()
                self.save_hyperparameters()
                self.body = Small()
            def training_step(self, batch):
                return self.body(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        lightning.Trainer(barebones=True, max_epochs=1, accelerator="cpu").fit(Task(), [wrong])
    """)
    assert (kinds(scene), scene.found_config.values) == ({"model": "Task"}, {"width": 5})
    assert [type(each) for each in scene.optimizers] == [torch.optim.SGD]


def test_transformers_trainer_gives_model_optimizer_config_and_inputs():
    pytest.importorskip("transformers")
    scene = discover("""
        import transformers as hf
        sizes = dict(hidden_size=4, num_hidden_layers=1, num_attention_heads=1, vocab_size=9)
        hf.Trainer(
            hf.BertForMaskedLM(hf.BertConfig(**sizes)),
            hf.TrainingArguments("out", report_to=[], use_cpu=True, disable_tqdm=True),
            train_dataset=[{"input_ids": [50], "labels": [1]}],
        ).train()
    """)
    config = scene.found_config.values
    assert (kinds(scene), config["model"].vocab_size) == ({"model": "BertForMaskedLM"}, 9)
    assert [type(each) for each in scene.optimizers] == [torch.optim.AdamW]
    assert "input_ids" in scene.example_inputs["model"].kwargs
