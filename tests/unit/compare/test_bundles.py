import math
import subprocess
from pathlib import Path

import pytest
from support.report_bundles import TRAIN, error, frame, full_contents, make_bundle, parameter

from artifacts._compare.bundles import compare

ENVIRONMENT = {**full_contents()["environment"], "cwd": "/mine", "threads": {"intra_op": 1}}


def diff(a, b):
    base = {"failure": None, "environment": ENVIRONMENT}
    return compare(make_bundle(**{**base, **a}), make_bundle(**{**base, **b}))


def names(a, b):
    return [change.name for change in diff(a, b).changes]


def config(**settings):
    return {"config": {"config": settings}}


def environment(**fields):
    return {"environment": {**ENVIRONMENT, **fields}}


def arguments(line):
    return environment(command=["train.py", *line.split()])


def source(**texts):
    files = [{"path": f"{name}.py", "stored": f"source/{name}.py"} for name in texts]
    stored = {f"source/{name}.py": text for name, text in texts.items()}
    return {"source": {"files": files}, "files": stored}


def packages(**versions):
    return {"packages": {"packages": [{"name": n, "version": v} for n, v in versions.items()]}}


def tensors(*rows, optimizers=({"type": "SGD"},), added=()):
    return {"parameters": {"parameters": rows, "optimizers": optimizers, "added": added}}


def test_a_bundle_does_not_differ_from_its_twin():
    result = diff(full_contents(), full_contents())

    assert not result
    assert result.to_dict()["differs"] is False


def test_config_changes_have_dotted_keys_and_tell_absent_from_null():
    a = config(layers=[{"width": 1}], old=1, same=math.nan)
    b = config(layers=[{"width": 2}], new=None, same=math.nan)

    changes = diff(a, b).to_dict()["changes"]

    assert [(c["name"], c["kind"]) for c in changes] == [
        ("layers.0.width", "changed"),
        ("old", "removed"),
        ("new", "added"),
    ]


def test_a_number_that_became_text_is_told_apart():
    assert 'lr: 0.001 -> "0.001"' in str(diff(config(lr=0.001), config(lr="0.001")))


def test_names_of_runs_and_outputs_are_set_aside_in_a_note():
    def settings(n):
        return config(output_dir=f"out/{n}", wandb={"runId": n}, output_size=n, data_dir=f"d{n}")

    result = diff(settings(1), settings(2))

    assert [change.name for change in result.changes] == ["output_size", "data_dir"]
    assert any("output_dir, wandb.runId" in note for note in result.notes)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"cpu": "Xeon @ 2.20GHz"}, {"cpu": "Xeon @ 2.30GHz"}),
        ({"executable": "/a/python"}, {"executable": "/b/python", "cwd": "/yours"}),
        ({"memory": {"total": 1000, "available": 1}}, {"memory": {"total": 1001, "available": 9}}),
        ({"devices": [{"name": "T4", "allocated": 1}]}, {"devices": [{"name": "T4"}]}),
        ({"variables": {"SLURM_JOB_ID": "1", "RANK": "0"}}, {"variables": {"PYTHONPATH": "a"}}),
        (
            {"variables": {"CUDA_VISIBLE_DEVICES": "0"}},
            {"variables": {"CUDA_VISIBLE_DEVICES": "3"}},
        ),
        ({"command": ["train.py"]}, {"command": ["/bin/python3", "-u", "/mine/train.py"]}),
        ({"command": ["train.py", "--out", "r/a"]}, {"command": ["train.py", "--out=r/b"]}),
        ({"command": ["t.py", "--a=1", "--b=2"]}, {"command": ["t.py", "--b", "2", "--a", "1"]}),
        ({"devices": [{"name": "T4"}]}, {"flags": {}, "threads": {}, "devices": []}),
    ],
)
def test_noise_in_the_environment_is_left_out(a, b):
    assert names(environment(**a), environment(**b)) == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"python": "3.13.0"}, "python"),
        ({"devices": [{"name": "T4"}]}, "devices"),
        ({"flags": {"cudnn.benchmark": True}}, "cudnn.benchmark"),
        ({"threads": {"intra_op": 8}}, "threads.intra_op"),
        ({"threads": {"intra_op": 8}, "variables": {"OMP_NUM_THREADS": "8"}}, "OMP_NUM_THREADS"),
        (
            {"variables": {"OMP_NUM_THREADS": "1", "CUDA_LAUNCH_BLOCKING": "1"}},
            "CUDA_LAUNCH_BLOCKING",
        ),
    ],
)
def test_a_real_change_in_the_environment_is_shown_once(fields, expected):
    assert names({}, environment(**fields)) == [expected]


def test_one_setting_under_several_flags_is_shown_once():
    a = environment(flags={"matmul_allow_tf32": False, "float32_matmul_precision": "highest"})
    b = environment(flags={"matmul_allow_tf32": True, "float32_matmul_precision": "high"})

    assert names(a, b) == ["float32_matmul_precision"]


def test_a_new_torch_is_shown_once_and_before_other_packages():
    a = packages(Absl_Py="1", torch="2.13.0", same_name="1")
    b = packages(**{"absl-py": "2", "torch": "2.14.0", "Same.Name": "1"})

    assert names(a, b | environment(torch="2.14.0", cuda="13.0")) == ["torch", "absl-py"]


def test_a_package_from_another_commit_differs():
    def at(commit):
        return {"packages": {"packages": [{"name": "a", "origin": f"git+file:///a@{commit * 40}"}]}}

    assert names(at("a"), at("b")) == ["a"]


def test_only_arguments_that_the_config_does_not_explain_are_shown():
    a = config(optim={"lr": 0.1}) | arguments("--epochs 3")
    b = config(optim={"lr": 0.001}) | arguments("--epochs 3 --lr 1e-3 --amp")

    setting, rest = diff(a, b).changes

    assert (setting.name, rest.name, rest.b) == ("optim.lr", "--amp", True)


def test_the_config_files_name_is_not_a_change_of_its_own():
    a = config(lr=1) | arguments("--config good.yaml")
    b = config(lr=2) | arguments("--config bad.yaml")

    assert names(a, b) == ["lr"]


def test_a_seed_is_shown_unless_a_setting_explains_it():
    def seeded(seed):
        return {"rng": {"seed": seed}} | environment(variables={"PYTHONHASHSEED": str(seed)})

    assert [change.section for change in diff(seeded(1), seeded(2)).changes] == ["seed"]
    assert names(seeded(1) | config(base_seed=1), seeded(2) | config(base_seed=2)) == ["base_seed"]


@pytest.mark.parametrize("edits", [[0], [3000, 3020], [5999], range(0, 6000, 2)])
def test_the_patch_turns_one_file_into_the_other(edits):
    before = [f"x{n} = {n}\n" for n in range(6000)]
    after = [f"# edited\n{line}" if n in edits else line for n, line in enumerate(before)]
    (change,) = diff(source(train="".join(before)), source(train="".join(after))).changes

    Path("train.py").write_text("".join(before))
    subprocess.run(["git", "apply", "-"], input=change.patch, text=True, check=True)

    assert Path("train.py").read_text() == "".join(after)


def test_line_endings_are_not_a_change():
    assert names(source(train=TRAIN), source(train=TRAIN.replace("\n", "\r\n"))) == []


def test_scripts_of_different_names_are_compared_with_each_other():
    a = source(good="a = 1\n") | environment(command=["good.py"])
    b = source(bad="a = 2\n") | environment(command=["python", "-m", "bad"])

    (change,) = diff(a, b).changes

    assert change.patch == "--- a/good.py\n+++ b/bad.py\n@@ -1 +1 @@\n-a = 1\n+a = 2\n"


def test_a_file_that_one_run_never_reached_is_only_a_note():
    result = diff(source(train=TRAIN, plots="x = 1\n"), source(train=TRAIN))

    assert not result
    assert "Only A imported plots.py." in result.notes


def test_a_file_that_an_edit_brings_in_is_shown():
    result = diff(source(train=TRAIN), source(train=f"import patches\n{TRAIN}", patches="x = 1\n"))

    assert [(c.name, c.kind) for c in result.changes] == [
        ("train.py", "changed"),
        ("patches.py", "added"),
    ]


def test_source_that_was_added_as_text_is_compared():
    def added(text):
        return {"source": {"added": [{"name": "text"}]}, "files": {"function.txt": text}}

    assert names(added("a = 1"), added("a = 2")) == ["function.txt"]


def test_the_commit_is_shown_only_where_no_edit_is():
    a = source(train="a = 1\n") | {"git": {"commit": "aaa"}}
    b = {"git": {"commit": "bbb"}}

    assert names(a, b | source(train="a = 1\n")) == ["commit"]
    assert names(a, b | source(train="a = 2\n")) == ["train.py"]


def test_tensors_whose_status_changed_alike_make_one_change():
    a = tensors(parameter("w"), parameter("b"), parameter("c"))
    b = tensors(parameter("w", "frozen"), parameter("b", "frozen"), parameter("c"))

    (change,) = diff(a, b).changes

    assert (change.a, change.b, change.tensors) == ("trainable", "frozen", ("w", "b"))


def test_statuses_that_tell_how_far_the_run_got_are_left_out():
    early = parameter("w", "trainable", "no-gradient", "all-zero", "lazy", shape=None)
    late = parameter("w", "trainable", "not-in-optimizer", mean=0.3)

    assert names(tensors(early, optimizers=[]), tensors(late)) == []


def test_statuses_that_were_added_are_compared():
    a, b = (tensors(added=[{"name": "x", "status": s}]) for s in ("clear", "encrypted"))

    assert names(a, b) == ["added status of x"]


def test_a_new_shape_is_shown_only_where_no_edit_explains_it():
    a, b = tensors(parameter("w")), tensors(parameter("w", shape=[24, 128]))

    assert names(a, b) == ["shape of w"]
    assert names(a | config(width=48), b | config(width=24)) == ["width"]


def test_a_section_that_one_bundle_lacks_is_a_note_and_no_difference():
    result = diff(config(lr=1), {})

    assert not result
    assert "Not compared: config (B: not captured)." in result.notes


def test_changes_that_the_failure_points_at_come_first():
    library = frame("site-packages/timm/layers.py", user=False)
    failure = {"message": "index 12 is out of range for 10", "file": "train.py", "line": 7}
    failure["exception"] = error(frames=[frame(), library])
    a = config(epochs=3, classes=20) | packages(absl="1", timm="1") | source(train=TRAIN)
    b = config(epochs=4, classes=10) | packages(absl="2", timm="2")
    b |= source(train=TRAIN.replace("32", "64")) | {"failure": failure}

    expected = ["train.py", "classes", "timm", "epochs", "absl"]
    assert names(a, b) == names(b, a) == expected


def test_changed_arguments_are_listed_one_by_one():
    a = arguments("a.csv --lr 0.1 --amp --out 10 size=3")
    b = arguments("b.csv --lr=0.2 --out 5 +size=4 --tag x --tag y")

    assert [(c["name"], c["a"], c["b"]) for c in diff(a, b).to_dict()["changes"]] == [
        ("argument 1", "a.csv", "b.csv"),
        ("--lr", "0.1", "0.2"),
        ("--amp", True, None),
        ("--out", "10", "5"),
        ("size", "3", "4"),
        ("--tag", None, ["x", "y"]),
    ]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (config(heads=1), config(heads=2), ["heads", "seed"]),
        (config(data_seed=7), config(data_seed=8), ["data_seed", "seed"]),
        (source(train="# seed\n"), source(train="# a seed\n"), ["train.py", "seed"]),
        (source(train="seed(1)\n"), source(train="seed(2)\n"), ["train.py"]),
        (
            config(heads=1) | arguments("--seed 1"),
            config(heads=2) | arguments("--seed 2"),
            ["heads", "--seed"],
        ),
    ],
)
def test_a_changed_seed_is_never_hidden(a, b, expected):
    assert names(a | {"rng": {"seed": 1}}, b | {"rng": {"seed": 2}}) == expected


def sources(**parts):
    listed = [{"name": name, "kind": "file"} for name in parts]
    return {"config": {"config": parts if listed[1:] else parts["run"], "sources": listed}}


def read(**fields):
    return {"files_read": {"files": [{"path": "train.bin", "size": 10**10, **fields}]}}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (config(lr=1), {}),
        (sources(run={"lr": 1}, later={"beams": 4}), sources(run={"lr": 1})),
        (read(), read()),
        (read(sha256="ab"), {}),
    ],
)
def test_no_differences_is_not_said_of_what_could_not_be_compared(a, b):
    result = diff(a, b)

    assert not result and not result.to_dict()["complete"]
    assert "No differences" not in str(result) and "Not compared" in str(result)
