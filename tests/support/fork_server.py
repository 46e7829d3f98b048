"""Calls `subprocess.run` on request, with forks of itself in place of new interpreters.

A process forks its spares while it is still clean. When it later starts Python, a spare takes
over that command, with its folder, variables and descriptors. So the supervisor, the script and
the replay's check are true parents and children, and none of them imports anything twice.
"""

import atexit
import fcntl
import gc
import importlib
import inspect
import os
import pickle
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from types import ModuleType

# Ours lie above every descriptor that a command may be given.
FIRST_OWN_DESCRIPTOR = 200
STREAMS = ("p2cread", "c2pwrite", "errwrite")
PIPE_ENDS = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")

start_interpreter = subprocess.Popen._execute_child
spares = []


def serve():
    tests = Connection(os.dup(0))
    preload(**tests.recv())
    subprocess.Popen._execute_child = start_child
    os.register_at_fork(after_in_child=forget_spares)
    with suppress(EOFError):
        while True:
            command, children, options = tests.recv()
            add_spare(children)
            try:
                tests.send(subprocess.run(command, **options))
            except (OSError, subprocess.SubprocessError) as error:
                tests.send(error)
            dismiss_spares()
    os._exit(0)


def preload(libraries, sample_bundle, limits, warm_up):
    gc.disable()
    for name in libraries:
        importlib.import_module(name)
    absent = [name for name in ("torch", "numpy") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))
    import artifacts

    for module in pkgutil.walk_packages(artifacts.__path__, "artifacts."):
        if module.name.startswith("artifacts._"):
            with suppress(ModuleNotFoundError):
                importlib.import_module(module.name)
    for name in absent:
        del sys.modules[name]
    for path, seconds in limits.items():
        module, _, name = path.rpartition(".")
        if module in sys.modules:
            setattr(sys.modules[module], name, seconds)
    with tempfile.TemporaryDirectory() as folder:  # Compiles the report's templates.
        artifacts.load(sample_bundle).zip(os.path.join(folder, "sample.zip"))
    tempfile.tempdir = None
    del sys.path[0]
    names = {"__name__": "warm_up"}
    exec(compile(warm_up, "<fork server>", "exec"), names)
    names["warm_up"]()
    # Or each fork would unregister torch's operators as it ends.
    for finalizer in list(weakref.finalize._registry):
        finalizer.atexit = False
    gc.collect()
    # A collection would copy every page that holds an object.
    gc.freeze()
    gc.enable()


def add_spare(children=1):
    ours, theirs = (socket.socket(fileno=moved_up(end.detach())) for end in socket.socketpair())
    if pid := os.fork():
        theirs.close()
        spares.append((pid, ours))
        return
    status = 1
    try:
        ours.close()
        status = become_child(theirs, children)
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(status)


def forget_spares():
    while spares:
        spares.pop()[1].close()


def dismiss_spares():
    for pid, _ in spares:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    forget_spares()


def moved_up(descriptor):
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, FIRST_OWN_DESCRIPTOR)
    os.close(descriptor)
    return moved


def open_descriptors():
    numbers = map(int, os.listdir("/proc/self/fd"))
    return [number for number in numbers if os.path.lexists(f"/proc/self/fd/{number}")]


def is_plain_python(command):
    """Whether it has no option that only a new interpreter can honour."""
    if isinstance(command, str) or command[0] != sys.executable:
        return False
    first = next(word for word in map(os.fspath, command[1:]) if word != "-u")
    return first in ("-m", "-c") or not first.startswith("-")


def start_child(process, *arguments):
    """Stands in for the method of Popen that forks and executes."""
    given = inspect.signature(start_interpreter).bind(process, *arguments).arguments
    if not spares or not is_plain_python(given["args"]):
        return start_interpreter(process, *arguments)
    kept = given["pass_fds"] if given["close_fds"] else open_descriptors()
    descriptors = {n: n for n in kept if given["close_fds"] or os.get_inheritable(n)}
    descriptors |= {n: n if given[end] == -1 else given[end] for n, end in enumerate(STREAMS)}
    request = {
        "command": list(map(os.fspath, given["args"])),
        "folder": os.path.abspath(given["cwd"] or "."),
        "variables": dict(os.environ if given["env"] is None else given["env"]),
        "new_session": given["start_new_session"],
        "numbers": list(descriptors),
    }
    process.pid, line = spares.pop()
    process._child_created = True
    with line:
        socket.send_fds(line, [b"!"], list(descriptors.values()))
        line.sendall(pickle.dumps(request))
    process._close_pipe_fds(*(given[end] for end in PIPE_ENDS))
    return None


def become_child(line, children):
    """Wait for a command, and run it. Returns the exit status."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nowhere, number)
    os.closerange(3, FIRST_OWN_DESCRIPTOR)
    with line, line.makefile("rb") as reader:
        is_wanted, received, _, _ = socket.recv_fds(line, 1, FIRST_OWN_DESCRIPTOR)
        if not is_wanted:
            return 0
        request = pickle.load(reader)
    if request["new_session"]:
        os.setsid()
    received = list(map(moved_up, received))
    for number, descriptor in zip(request["numbers"], received, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    for _ in range(children):
        add_spare()
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    if "torch" in sys.modules:  # Python's own generator is seeded anew by the fork.
        sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    start = sys.modules["artifacts._process.start"]
    start._state = start._State()  # Else it notes nothing, as in a fork of the user's own.
    return run_to_exit(request["command"])


def run_to_exit(command):
    """Ends as Python does, but frees no objects: with torch loaded, that takes a second."""
    status = 0
    try:
        try:
            run_as_main(command)
        except SystemExit:
            raise
        except BaseException as error:
            status = -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
            show_uncaught(error)
    except SystemExit as ending:
        status = ending.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
        status %= 256
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    dismiss_spares()
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


def run_as_main(command):
    sys.orig_argv = command
    first, *rest = command[1:]
    while first == "-u":
        sys.stdout.reconfigure(line_buffering=True)
        first, *rest = rest
    main = sys.modules["__main__"] = ModuleType("__main__")
    if first == "-m":
        sys.argv = [first, *rest[1:]]
        sys.path.insert(0, os.getcwd())
        sys.modules.pop(f"{rest[0]}.__main__", None)
        runpy._run_module_as_main(rest[0])
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        sys.path.insert(0, "")
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    else:
        sys.argv = [first, *rest]
        main.__file__ = os.path.abspath(first)
        sys.path.insert(0, os.path.dirname(os.path.realpath(first)))
        with open(first, "rb") as script:
            code = compile(script.read(), main.__file__, "exec")
        exec(code, vars(main))


def show_uncaught(error):
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    details = type(error), error.with_traceback(frames), frames
    sys.last_type, sys.last_value, sys.last_traceback = details
    sys.excepthook(*details)
