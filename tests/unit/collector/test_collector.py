"""The ways in from Python, inside the test's own process."""

import asyncio
import dataclasses
import gc
import inspect
import os
import pickle
import random
import signal
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy
import pytest
import torch
from support import PATIENCE
from support.runs import bundles, files_mentioning, only_bundle

import artifacts
from artifacts._recorder import recorder
from artifacts._sections import git
from artifacts._sections.graphs import section as graphs_section

QUICK = {"graphs": False, "replay": False}


def collector(*args, **options):
    return artifacts.DebugArtifacts(*args, **{**QUICK, **options})


def train(model, steps=2, scale=1.0):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(torch.ones(2, 3)).sum() * scale).backward()
        optimizer.step()


@pytest.fixture
def during(monkeypatch):
    """Makes something happen when an export reaches a section."""

    def arrange(section, event):
        capture = section.capture
        monkeypatch.setattr(section, "capture", lambda scene: (event(), capture(scene))[1])

    return arrange


def throw(error):
    raise error


def test_a_block_exports_what_was_added_and_reraises():
    model = torch.nn.Linear(3, 1)
    debug = collector("out", model=model, config={"lr": 0.1})
    debug.add_source_code("def forward(x): ...")
    debug.add_parameter_status("x", "encrypted")
    debug.add_graph("initial", "a -> b")
    debug.add_attachment("notes.txt", "hello")
    debug.add_metric("loss", model.bias.sum() * 0 + 2, step=numpy.int64(3))
    debug._set_context("trainer", {"batch_idx": 7})
    with pytest.raises(RuntimeError, match="shapes"), debug:
        train(model)
        model(torch.ones(2, 5))
    bundle = only_bundle("out")
    assert bundle.manifest["complete"] and all(bundle.manifest["ids"].values())
    assert bundle.data("failure")["step"] == 2
    assert "def forward(x)" in bundle.read_text("function.txt")
    assert "x :: encrypted" in bundle.read_text("parameters.txt")
    assert "a -> b" in bundle.read_text("1.initial.graph.txt")
    assert bundle.read_text("attachments/notes.txt") == "hello"
    assert bundle.data("metrics")["metrics"] == [{"name": "loss", "value": 2.0, "step": 3}]
    assert bundle.data("metrics")["context"] == {"trainer": {"batch_idx": 7}}
    assert recorder.active() is None


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: collector(3),
        lambda: collector(model=torch.nn.Linear),
        lambda: collector(optimizer="adam"),
        lambda: collector(config="absent.yaml"),
        lambda: collector(dataset="absent"),
        lambda: collector(time_budget=0),
        lambda: collector(max_tensor_mb="1"),
        lambda: collector(redact=["("]),
        lambda: collector().add_source_code(3),
        lambda: collector().add_parameter_status("x", None),
        lambda: collector().add_graph("", "text"),
        lambda: collector().add_graph("graph", 3),
        lambda: collector().add_attachment("a", {"not": "bytes"}),
        lambda: collector().add_attachment("a", Path("absent")),
        lambda: collector().add_attachment("a", Path()),
        lambda: collector().add_metric("loss", "0.5"),
        lambda: collector().add_metric("loss", torch.ones(2)),
        lambda: collector().add_metric("loss", 1, step=0.5),
        lambda: collector().export(exception=ValueError),
        lambda: collector()(dict),
    ],
)
def test_bad_input_is_refused_at_once_in_one_line(misuse):
    with pytest.raises(artifacts.ArtifactsError) as caught:
        misuse()
    assert "\n" not in str(caught.value)


def test_a_later_chdir_does_not_move_the_output(tmp_path):
    debug = collector("out")
    os.mkdir("elsewhere"), os.chdir("elsewhere")
    assert debug.export().path == tmp_path / "out" / "0001"


def test_a_deleted_working_directory_still_gives_a_bundle(tmp_path):
    debug = collector()
    os.mkdir("gone"), os.chdir("gone"), os.rmdir(tmp_path / "gone")
    assert debug.export(exception=KeyError("k")).to_dict()["complete"]


def test_bare_export_takes_the_handled_error_else_the_last_uncaught_one(monkeypatch):
    monkeypatch.setattr(sys, "last_value", KeyError("at the prompt"), raising=False)
    try:
        raise ValueError("handled")
    except ValueError:
        assert artifacts.export(**QUICK).to_dict()["failure"]["type"] == "ValueError"
    assert artifacts.export(**QUICK).to_dict()["failure"]["type"] == "KeyError"


@pytest.mark.parametrize("ending", [SystemExit(), SystemExit(0), asyncio.CancelledError()])
def test_a_clean_ending_is_no_failure(ending):
    with pytest.raises(type(ending)), collector():
        raise ending
    assert not bundles()


def test_a_decorated_recursive_function_gives_one_bundle():
    @collector()
    def descend(depth):
        """Goes down."""
        return descend(depth + 1)

    with pytest.raises(RecursionError):
        descend(0)
    assert descend.__doc__ == "Goes down."
    assert only_bundle().data("failure")["type"] == "RecursionError"
    assert recorder.active() is None


def test_a_decorated_coroutine_is_watched_while_it_runs():
    @collector()
    async def work():
        await asyncio.sleep(0)
        raise KeyError("late")

    assert inspect.iscoroutinefunction(work)
    with pytest.raises(KeyError):
        asyncio.run(work())
    assert only_bundle().data("failure")["function"] == "work"


def test_a_decorated_generator_is_watched_while_it_runs():
    @collector()
    def echo():
        raise KeyError((yield "first"))

    closed, failing = echo(), echo()
    assert next(closed) == next(failing) == "first"
    closed.close()
    assert not bundles()
    with pytest.raises(KeyError, match="sent"):
        failing.send("sent")
    assert only_bundle().data("failure")["function"] == "echo"


def test_a_decorated_async_generator_gets_what_is_sent_and_thrown():
    @collector()
    async def echo():
        try:
            yield (yield "first")
        except OSError:
            yield "caught"
        raise KeyError("late")

    async def drive(generator):
        seen = [await generator.asend(None), await generator.asend("sent")]
        assert [*seen, await generator.athrow(OSError())] == ["first", "sent", "caught"]
        await generator.asend(None)

    with pytest.raises(KeyError):
        asyncio.run(drive(echo()))
    assert only_bundle().data("failure")["type"] == "KeyError"


def test_nested_blocks_share_one_bundle_with_all_that_was_added():
    outer, inner = collector("chosen", redact="ticket-[0-9]+"), collector()
    outer.add_attachment("before.txt", "ticket-4711")
    inner.add_graph("inner", "a")
    with pytest.raises(RuntimeError), outer:
        try:
            with inner:
                raise KeyError("k")
        except KeyError as error:
            outer.add_graph("afterwards", "b")
            raise RuntimeError("wrapped") from error
    bundle = only_bundle("chosen")
    assert bundle.manifest["complete"] and not bundle.damaged_files() and not bundles()
    assert bundle.read_text("attachments/before.txt") == "[REDACTED]"
    graphs = sorted(path.name for path in bundle.path.glob("[12].*.graph.txt"))
    assert graphs == ["1.afterwards.graph.txt", "2.inner.graph.txt"]
    assert bundle.data("failure")["type"] == "KeyError"


def test_export_after_a_block_returns_that_blocks_bundle():
    debug = collector()
    with pytest.raises(KeyError) as caught, debug:
        raise KeyError("k")
    assert debug.export(exception=caught.value).path == only_bundle().path.resolve()
    assert artifacts.export("copy", exception=caught.value, **QUICK).path.parent.name == "copy"


def test_a_fallback_that_fails_anew_gets_its_own_bundle():
    with pytest.raises(OSError), collector() as debug:
        try:
            raise KeyError("first")
        except KeyError:
            debug.export()
            throw(OSError("second"))
    assert [bundle.data("failure")["type"] for bundle in bundles()] == ["KeyError", "OSError"]


def test_an_exported_error_keeps_nothing_alive():
    def attempt():
        batch = torch.ones(3)
        references.append(weakref.ref(batch))
        raise MemoryError

    references = []
    try:
        with collector():
            attempt()
    except MemoryError:
        pass
    gc.collect()
    assert references[0]() is None
    assert only_bundle().data("failure")["type"] == "MemoryError"


def test_a_frozen_exception_is_exported_once():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    error = Frozen(3)
    assert collector().export(exception=error).path == collector().export(exception=error).path


def test_non_finite_weights_give_one_bundle_and_a_warning(capsys):
    model = torch.nn.Linear(3, 1)
    step = collector()(lambda: train(model, steps=1, scale=float("nan")))
    with collector():
        step(), step()
    assert only_bundle().data("failure") is None
    assert capsys.readouterr().err.count("warning: the run raised no error") == 1


def test_a_healthy_block_exports_only_with_always():
    for always in (False, True):
        with collector(always=always):
            train(torch.nn.Linear(3, 1))
    assert len(only_bundle().data("parameters")["parameters"]) == 2


def test_secrets_in_the_config_and_argv_are_known_from_the_first_section(monkeypatch):
    first, second = "-".join(["open", "sesame"]), "-".join(["second", "door"])
    monkeypatch.setattr(sys, "argv", ["train.py", "--api-key", second])
    error = ValueError(f"refused {first} and {second}")
    artifacts.export(exception=error, config={"password": first}, **QUICK)
    assert not files_mentioning(only_bundle(), first) + files_mentioning(only_bundle(), second)


def test_the_process_is_left_as_found(during, monkeypatch):
    def snapshot():
        return (
            random.getstate(),
            numpy.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            dict(os.environ),
            list(warnings.filters),
            [signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM)],
            (sys.last_value, sys.getrecursionlimit(), threading.active_count()),
            (
                error.__traceback__,
                error.__context__,
                dict(vars(error)),
            ),
            vars(pickle.loads(pickle.dumps(error))),
        )

    def meddle():
        random.random(), numpy.random.rand(700), torch.rand(1), warnings.simplefilter("error")
        os.environ["LEFT_BEHIND"], sys.last_value = "1", OSError()
        error.__traceback__, error.__context__, error.__notes__ = None, OSError(), ["ours"]

    during(git, meddle)
    monkeypatch.setattr(sys, "last_value", None, raising=False)
    with pytest.raises(KeyError) as caught:
        raise KeyError("k")
    error = caught.value
    before = snapshot()
    artifacts.export(exception=error, **QUICK)
    assert snapshot() == before


def test_the_report_is_on_disk_before_user_code_runs_again(during):
    def look():
        with open("seen", "a") as seen:  # A list would stay in the forked child.
            print(bundles()[-1].has("index.html"), file=seen)

    during(graphs_section, look)
    for may_run in (True, False):
        artifacts.export(model=torch.nn.ReLU(), graphs=may_run, replay=False)
    assert Path("seen").read_text().split() == ["True", "False"]


def test_sigterm_is_delivered_after_the_export(during):
    complete_on_delivery = []
    during(git, lambda: signal.raise_signal(signal.SIGTERM))
    previous = signal.signal(
        signal.SIGTERM, lambda *_: complete_on_delivery.append(only_bundle().manifest["complete"])
    )
    try:
        artifacts.export(**QUICK)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert complete_on_delivery == [True]


def test_ctrl_c_during_the_export_lets_the_users_error_through(during, capsys):
    during(git, lambda: throw(KeyboardInterrupt()))
    with pytest.raises(KeyError), collector(), collector():
        raise KeyError("k")
    bundle = only_bundle()
    assert not bundle.manifest["complete"] and bundle.data("failure")["type"] == "KeyError"
    assert "is incomplete" in capsys.readouterr().err


@pytest.mark.parametrize("fault", [MemoryError(), RecursionError(), SystemExit(5)])
def test_a_fault_costs_one_section(during, lenient, fault):
    during(git, lambda: throw(fault))
    with pytest.raises(KeyError), collector():
        raise KeyError("k")
    manifest = only_bundle().manifest
    assert manifest["complete"] and manifest["sections"]["git"]["status"] == "failed"


def test_a_fault_is_loud_in_strict_mode(during):
    during(git, lambda: throw(OSError("ours")))
    with pytest.raises(OSError, match="ours"), collector():
        raise KeyError("k")


def test_an_unusable_output_directory_falls_back_and_says_so(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("taken").touch()
    bundle = artifacts.export("taken", **QUICK)
    assert f"the bundle goes to {bundle.path}" in capsys.readouterr().err


def test_with_nowhere_to_write_the_users_error_still_comes_through(lenient, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", "taken")
    Path("taken").touch()
    with pytest.raises(KeyError), collector("taken") as debug:
        try:
            raise KeyError("k")
        except KeyError:
            assert not debug.export().path.exists()
            raise
    assert "the export failed" in capsys.readouterr().err
    with pytest.raises(artifacts.ArtifactsError):
        collector("taken").export()


def test_a_thread_does_not_borrow_the_model_from_a_busy_main_thread():
    calls = []

    class Counting(torch.nn.Module):
        def forward(self, x):
            calls.append(x)
            return x

    debug = artifacts.DebugArtifacts()
    debug.add_model(Counting(), example_inputs=torch.ones(1))
    done, exported = threading.Lock(), []
    done.acquire()
    threading.Thread(target=lambda: (exported.append(debug.export()), done.release())).start()
    assert done.acquire(timeout=PATIENCE)
    assert exported[0].to_dict()["complete"] and not calls


def test_install_is_idempotent_and_can_be_undone():
    hooks = (sys.excepthook, threading.excepthook)
    installed = artifacts.install(**QUICK)
    try:
        assert artifacts.install("later", config={"lr": 1}) is installed
        assert installed.export().path.parent.name == "later"
    finally:
        installed.uninstall()
    installed.uninstall()
    assert only_bundle("later").data("config")["config"] == {"lr": 1}
    assert (sys.excepthook, threading.excepthook, recorder.active()) == (*hooks, None)
