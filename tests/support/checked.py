"""Runs a script in this process with the checks on, and without an export, which costs far more."""

import contextlib
import io
import runpy
from dataclasses import dataclass
from unittest import mock

import torch

from artifacts._recorder import recorder
from artifacts._records.checks import Checks

from . import write
from .diagnosed import PRELUDE


@dataclass
class Checked:
    record: Checks
    source: list[str]
    stdout: str
    stderr: str

    @property
    def ids(self):
        return [finding.id for finding in self.record.findings]

    def outcome(self, check):
        return next(outcome for outcome in self.record.outcomes if outcome.name == check)

    def assert_found(self, finding_id, *facts, origin):
        """It is the first finding, and `origin` is part of the line that it names."""
        assert self.ids[:1] == [finding_id], self.stderr
        finding = self.record.findings[0]
        text = "\n".join([finding.summary, *finding.evidence, finding.hint])
        assert [fact for fact in facts if fact not in text] == [], text
        assert len(finding.summary) <= 420
        assert len(finding.hint) <= 300
        assert len(text) < 1190
        if origin is None:
            assert finding.origin is None
        else:
            assert origin in self.source[finding.origin.line - 1], finding.origin
        return finding

    def assert_quiet(self, *checks):
        """Nothing was found, and these checks did look."""
        assert self.ids == [], self.stderr
        assert [self.outcome(check).status for check in checks] == ["passed"] * len(checks)


def checked(script, *, like_bare=False):
    """The script follows PRELUDE. `like_bare` also runs it unchecked, and compares the results."""
    path = write("train.py", script)
    path.write_text(PRELUDE + path.read_text())
    active = recorder.acquire()
    try:
        active.set_checks(True, set())
        names, stdout, stderr = _run(path, then=lambda: active.checking.record((), concludes=True))
    finally:
        recorder.release()
    if like_bare:
        results = _results(names)
        bare_names, bare_stdout, _ = _run(path, then=lambda: None)
        assert stdout == bare_stdout
        torch.testing.assert_close(results, _results(bare_names), rtol=0, atol=0, equal_nan=True)
    return Checked(names["record of the checks"], path.read_text().splitlines(), stdout, stderr)


def _run(path, then):
    stdout, stderr = io.StringIO(), io.StringIO()
    no_arguments = mock.patch("sys.argv", [path.name])
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr), no_arguments:
        names = runpy.run_path(str(path.resolve()), run_name="__main__")
        names["record of the checks"] = then()
    return names, stdout.getvalue(), stderr.getvalue()


def _results(names):
    models = [
        value
        for name, value in names.items()
        if isinstance(value, torch.nn.Module) and not name.startswith("__compiled")
    ]
    return [model.state_dict() for model in models], torch.get_rng_state()
