from pathlib import Path

from artifacts._launcher.supervisor import stacks
from artifacts._launcher.supervisor.stacks import parse_stacks


def dump(*frames, header="Current thread 0x01"):
    lines = [f'  File "{file}", line {line} in {function}' for file, line, function in frames]
    return "\n".join([f"{header} (most recent call first):", *lines, ""])


def functions(text):
    return [[frame.function for frame in stack.frames] for stack in parse_stacks(text, Path.cwd())]


def test_last_dump_of_a_thread_counts():
    assert functions(dump(("a.py", 1, "early")) + dump(("a.py", 2, "late"))) == [["late"]]


def test_our_frames_and_what_started_them_are_left_out():
    text = dump(("a.py", 1, "<module>"), (stacks.__file__, 5, "run"), ("<frozen runpy>", 9, "go"))
    assert functions(text) == [["<module>"]]


def test_our_own_threads_are_left_out():
    import threading

    waiting = [(threading.__file__, 1, "wait"), (stacks.__file__, 2, "watch")]
    assert functions(dump(*waiting, (threading.__file__, 3, "run"), header="Thread 0x02")) == []


def test_recursion_is_folded():
    (stack,) = parse_stacks(dump(*[("a.py", 2, "down")] * 100), Path.cwd())
    assert [frame.repeated for frame in stack.frames] == [99]


def test_unknown_line_and_a_dump_cut_short_are_read():
    (stack,) = parse_stacks(dump(("a.py", "???", "f"), header="Stack") + '  File "b', Path.cwd())
    assert [(frame.line, frame.context) for frame in stack.frames] == [(None, None)]


def test_other_text_gives_no_stacks():
    assert parse_stacks('Killed\n  File "a.py", line 1 in f\n\0', Path.cwd()) == []


def test_a_native_thread_does_not_inherit_the_name_of_a_dead_one_with_its_number():
    text = dump(("a.py", 1, "hook"), header="Thread 0x03")
    text += dump(("a.py", 2, "work"), ("threading.py", 9, "_bootstrap"), header="Thread 0x02")
    text += dump(("a.py", 3, "<module>"))

    found = parse_stacks(text, Path.cwd(), names={1: "MainThread", 2: "loader", 3: "gone"})

    assert [stack.name for stack in found] == [None, "loader", "MainThread"]
