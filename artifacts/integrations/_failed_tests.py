"""The hooks that `pytest --debug-artifacts` turns on."""

from __future__ import annotations

import io
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import pytest

from .._export.exported_failures import earlier_export
from .._process import output
from .._recorder import recorder
from .._storage.layout import DEFAULT_DIRECTORY
from .._values.text import one_line
from ._watch import Settings, Watch

# xdist sends a report's attributes from the worker to the controller.
_BUNDLE_ATTRIBUTE = "debug_artifacts"
# Old-style wrappers work with pytest 7 too.
_Wrapper = Generator[None, Any, None]


class FailedTests:
    def __init__(self, config: pytest.Config, directory: str) -> None:
        self._start = config.invocation_params.dir
        chosen = self._start / os.path.expanduser(directory)
        if chosen.exists() and not chosen.is_dir():
            raise pytest.UsageError(f"--debug-artifacts: {directory} is not a directory")
        with _working_in(self._start):
            self._settings = Settings("pytest", chosen if directory else DEFAULT_DIRECTORY)
        self._watch: Watch | None = None
        self._test_has_bundle = False
        self._exported: set[Path] = set()
        self._bundles: list[tuple[str, str]] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> _Wrapper:
        # Held throughout, since new wrappers for each test would make torch.compile start over.
        recorder.acquire()
        yield
        recorder.release()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> _Wrapper:
        yield
        self._close()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        self._close()  # A plugin may run a failed test again.
        recorder.restart()
        self._watch, self._test_has_bundle = Watch(self._settings), False
        self._watch.note(test=item.nodeid)
        yield

    # Outermost, so that other plugins have settled what is an expected failure.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> _Wrapper:
        outcome = yield
        if (active := recorder.active()) is not None:
            active.rest()
        if outcome.excinfo or call.excinfo is None or self._watch is None or self._test_has_bundle:
            return
        report = outcome.get_result()
        if report.failed and (path := self._export(self._watch, report, call.excinfo.value)):
            self._test_has_bundle = True
            setattr(report, _BUNDLE_ATTRIBUTE, str(path))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if path := getattr(report, _BUNDLE_ATTRIBUTE, None):
            self._bundles.append((report.nodeid, path))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._bundles:
            terminalreporter.section("debug artifacts")
        for test, bundle in self._bundles:
            path = Path(bundle)
            shown = path.relative_to(self._start) if path.is_relative_to(self._start) else path
            terminalreporter.line(one_line(f"{shown}  {test}"))

    def _close(self) -> None:
        watch, self._watch = self._watch, None
        if watch is not None:
            watch.close()

    def _export(self, watch: Watch, report: pytest.TestReport, error: BaseException) -> Path | None:
        earlier = earlier_export(error)
        if earlier is not None and earlier.path in self._exported:
            return earlier.path  # A shared fixture raises its one error for every test.
        watch.note(phase=report.when)
        notice = io.StringIO()
        with _working_in(self._start), _output_of(report), redirect_stderr(notice):
            path = watch.export_failure(error)
        if notice.getvalue():
            report.sections.append(("debug artifacts", notice.getvalue()))
        if path is not None:
            self._exported.add(path)
        return path


@contextmanager
def _working_in(directory: Path) -> Iterator[None]:
    """Tests often move to a scratch folder, but the project is found from the working directory."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.chdir, os.getcwd())
            os.chdir(directory)
        yield


@contextmanager
def _output_of(report: pytest.TestReport) -> Iterator[None]:
    """pytest's capture also has the log records, and what C code and children wrote."""
    text = "".join(f"----- {title} -----\n{body.rstrip()}\n" for title, body in report.sections)
    captured = text.encode("utf-8", "replace")
    if not captured:
        yield
        return
    earlier = output.read_from(
        lambda: (captured[-output.HELD_BYTES :], len(captured) > output.HELD_BYTES)
    )
    try:
        yield
    finally:
        output.read_from(earlier)
