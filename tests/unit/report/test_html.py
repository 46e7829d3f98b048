import copy
import re
from html import unescape

import pytest
from support.report_bundles import (
    error,
    frame,
    full_bundle,
    full_contents,
    healthy_contents,
    make_bundle,
    parameter,
    read_contents,
    spoiled_contents,
)

from artifacts._cli.main import main
from artifacts._compare.bundles import compare
from artifacts._report.diff_page import render_diff
from artifacts._report.html import render_html
from artifacts._report.listings import highlight


def section(html, name):
    return re.search(rf'<section id="{name}".*?</section>', html, re.DOTALL)[0]


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def failing(**fields):
    return render_html(full_bundle(failure={**full_contents()["failure"], **fields}))


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    return render_html(full_bundle(directory=tmp_path_factory.mktemp("full"), rank=3))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("summary", "step 6 rank 3 replay: reproduced holds tensor values RuntimeError"),
        ("summary", "fc1 got 76 features and expects 128. This batch has 19 rows. What to do Use"),
        ("summary", "Failed inside fc1 (Linear), called with x float32[32, 76]"),
        ("summary", "Warning never-trains fc2 never trains."),
        ("traceback", "while training"),
        ("traceback", "Caused by KeyError"),
        ("traceback", "2 library frames"),
        ("training", "first bad step: 4"),
        ("training", "Memory (RSS, MB)"),
        ("metrics", "accuracy0.5at least 0.9failed"),
        ("metrics", "lightning.batch_idx7"),
        ("parameters", "xencrypted"),
        ("parameters", "lr=0.1"),
        ("graphs", "aten.addmm"),
        ("graphs", "fx not available control flow on data"),
        ("source", "len unavailable it is built in"),
        ("replay", "python replay/repro.py"),
        ("replay", "torch.ones(32, 76) @"),
        ("replay", "artifacts restore BUNDLE DIR"),
        ("config", "optim.lr0.1"),
        ("environment", "PyTorch version: 2.13.0"),
        ("git", "-old +new"),
        ("output", "epoch 1 100%"),
        ("files", "big.bin not stored too large"),
    ],
)
def test_each_section_shows_its_facts(html, name, expected):
    assert expected in text_of(section(html, name))


def test_the_policy_allows_only_the_pages_own_style_and_script(html):
    policy = re.search(r'Content-Security-Policy" content="([^"]*)"', html)[1]

    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_a_failure_without_a_cause_says_so():
    html = render_html(full_bundle(findings=full_contents()["findings"][1:]))

    assert "Cause unknown" in html


def test_a_diagnosis_that_never_ran_is_not_said_to_have_found_nothing():
    html = render_html(make_bundle(failure={"type": "E"}, complete=False))

    assert "no findings (not captured before the export stopped)" in html


def test_locals_are_bounded_but_the_failing_frame_keeps_its_own():
    many = [{"name": f"v{n}", "text": "x" * 200} for n in range(100)]
    frames = [frame(line=1, locals=many)] * 99 + [frame(locals=[{"name": "culprit"}])]

    shown = section(failing(exception=error(frames=frames)), "traceback")

    assert "culprit" in shown
    assert len(shown) < 1_000_000


def test_a_healthy_run_claims_no_failure_and_no_unknown_cause():
    summary = text_of(section(render_html(make_bundle(failure=None)), "summary"))

    assert summary == "No failure"


def test_a_bundle_cut_short_does_not_pass_for_healthy():
    summary = text_of(section(render_html(make_bundle(complete=False)), "summary"))

    assert summary.startswith("incomplete Failure unknown")


def test_the_members_of_a_group_and_their_contexts_are_shown():
    members = [error("OSError", "disk", context=error("KeyError", "inner")), error("ValueError")]
    group = error("ExceptionGroup", children=members, children_omitted=1)

    shown = text_of(section(failing(exception=group), "traceback"))

    assert "Error 1 of 3 in this group OSError disk" in shown
    assert "Raised while handling KeyError inner" in shown


def test_a_hang_shows_every_thread_with_the_current_one_first():
    stacks = [
        {"thread": "loader", "current": False, "frames": [frame("queue.py", user=False)]},
        {"thread": "main", "current": True, "frames": [frame()]},
    ]
    html = failing(kind="hang", exception=None, stacks=stacks)

    assert re.search("main current.*loader", text_of(section(html, "traceback")))
    assert "self.fc1(" in text_of(section(html, "summary"))


def test_a_deep_traceback_keeps_both_ends():
    frames = [frame(function=f"call{n}") for n in range(3000)]

    shown = section(failing(exception=error(frames=frames)), "traceback")

    assert "call0<" in shown
    assert "call2999<" in shown
    assert len(shown) < 200_000


def test_an_omitted_file_is_marked_and_not_linked():
    reader = full_bundle()
    manifest = copy.deepcopy(reader.manifest)
    manifest["files"]["replay/tensors.safetensors"]["omitted"] = True

    html = render_html(reader.with_manifest(manifest))

    assert "tensors.safetensors 16 B omitted" in text_of(section(html, "files"))
    assert 'href="./replay/tensors' not in html
    assert "holds tensor values" not in html
    assert "python replay/repro.py" not in html


def test_a_file_name_becomes_a_relative_link():
    html = render_html(make_bundle(files={"attachments/a#b?c%d e.txt": "text"}))

    assert 'href="./attachments/a%23b%3Fc%25d%20e.txt"' in html


def test_what_was_redacted_is_listed():
    reader = make_bundle(config={"config": {"api_key": "correct-horse-battery"}})

    html = render_html(reader)

    assert "correct-horse" not in html
    assert reader.manifest["redactions"][0]["kind"] in text_of(section(html, "export"))


def test_a_failed_section_gives_its_reason():
    reader = make_bundle()
    failed = {"status": "failed", "reason": "OSError: gone", "seconds": 0.0}
    reader.manifest["sections"]["source"] = failed

    assert "could not be captured: OSError: gone" in section(render_html(reader), "source")


def test_invisible_characters_are_spelled_out():
    assert r"a\u202eb\x00c\x1b" in failing(message="a\u202eb\x00c\x1b")


def test_the_failing_line_of_a_very_long_file_is_shown():
    lines = [f"value_{n} = {n}" for n in range(1, 50_001)]
    failure = {"file": "train.py", "line": 40_000}
    reader = full_bundle(failure=failure, files={"source/train.py": "\n".join(lines)})

    assert 'id="file0-40000">value_40000 = 40000<' in render_html(reader)


def test_a_page_stays_under_five_megabytes_when_everything_is_huge():
    code = "if a < b: print('\"<&>\"', 1)\n" * 3000
    paths = [f"module{n}.py" for n in range(30)]
    graphs = [f"{n}.ops.graph.txt" for n in range(30)]
    files = dict.fromkeys([*paths, *graphs, "output.log", "git.patch"], code)
    reader = full_bundle(
        source={"files": [{"path": path, "stored": path} for path in paths]},
        graphs={"graphs": [{"name": name, "file": name} for name in graphs]},
        parameters={"parameters": [parameter(f"{'block.' * 12}{n}") for n in range(10_000)]},
        files=files,
    )

    html = render_html(reader)

    assert len(html.encode()) < 5_000_000
    assert "did not fit" not in html


def test_a_snippet_that_starts_inside_a_string_is_coloured_as_in_its_file():
    source = 'x = """\nif text\n"""\nraise Error\n'
    context = {"first_line": 2, "lines": source.split("\n")[1:4]}
    failure = {"file": "train.py", "line": 4}
    failure["exception"] = error(frames=[frame(line=4, context=context)])

    html = render_html(full_bundle(failure=failure, files={"source/train.py": source}))

    assert '<b class="s">if text</b>' in section(html, "summary")
    assert '<b class="k">raise</b>' in section(html, "summary")


def test_highlighting_keeps_every_line_and_character():
    code = "\n\ndef f(a):\n\treturn 'x<y' $ \f \\\n'''open\n"

    lines = [unescape(re.sub(r"<[^>]*>", "", line)) for line in highlight(code)]

    assert lines == code.split("\n")


def test_a_second_rendering_highlights_nothing_again():
    reader = full_bundle()
    render_html(reader)
    misses = highlight.cache_info().misses

    render_html(reader)

    assert highlight.cache_info().misses == misses


@pytest.fixture(scope="module")
def with_reads(tmp_path_factory):
    return render_html(full_bundle(directory=tmp_path_factory.mktemp("read"), **read_contents()))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("config", "One parser was not heard."),
        ("config", 'SettingValueDefault lr"1e-3" text, not a number0.1'),
        ("config", 'out.dir"runs/7" not hashed outertrue conf/run.yaml'),
        ("config", "conf/run.yaml loaded from this file rows19 decay0.001"),
        ("read", "conf/run.yaml 2 lines config decay: 0.001 rows: 19"),
        ("read", "data/train.bindata2 MB 9f2c9f2c9f2c not stored"),
        ("read", "larger than 256 KiB"),
        ("read", "data/images1,200,000 more reads"),
        ("read", "org/tinymodel, at revision 5f91d94b"),
    ],
)
def test_a_configs_sources_and_the_files_read_are_shown(with_reads, name, expected):
    assert expected in text_of(section(with_reads, name))


def test_an_absent_or_empty_config_says_so():
    absent, empty = (
        render_html(make_bundle(**given)) for given in ({}, {"config": {"config": {}}})
    )

    assert "There is no config (not captured)." in text_of(section(absent, "config"))
    assert "The config is empty." in text_of(section(empty, "config"))


def test_the_short_requirements_are_linked_only_where_they_exist(html):
    files = {"requirements.txt": "a\nb\n", "requirements-imported.txt": "a\n"}

    shown = section(render_html(full_bundle(files=files)), "environment")

    assert 'href="./requirements-imported.txt"' in shown
    assert "requirements-imported" not in html


def test_no_view_takes_nan_weights_for_healthy(capsys):
    good, bad = full_bundle(**healthy_contents()), full_bundle(**spoiled_contents())
    words = "nded with NaN or Inf in the weights"

    assert f'<h1 class="failed">E{words}' in render_html(bad)
    assert f"<title>E{words}" in render_html(bad)
    for verb in ("list", "show"):
        main([verb, str(bad.path)])
        assert words in capsys.readouterr().out
    data = compare(good, bad).to_dict()
    assert (data["a"]["outcome"], data["b"]["outcome"]) == ("no failure", f"e{words}")
    assert (data["b"]["failed"], data["b"]["non_finite"]) == (False, True)


def test_infinities_in_a_model_that_never_trained_are_no_failure():
    weights = {"parameters": [parameter("transitions", "trainable", "inf", inf=4)]}

    assert '<h1 class="healthy">' in render_html(make_bundle(failure=None, parameters=weights))


def test_the_diff_page_quotes_text_that_looks_like_a_number():
    a, b = (make_bundle(config={"config": {"lr": lr}}) for lr in ("1e-3", "1e-2"))

    assert 'lr "1e-3" "1e-2"' in text_of(section(render_diff(compare(a, b)), "part1"))
