"""YAML in and out. Reading builds plain data only, within limits, and refuses what is ambiguous."""

import re
from typing import Any

import yaml

from .plain import MAX_DEPTH, MAX_VALUES, TOO_DEEP
from .text_files import NO_BREAK_SPACE, TextFile

_TAG = "tag:yaml.org,2002:"
# PyYAML follows YAML 1.1 and takes these for text; OmegaConf and YAML 1.2 take them for numbers.
EXPONENT_NUMBER = re.compile(r"[-+]?(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9]+)[eE][-+]?[0-9]+$")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+$")
# A long text weighs as several values, so that aliases cannot multiply it without bound.
_CHARACTERS_PER_VALUE = 100

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _refusal(node: yaml.Node, cause: str) -> yaml.YAMLError:
    return yaml.constructor.ConstructorError(problem=cause, problem_mark=node.start_mark)


class _Loader(_SafeLoader):  # type: ignore[misc]
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._checked: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # After merging, `<<` has rightly brought in keys that the mapping overrides.
        if node not in self._checked:
            self._checked.add(node)
            self._refuse_repeated_keys(node)
        super().flatten_mapping(node)

    def _refuse_repeated_keys(self, node: yaml.MappingNode) -> None:
        lines: dict[Any, int] = {}
        for key_node, _ in node.value:
            if isinstance(key_node, yaml.ScalarNode) and key_node.tag != f"{_TAG}merge":
                key = self.construct_object(key_node)
                if key in lines:
                    cause = f"duplicate key {key_node.value!r}, first set on line {lines[key]}"
                    raise _refusal(key_node, f"{cause}; keep one")
                lines[key] = key_node.start_mark.line + 1

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise _refusal(node, f"not a valid {node.tag.removeprefix(_TAG)}") from None

    def text(self, node: yaml.Node) -> Any:
        return self.construct_scalar(node)

    def number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value:
            raise _refusal(node, "digits with colons are text or a base-60 number; quote them")
        if _LEADING_ZERO.match(node.value) and abs(int(node.value)) > 7:
            raise _refusal(node, "a leading zero means octal to some readers; drop it or quote it")
        is_integer = node.tag == f"{_TAG}int"
        return self.construct_yaml_int(node) if is_integer else self.construct_yaml_float(node)

    def python_tuple(self, node: yaml.Node) -> Any:
        return tuple(self.construct_sequence(node, deep=True))

    def unknown_tag(self, node: yaml.Node) -> Any:
        tag = node.tag.replace(_TAG, "!!")
        raise _refusal(node, f"the tag {tag} is not supported; write the value out as plain YAML")


class _TextLoader(_Loader):
    """Leaves numbers as they were written: version 3.10 is not 3.1."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> yaml.Node:
        # Only double quotes escape line breaks; in single ones, U+0085 comes back as a space.
        return self.represent_scalar(f"{_TAG}str", text, None if text.isprintable() else '"')


# The dumper learns the same forms, so that it quotes the texts that look like them.
for _reader_or_writer in (_Loader, _Dumper):
    _reader_or_writer.add_implicit_resolver(f"{_TAG}float", EXPONENT_NUMBER, list("-+0123456789."))
    _reader_or_writer.add_implicit_resolver(f"{_TAG}int", _LEADING_ZERO, list("-+0"))
_Dumper.add_representer(str, _Dumper.text)
_Loader.add_constructor(None, _Loader.unknown_tag)
_Loader.add_constructor(f"{_TAG}python/tuple", _Loader.python_tuple)
for _kind in ("timestamp", "value"):
    _Loader.add_constructor(_TAG + _kind, _Loader.text)
for _kind in ("int", "float"):
    _Loader.add_constructor(_TAG + _kind, _Loader.number)
for _kind in ("int", "float"):
    _TextLoader.add_constructor(_TAG + _kind, _Loader.text)


def load_yaml(file: TextFile, *, numbers_as_text: bool = False) -> Any:
    """The file's one document, or None. Raises ConfigError with file, line and cause."""
    try:
        _check_limits(file)
        loader = (_TextLoader if numbers_as_text else _Loader)(file.text)
        found = None
        while loader.check_node():
            node = loader.get_node()
            if (document := loader.construct_document(node)) is None:
                continue
            if found is not None:
                raise _refusal(node, "a second document starts here; keep one in the file")
            found = document
        return found
    except yaml.MarkedYAMLError as error:
        is_syntax = not isinstance(error, yaml.constructor.ConstructorError)
        make_error = file.syntax_error if is_syntax else file.error
        raise make_error(_line_of(error, file), _cause_of(error, file)) from None
    except yaml.reader.ReaderError as error:
        line = file.line_at(max(0, file.text.find(chr(error.character))))
        raise file.error(line, f"character U+{error.character:04X} is not allowed") from None


def dump_yaml(data: Any) -> str:
    # One line per value, so that a pattern for a secret meets the whole of it.
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _line_of(error: yaml.MarkedYAMLError, file: TextFile) -> int | None:
    mark = error.problem_mark or error.context_mark
    return None if mark is None else min(mark.line + 1, file.line_at(len(file.text.rstrip())))


def _cause_of(error: yaml.MarkedYAMLError, file: TextFile) -> str:
    # str(error) quotes the line, which may hold a secret.
    line = _line_of(error, file)
    if line is not None and re.match(r" *\t", file.text.split("\n")[line - 1]):
        return "a tab in the indentation; YAML allows only spaces there"
    if "nesting depth" in str(error.problem):  # Newer libyaml has a limit too, and looks ahead.
        return TOO_DEEP
    if error.context and error.context_mark:
        return f"{error.problem} ({error.context} from line {error.context_mark.line + 1})"
    return str(error.problem)


def _check_limits(file: TextFile) -> None:
    """Measure the tree as it would be with every alias written out, before building any of it."""
    anchors: dict[str | None, tuple[int, int]] = {}
    # For each open collection: its anchor, the count at its start, and the deepest level in it.
    opened: list[tuple[str | None, int, int]] = []
    count = 0
    for event in yaml.parse(file.text, Loader=_SafeLoader):
        line = event.start_mark.line + 1 if event.start_mark else None
        depth = len(opened)
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            opened.append((event.anchor, count, depth))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, depth = opened.pop()
            anchors[anchor] = (count - start, depth - len(opened))
        elif isinstance(event, yaml.ScalarEvent):
            # It looks like indentation or the gap after a key, and YAML takes it for text.
            if not event.style and (event.value.startswith("\xa0") or ":\xa0" in event.value):
                raise file.error(line, NO_BREAK_SPACE)
            anchors[event.anchor] = (1 + len(event.value) // _CHARACTERS_PER_VALUE, 0)
            count += anchors[event.anchor][0]
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in opened):
                raise file.error(line, f"the alias *{event.anchor} is inside its own anchor")
            size, height = anchors.get(event.anchor, (0, 0))
            count, depth = count + size, depth + height
        if opened and depth > opened[-1][2]:
            opened[-1] = (*opened[-1][:2], depth)
        if depth > MAX_DEPTH:
            raise file.error(line, TOO_DEEP)
        if count > MAX_VALUES:
            raise file.error(line, f"expands to more than the limit of {MAX_VALUES:,} values")
