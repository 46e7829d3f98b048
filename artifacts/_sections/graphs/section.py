"""The `graphs` section: numbered N.NAME.graph.txt files, and a reason for each that is missing."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from ..._containment import Unavailable, contained
from ..._scene.additions import GraphAddition
from ..._scene.scene import Captured, Scene
from ..._values.summaries import redact_keeping_ends
from ..._values.text import safe_file_name

_LONGEST_GENERATED = 2_000_000
_LONGEST_REASON = 400


@dataclass(frozen=True)
class Graph:
    """Has either its text or the reason why there is none."""

    name: str
    kind: str
    text: str | None = None
    reason: str | None = None


def capture(scene: Scene) -> Captured:
    graphs = [Graph(added.name, "added", added.text) for added in scene.added(GraphAddition)]
    if sys.modules.get("torch") is not None:
        graphs += _generated(scene)
    if not graphs:
        raise Unavailable("no model was found and no graph was added")

    captured = Captured({"graphs": []})
    for graph in graphs:
        file = reason = None
        if graph.text is not None:
            # A file's name does not pass through the writer's redaction.
            name = safe_file_name(scene.redactor.text(graph.name))
            file = f"{len(captured.files) + 1}.{name}.graph.txt"
            captured.files[file] = graph.text
            if graph.kind != "added":
                captured.files[file] = redact_keeping_ends(
                    graph.text, scene.redactor, _LONGEST_GENERATED
                )
        if graph.reason is not None:
            reason = redact_keeping_ends(graph.reason, scene.redactor, _LONGEST_REASON)
        entry = {"name": graph.name, "kind": graph.kind, "file": file, "reason": reason}
        captured.data["graphs"].append(entry)
    return captured


def _generated(scene: Scene) -> list[Graph]:
    from ..model import describe_model, tree_text
    from .tracers import Tracers

    # Before the tracers, which may leave graphs of their own in torch's caches.
    compiled: list[Graph] = []
    with contained(lambda reason: compiled.append(Graph("compile", "dynamo", reason=reason))):
        compiled.extend(_compiled())

    graphs: list[Graph] = []
    tracers = Tracers(scene)
    for name, model in scene.models.items():
        tree = tree_text(describe_model(name, model, scene.redactor))
        graphs.append(Graph(f"{name}-modules", "modules", tree))
        if scene.options.graphs:
            graphs += [Graph(f"{name}-{kind}", kind, *result) for kind, result in tracers.run(name)]
    return graphs + compiled


def _compiled() -> Iterator[Graph]:
    from ..._torch import compile_internals

    for kind, find in (
        ("dynamo", compile_internals.dynamo_graphs),
        ("inductor", compile_internals.inductor_code),
    ):
        try:
            for label, text in find():
                yield Graph(f"{kind}-{label}", kind, text)
        except Unavailable as reason:
            yield Graph(kind, kind, reason=str(reason))
