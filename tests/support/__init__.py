"""Helpers for running the product as a user would."""

import os
import subprocess
import sys
import textwrap
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

# Inherited by every process that a test starts.
os.environ["ARTIFACTS_STRICT"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Or each of them would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

PROJECT = Path(__file__).parents[2]
FIXTURES = PROJECT / "fixtures"
# Seconds. No test comes near either unless it is broken, however busy the machine is.
PATIENCE = 900
TIME_BUDGET = 600

# Importing pip would keep later tests from importing setuptools.
needs_pip = pytest.mark.skipif(PathFinder.find_spec("pip") is None, reason="needs pip")


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def python(*args, env=None, timeout=PATIENCE, **options):
    return subprocess.run(
        [sys.executable, *map(str, args)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


def cli(*args, **options):
    return python("-m", "artifacts", *args, **options)
