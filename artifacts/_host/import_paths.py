"""The folders from which this process can import the user's modules."""

import os
import sys

from .._values import peek
from .sites import is_user_file
from .user_files import real_path

_MOST = 100


def user_import_paths() -> list[str]:
    """In the order searched, whether PYTHONPATH, an editable install or the script added them."""
    entries = [entry for entry in list(sys.path) if type(entry) is str] + _editable_folders()
    # An empty entry is the working directory, which the next run searches by itself.
    folders = dict.fromkeys(real_path(entry) for entry in entries if entry)
    return [
        folder
        for folder in folders
        if os.path.isdir(folder) and is_user_file(os.path.join(folder, "module.py"))
    ][:_MOST]


def _editable_folders() -> list[str]:
    """setuptools serves some editable installs from a table, and leaves `sys.path` alone."""
    finders = [module for name, module in sys.modules.copy().items() if name[:12] == "__editable__"]
    tables = [peek.attribute(finder, "MAPPING") for finder in finders]
    places = [place for table in tables if type(table) is dict for place in table.values()]
    return [os.path.dirname(place) for place in places if type(place) is str]
