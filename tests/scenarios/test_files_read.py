"""What the run read is listed, and only its small configs and code are stored."""

import hashlib
import os
from pathlib import Path

import pytest
from support import write
from support.forks import with_torch, without_torch
from support.runs import bundles, files_mentioning, only_bundle

import artifacts
from artifacts._host.touched import folder_counts

COMMIT = "0123456789abcdef" * 2 + "01234567"
FILES = {
    "conf/run.yaml": "lr: 0.1\n",
    "conf/tracker.toml": 'api_key = "walnut-harbor-5521"\nproject = "demo"\n'
    '[db]\npw = "walnut-harbor-7"\n',
    "overrides.settings": "width = 5\n",
    "by_path.py": "DEPTH = 2\n",
    "data/train.csv": "name,score\nAda Quillfeather,3\n",
    "data/labels.json": '{"first": "Ada Quillfeather"}',
    "notes.txt": "Ada Quillfeather\n",
    "scans/case-20931.json": '{"patient": "Ada Quillfeather"}',
    "model.ckpt": "Ada Quillfeather",
    "secrets/prod.yaml": "db: Ada Quillfeather\n",
    ".env": "TRACKER_TOKEN=pebble-orchid-9034\n",
    "conf/huge.yaml": "# Ada Quillfeather\n" * 20_000,
    f"hub/models--acme--tiny-bert/snapshots/{COMMIT}/config.json": "{}",
}
SCRIPT = f"""
    import importlib.util, json, os, sys
    for name in {list(FILES)}:
        if name != "by_path.py":
            open(name).read()
    exec(open("overrides.settings").read())
    spec = importlib.util.spec_from_file_location("by_path", "by_path.py")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    json.dump({{"best": 1}}, open("state.json", "w"))
    open("state.json").read()
    open("conf/run.yaml", "w").write("lr: 7\\n")
    try:
        open("absent.yaml")
    except OSError:
        os._exit(3) if sys.argv[1:] else 1 / 0
"""


@pytest.mark.parametrize("arguments", [[], ["hard"]], ids=["exception", "hard-death"])
def test_each_file_is_listed_and_only_configs_and_code_are_stored(arguments):
    for name, text in FILES.items():
        write(name, text)
    without_torch.run(write("train.py", SCRIPT), *arguments)

    bundle = only_bundle()
    listed = {file["path"]: file for file in artifacts.load().to_dict()["files_read"]}
    assert {path: (file["kind"], file["stored"]) for path, file in listed.items()} == {
        "conf/run.yaml": ("config", True),
        "conf/tracker.toml": ("config", True),
        "state.json": ("data", False),
        "overrides.settings": ("code", True),
        "by_path.py": ("code", True),
        "data/train.csv": ("data", False),
        "data/labels.json": ("data", False),
        "notes.txt": ("data", False),
        "scans/case-20931.json": ("data", False),
        "conf/huge.yaml": ("config", False),
        "model.ckpt": ("checkpoint", False),
        "secrets/prod.yaml": ("credentials", False),
        ".env": ("credentials", False),
    }
    for path in FILES.keys() & listed.keys():
        is_secret = path in (".env", "secrets/prod.yaml", "conf/tracker.toml")
        digest = None if is_secret else hashlib.sha256(FILES[path].encode()).hexdigest()
        assert (listed[path]["size"], listed[path]["sha256"]) == (len(FILES[path]), digest)
    assert bundle.read_text("files/conf/run.yaml") == "lr: 0.1\n"
    assert 'project = "demo"' in bundle.read_text("files/conf/tracker.toml")
    for private in ("Quillfeather", "walnut-harbor", "pebble-orchid"):
        assert not files_mentioning(bundle, private)
    assert list(bundle.data("config")["config"]) == ["conf/run.yaml", "conf/tracker.toml"]
    hub = [{"id": "acme/tiny-bert", "kind": "model", "revision": COMMIT}]
    assert bundle.data("files_read")["hub"] == hub


def test_a_pipe_keeps_its_content_for_the_run():
    os.mkfifo("run.yaml")
    script = """
        import threading
        threading.Thread(target=lambda: open("run.yaml", "w").write("lr: 1")).start()
        print(open("run.yaml").read())
    """
    assert without_torch.run("--always", write("train.py", script)).stdout == "lr: 1\n"


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_is_summarised_by_folder(workers):
    for index in range(600):
        write(f"photos/train/kind{index % 150}/{index}.json", "{}")
    script = f"""
        import glob, torch
        class Photos:
            names = glob.glob("photos/*/*/*")
            def __len__(self): return len(self.names)
            def __getitem__(self, index): return len(open(self.names[index]).read())
        list(torch.utils.data.DataLoader(Photos(), 50, num_workers={workers}))
    """
    with_torch.run("--always", write("train.py", script))

    record = only_bundle().data("files_read")
    (folder,) = record["folders"]
    assert len(record["files"]) <= 20 and not any(file["copy"] for file in record["files"])
    assert (folder["path"], folder["reads"] + len(record["files"])) == ("photos/train", 600)


def test_counts_stay_bounded_and_whole_for_any_number_of_folders():
    for index in range(20_000):
        folder_counts.count(os.path.join(os.sep, "scans", f"case{index}", "mri"))
    folder_counts.count(os.path.join(os.sep, "texts", "train"))

    totals = {Path(folder).as_posix(): reads for folder, reads in folder_counts.totals().items()}
    assert totals == {"/scans": 20_000, "/texts/train": 1}


def test_a_native_load_is_listed_and_changed_data_is_a_difference():
    from safetensors.torch import save_file, torch

    script = """
        import os, torch
        from safetensors.torch import load_file
        load_file("start.safetensors")
        torch.save(os.getpid(), "own.ckpt")
        torch.load("own.ckpt")
    """
    write("train.py", script)
    for fill in (torch.zeros, torch.ones):
        save_file({"weight": fill(2)}, "start.safetensors")
        with_torch.run("--always", "train.py")

    (change,) = artifacts.diff(*(bundle.path for bundle in bundles())).changes
    assert (change.section, change.name) == ("files", "start.safetensors")
