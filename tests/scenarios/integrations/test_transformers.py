import copy
import inspect
from importlib import import_module

import pytest
import torch
from support import TIME_BUDGET
from support.runs import bundles, files_mentioning, only_bundle

import artifacts
from artifacts._recorder import recorder
from artifacts.integrations.transformers import watch

pytestmark = pytest.mark.filterwarnings("ignore")

QUICK = {"graphs": False, "replay": False}
# In no known shape, so that only its place among the arguments gives it away.
HUB_TOKEN = "-".join(["walnut", "harbour", "9052"])


def rows(bad_id=None):
    ids = [torch.arange(6) + index for index in range(8)]
    if bad_id is not None:
        ids[5][2] = bad_id
    return [{"input_ids": each, "labels": each} for each in ids]


def make_trainer(directory="out", data=None, **arguments):
    library = import_module("transformers")

    class InOrder(library.Trainer):
        def _get_train_sampler(self, *args):
            return torch.utils.data.SequentialSampler(self.train_dataset)

    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = library.GPT2LMHeadModel(library.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no", "use_cpu": True}
    settings = {"per_device_train_batch_size": 1, "num_train_epochs": 1, "logging_steps": 1}
    given = library.TrainingArguments(str(directory), **{**quiet, **settings, **arguments})
    return InOrder(model, given, train_dataset=data or rows(), eval_dataset=rows(bad_id=31))


def context(bundle):
    return bundle.data("metrics")["context"]["transformers"]


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("transformers")
    trainer = make_trainer(directory / "out", rows(bad_id=31), learning_rate=0.003)
    with pytest.raises(IndexError):
        watch(trainer, directory / "bundles", graphs=False, time_budget=TIME_BUDGET).train()
    return only_bundle(directory / "bundles")


def test_error_that_the_script_catches_is_exported_with_its_cause(failed):
    failure = failed.data("failure")
    assert (failure["step"], failure["module"]) == (5, "transformer.wte")
    cause = failed.data("findings")[0]
    assert cause["severity"] == "cause"
    assert "31" in cause["summary"]


def test_bundle_has_arguments_model_config_and_global_step(failed):
    facts = context(failed)
    assert (facts["call"], facts["global_step"], facts["max_steps"]) == ("train", 5, 8)
    assert facts["arguments"]["learning_rate"] == 0.003
    assert facts["model_config"]["vocab_size"] == 20


def test_config_is_the_arguments_with_the_models_config(failed):
    config = failed.data("config")["config"]
    assert (config["arguments"]["learning_rate"], config["model"]["vocab_size"]) == (0.003, 20)


def test_logged_metrics_are_kept_by_step(failed):
    points = failed.data("metrics")["metrics"]
    assert [point["step"] for point in points if point["name"] == "loss"] == [1, 2, 3, 4, 5]


def test_hub_token_is_in_no_file():
    def refuse(batch):
        raise PermissionError(f"the hub refused {HUB_TOKEN}")

    trainer = watch(make_trainer(hub_token=HUB_TOKEN), **QUICK)
    trainer.data_collator = refuse
    with pytest.raises(PermissionError):
        trainer.train()
    assert only_bundle().data("failure")["message"] == "the hub refused [REDACTED]"
    assert not files_mentioning(only_bundle(), HUB_TOKEN)


def test_healthy_training_is_unchanged_and_leaves_nothing():
    original = torch.nn.Module.__call__
    plain, watched = make_trainer().train(), watch(make_trainer()).train()
    assert watched.training_loss == plain.training_loss
    assert not bundles()
    assert recorder.active() is None
    assert torch.nn.Module.__call__ is original


def test_evaluation_by_itself_is_watched():
    with pytest.raises(IndexError):
        watch(make_trainer(), **QUICK).evaluate()
    assert context(only_bundle())["call"] == "evaluate"


def test_evaluation_inside_training_inside_a_collector_gives_one_bundle():
    trainer = watch(make_trainer(eval_strategy="steps", eval_steps=3), **QUICK)
    with pytest.raises(IndexError), artifacts.DebugArtifacts("outer"):
        trainer.train()
    facts = context(only_bundle("outer"))
    assert (facts["call"], facts["global_step"]) == ("train", 3)
    assert not bundles()


def test_training_that_ends_with_nan_weights_gets_a_bundle():
    trainer = watch(make_trainer(), **QUICK)
    trainer.model.lm_head.weight.register_hook(lambda gradient: gradient * torch.nan)
    trainer.train()
    assert only_bundle().data("failure") is None
    assert context(only_bundle())["global_step"] == 8


def test_second_watch_replaces_the_first():
    trainer = watch(watch(make_trainer(), "first"), "second", **QUICK)
    with pytest.raises(IndexError):
        trainer.evaluate()
    assert (len(bundles("first")), len(bundles("second"))) == (0, 1)


def test_methods_keep_their_signature():
    assert "resume_from_checkpoint" in inspect.signature(watch(make_trainer()).train).parameters


def test_copy_of_a_trainer_trains_its_own_model():
    trainer = watch(make_trainer())
    duplicate = copy.deepcopy(trainer)
    duplicate.train()
    assert (trainer.state.global_step, duplicate.state.global_step) == (0, 8)


def test_something_else_than_a_trainer_is_refused():
    with pytest.raises(artifacts.ArtifactsError, match="Trainer instance, not dict"):
        watch({})
