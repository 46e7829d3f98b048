"""Real git checkouts and installed-looking packages, made in a test's own folder."""

import json
import os
import subprocess
from pathlib import Path

from support import write


def git(*args, cwd="."):
    settings = ["user.name=Ada", "user.email=ada@example.org", "protocol.file.allow=always"]
    return subprocess.run(
        ["git", *(part for each in settings for part in ("-c", each)), *map(str, args)],
        cwd=cwd,
        env={**os.environ, "GIT_CONFIG_GLOBAL": os.devnull},
        check=True,
        capture_output=True,
        text=True,
    ).stdout.strip()


def commit_all(folder="."):
    git("add", "--all", cwd=folder)
    git("commit", "--quiet", "--allow-empty", "--message", "Work", cwd=folder)
    return git("rev-parse", "HEAD", cwd=folder)


def make_repository(folder=".", files=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    git("init", "--quiet", "--initial-branch", "main", cwd=folder)
    for name, text in (files or {"train.py": "width = 1\n"}).items():
        write(Path(folder, name), text)
    commit_all(folder)
    return Path(folder).resolve()


def install(site, name, version, *, origin=None, installer="pip"):
    """What an installer leaves for a distribution. A second call changes the version."""
    info = Path(site, f"{name}.dist-info")
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    write(info / "INSTALLER", installer)
    if origin is not None:
        write(info / "direct_url.json", json.dumps(origin))
    return info
