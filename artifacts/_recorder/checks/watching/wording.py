"""Phrases that checks share. Source is not quoted, since nothing printed here is redacted."""

from torch import nn

from ...._host.sites import Site
from ...._host.user_files import find_project_root, relative_name
from ...._torch.modules import unwrap
from ...._values.text import code
from .names import Names


def file_name(filename: str) -> str:
    return relative_name(filename, find_project_root())


def line(site: Site | None) -> str:
    """`line 21 of train.py`"""
    return "a line in a library" if site is None else f"line {site.line} of {file_name(site.file)}"


def layer(names: Names, module: nn.Module) -> str:
    """`` `body.0` (Dropout) ``, or the class alone for a model."""
    path, kind = names.path(module), type(unwrap(module)).__name__
    return f"{code(path)} ({kind})" if path else code(kind)
