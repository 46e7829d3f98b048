"""Writes an excerpt's instructions as statements, with their modes, comments and checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from .._playback.instructions import Instruction
from .._playback.tape import Call, Value
from .._scene.scene import Scene
from .._torch import trees
from .._values.text import one_line
from .comments import Comments
from .excerpts import Excerpt
from .expressions import DEVICE, Expressions, is_accelerator, number, text
from .goals import COMPILE, SCRIPT
from .saved_tensors import size_of
from .variables import Variables, result_name

_INDENT = "    "
_LARGE_BYTES = 2**18
_DECORATORS = {
    COMPILE: '@torch.compile(fullgraph=True, backend="eager")',
    SCRIPT: "@torch.jit.script",
}


@dataclass(frozen=True)
class Style:
    wrapper: str | None = None
    # Gives the expression for a saved generator state. Without it, draws are not restored.
    state: Callable[[bytes], str] | None = None
    # The size of the gradient that stands in for the loss's.
    gradient: float = 1.0


class Statements:
    def __init__(self, excerpt: Excerpt, scene: Scene, variables: Variables, style: Style) -> None:
        self._excerpt = excerpt
        self._birth = excerpt.goal.birth
        self._scene = scene
        self._variables = variables
        self._style = style
        self._expressions = Expressions(variables.__getitem__, self._generator)
        self._lines: list[str] = []
        self._modes: str | None = None
        self._comments = Comments(scene)
        self._generator_state: bytes | None = None
        self._losses = {
            value
            for instruction in excerpt.instructions
            if instruction.runs_backward
            for value in instruction.reads[:1]
        }
        if excerpt.reached is not None and excerpt.goal.tape.reached == "loss":
            self._losses.add(excerpt.reached)

    def lines(self) -> list[str]:
        birth, excerpt = self._birth, self._excerpt
        if birth is not None and birth.instruction is None and not birth.in_backward:
            self._lines += ["", *self._looks()]
        before, after = self._update()
        self._lines += before
        unneeded = _unneeded_after(excerpt)
        for instruction in excerpt.instructions:
            self._write(instruction, unneeded.get(instruction, []))
        self._lines += after
        for root in excerpt.roots[:1]:
            name, size = self._variables[root], self._style.gradient
            gradient = f"full_like({name}, {number(size)})" if size != 1 else f"ones_like({name})"
            self._lines += ["", f"{name}.backward(torch.{gradient})"]
        if birth is not None and excerpt.failing is None:
            self._lines += ["", f"if {self._condition()}:", _INDENT + self._raise()]
        return self._lines

    def _update(self) -> tuple[list[str], list[str]]:
        """What goes before and after the forward, for a weight that was updated too early."""
        update = self._excerpt.goal.update
        if update is None:
            return [], []
        name = self._variables[update.weight]
        counted = f"torch.autograd.graph.increment_version([{name}] * {update.saved_version})"
        writes = [
            f"for _ in range({update.version - update.saved_version}):",
            f"{_INDENT}{name} += 0",
        ]
        before = ["", "# The writes to this weight before the step.", counted]
        after = ["", "# In the run, an update such as optimizer.step() came before backward."]
        return before if update.saved_version else [], [
            *after,
            "with torch.no_grad():",
            *_indented(writes),
        ]

    def _write(self, instruction: Instruction, unneeded: list[Value]) -> None:
        call, birth = instruction.call, self._birth
        is_birth = birth is not None and instruction is birth.instruction
        lines = self._restore_generator(call)
        if birth is not None and birth.in_backward:
            # Before the instruction, which may overwrite its input.
            lines += (
                self._looks()
                if is_birth or (not birth.instruction and instruction.runs_backward)
                else []
            )
        if instruction.function is not None:
            lines += self._function(instruction)
        elif instruction is self._excerpt.failing:
            lines += self._failing(instruction)
        else:
            lines.append(self._statement(instruction, may_rebind=True))
        if is_birth and birth is not None and not birth.in_backward:
            lines += self._looks()
        if unneeded:
            lines.append("del " + ", ".join(self._variables[value] for value in unneeded))
        self._append(call, lines)

    def _append(self, call: Call, lines: list[str]) -> None:
        modes, comment = _modes(call), self._comments.before(call)
        if modes != self._modes or comment is not None:
            self._lines.append("")
        if modes and modes != self._modes:
            self._lines.append(f"with {modes}:")
        if comment:
            lines = [comment, *lines]
        self._lines += _indented(lines) if modes else lines
        self._modes = modes

    def _statement(self, instruction: Instruction, *, may_rebind: bool) -> str:
        expression = self._expressions.of_call(
            instruction.call, may_rebind=may_rebind and not instruction.makes
        )
        if not instruction.makes:
            return expression
        for value in instruction.makes:
            hint = "loss" if value in self._losses else result_name(instruction, value)
            self._variables.name(value, hint)
        return f"{self._targets(instruction.call.result, instruction.makes)} = {expression}"

    def _targets(self, result: Any, named: list[Value], *, nested: bool = False) -> str:
        if not isinstance(result, (tuple, list)):
            return self._variables[result] if isinstance(result, Value) and result in named else "_"
        parts = ", ".join(self._targets(item, named, nested=True) for item in result)
        return f"[{parts}]" if nested or len(result) < 2 else parts

    def _failing(self, instruction: Instruction) -> list[str]:
        wrapper = self._style.wrapper
        statement = self._expressions.of_call(instruction.call, may_rebind=wrapper is None)
        if self._birth is not None:
            handler = ["if found:", f"{_INDENT}{self._raise()} from error", "raise"]
            return ["try:", _INDENT + statement, "except Exception as error:", *_indented(handler)]
        if wrapper is None:
            return [statement]
        names = ", ".join(dict.fromkeys(self._variables[value] for value in instruction.reads))
        if (use := self._excerpt.goal.use) is not None:
            body = [use.format(names if instruction.call.name == "bool" else statement)]
            body += [f"{_INDENT}return 1", "return 0"] if use.endswith(":") else []
        else:
            body = [statement if instruction.changes else f"return {statement}"]
        call = f"failing_call({names})"
        return [_DECORATORS[wrapper], f"def {call}:", *_indented(body), "", call]

    def _function(self, instruction: Instruction) -> list[str]:
        """The results were computed above with gradients off; this gives them their backward."""
        span, variables = instruction.function, self._variables
        assert span is not None
        name = variables.fresh(span.name)
        results = [variables[value] for value in instruction.changes]
        methods = ["@staticmethod", "def forward(ctx, *inputs):"]
        methods.append(f"{_INDENT}return " + ", ".join(f"{result}.detach()" for result in results))
        if span.backward is not None:
            given = [value for value in span.output_gradients if isinstance(value, Value)]
            parameters = ", ".join(variables.name(value, "grad") for value in given)
            methods += ["", "@staticmethod", f"def backward(ctx, {parameters}):"]
            methods += _indented(self._backward(instruction))
        inputs = ", ".join(
            variables[value] if isinstance(value, Value) else "None" for value in span.args
        )
        return [
            f"class {name}(torch.autograd.Function):",
            *_indented(methods),
            "",
            f"{', '.join(results)} = {name}.apply({inputs})",
        ]

    def _backward(self, instruction: Instruction) -> list[str]:
        assert instruction.function is not None
        lines = []
        for inner in instruction.backward:
            self._generator_state = None
            lines += self._restore_generator(inner.call)
            lines.append(self._statement(inner, may_rebind=False))
        self._generator_state = None
        return [*lines, f"return {self._expressions.literal(instruction.function.input_gradients)}"]

    def _restore_generator(self, call: Call) -> list[str]:
        if call.draw is None or self._style.state is None or call.generator_state is not None:
            return []
        before, follows_on = call.draw[0], call.draw[0] == self._generator_state
        self._generator_state = call.draw[1]
        return [] if follows_on else [f"torch.set_rng_state({self._style.state(before)})"]

    def _generator(self, call: Call) -> str:
        generators = trees.flatten((call.args, call.kwargs), torch.Generator)
        on_cpu = all(generator.device.type == "cpu" for generator in generators)
        if self._style.state is None or call.generator_state is None or not on_cpu:
            return "None"
        return f"torch.Generator().set_state({self._style.state(call.generator_state)})"

    def _looks(self) -> list[str]:
        assert self._birth is not None
        form = "{}.register_hook(look)" if self._birth.in_backward else "look({})"
        return [form.format(self._variables[value]) for value in self._birth.values]

    def _condition(self) -> str:
        excerpt = self._excerpt
        if excerpt.reached is None:
            return "found"
        name = self._variables[excerpt.reached] + (".grad" if excerpt.reached_gradient else "")
        return f"found and not {name}.isfinite().all()"

    def _raise(self) -> str:
        assert self._birth is not None
        label = one_line(self._scene.redactor.text(self._birth.label))
        return f"raise FloatingPointError({text(f'{label} ')} + found[0])"


def _unneeded_after(excerpt: Excerpt) -> dict[Instruction, list[Value]]:
    """Large results by their last reader. Without `del`, a script keeps more than the run did."""
    goal, instructions = excerpt.goal, excerpt.instructions
    kept = {*excerpt.roots, excerpt.reached, *(goal.birth.values if goal.birth else ())}
    # A custom Function's methods read the script's variables when backward runs.
    kept.update(value for step in instructions if step.function for value in step.reads)
    made = {value for instruction in instructions for value in instruction.makes}
    last_use = {
        value: instruction
        for instruction in instructions
        for value in (*instruction.reads, *instruction.makes)
        if value in made and value not in kept and size_of(value) >= _LARGE_BYTES
    }
    unneeded: dict[Instruction, list[Value]] = {}
    for value, instruction in last_use.items():
        if instruction is not instructions[-1]:
            unneeded.setdefault(instruction, []).append(value)
    return unneeded


def _modes(call: Call) -> str | None:
    modes = [] if call.grad_enabled else ["torch.no_grad()"]
    if call.inference_mode:
        modes = ["torch.inference_mode()"]
    for device, dtype in call.autocast:
        modes.append(
            f"torch.autocast({DEVICE if is_accelerator(device) else text(device)}, {dtype})"
        )
    return ", ".join(modes) or None


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line if line else line for line in lines]
