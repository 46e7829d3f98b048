"""The modules that source text imports.

Read with a pattern: parsing a large project takes seconds, and fails on the file that is at fault.
"""

import re
from collections.abc import Iterator

_STATEMENT = re.compile(
    r"(?:^|[:;])\s*(?:from\s+(\w[\w.]*)\s+)?import\b[\s(]*([\w., ]*)"
    r"""|(?:import_module|__import__)\(['"](\w[\w.]*)"""
)


def modules_named(source: str) -> Iterator[str]:
    """`from a import b` gives `a.b`, since `a` may be a namespace package."""
    for line in source.split("\n"):
        if "import" not in line or line.lstrip().startswith("#"):
            continue
        for package, names, quoted in _STATEMENT.findall(line):
            found = [words[0] for words in map(str.split, (quoted or names).split(",")) if words]
            yield from [f"{package}.{name}" for name in found or "*"] if package else found
