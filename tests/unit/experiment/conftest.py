import logging

import pytest

from artifacts._process import run_log
from artifacts.experiment import _logs


@pytest.fixture(autouse=True)
def _fresh_logs(monkeypatch):
    monkeypatch.setattr(run_log, "current", run_log.RunLog())
    root = logging.getLogger()
    level = root.level
    yield
    while _logs._installed:
        handler = _logs._installed.pop()
        root.removeHandler(handler)
        handler.close()
    root.setLevel(level)
