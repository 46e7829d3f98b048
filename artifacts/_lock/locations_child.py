"""The child's side of `locations`. It is run by path, and must not import this project."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path


def main(scratch: str, working_directory: str) -> None:
    import pip_api

    # Only now, when pip has run. Relative locations start from here.
    with suppress(OSError):
        os.chdir(working_directory)
    found = []
    # pip-api reads only files, and drops a whole file over one repeated or odd line.
    file = Path(scratch, "requirement.txt")
    for line in json.loads(Path(scratch, "lines.json").read_bytes()):
        file.write_text(line, encoding="ascii", errors="replace")
        # It raises for a location without a name, and its argparse exits on a bad option.
        with suppress(Exception, SystemExit):
            for requirement in pip_api.parse_requirements(file).values():
                found.append((line, requirement.name, str(requirement.specifier)))
    print(f"\n{json.dumps(found)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
