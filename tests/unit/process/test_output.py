import io
import logging
import sys

import pytest
from support.runs import only_bundle

import artifacts
from artifacts._process import output
from artifacts._sections.output import as_shown


def exported_log(text):
    with artifacts.DebugArtifacts(graphs=False, replay=False, always=True):
        print(text)
    return only_bundle().read_text("output.log")


def test_a_block_keeps_prints_and_an_older_log_handlers_lines(capsys):
    logger = logging.Logger("training")
    logger.addHandler(logging.StreamHandler())
    with pytest.raises(KeyError), artifacts.DebugArtifacts(graphs=False, replay=False):
        print("epoch 1")
        logger.warning("loss is high")
        raise KeyError
    assert only_bundle().read_text("output.log") == "epoch 1\nloss is high\n"
    assert capsys.readouterr().out == "epoch 1\n"


def test_the_streams_stay_the_same_objects_and_are_left_as_found(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO())
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", None)
    with artifacts.DebugArtifacts():
        assert sys.stdout is stream
        assert stream.write("four") == 4
        with pytest.raises(TypeError):
            stream.write(b"bytes")
    assert not vars(stream)


def test_a_slow_export_s_progress_is_not_the_run_s_output(monkeypatch):
    monkeypatch.setattr("artifacts._export.progress.QUIET_SECONDS", 0)
    with pytest.raises(KeyError), artifacts.DebugArtifacts(graphs=False, replay=False):
        print("epoch 1")
        raise KeyError
    assert only_bundle().read_text("output.log") == "epoch 1\n"


def test_the_tail_is_bounded():
    tail = output.Tail()
    for number in range(200_000):
        tail.add(b"line %d\n" % number)
    held, dropped = tail.read()
    assert dropped and held.endswith(b"line 199999\n")
    assert output.HELD_BYTES <= len(held) < output.HELD_BYTES + 20


def test_a_secret_at_the_cut_is_removed_whole(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "first-half\nsecond-half-of-it\nand-more")
    text = "first-half\nsecond-half-of-it\nand-more\n" + "x\n" * (output.KEPT_CHARACTERS // 2 - 17)
    assert "half" not in exported_log(text)


def test_colours_and_progress_bars_read_as_on_the_screen():
    shown = as_shown(b"\x1b[31mred\x1b[0m\r\n 10%\r 50%\r100%\nbell\x07 \xff")
    assert shown == "red\n100%\nbell \ufffd"
