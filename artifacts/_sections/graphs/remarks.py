"""What a graph's file says beside its nodes: where each ran, and which is to blame."""

from __future__ import annotations

from collections.abc import Iterable

from torch.fx import Node

from ..._containment import describe
from ..._playback.listing import FAILED, non_finite_flag
from ..._playback.tape import Call, Origin, Tape
from ..._replay.comments import Comments
from ..._scene.scene import Scene
from ..._values.redaction.clipping import clip
from ..._values.text import one_line
from .from_tape import CALL, VALUE

_LONGEST_ERROR = 500


class Remarks:
    """For nodes built from `tape`. `failed` is the tape of the failure, which may be another."""

    def __init__(self, nodes: Iterable[Node], tape: Tape, failed: Tape, scene: Scene) -> None:
        self._tape, self._failed, self._scene = tape, failed, scene
        self._comments = Comments(scene)
        self._nodes = list(nodes)
        self._notes: dict[Node | None, str] = {}
        self.culprit = self._node_of(failed.failing_call)
        if failed.stale is not None:
            saver, _, writer = failed.stale
            self._notes[self._node_of(saver)] = "saves a tensor for backward"
            self._notes[self._node_of(writer)] = "overwrites a tensor that backward needs"
        if failed.origin is not None:
            if (parent := failed.origin.parent) is not None:
                self._note_origin(parent)
            maker = self._note_origin(failed.origin)
            self.culprit = maker if failed.error is None else self.culprit

    def before(self, node: Node) -> list[str]:
        """A blank line and a comment, where the module or the source line changes."""
        comment = self._comments.before(node.meta[CALL]) if CALL in node.meta else None
        return ["", comment] if comment else []

    def after(self, node: Node) -> str:
        flag = non_finite_flag([node.meta[VALUE]]) if VALUE in node.meta else ""
        note = f"    # {self._notes[node]}" if node in self._notes else flag
        return note + (FAILED if node is self.culprit else "")

    def ending(self) -> list[str]:
        """The error, and where it was raised if that was in no node."""
        failed, lines = self._failed, []
        if failed.error is not None:
            error = one_line(clip(describe(failed.error), self._scene.redactor, _LONGEST_ERROR))
            if self.culprit is None:
                site = failed.error_library_site or failed.error_site
                place = Comments(self._scene).about(failed.failing_span, site)
                lines += ["", place] if place else [""]
                raiser = failed.failing_call.name if failed.failing_call else "Python code"
                return [*lines, f"# {raiser} raised {error}{FAILED}"]
            lines += ["", f"# {error}"]
        if self._tape.out_of_time:
            lines += ["", "# stopped here: the time budget ran out"]
        return lines

    def _note_origin(self, origin: Origin) -> Node | None:
        kind = "NaN" if origin.kind == "nan" else "Inf"
        if origin.source == "outside":
            holders = (node for node in self._nodes if node.meta.get(VALUE, self) is origin.value)
            node, note = next(holders, None), f"holds {kind} before the step uses it"
        else:
            node = self._node_of(origin.call)
            # A custom Function's node comes after the ops of its forward.
            later = self._nodes[self._nodes.index(node) :] if node else []
            functions = (found for found in later if found.op == "call_module")
            named = (f for f in functions if f"{f.meta[CALL].name}Backward" == origin.backward_node)
            node = next(named, node)
            note = f"{'its backward makes' if origin.backward_node else 'makes'} the {kind}"
        self._notes[node] = note
        return node

    def _node_of(self, call: Call | None) -> Node | None:
        """In another pass, the same op from the same module and line, as often repeated."""
        if call is not None and self._failed is not self._tape:
            earlier = self._failed.calls[: call.index]
            repeats = sum(_place(other) == _place(call) for other in earlier)
            alike = [other for other in self._tape.calls if _place(other) == _place(call)]
            call = alike[repeats] if repeats < len(alike) else None
        if call is None:
            return None
        # A custom Function outside the model is one call, and several nodes.
        nodes = [n for n in self._nodes if CALL in n.meta and n.meta[CALL].index == call.index]
        spoiled = [n for n in nodes if VALUE in n.meta and non_finite_flag([n.meta[VALUE]])]
        raised = [n for n in nodes if not n.meta[CALL].returned]
        return next(iter(raised or spoiled or nodes), None)


def _place(call: Call) -> object:
    return call.name, call.span and id(call.span.module), call.site, call.library_site
