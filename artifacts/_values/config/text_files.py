"""Reads a user's text file, however their editor or shell saved it."""

import json
import re
from dataclasses import dataclass

from ...errors import ConfigError

MAX_FILE_BYTES = 10 * 2**20
NO_BREAK_SPACE = "a no-break space (U+00A0); replace it with a plain space"
_PASTED_SPACE = re.compile(r"^[ -]*\xa0|[:=] *\xa0|\xa0 *[:=]")


@dataclass(frozen=True)
class TextFile:
    name: str
    text: str

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def error(self, line: int | None, cause: str) -> ConfigError:
        place = self.name if line is None else f"{self.name}, line {line}"
        return ConfigError(f"{place}: {cause}")

    def syntax_error(self, line: int | None, cause: str) -> ConfigError:
        """Names what pasting from a web page has left behind: parsers blame what follows it."""
        lines = self.text.split("\n")[:line]
        for number in range(len(lines), max(len(lines) - 2, 0), -1):
            if lines[number - 1].startswith("```"):
                return self.error(number, "a Markdown code fence; remove the ``` lines")
            if _PASTED_SPACE.search(lines[number - 1]):
                return self.error(number, NO_BREAK_SPACE)
        return self.error(line, cause)


def read_text_file(path: str) -> TextFile:
    return decode_text_file(path, read_content(path))


def read_content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def decode_text_file(name: str, content: bytes, errors: str = "replace") -> TextFile:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM, and any line ends."""
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{name}: larger than the limit of {MAX_FILE_BYTES // 2**20} MB")
    text = content.decode(json.detect_encoding(content), errors)
    # Some Windows tools end a file with Ctrl-Z.
    return TextFile(name, re.sub(r"\r{1,2}\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a"))
