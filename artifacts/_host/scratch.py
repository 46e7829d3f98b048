"""A temporary folder that goes away however this process ends."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

# Waits in the background for the pipe's end.
_JANITOR = """
trap '' HUP INT QUIT TERM
exec 3<&0
(read -r _ <&3; rm -rf -- "$0") &
"""


class ScratchFolder:
    """It exists from the first call of `create`, which a forked child may make too.

    A janitor deletes it if we are killed. That is a shell outside our session and our tree of
    processes, and it knows the name before there is a folder.
    """

    def __init__(self, purpose: str) -> None:
        name = f"artifacts-{purpose}-{os.urandom(12).hex()}"
        self._path = Path(tempfile.gettempdir(), name)
        self._lifeline = _start_janitor(self._path)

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
        """For a child that writes to the folder: the janitor then waits for it too."""
        return [] if self._lifeline is None else [self._lifeline]

    def create(self) -> Path:
        self._path.mkdir(mode=0o700, exist_ok=True)
        return self._path

    def close(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        lifeline, self._lifeline = self._lifeline, None
        if lifeline is not None:
            with suppress(OSError):
                os.close(lifeline)


def _start_janitor(folder: Path) -> int | None:
    """Returns the pipe whose end it waits for; None where there can be no janitor."""
    if os.name != "posix":
        return None
    reader, writer = os.pipe()
    try:
        subprocess.run(
            ["/bin/sh", "-c", _JANITOR, folder],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.pathsep.join([os.defpath, os.environ.get("PATH", "")])},
            cwd=os.sep,
            start_new_session=True,
            check=False,
        )
    except OSError:
        os.close(writer)
        return None
    finally:
        os.close(reader)
    return writer
