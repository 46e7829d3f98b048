"""Runs a script in this process under the collector, and reads what the bundle concludes."""

import contextlib
import re
import runpy
from unittest import mock

import artifacts
from artifacts._sections.graphs.tracers import Tracers

from . import TIME_BUDGET, write
from .shortcuts import only_final_views

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
"""


def diagnose(script, **options):
    """The bundle's data for a script that follows PRELUDE, so its first line is line 5."""
    path = write("train.py", script)
    path.write_text(PRELUDE + path.read_text())
    debug = artifacts.DebugArtifacts(**{"replay": False, "time_budget": TIME_BUDGET, **options})
    # No finding rests on a graph file, and `graphs=False` would turn the playback off too.
    no_tracers = mock.patch.object(Tracers, "run", return_value=())
    with no_tracers, only_final_views(), contextlib.suppress(Exception, SystemExit), debug:
        # A script's globals last until it has been exported.
        _globals = runpy.run_path(str(path.resolve()))
    return artifacts.load(".artifacts").to_dict()


def causes(bundle):
    return [each for each in bundle["findings"] if each["severity"] == "cause"]


def text_of(finding):
    return "\n".join([finding["summary"], *finding["evidence"], finding["hint"]])


def mentions(text, fact):
    """A number must stand alone, and a list means any one of its members."""
    if isinstance(fact, list):
        return any(mentions(text, one) for one in fact)
    if re.fullmatch(r"-?[\d.]+", fact):
        ending = r"(?!\d)" if "." in fact else r"(?!\d|\.\d)"
        return re.search(rf"(?<![\w.]){re.escape(fact)}{ending}", text) is not None
    return fact.lower() in text.lower()


def assert_cause(bundle, kind, module, *facts):
    assert causes(bundle), (bundle["failure"] and bundle["failure"]["message"], bundle["findings"])
    cause = causes(bundle)[0]
    text = text_of(cause)
    assert (cause["id"], cause["module"]) == (kind, module), text
    assert [fact for fact in facts if fact not in text] == [], text
    assert len(text) < 1200
