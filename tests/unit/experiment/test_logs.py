import json
import logging
import math
import os
import re
from pathlib import Path

import pytest
import torch
from support import write
from support.scenes import scene_of

import artifacts
from artifacts._process import run_log
from artifacts._sections import metrics
from artifacts.experiment import check_targets, log_env_info, setup_dllogger, setup_logging

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def records(path):
    lines = Path(path).read_text().splitlines()
    assert all(line.startswith("DLLL ") for line in lines)
    return [json.loads(line[5:]) for line in lines]


def test_the_console_has_ranks_and_the_file_has_times(capsys, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    setup_logging(filename="logs/train.log")
    logging.getLogger("my.child").info("two\nlines")
    logging.debug("detail")
    assert capsys.readouterr() == ("3: two\n3: lines\n", "")
    expected = f"{TIME} - INFO - 3 - two\nlines\n{TIME} - DEBUG - 3 - detail\n"
    assert re.fullmatch(expected, Path("logs/train.log").read_text())


@pytest.mark.parametrize(("rank", "expected"), [("0", "hello\n"), ("1", "")])
def test_rank_0_alone(capsys, monkeypatch, rank, expected):
    monkeypatch.setenv("SLURM_PROCID", rank)
    setup_logging(log_all_ranks=False, filename="train.log")
    logging.getLogger("child").warning("hello")
    assert capsys.readouterr() == (expected, "")
    assert Path("train.log").exists() == bool(expected)


def test_a_second_call_replaces_the_first_and_spares_other_handlers(capsys, caplog):
    logging.getLogger().addHandler(logging.StreamHandler())
    setup_logging(filename="first.log")
    setup_logging(filename="second.log")
    logging.info("once")
    assert capsys.readouterr() == ("0: once\n", "")
    assert Path("first.log").read_text() == "" and caplog.messages == ["once"]


@pytest.mark.parametrize(("mode", "lines"), [("w", 1), ("a", 2)])
def test_the_file_mode(mode, lines):
    write("train.log", "earlier\n")
    setup_logging(filename="train.log", filemode=mode)
    logging.info("now")
    assert len(Path("train.log").read_text().splitlines()) == lines


def test_the_null_device_is_a_fine_file():
    setup_logging(filename=os.devnull)
    setup_dllogger(filename=os.devnull).log(1, {"loss": 2})
    assert metrics.capture(scene_of()).data.logs == []


def test_env_info_is_logged(capsys):
    setup_logging()
    log_env_info()
    assert f"0: PyTorch version: {torch.__version__}\n" in capsys.readouterr().out


def test_metric_lines_have_dlloggers_format():
    logger = setup_dllogger(filename="log.json")
    logger.log(step=(1, 20), data={"loss": torch.tensor(0.5, requires_grad=True)})
    logger.log(step=2, data={"hidden": 1}, verbosity=2)
    logger.metadata("loss", {"unit": "nats"})
    logged, described = records("log.json")
    assert list(logged) == ["timestamp", "datetime", "elapsedtime", "type", "step", "data"]
    assert all(isinstance(logged[key], str) for key in list(logged)[:3])
    assert list(logged.values())[3:] == ["LOG", [1, 20], {"loss": 0.5}]
    assert list(described.values())[3:] == ["METADATA", "loss", {"unit": "nats"}]


@pytest.mark.parametrize(("rank", "enabled"), [("1", True), ("0", False)])
def test_other_ranks_and_a_disabled_logger_leave_the_file_alone(monkeypatch, rank, enabled):
    monkeypatch.setenv("RANK", rank)
    write("log.json", "kept")
    setup_dllogger(enabled, "log.json").log(0, {"loss": 1})
    assert Path("log.json").read_text() == "kept"


@pytest.mark.parametrize(
    ("achieved", "passed"),
    [
        ({"speed": 10, "ppl": torch.tensor(20.0)}, True),
        ({"speed": 9.9, "ppl": 20}, False),
        ({"speed": 10, "ppl": 20.1}, False),
        ({"speed": math.nan, "ppl": 20}, False),
        ({"speed": 10, "ppl": math.nan}, False),
        ({"speed": None, "ppl": 20}, False),
        ({"speed": 10}, False),
    ],
)
def test_targets_pass_or_fail_and_each_is_logged(achieved, passed, capsys):
    setup_logging()
    assert check_targets(achieved, at_least={"speed": 10, "x": None}, at_most={"ppl": 20}) is passed
    out = capsys.readouterr().out
    assert (out.count("passed"), out.count("failed")) == ((2, 0) if passed else (1, 1))


def test_a_target_that_is_no_number_is_refused():
    with pytest.raises(artifacts.ArtifactsError, match="must be a number"):
        check_targets({"a": 1}, at_most={"a": math.nan})


def test_logs_metrics_and_targets_land_in_the_bundle(monkeypatch):
    setup_logging(filename="a/log.txt")
    logger = setup_dllogger(filename="b/log.txt")
    logger.log("PARAMETER", {"lr": 0.1, "password": "hunter2-x"})
    logger.log((5,), {"loss": 0.5, "note": "text"})
    check_targets({"loss": 0.5}, at_most={"loss": 0.1})
    monkeypatch.chdir("a")
    debug = artifacts.DebugArtifacts(graphs=False, replay=False)
    debug.add_metric("accuracy", 0.9, step=6)
    path = debug.export().path
    data = json.loads((path / "data/metrics.json").read_text())
    assert [tuple(each.values()) for each in data["metrics"]] == [
        ("accuracy", 0.9, 6),
        ("loss", 0.5, 5),
    ]
    assert data["targets"] == [
        {"name": "loss", "value": 0.5, "at_least": None, "at_most": 0.1, "passed": False}
    ]
    text_log, metric_log = (path / name for name in data["logs"])
    assert "loss: achieved 0.5, target at most 0.1: failed" in text_log.read_text()
    assert records(metric_log)[0]["data"] == {"lr": 0.1, "password": "[REDACTED]"}


def test_without_a_file_the_last_lines_are_kept():
    setup_logging()
    for number in range(1500):
        logging.debug("line %d", number)
    lines = metrics.capture(scene_of()).files["logs/run.log"].splitlines()
    assert len(lines) == 1000 and lines[-1].endswith("line 1499")


def test_of_a_long_log_the_end_is_kept():
    write("train.log", "an early line\n" * 300_000 + "the end\n")
    setup_logging(filename="train.log", filemode="a")
    text = metrics.capture(scene_of()).files["logs/train.log"]
    assert text.startswith("[earlier lines left out]\nan early") and text.endswith("the end\n")
    assert len(text) < metrics.MAX_LOG_BYTES + 100


def test_a_long_run_is_thinned_and_keeps_its_ends_a_spike_and_its_first_nan():
    logger = setup_dllogger()
    for step in range(20_000):
        loss = math.nan if step >= 12_345 else 1e4 if step == 777 else 1.0
        logger.log(step, {"loss": loss, f"name{step}": 0})
    data = metrics.capture(scene_of()).data
    steps = [point.step for point in data.metrics if point.name == "loss"]
    assert run_log.MAX_POINTS // 2 <= len(steps) <= 2 * run_log.MAX_POINTS
    assert {0, 777, 12_345, 19_999} <= set(steps) and steps == sorted(steps)
    assert len({point.name for point in data.metrics}) == run_log.MAX_NAMES
    assert data.names_dropped
