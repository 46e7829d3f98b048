"""The sections of a bundle, in the order in which they are captured."""

import sys
import time
from collections.abc import Callable
from importlib import import_module

from .._containment import Unavailable, contained
from .._scene.scene import Captured, Redacted, Scene
from .._sections import table
from .._sections.table import Section
from .._storage.writer import BundleWriter


def write_section(section: Section, scene: Scene, writer: BundleWriter) -> None:
    """Capture and write one section. If it fails, that is recorded and the export goes on."""
    store_section(section.name, lambda: _capture(section, scene), scene, writer)


def store_section(
    name: str, capture: Callable[[], Captured], scene: Scene, writer: BundleWriter
) -> None:
    def write() -> None:
        captured = capture()
        scene.results[name] = captured.data
        writer.write_json(f"data/{name}.json", captured.data)
        for file_name, content in captured.files.items():
            if isinstance(content, Redacted):
                # Written as text first, so that the writer watches it for secrets learned later.
                writer.write_rendered(writer.write_file(file_name, ""), content)
            else:
                writer.write_file(file_name, content)

    record_outcome(name, write, writer)


def record_outcome(name: str, work: Callable[[], object], writer: BundleWriter) -> None:
    """Do one piece of an export, and put how it went into the manifest's `sections`."""
    started = time.perf_counter()

    def record(status: str, reason: str | None = None) -> None:
        writer.record_section(name, status, reason, time.perf_counter() - started)

    with contained(lambda reason: record("failed", reason)):
        try:
            work()
        except Unavailable as reason:
            record("skipped", str(reason))
        except SystemExit:
            record("failed", "code that was run again called sys.exit")
        else:
            record("ok")


def _capture(section: Section, scene: Scene) -> Captured:
    if section.needs_torch and sys.modules.get("torch") is None:
        raise Unavailable("the run did not import torch")
    captured: Captured = import_module(section.module, table.__package__).capture(scene)
    return captured
