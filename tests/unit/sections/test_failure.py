import sys
import threading

import pytest
import torch
from support import write
from support.raised import caught, import_file, scene_of, script_error
from torch import nn

import artifacts
from artifacts._records.convert import to_plain
from artifacts._scene.scene import Options
from artifacts._sections.failure import section as failure_section
from artifacts._values import jsonform

needs_groups = pytest.mark.skipif(sys.version_info < (3, 11), reason="needs exception groups")


def capture(error, **given):
    captured = failure_section.capture(scene_of(error, **given))
    return to_plain(captured.data), captured.files["traceback.txt"]


def frames(data):
    return data["exception"]["frames"]


def local_texts(frame):
    return {local["name"]: local["text"] for local in frame["locals"]}


def fail_holding(value):
    raise ValueError("bad")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Identity(), Block())

    def forward(self, x):
        return self.blocks(x)


class Block(nn.Module):
    def forward(self, features, scale=1):
        features = features.flatten()
        return features @ torch.ones(5)


def test_healthy_run_has_no_failure():
    assert failure_section.capture(scene_of()).data is None


def test_line_is_the_innermost_of_the_users_code():
    data, text = capture(
        script_error("""
            import json
            def load(text):
                return json.loads(text)
            load("{")
        """)
    )
    place = [data[key] for key in ("kind", "type", "file", "line", "function")]
    assert place == ["exception", "JSONDecodeError", "train.py", 3, "load"]
    assert [frame["user"] for frame in frames(data)][:3] == [True, True, False]
    assert frames(data)[1]["context"]["lines"][2] == "    return json.loads(text)"
    assert text.startswith("Traceback (most recent call last):")


def test_syntax_error_is_located_in_the_file_that_has_it(monkeypatch):
    broken = write("broken.py", "x = 1\ndef f(:\n")
    data, _ = capture(caught(import_file, broken, monkeypatch))
    assert (data["file"], data["line"]) == ("broken.py", 2)
    assert frames(data)[-1]["context"]["lines"] == ["x = 1", "def f(:"]


def test_syntax_error_in_parsed_text_is_located_at_the_call():
    data, _ = capture(script_error("import ast\n\nast.parse('(')"))
    assert (data["file"], data["line"]) == ("train.py", 3)


@pytest.mark.parametrize(("argument", "code"), [("3", 3), ("'no data'", 1), ("", 0)])
def test_exit_has_its_own_kind(argument, code):
    data, _ = capture(script_error(f"import sys\nsys.exit({argument})"))
    assert [data[key] for key in ("kind", "type", "exit_code")] == ["exit", "SystemExit", code]


def test_users_own_exit_in_a_handler_stays_an_exit():
    error = script_error("try:\n    1 / 0\nexcept Exception:\n    raise SystemExit(1)")
    assert failure_section.original_error(error) is error


def test_error_behind_hydras_exit_is_found(monkeypatch):
    from hydra._internal.utils import run_and_report

    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    error = caught(run_and_report, lambda: fail_holding(1))
    assert isinstance(error, SystemExit)
    assert isinstance(failure_section.original_error(error), ValueError)


@pytest.mark.parametrize(
    ("clause", "links"), [(" from error", ["cause"]), ("", ["context"]), (" from None", [])]
)
def test_chain_is_linked_as_python_prints_it(clause, links):
    source = f"try:\n    1 / 0\nexcept Exception as error:\n    raise KeyError(1){clause}"
    data, text = capture(script_error(source))
    assert [link for link in ("cause", "context") if data["exception"][link]] == links
    assert ("ZeroDivisionError" in text) == bool(links)


def test_chain_that_loops_ends():
    first, second = ValueError("a"), KeyError("b")
    first.__cause__, second.__cause__ = second, first
    data, _ = capture(first)
    assert data["exception"]["cause"]["cause"] is None


def test_long_chain_keeps_its_first_error():
    error = OSError("first")
    for attempt in range(2000):
        error, earlier = ValueError(attempt), error
        error.__context__ = earlier
    entry = capture(error)[0]["exception"]
    while entry["context"]:
        entry = entry["context"]
    assert entry["message"] == "first"


@needs_groups
def test_group_lists_members_and_notes():
    data, text = capture(
        script_error("""
            errors = [ValueError(number) for number in range(40)]
            errors[0].add_note("while reading shard 7")
            raise ExceptionGroup("several", errors)
        """)
    )
    assert data["exception"]["children"][0]["notes"] == ["while reading shard 7"]
    assert len(data["exception"]["children"]) + data["exception"]["children_omitted"] == 40
    assert "while reading shard 7" in text


def test_module_level_frame_leaves_out_imports_functions_and_classes():
    data, _ = capture(
        script_error("""
            import os
            from typing import Optional
            def helper(): ...
            class Thing: ...
            rate = 0.5
            1 / 0
        """)
    )
    assert local_texts(frames(data)[0]) == {"rate": "0.5"}


def test_thousands_of_locals_keep_those_on_the_failing_line():
    data, _ = capture(script_error("".join(f"v{i} = {i}\n" for i in range(5000)) + "v7 / v0"))
    frame = frames(data)[0]
    assert {"v0", "v7"} <= set(local_texts(frame))
    assert (len(frame["locals"]), frame["locals_omitted"]) == (100, 4900)


def test_recursion_is_folded_between_its_first_and_last_call():
    data, text = capture(script_error("def down(n):\n    return down(n + 1)\ndown(0)"))
    _, first, last = frames(data)
    assert local_texts(first) == {"n": "0"}
    assert int(local_texts(last)["n"]) == first["repeated"] + 1 > 800
    assert len(text) < 2000


def test_mutual_recursion_is_bounded_and_counted():
    data, _ = capture(script_error("def a(): b()\ndef b(): a()\na()"))
    assert len(frames(data)) == 100
    assert sum(frame["omitted"] for frame in frames(data)) > 700


def test_memory_error_is_described():
    data, _ = capture(script_error("size = 2**60\nbytearray(size)"))
    assert (data["type"], data["line"]) == ("MemoryError", 2)


def test_error_that_was_never_raised_is_described():
    data, text = capture(ValueError("made by hand"))
    assert (frames(data), text) == ([], "ValueError: made by hand\n")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("artifacts._scene.inspector.CALL_SECONDS", 0.5)


@pytest.mark.parametrize("how", ["blocks", "spins"])
def test_repr_that_hangs_is_tried_once(how, impatient):
    release, calls = threading.Event(), []

    class Stuck:
        def __repr__(self):
            calls.append(self)
            while not (release.wait() if how == "blocks" else release.is_set()):
                pass
            return "late"

    try:
        data, _ = capture(caught(fail_holding, [Stuck(), Stuck(), 5]))
    finally:
        release.set()
    assert local_texts(frames(data)[0])["value"].endswith("<Stuck: repr timed out>, 5]")
    assert len(calls) == 1


def test_message_that_hangs_still_gives_a_traceback(impatient):
    release = threading.Event()

    class Mute(Exception):
        def __str__(self):
            return str(release.wait())

    def fail():
        raise Mute

    try:
        _, text = capture(caught(fail))
    finally:
        release.set()
    assert text.endswith("    raise Mute\nMute: <exception str() failed>\n")


def test_message_that_raises_is_named():
    data, _ = capture(script_error("class Odd(Exception):\n    __str__ = None\nraise Odd"))
    assert (data["type"], data["message"]) == ("Odd", "<exception str() failed>")


def test_huge_message_is_cut():
    data, text = capture(script_error("raise ValueError('word ' * 10**7)"))
    assert max(len(data["message"]), len(text)) < 25_000


def test_spent_budget_still_gives_the_innermost_locals():
    error = caught(lambda: fail_holding(torch.ones(3)))
    data, _ = capture(error, options=Options(time_budget=0))
    assert local_texts(frames(data)[-1]) == {"value": "Tensor float32[3] cpu"}
    assert "left out" in data["note"]


def test_secret_local_is_removed_from_text_that_is_cut():
    data, _ = capture(
        script_error("""
            url = "x" * 188 + "/" + "ZQJ7" * 5
            settings = {"api_key": "ZQJ7" * 5}
            1 / 0
        """)
    )
    assert "ZQJ7" not in jsonform.dumps(frames(data)[0]["locals"])


def test_context_inside_a_private_key_is_redacted():
    body = "\n".join(f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASC{i:032d}" for i in range(12))
    key = f"-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----"
    data, _ = capture(script_error(f'len("""{key}""")\n1 / 0'))
    assert frames(data)[0]["context"]["lines"][-1] == "1 / 0"
    assert "MIIEvQ" not in jsonform.dumps(data)


def test_our_own_frames_are_left_out():
    data, text = capture(caught(lambda: artifacts.load("nowhere")))
    assert [frame["function"] for frame in frames(data)] == ["<lambda>"]
    assert text.count('  File "') == 1


def test_failing_module_has_its_path_and_its_true_inputs():
    model = Net()
    data, _ = capture(caught(model, torch.ones(2, 3)), models={"model": model})
    assert (data["module"], data["module_type"]) == ("blocks.1", "Block")
    assert [(each["name"], each["shape"]) for each in data["module_inputs"]] == [
        ("features", [2, 3])
    ]
    assert (frames(data)[-1]["module"], frames(data)[-1]["locals"][1]["shape"]) == ("blocks.1", [6])


def test_keyword_inputs_are_named():
    block = Block()
    data, _ = capture(caught(block, torch.ones(2), scale=3), models={"model": block})
    assert [each["name"] for each in data["module_inputs"]] == ["features", "scale"]


def test_forward_called_directly_has_a_path_but_no_inputs():
    model = Net()
    data, _ = capture(caught(model.blocks[1].forward, torch.ones(2)), models={"model": model})
    assert (data["module"], data["module_inputs"]) == ("blocks.1", [])


def test_criterion_has_inputs_but_no_path():
    error = caught(nn.NLLLoss(), torch.ones(2, 3), torch.tensor([0, 9]))
    data, _ = capture(error, models={"model": Net()})
    assert (data["module"], data["module_type"]) == (None, "NLLLoss")
    assert data["module_inputs"][1]["max"] == 9


@pytest.mark.parametrize(("kind", "step"), [(torch.optim.Adam, 3), (torch.optim.SGD, None)])
def test_step_comes_from_an_optimizer_that_counts(kind, step):
    weight = nn.Parameter(torch.ones(1))
    weight.grad = torch.ones(1)
    optimizer = kind([weight], lr=0.1)
    for _ in range(3):
        optimizer.step()
    assert capture(ValueError(), optimizers=[optimizer])[0]["step"] == step


def test_edited_file_is_noted(monkeypatch):
    path = write("edited.py", "def fail():\n    raise ValueError\n")
    module = import_file(path, monkeypatch)
    write(path, "import os\n\ndef fail():\n    pass\n")
    data, _ = capture(caught(module.fail))
    assert frames(data)[0]["changed_since_import"]
    assert "edited.py" in data["note"]


def test_the_raising_thread_is_named_only_where_it_is_known():
    found = {}
    elsewhere = caught(fail_holding, 1)

    def work():
        try:
            fail_holding(1)
        except ValueError as error:
            found["own"], found["other"] = capture(error)[0], capture(elsewhere)[0]

    thread = threading.Thread(target=work, name="loader")
    thread.start()
    thread.join()

    assert found["own"]["thread"] == "loader"
    assert "thread" not in found["other"] and "thread" not in capture(elsewhere)[0]
