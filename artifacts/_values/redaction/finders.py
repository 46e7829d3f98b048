"""Puts the finders together. None depends on the environment, or on what was met before."""

import re
from collections.abc import Iterator

from ..notebooks import cell_sources
from .arguments import find_in_commands
from .assignments import find_assigned_secrets
from .credential_files import find_in_module_of_secrets, finder_for
from .labels import find_labelled_secrets
from .names import Name, login_calls, suspicious_names
from .patterns import SHAPES, find_private_keys
from .python.fragments import find_in_fragments
from .python.literals import is_worth_parsing, secret_literals
from .python.project import Project
from .python.syntax import Pieces
from .spans import Found
from .tables import find_secret_columns
from .urls import find_in_urls
from .yaml_values import find_indented_secrets

_QUOTED_IN_JSON = re.compile(r"""\\"((?:[^"\\\n]|\\[^"])+)\\"|'([^'\n]+)'""")


def is_python(path: str) -> bool:
    return path.endswith((".py", ".pyi", ".pyw", "function.txt"))


def find_all(path: str, text: str) -> list[tuple[int, int]]:
    """In any order, and perhaps overlapping."""
    found, _ = find_by_name(text, python=is_python(path))
    # A credential file's plain settings, such as a data set's name, do tell runs apart.
    found += (each for each in find_by_format(path, text) if each.quoted)
    spans = [each[:2] for each in (*found, *find_in_urls(text))]
    spans += find_private_keys(text)
    spans += (match.span(shape.groups) for _, shape in SHAPES for match in shape.finditer(text))
    return spans


def find_by_format(path: str, text: str) -> Iterator[Found]:
    """What only the kind of file gives away."""
    if find := finder_for(path):
        yield from find(text)
    elif is_python(path):
        yield from find_in_module_of_secrets(path, text)
    elif path.endswith(".ipynb"):
        code = "\n".join(cell_sources(text) or ())
        secrets = {code[start:end] for start, end, _ in find_by_name(code, python=True)[0]}
        for string in _QUOTED_IN_JSON.finditer(text) if secrets else ():
            if string[string.lastindex or 0] in secrets:
                yield Found(*string.span(string.lastindex or 0), quoted=True)


def find_by_name(text: str, *, python: bool) -> tuple[list[Found], list[str]]:
    """The values of secret names, and those that a program has in another form than its source."""
    names = list(suspicious_names(text))
    found = [*find_in_commands(text), *find_indented_secrets(text, python=python)]
    if names:
        found += find_assigned_secrets(text, names, python=python)
        found += find_labelled_secrets(text, names, python=python)
    in_code = sorted([*names, *login_calls(text)], key=lambda name: name.end)
    if python:
        literals, values = _in_python(text, in_code)
        return found + literals, values
    if in_code:
        found += (*find_in_fragments(text, in_code), *find_secret_columns(text, names))
    return found, []


def _in_python(text: str, names: list[Name]) -> tuple[list[Found], list[str]]:
    project = Project({"": text})
    module = project.module("") if is_worth_parsing(text, names) else None
    literals = list(secret_literals(project, module)) if module else []
    if module and not project.broken:
        # Only code in a comment or a string is not in the tree.
        pieces = Pieces(text)
        names = [name for name in names if pieces.around(name.start)]
    found = [span for literal in literals for span in literal.spans]
    return [*found, *find_in_fragments(text, names)], [literal.value for literal in literals]
