"""What a reader who has only report.md learns from it."""

import subprocess
import traceback

import pytest
from markdown_it import MarkdownIt
from support import FIXTURES, write
from support.forks import without_torch
from support.projects import git, install, make_repository
from support.ranks import simulate_crash
from support.report_bundles import (
    error,
    frame,
    full_bundle,
    full_contents,
    make_bundle,
    step,
    traced_contents,
    with_text_everywhere,
)
from support.runs import only_bundle

from artifacts._report.markdown import render_markdown
from artifacts._storage.reader import BundleReader

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SITE = "/env/lib/python3.12/site-packages"
CHANGE = "diff --git a/{0} b/{0}\n--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-old\n+{1}\n"


def report(**sections):
    return render_markdown(make_bundle(**{"failure": None, **sections}))


def fenced(text, language):
    return [token.content for token in PARSER.parse(text) if token.info == language]


def printed(*files):
    return "".join(f'  File "{file}", line 1, in f\n    call()\n' for file in files)


def imported(name, use, *modules):
    return {"name": name, "version": "1.0", "use": use, "modules": modules or [name]}


def packages(*entries):
    installed = [{"name": entry["name"], "version": entry["version"]} for entry in entries]
    return {"packages": installed, "imported": list(entries)}


def versions_line(text):
    return next(line for line in text.split("\n") if line.startswith("**Versions:**"))


def inputs():
    """Sections with every kind of thing that a run was given."""
    files = [
        {"path": "conf/big.yaml", "kind": "config", "copy": "files/conf/big.yaml", "size": 9},
        {"path": "conf/base.yaml", "kind": "config", "copy": "files/conf/base.yaml"},
        {"path": "rows.csv", "size": 2000},
        {"path": "cache.bin", "written": True},
        {"path": ".env", "kind": "credentials"},
    ]
    hub = [{"id": "org/tiny", "revision": "f00d"}]
    changed = [{"key": "lr", "value": "1e-3", "default": "0.1"}, {"key": "n", "value": 2}]
    return {
        "environment": {"python": "3.12.1", "command": ["train.py", "model=big"]},
        "config": {"config": {}, "sources": [{"name": "args", "changed": changed}]},
        "files_read": {"files": files, "folders": [{"path": "images", "reads": 5000}], "hub": hub},
        "pins": {"pins": [{"name": "torch", "specifier": "<2", "file": "setup.py"}]},
        "files": {"files/conf/big.yaml": "width: 9\n", "files/conf/base.yaml": "depth: 3\n"},
    }


def test_a_real_failure_in_a_library_that_has_no_frame(tmp_path):
    script = "import sys\nsys.path.append('../site-packages')\nfrom words import gone\n"
    root = make_repository("project", {"train.py": script, "requirements.txt": "py-words<3\n"})
    write(install(tmp_path / "site-packages", "py-words", "3.1") / "top_level.txt", "words\n")
    write("site-packages/words.py", "")
    write(root / "train.py", f"{script}# edited\n")

    without_torch.cli("run", "train.py", "--name", "two words", cwd=root)

    text = only_bundle(root / ".artifacts").read_text("report.md")
    assert "**Versions:** py-words 3.1 (but `requirements.txt` asks for `<3`)" in text[:2000]
    assert fenced(text, "sh") == ["python train.py --name 'two words'\n"]
    assert f"`{git('rev-parse', 'HEAD', cwd=root)}`" in text
    assert "with uncommitted changes to `train.py`" in text
    assert "+# edited" in fenced(text, "diff")[0]
    assert text.count("Traceback (most recent call last)") == 1


@pytest.mark.parametrize("filler", ["word ", "\x01", "<", "`", "line\n"])
def test_the_first_2000_characters_hold_the_error_cause_origin_and_versions(filler):
    long = filler * 3000
    changes = traced_contents()
    changes["failure"] |= {"note": long, "message": long, "function": long}
    changes["failure"]["first"] |= {"message": f"no width {long}"}
    changes["findings"][0] |= {"summary": f"Too few rows. {long}", "evidence": [long] * 10}
    changes["findings"][0] |= {"trail": [step(long, 1, long, long, long)] * 40}
    many = [imported(f"library{number}", "traceback") for number in range(100)]
    environment = {"python": "3.12.1", "torch": "2.13.0", "command": [long]}

    text = render_markdown(
        full_bundle(**changes, packages=packages(*many), environment=environment)
    )

    wanted = ["KeyError", "no width", "Too few rows.", "**Origin:** `conf/run.yaml:2`"]
    wanted += ["library0 1.0, torch 2.13.0, Python 3.12.1"]
    assert [phrase for phrase in wanted if phrase not in text[:2000]] == []
    assert text.count("Too few rows.") == 2
    assert "library99 1.0" in text


def test_so_do_those_of_a_run_of_many_ranks():
    files = {"traceback.txt": printed("train.py")}
    simulate_crash(37, world_size=64, message="bad batch " * 900, files=files)

    text = without_torch.cli("show", "--markdown").stdout

    wanted = ["Rank 37 failed first", "RuntimeError on rank 37", "bad batch", "torch 2.13.0"]
    assert [phrase for phrase in wanted if phrase not in text[:2000]] == []
    assert "ranks 0-36, 38-63 (consequence)" in text
    assert "Traceback of rank 0" in text and len(fenced(text, "pytb")) == 2


def test_versions_begin_with_the_library_that_raised_and_name_unmet_pins():
    frames = [frame(f"site-packages/{name}/a.py", user=False) for name in ("hydra", "yaml")]
    entries = [imported("hydra-core", "traceback", "hydra"), imported("idle", "unused")]
    entries += [imported("PyYAML", "traceback", "yaml"), imported("mine", "code")]
    entries += [imported("deep", "dependency"), imported("deeper", "dependency")]
    asked = {"hydra-core": ">=1", "deeper": "==2", "python": "<3.9"}
    pins = [{"name": name, "specifier": wanted, "file": "a.txt"} for name, wanted in asked.items()]

    text = report(
        failure={"exception": error(frames=frames)},
        packages=packages(*entries),
        pins={"pins": pins},
        environment={"python": "3.12.1"},
    )

    assert versions_line(text) == (
        "**Versions:** PyYAML 1.0, Python 3.12.1 (but `a.txt` asks for `<3.9`), hydra-core 1.0"
        " (`a.txt` asks for `>=1`), deeper 1.0 (but `a.txt` asks for `==2`), mine 1.0"
    )


def test_an_older_bundle_names_the_libraries_of_its_frames():
    frames = [frame("site-packages/yaml/parser.py", user=False)]
    installed = [{"name": "PyYAML", "version": "6.0"}, {"name": "idle", "version": "1"}]

    text = report(failure={"exception": error(frames=frames)}, packages={"packages": installed})

    assert versions_line(text) == "**Versions:** PyYAML 6.0"


def test_a_bundle_of_format_1_gets_all_that_it_has_and_no_noise():
    reader = BundleReader.open(FIXTURES / "format-1/bundle.zip")

    text = render_markdown(reader)

    assert versions_line(text[:2000]) == "**Versions:** torch 2.13.0+cpu, Python 3.11.7"
    assert fenced(text, "sh") == ["python train.py\n"]
    assert 'File "train.py", line 22' in text
    for noise in ("Vulnerability", "avx2", "Could not collect", "_call_impl"):
        assert noise in reader.read_text("report.md")
        assert noise not in text
    assert "AMD EPYC" in text


@pytest.mark.parametrize(
    ("environment", "typed"),
    [
        ({"command": ["-m", "pkg.cli", "a b"]}, "python -m pkg.cli 'a b'"),
        ({"command": ["/env/bin/pytest", "-x"], "executable": "/env/bin/python"}, "pytest -x"),
        (
            {
                "command": ["a.py"],
                "variables": {"TORCHELASTIC_RUN_ID": "", "LOCAL_WORLD_SIZE": 8, "WORLD_SIZE": 16},
            },
            "torchrun --nnodes=2 --nproc-per-node=8 a.py",
        ),
        ({"command": ["-m", "ipykernel_launcher", "-f", "kernel.json"]}, None),
        ({"command": []}, None),
    ],
)
def test_the_command_is_what_a_user_would_type(environment, typed):
    assert fenced(report(environment=environment), "sh") == ([f"{typed}\n"] if typed else [])


def test_a_shell_gives_the_command_its_words_back():
    words = ["~/my data", "--out=~/runs", "~key", "~/typed", "$(touch made)", "it's", "~"]
    text = report(
        environment={"command": ["a.py", *words]},
        start={"typed_with_tilde": ["~/typed"]},
        lock={"project_root": "/p", "cwd": "/p/sub folder"},
    )
    write("sub folder/a.py", "")

    script = 'python() { basename "$PWD"; printf "%s\\n" "$@"; }\n' + fenced(text, "sh")[0]
    heard = subprocess.check_output(["sh", "-c", script], env={"HOME": "/h"}, text=True)

    expected = ["sub folder", "a.py", "/h/my data", "--out=/h/runs", *words[2:-1], "/h"]
    assert heard.splitlines() == expected


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({}, "`abc`, with no uncommitted changes"),
        ({"is_dirty": True, "note": "slow"}, "`abc`; its changes are not known: slow"),
        (
            {"is_dirty": True, "untracked": ["a.py", "b.py"]},
            "used `a.py`, which git does not track",
        ),
    ],
)
def test_the_commit_says_what_is_known_of_the_tree(state, words):
    assert words in report(git={"commit": "abc", **state}, source={"files": [{"path": "a.py"}]})


def test_the_patch_is_shown_without_data_and_never_in_part():
    patch = CHANGE.format("train.py", "width = 2") + CHANGE.format("rows.csv", "Ada,1815")

    assert "width = 2" in report(files={"git.patch": patch})
    assert "Ada" not in report(files={"git.patch": patch})
    assert "diff" not in report(files={"git.patch": CHANGE.format("train.py", "x" * 7000)})


def test_changed_settings_inputs_and_the_config_that_the_command_names():
    text = report(**inputs())

    assert '- `lr` = `"1e-3"` (default `0.1`)\n- `n` = `2`\n' in text
    assert "**Hub model:** `org/tiny` at revision `f00d`" in text
    assert "`images` (5,000 reads below it), `rows.csv` (2 kB), `conf/big.yaml` (9 B) and" in text
    assert fenced(text, "yaml") == ["width: 9\n"]
    assert "cache.bin" not in text and ".env" not in text


def test_text_in_the_runs_inputs_stays_text():
    markup = "\n```\n# a </details><img src=x> @someone #12 ![a](b) **c** `@d` ` <!-- \\"
    changes = inputs() | {"files": full_contents()["files"]}
    changes["git"] = {"commit": "a", "commit_date": "b", "changed": ["c"], "note": "d"}
    origin = {"name": "torch", "version": "2.1", "origin": "git+https://a.org/a"}
    changes["packages"] = {"packages": [origin]}

    plain = PARSER.parse(render_markdown(full_bundle(**changes)))
    marked = PARSER.parse(render_markdown(with_text_everywhere(markup, **changes)))

    inline = [child for token in marked for child in token.children or ()]
    assert [token.type for token in marked] == [token.type for token in plain]
    assert {one.type for one in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not [one.content for one in inline if one.type == "text" and "@" in one.content]


def test_library_frames_fold_but_for_the_last_of_each_below_the_users():
    text = printed(
        *("<frozen runpy>", "/p/train.py", f"{SITE}/fit/train.py", f"{SITE}/torch/a.py"),
        *("/p/model.py", f"{SITE}/fit/a.py", f"{SITE}/fit/b.py", f"{SITE}/torch/a.py"),
        *(f"{SITE}/torch/b.py", "/usr/lib/python3.12/json/decoder.py"),
    )
    users = [frame("train.py"), frame("model.py")]
    reader = make_bundle(failure={"exception": error(frames=users)}, files={"traceback.txt": text})

    assert fenced(render_markdown(reader), "pytb") == [
        "  [1 frame in runpy]\n"
        + printed("train.py")
        + "  [2 frames in fit and torch]\n"
        + printed("model.py")
        + "  [1 frame in fit]\n"
        + printed("site-packages/fit/b.py")
        + "  [1 frame in torch]\n"
        + printed("site-packages/torch/b.py", "/usr/lib/python3.12/json/decoder.py")
    ]


@pytest.mark.parametrize("prefix", ["", "    | ", "[rank3]: "])
def test_folding_keeps_pythons_other_lines(prefix):
    space = {}
    exec(compile("def f(g):\n    return g()", f"{SITE}/lib/a.py", "exec"), space)
    try:
        space["f"](lambda: space["f"](lambda: {}["key"]))
    except KeyError:
        lines = [prefix + line for line in traceback.format_exc().splitlines()]

    expected = [f"{prefix}  [1 frame in lib]" if SITE in line else line for line in lines]
    text = report(failure={}, files={"traceback.txt": "\n".join(lines)})
    assert fenced(text, "pytb")[0].splitlines() == expected


def test_a_package_outside_site_packages_is_named_too():
    frames = [frame("deps/tables/a.py", user=False), frame("train.py")]

    text = report(
        failure={"exception": error(frames=frames)},
        packages=packages(imported("py-tables", "traceback", "tables")),
        files={"traceback.txt": printed("/p/deps/tables/a.py", "/p/train.py")},
    )

    assert "[1 frame in tables]" in text
    assert versions_line(text) == "**Versions:** py-tables 1.0"


def test_a_long_message_does_not_push_out_the_frames():
    text = printed("train.py") + "ValueError: " + "x" * 100_000

    shown = fenced(report(failure={}, files={"traceback.txt": text}), "pytb")[0]

    assert shown.startswith(printed("train.py") + "ValueError: xxx")
    assert len(shown) < 5000


def test_a_death_quotes_the_last_output_and_folds_idle_threads():
    idle = {"frames": [frame("site-packages/tqdm/a.py", user=False)]}
    stacks = f"Thread 1:\n{printed('site-packages/tqdm/a.py')}\nThread 2:\n{printed('train.py')}"
    bars = "".join(f"{n}%|##| {n}/100 [9it/s]\n" for n in range(60))
    output = f"start\n{bars}same\nsame\n10%\r\x1b[31mbad_alloc\x1b[0m\n"

    text = report(
        failure={"kind": "signal", "type": "SIGABRT", "stacks": [idle]},
        packages={"packages": [{"name": "tqdm", "version": "4"}]},
        files={"traceback.txt": stacks, "output.log": output},
    )

    assert "The last line of output is `bad_alloc`." in text[:2000]
    assert fenced(text, "text") == ["start\n59%|##| 59/100 [9it/s]\nsame\nbad_alloc\n"]
    assert "Thread 1:\n  [1 frame in tqdm]\n" in text
    assert "tqdm 4" not in text


def test_escape_codes_are_dropped_from_what_was_meant_for_a_terminal():
    bold = "\x1b[1mbold\x1b[0m"
    cause = {"severity": "cause", "summary": bold, "evidence": [f"`{bold}`"]}

    text = report(failure={"message": bold}, findings=[cause], files={"traceback.txt": bold})

    assert text.count("bold") == 4
    assert "[1m" not in text


def test_the_loss_is_given_up_to_the_first_bad_step():
    steps = {**full_contents()["steps"], "first_bad": {"step": 4}}

    text = report(steps=steps)

    assert "**Loss:** 2.3 at step 0, 9 at step 2, 4000 at step 3, Inf at step 4\n" in text


def test_a_run_that_only_missed_a_target_says_so():
    text = report(metrics=full_contents()["metrics"])

    assert "**Target missed:** `accuracy` is 0.5 (at least 0.9)" in text


def test_hydras_overrides_are_shown_as_typed():
    changed = [{"key": "heads", "value": "5"}, {"key": "dropout", "value": None}]

    text = report(config={"sources": [{"kind": "hydra", "changed": changed}]})

    assert "- `heads` = `5`\n- `dropout` is removed\n" in text
