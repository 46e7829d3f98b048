"""The `graphs` section: numbered N.NAME.graph.txt files, and a reason for each that is missing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator

from ..._containment import Unavailable, contained
from ..._records.graphs import Graph, GraphKind, Graphs
from ..._scene.additions import GraphAddition, ModelAddition
from ..._scene.scene import Captured, Scene
from ..._values.redaction.clipping import redact_keeping_ends
from ..._values.text import safe_file_name

_LONGEST_GENERATED = 2_000_000
_LONGEST_REASON = 400

# A graph that has no file yet, and its text if there is one.
_Dump = tuple[Graph, str | None]


def capture(scene: Scene) -> Captured:
    dumps: list[_Dump] = [
        (Graph(added.name, "added"), added.text) for added in scene.added(GraphAddition)
    ]
    if sys.modules.get("torch") is not None:
        dumps += _generated(scene)
    if not dumps:
        raise Unavailable("no model was found and no graph was added")

    captured = Captured(Graphs([graph for graph, _ in dumps]))
    for graph, text in dumps:
        if text is not None:
            # A file's name does not pass through the writer's redaction.
            name = safe_file_name(scene.redactor.text(graph.name))
            graph.file = f"{len(captured.files) + 1}.{name}.graph.txt"
            if graph.kind != "added":
                text = redact_keeping_ends(text, scene.redactor, _LONGEST_GENERATED)
            captured.files[graph.file] = text
        if graph.reason is not None:
            graph.reason = redact_keeping_ends(graph.reason, scene.redactor, _LONGEST_REASON)
    return captured


def _generated(scene: Scene) -> list[_Dump]:
    from ..model import describe_model, tree_text
    from .tracers import Tracers

    # Before the tracers, which may leave graphs of their own in torch's caches.
    compiled: list[_Dump] = []
    with contained(lambda reason: compiled.append(_missing("compile", "dynamo", reason))):
        compiled.extend(_compiled())

    dumps: list[_Dump] = []
    tracers = Tracers(scene)
    for name, model in scene.models.items():
        tree = tree_text(describe_model(name, model, scene.redactor))
        if earlier := _earlier_dumps(name, tree, scene):
            dumps += earlier
            continue
        dumps.append((Graph(f"{name}-modules", "modules"), tree))
        for kind, result in tracers.run(name) if scene.options.graphs else ():
            dumps.append((Graph(f"{name}-{kind}", kind, reason=result.reason), result.text))
    return dumps + compiled


def _earlier_dumps(name: str, tree: str, scene: Scene) -> list[_Dump]:
    """An amended bundle keeps a model's graphs: the step that they were made from may be gone."""
    record = scene.begun and scene.begun.graphs
    dumps = [
        (Graph(graph.name, graph.kind, reason=graph.reason), scene.renumbered.get(graph.file or ""))
        for graph in (record.graphs if record else ())
        if graph.name == f"{name}-{graph.kind}"
    ]
    has_inputs = any(given.name == name and given.inputs for given in scene.added(ModelAddition))
    return dumps if dumps and dumps[0][1] == tree and not has_inputs else []


def _compiled() -> Iterator[_Dump]:
    from ..._torch import compile_internals

    finders: dict[GraphKind, Callable[[], Iterable[tuple[str, str]]]] = {
        "dynamo": compile_internals.dynamo_graphs,
        "inductor": compile_internals.inductor_code,
    }
    for kind, find in finders.items():
        try:
            for label, text in find():
                yield Graph(f"{kind}-{label}", kind), text
        except Unavailable as reason:
            yield _missing(kind, kind, str(reason))


def _missing(name: str, kind: GraphKind, reason: str) -> _Dump:
    return Graph(name, kind, reason=reason), None
