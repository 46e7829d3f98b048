"""Helpers for running the product as a user would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

PROJECT = Path(__file__).parents[2]
FIXTURES = PROJECT / "fixtures"


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def python(*args, env=None, timeout=240, **options):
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
