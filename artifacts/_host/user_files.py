"""Where the user's project is, and what its files are called in a bundle."""

import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from .._values import peek
from .hydra_job import launch_directory
from .sites import LIBRARY_FOLDERS, is_installed, is_user_file


def find_project_root(script: str | Path | None = None) -> Path:
    """The checkout that holds the script, else the working directory if that does, else its folder.

    `script` defaults to the running one. Without any, or for one that was installed, the search
    starts at the working directory.
    """
    working = Path(found) if (found := working_directory()) else None
    script = script or main_script()
    is_in_project = script and not is_installed(str(script))
    start = Path(real_path(str(script))).parent if is_in_project else working
    if start is None:
        return Path(os.path.abspath(os.sep))
    # A home folder under git holds dotfiles, not the project.
    too_wide = {Path(start.anchor), Path(real_path(os.path.expanduser("~")))}
    for folder in (start, *start.parents):
        if folder in too_wide:
            break
        if os.path.exists(folder / ".git"):
            return folder
    if working is not None and working not in too_wide and start.is_relative_to(working):
        return working
    return start


def relative_name(filename: str, project_root: Path) -> str:
    """The file's name as a bundle shows it: short where it can be, and always valid UTF-8."""
    if (cell := cell_name(filename)) is not None:
        return cell
    name = filename
    if not is_pseudo_file(filename):
        path = Path(real_path(filename))
        libraries = [i for i, part in enumerate(path.parts) if part in LIBRARY_FOLDERS]
        root = real_path(str(project_root))
        if libraries:
            path = Path(*path.parts[libraries[-1] :])
        elif path.is_relative_to(root):
            path = path.relative_to(root)
        name = path.as_posix()
    return name.encode("utf-8", "backslashreplace").decode()


def cell_name(filename: str) -> str | None:
    """`In[3]`, as the notebook shows it, for the temporary name under which a cell is compiled."""
    shells = sys.modules.get("IPython.core.interactiveshell")
    if shells is None or not shells.InteractiveShell.initialized():
        return None
    describe = getattr(shells.InteractiveShell.instance().compile, "format_code_name", None)
    described = describe(filename) if describe else None
    return str(described[1]) if described else None


def is_pseudo_file(filename: str) -> bool:
    """Names such as <string> and <ipython-input-3-1a2b>, which no file on disk has."""
    return filename.startswith("<") and filename.endswith(">")


def module_file(module: object) -> str | None:
    """A module's `__file__`, read without waking a lazy module."""
    filename = peek.attribute(module, "__file__")
    if filename is None and module is sys.modules.get("__main__"):
        # Python removes it once the script has run, which is before `atexit`.
        loader = peek.attribute(module, "__loader__")
        filename = loader.path if type(loader) is SourceFileLoader else None
    return filename if type(filename) is str else None


def module_of_class(cls: type) -> object:
    return sys.modules.get(peek.class_module(cls))


def is_users_class(cls: type) -> bool:
    name = peek.class_module(cls)
    filename = module_file(sys.modules.get(name))
    return is_user_file(filename) if filename else name not in sys.builtin_module_names


def main_script() -> str | None:
    filename = module_file(sys.modules.get("__main__"))
    return (
        filename if filename and not is_pseudo_file(filename) and is_user_file(filename) else None
    )


def real_path(filename: str) -> str:
    try:
        return os.path.realpath(filename)
    except (OSError, ValueError):  # A deleted working directory, or a NUL in the name.
        return filename


def working_directory() -> str | None:
    """Where the run was started, if Hydra has moved it; None if the folder was deleted."""
    try:
        return launch_directory() or os.getcwd()
    except OSError:
        return None
