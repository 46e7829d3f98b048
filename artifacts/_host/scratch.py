"""A temporary folder that goes away however this process ends."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

# Waits in the background for the end of two pipes: the owner's, and then its children's.
_JANITOR = """
trap '' HUP INT QUIT TERM
exec 3<&0 4<&1 >/dev/null
(read -r _ <&3; rm -rf -- "$0"; read -r _ <&4; rm -rf -- "$0") &
"""


class ScratchFolder:
    """It exists from the first call of `create`, which a forked child may make too.

    A janitor deletes it if we are killed. That is a shell outside our session and our tree of
    processes, and it knows the name before there is a folder.
    """

    def __init__(self, purpose: str, path: Path | None = None) -> None:
        name = f"artifacts-{purpose}-{os.urandom(12).hex()}"
        self._path = path or Path(tempfile.gettempdir(), name)
        self._lifelines = _start_janitor(self._path)

    def __enter__(self) -> Path:
        try:
            return self.create()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def descriptors(self) -> list[int]:
        """For a child that writes to the folder: the janitor looks again when it has ended."""
        return self._lifelines[1:]

    def create(self) -> Path:
        self._path.mkdir(mode=0o700, exist_ok=True)
        return self._path

    def close(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        while self._lifelines:
            with suppress(OSError):
                os.close(self._lifelines.pop())


def _start_janitor(folder: Path) -> list[int]:
    """Returns the pipes whose ends it waits for; none where there can be no janitor."""
    if os.name != "posix":
        return []
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    # Without a shell, the folder still goes at every orderly end.
    with suppress(OSError):
        subprocess.run(
            ["/bin/sh", "-c", _JANITOR, folder],
            stdin=readers[0],
            stdout=readers[1],
            stderr=subprocess.DEVNULL,
            env={"PATH": os.pathsep.join([os.defpath, os.environ.get("PATH", "")])},
            cwd=os.sep,
            start_new_session=True,
            check=False,
        )
    for reader in readers:
        os.close(reader)
    return list(writers)
