"""The comment at the top of a tracer's file: how the graph was made, and on which inputs."""

from __future__ import annotations

from collections.abc import Iterable

from ..._values.text import listed, one_line
from .sources import Source, Sources

_PLAYED_BACK = "The ops were seen by running it again. Sizes and branches are those of that run."


def _heading(*lines: str) -> str:
    return "".join(f"# {one_line(line)}\n" for line in lines if line) + "\n"


SCRIPTED = _heading("Compiled from the model's source by torch.jit.script, on no inputs.")
OWN_SCRIPT = _heading("The model is a ScriptModule, and this is its own graph. Nothing was run.")


def symbolic(fixed: Iterable[str]) -> str:
    names = listed(fixed, 12)
    return _heading(
        "Made by torch.fx.symbolic_trace of the model's forward, on no tensors.",
        names and f"Fixed to what was passed, or to the default: {names}.",
    )


def exported(sources: Sources) -> str:
    return _heading(
        f"Made by torch.export from the model's forward, on {sources.origin_of_inputs}.",
        f"Inputs: {sources.describe_inputs()}.",
    )


def built(source: Source, why: str) -> str:
    return _heading(
        f"A torch.fx.GraphModule, built from the ops of {source.subject}.",
        *_playback(source),
        f"Symbolic tracing failed: {why}",
    )


def traced(source: Source, failed: Source | None, why: str) -> str:
    extent = []
    if failed is not None and failed is not source:
        extent = [
            f"These inputs raise no error. What is marked went wrong in {failed.subject}.",
            f"Inputs there: {failed.inputs}.",
            failed.caveat,
        ]
    elif source.tape.error is not None:
        extent = ["The trace is the part that ran before the error."]
    return _heading(
        f"Made by torch.jit.trace from the ops of {source.subject}.",
        *_playback(source),
        *extent,
        "Weights are inputs of this graph. It has no backward, nor ops that give no tensor.",
        f"Scripting failed: {why}",
    )


def _playback(source: Source) -> list[str]:
    notes = (f"Note: {note}." for note in source.tape.notes)
    return [f"Inputs: {source.inputs}.", _PLAYED_BACK, source.caveat, *notes]
