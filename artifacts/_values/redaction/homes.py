"""Finds the user's home folder in text."""

import os
import re
from contextlib import suppress

_PATH_SO_FAR = re.compile(r"/[\w.-]+\Z")


def home_patterns() -> list[tuple[str, re.Pattern[str]]]:
    """Each spelling of each home folder with its pattern, longest first."""
    homes = {os.path.expanduser("~")}
    # Batch systems and containers often point HOME away from the account's own folder.
    with suppress(ImportError, KeyError):
        import pwd

        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    homes = {home for home in homes if os.path.isabs(home)}
    homes = {home.rstrip("/\\") for home in homes | set(map(os.path.realpath, homes))}
    spellings = {home.replace("\\", slash) for home in homes for slash in ("\\", "\\\\", "/")}
    return [
        (home, re.compile(re.escape(home) + r"(?![\w-]|\.\w)"))
        for home in sorted(spellings, key=len, reverse=True)
        if len(home) > 3 and home != "/tmp"
    ]


def ends_another_path(match: re.Match[str]) -> bool:
    """The end of /data/root or of data/root is not the home folder /root."""
    before = match.string[max(match.start() - 80, 0) : match.start()]
    is_short = match.group().count("/") == 1
    return bool(_PATH_SO_FAR.search(before) or (is_short and re.search(r"[\w.~]\Z", before)))
