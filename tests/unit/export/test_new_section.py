"""A section is one file and one line of the table, and the report can show it."""

import importlib
import json
import sys

import pytest
from support import write

import artifacts
from artifacts._scene.additions import MetricAddition
from artifacts._sections.table import SECTIONS, Section

THE_FILE = """
    from dataclasses import dataclass

    from artifacts._containment import Unavailable
    from artifacts._scene.additions import MetricAddition
    from artifacts._scene.scene import Captured


    @dataclass
    class Queue:
        waiting: int = 0
        partition: str = ""
        api_key: str = ""


    def capture(scene):
        if scene.exception is None:
            raise Unavailable("nothing failed")
        queue = Queue(len(scene.added(MetricAddition)), "<b>long</b>", "k9Qm2vLx8RtZ4wPa")
        return Captured(queue, {"queue.txt": "job 7"})
"""
THE_LINE = Section("queue", "queue_section", fed_by=(MetricAddition,), heading="Job <queue>")


@pytest.fixture
def collector(tmp_path, monkeypatch):
    write("plugins/queue_section.py", THE_FILE)
    monkeypatch.syspath_prepend(tmp_path / "plugins")
    importlib.import_module("queue_section")  # An export would load no file of the user's.
    SECTIONS.append(THE_LINE)
    yield artifacts.DebugArtifacts(graphs=False, replay=False)
    SECTIONS.remove(THE_LINE)
    sys.modules.pop("queue_section", None)


def read(bundle, name):
    return (bundle.path / name).read_text(encoding="utf-8")


def test_it_is_captured_redacted_and_shown(collector):
    bundle = collector.export(exception=KeyError("job"))

    assert bundle.to_dict()["sections"]["queue"]["status"] == "ok"
    data = json.loads(read(bundle, "data/queue.json"))
    assert data == {"waiting": 0, "partition": "<b>long</b>", "api_key": "[REDACTED]"}
    assert read(bundle, "queue.txt") == "job 7"
    page = read(bundle, "index.html")
    assert '<a href="#listed0">Job &lt;queue&gt;</a>' in page
    assert '<th scope="row">partition</th><td>&lt;b&gt;long&lt;/b&gt;</td>' in page


def test_it_is_captured_again_for_what_feeds_it(collector):
    error = KeyError("job")
    collector.export(exception=error)
    collector.add_metric("wait", 3.0)
    bundle = collector.export(exception=error)

    assert json.loads(read(bundle, "data/queue.json"))["waiting"] == 1
    assert '<th scope="row">waiting</th><td>1</td>' in read(bundle, "index.html")


def test_the_report_leaves_it_out_when_it_was_skipped(collector):
    bundle = collector.export()

    assert bundle.to_dict()["sections"]["queue"]["reason"] == "nothing failed"
    assert '<a href="#listed0">' not in read(bundle, "index.html")
