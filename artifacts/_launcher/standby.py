"""Waits in a child interpreter until it imports torch, fails or becomes a rank.

Only then is the package loaded, so most children pay for this file alone. It therefore imports
nothing that Python has not loaded already, and the hook runs it outside the package.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from types import FrameType, TracebackType
    from typing import Any, NoReturn

    # Innermost first, each with its instruction and line at the time.
    Stack = list[tuple[FrameType, int, int]]

# Python's version, its prefix, the supervisor's pid and the settings as JSON, joined by `|`.
VARIABLE = "ARTIFACTS_WATCH"
_FOLDER = os.path.dirname(os.path.abspath(__file__))
HOOK_FOLDER = os.path.join(_FOLDER, "hook")
# Neither these nor their children are the user's run.
_SIDE_PROGRAMS = ("artifacts", "build", "conda", "ensurepip", "pip", "poetry", "uv", "venv")
_COMPILE_WORKER = os.path.join("_inductor", "compile_worker", "__main__.py")
_WORKER_COMMANDS = ("from multiprocessing.", "joblib.externals.loky.", "loky.backend.")


def interpreter() -> str:
    """How the variable begins for the one interpreter that is watched."""
    return f"{sys.hexversion}|{os.path.realpath(sys.prefix)}|"


def unhook(variables: "MutableMapping[str, str]") -> None:
    """Leave the variables as the user had them."""
    variables.pop(VARIABLE, None)
    folders = variables.get("PYTHONPATH", "").split(os.pathsep)
    if others := [folder for folder in folders if folder != HOOK_FOLDER]:
        if others != folders:
            variables["PYTHONPATH"] = os.pathsep.join(others)
    else:
        del variables["PYTHONPATH"]


def stack_of_caller() -> "Stack":
    """Before Python 3.12, an exit that nothing catches is left without a traceback."""
    frame, stack = sys._getframe(1).f_back, []
    while frame is not None:
        stack.append((frame, frame.f_lasti, frame.f_lineno))
        frame = frame.f_back
    return stack


def stand_by() -> None:
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    program = words[-1].removeprefix("-m") if words else ""
    name = os.path.basename(program).rstrip("0123456789.")
    is_installed = sys.argv[0] == "-m" or os.path.dirname(program).endswith(("bin", "Scripts"))
    if (is_installed and name in _SIDE_PROGRAMS) or program.endswith(_COMPILE_WORKER):
        unhook(os.environ)
        return
    standby = Standby(os.environ[VARIABLE])
    standby.follow_multiprocessing()
    if not program.startswith(_WORKER_COMMANDS):
        standby.follow_program()


class Standby:
    """Is also a finder of modules, which finds nothing and hears of each import."""

    def __init__(self, variable: str, join: "Any" = None) -> None:
        self.variable = variable
        supervisor, _, self.settings = variable.removeprefix(interpreter()).partition("|")
        self.is_the_command = supervisor == str(os.getppid())
        self._joining = join
        self._before_import: dict[str, Callable[[], object]] = {}
        self._earlier_hook, self._earlier_exit = sys.excepthook, sys.exit

    def follow_program(self) -> None:
        self._await("torch", self._join)
        # A line of Python in a shell script mostly asks a question, and failing is an answer.
        if self.is_the_command or sys.argv[0] not in ("-c", "-", ""):
            sys.excepthook, sys.exit = self._on_uncaught, self._exit

    def follow_multiprocessing(self) -> None:
        # `multiprocessing.process` is complete by then.
        self._await("multiprocessing.reduction", self._wrap_bootstrap)

    def _await(self, module: str, act: "Callable[[], object]") -> None:
        if module in sys.modules:
            act()
            return
        self._before_import[module] = act
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *rest: object) -> "Any":
        if name not in self._before_import:
            return None
        caller = sys._getframe(1).f_back
        if caller is None or caller.f_code.co_name != "_find_and_load_unlocked":
            return None  # Only a question, as by `importlib.util.find_spec`.
        act = self._before_import.pop(name)
        if not self._before_import:
            sys.meta_path.remove(self)
        act()
        # From the start, since there are new finders in front of us.
        return sys.modules["_frozen_importlib"]._find_spec(name, *rest)

    def _call(self, function: str, *arguments: object) -> None:
        """A function of `joining`. A process that cannot load our package runs as ever."""
        try:
            if self._joining is None:
                loaders = sys.modules["_frozen_importlib_external"]
                path = os.path.join(_FOLDER, "bootstrap.py")
                names: dict[str, Any] = {"__name__": __name__, "__file__": path}
                exec(loaders.SourceFileLoader(__name__, path).get_code(__name__), names)
                self._joining = names["load_module"]("_launcher.joining")
            getattr(self._joining, function)(self, *arguments)
        except Exception:
            if os.environ.get("ARTIFACTS_STRICT") == "1":
                raise

    def _join(self) -> None:
        if sys.excepthook == self._on_uncaught:
            sys.excepthook = self._earlier_hook
        if sys.exit == self._exit:
            sys.exit = self._earlier_exit
        self._call("watch_program")

    def _on_uncaught(
        self, kind: "type[BaseException]", error: BaseException, frames: "TracebackType | None"
    ) -> None:
        self._earlier_hook(kind, error, frames)
        is_final = getattr(sys, "last_value", None) is error and not hasattr(sys, "ps1")
        if is_final and self._joining is None:
            self._call("export_shown_error", error)

    def _exit(self, status: "Any" = None, /) -> "NoReturn":
        """Hydra and click print an error and exit. Any other exit may be an answer to a shell."""
        import atexit

        atexit.unregister(self._after_exit)
        try:
            self._earlier_exit(status)
        except SystemExit as error:
            error.__traceback__ = None
            if error.code and error.__context__ is not None:
                atexit.register(self._after_exit, error, stack_of_caller(), os.getpid())
            raise

    def _after_exit(self, error: SystemExit, stack: "Stack", pid: int) -> None:
        if self._joining is None and pid == os.getpid():
            self._call("export_exit", error, stack)

    def _wrap_bootstrap(self) -> None:
        kind = sys.modules["multiprocessing.process"].BaseProcess
        original = kind._bootstrap

        def _bootstrap(process: "Any", *args: object, **kwargs: object) -> object:
            self._enter_worker(process)
            return original(process, *args, **kwargs)

        kind._bootstrap = _bootstrap

    def _enter_worker(self, process: "Any") -> None:
        """No hook hears of an error here: multiprocessing catches it, and `mp.spawn` before it."""
        if getattr(vars(process).get("_target"), "__name__", None) == "_worker_loop":
            return  # A DataLoader's, which should not pay for the package.
        run = process.run

        def watched_run() -> None:
            try:
                run()
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                if self._joining is not None:
                    self._call("end_worker", error)
                raise
            if self._joining is not None:
                self._call("end_worker", None)

        process.run = watched_run
        self._await("torch", lambda: self._call("watch_if_rank", process))
