"""A run has one config wherever it dies, and two runs differ by exactly what was changed."""

import json
import zipfile

import pytest
import yaml
from support import write
from support.forks import with_torch, without_torch
from support.runs import bundles, files_mentioning, only_bundle

import artifacts


def run(*command, start=without_torch, **options):
    result = start.run("--always", "--no-replay", "--no-graphs", *command, **options)
    assert result.returncode != 70, result.stderr
    return bundles()[-1]


def differences():
    a, b = bundles()[-2:]
    return [(c.section, c.name, c.a, c.b) for c in artifacts.diff(a.path, b.path).changes]


def hashes():
    return [bundle.manifest["ids"]["config_hash"] for bundle in bundles()]


PARSED = """
    import argparse, dataclasses, os, time
    @dataclasses.dataclass
    class BlockConfig:
        heads: int
        inner: int
    def build(config):
        assert 8 % config.heads == 0
    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--heads", type=int, default=2)
        parser.add_argument("--lr", type=float, default="0.1")
        parser.add_argument("--seed", type=int, default=1)
        parser.add_argument("--data", default=os.path.abspath("data"))
        parser.add_argument("--tag", default=f"{time.strftime('%Y%m%d')}-{os.getpid()}")
        parser.add_argument("--local_rank", default=os.environ.get("PLACE"))
        args = parser.parse_args()
        args.device = os.getpid()
        if os.environ.get("DIE") == "early":
            raise ValueError
        config = BlockConfig(args.heads, 4 * args.heads)
        build(config)
        if os.environ.get("DIE") == "hard":
            os._exit(3)
    main()
"""


def test_parsed_arguments_have_one_hash_wherever_the_run_ends():
    write("train.py", PARSED)
    for place, ending in enumerate(("never", "early", "hard")):
        bundle = run("train.py", env={"DIE": ending, "PLACE": str(place)})
        assert bundle.data("config")["config"]["lr"] == 0.1
    run("train.py", "--lr", "0.2")
    first, *same, other = hashes()
    assert same == [first, first] and other != first
    assert len({bundle.manifest["ids"]["signature"] for bundle in bundles()[:3]}) == 1


def test_one_changed_flag_is_one_difference_and_is_recorded_with_its_default():
    write("train.py", PARSED)
    run("train.py")
    bad = run("train.py", "--head=3", "--seed", "1")
    assert differences() == [("config", "heads", 2, 3)]
    assert bad.data("config")["sources"][0]["changed"] == [
        {"key": "heads", "value": 3, "default": "2"}
    ]


def test_the_project_s_place_is_no_part_of_the_hash(tmp_path):
    found = []
    for folder in ("mine", "yours"):
        write(f"{folder}/train.py", PARSED)
        without_torch.run("--always", "train.py", cwd=folder)
        found.append(only_bundle(f"{folder}/.artifacts").manifest["ids"]["config_hash"])
    assert found[0] == found[1] is not None


def test_a_subcommand_s_arguments_and_a_file_of_arguments_count():
    write("fit.args", "fit\n--lr\n0.5\n")
    write(
        "train.py",
        """
        import argparse
        parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
        parser.add_argument("--api-key", default="default-secret-1234")
        fit = parser.add_subparsers(dest="verb").add_parser("fit")
        fit.add_argument("--lr", type=float, default=0.1)
        fit.add_argument("--epochs", default=3)
        parser.parse_args()
        """,
    )
    bundle = run("train.py", "--api-key", "typed-secret-5678", "@fit.args")
    config = bundle.data("config")
    assert config["config"] == {"api_key": "[REDACTED]", "verb": "fit", "lr": 0.5, "epochs": 3}
    assert {each["key"] for each in config["sources"][0]["changed"]} == {"api_key", "verb", "lr"}
    assert bundle.read_text("files/fit.args") == "fit\n--lr\n0.5\n"
    assert not files_mentioning(bundle, "secret-1234") + files_mentioning(bundle, "secret-5678")


def test_a_parser_s_error_looks_as_it_does_without_us():
    write("train.py", "import argparse\np = argparse.ArgumentParser()\n"
          "p.add_argument('x', type=lambda text: {}[text])\np.parse_args()\n")  # fmt: skip
    plain = without_torch.python("train.py", "a").stderr.splitlines()
    assert without_torch.run("train.py", "a").stderr.splitlines()[: len(plain)][-9:] == plain[-9:]


@pytest.mark.parametrize(
    ("name", "load", "dump"),
    [
        ("yaml", "yaml.safe_load(open(path))", yaml.safe_dump),
        ("yml", "OmegaConf.load(path)", yaml.safe_dump),
        ("json", "json.loads(pathlib.Path(path).read_text())", json.dumps),
        ("toml", "toml.load(open(path, 'rb'))", lambda data: f"lr = {data['lr']}\nwidth = 4\n"),
    ],
)
def test_a_file_loaded_in_main_is_a_source_and_counts_by_its_contents(name, load, dump):
    write(
        "train.py",
        f"""
        import argparse, json, pathlib, sys, yaml
        toml = __import__("tomllib" if sys.version_info >= (3, 11) else "tomli")
        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--config")
            parser.add_argument("--epochs", default=3)
            path = parser.parse_args().config
            {"from omegaconf import OmegaConf" if "Omega" in load else ""}
            cfg = {load}
            cfg["steps"] = 1 / cfg["lr"]
        main()
        """,
    )
    for stem, lr in (("good", 0.1), ("bad", 0.0)):
        write(f"{stem}.{name}", dump({"lr": lr, "width": 4}))
        bundle = run("train.py", "--config", f"{stem}.{name}")
    assert bundle.data("config")["config"] == {
        "arguments": {"config": f"bad.{name}", "epochs": 3},
        f"bad.{name}": {"lr": 0.0, "width": 4},
    }
    assert differences() == [("config", "lr", 0.1, 0.0)]


def test_verify_checks_a_file_against_its_own_source():
    write("run.yaml", "lr: 1e-3\n")
    write("train.py", "import argparse, yaml\np = argparse.ArgumentParser()\n"
          "p.add_argument('--n')\np.parse_args()\nyaml.safe_load(open('run.yaml'))\n")  # fmt: skip
    # PyYAML gave the run a text, and that is often the bug.
    assert run("train.py").data("config")["config"]["run.yaml"] == {"lr": "1e-3"}
    assert "config" not in without_torch.cli("verify", "1", "--config", "run.yaml").stdout
    write("run.yaml", "lr: 0.5\n")
    assert "config lr" in without_torch.cli("verify", "1", "--config", "run.yaml").stdout


def test_globals_that_a_file_overrides_differ_by_that_setting():
    write(
        "train.py",
        """
        import sys
        heads, lr, seed = 2, 0.1, 1
        exec(open(sys.argv[1]).read())
        config = {key: globals()[key] for key in ("heads", "lr", "seed")}
        def build(config):
            assert 8 % config["heads"] == 0
        build({"heads": heads})
        """,
    )
    write("config/good.py", "lr = 0.2\n")
    write("config/bad.py", "lr = 0.2\nheads = 3\n")
    run("train.py", "config/good.py")
    run("train.py", "config/bad.py")
    assert differences() == [("config", "heads", 2, 3)]
    write("config/bad.py", "lr = 0.2\nheads = 4  # mended\nimport os\n")
    run("train.py", "config/bad.py")
    assert [change[:2] for change in differences()] == [
        ("config", "heads"),
        ("source", "config/bad.py"),
    ]


def test_a_variable_of_main_is_the_config_of_a_healthy_run_too():
    write(
        "train.py",
        """
        import os, torch
        def build(config):
            assert config["width"] > 0
            return torch.nn.Linear(config["width"], 1)
        def main():
            config = {"lr": 0.1, "width": int(os.environ["WIDTH"])}
            build({"width": config["width"]})(torch.ones(config["width"]))
        def other():
            mine = locals()
            later = torch.nn.Linear(1, 1)(torch.ones(1))
            print(list(mine))
        other() if os.environ["WIDTH"] == "other" else main()
        """,
    )
    run("train.py", start=with_torch, env={"WIDTH": "2"})
    run("train.py", start=with_torch, env={"WIDTH": "0"})
    assert differences() == [("config", "width", 2, 0)]
    assert with_torch.run("train.py", env={"WIDTH": "other"}).stdout == "[]\n"


def test_hydra_s_timestamped_folders_change_neither_hash_nor_diff():
    write("conf/model/small.yaml", "heads: 2\n")
    write(
        "conf/config.yaml",
        """
        defaults: [{model: small}, _self_]
        lr: 0.1
        paths: {results: "${hydra:runtime.output_dir}", plots: "${paths.results}/plots"}
        started: ${now:%H%M%S%f}
        """,
    )
    write(
        "train.py",
        """
        import hydra
        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(cfg):
            print(cfg.started)
            cfg.lr = 99
            assert 8 % cfg.model.heads == 0
        main()
        """,
    )
    run("train.py")
    printed = without_torch.run("--always", "train.py").stdout.strip()
    assert bundles()[-1].data("config")["config"]["started"] == printed
    assert hashes()[0] == hashes()[1] and differences() == []
    bad = run("train.py", "model.heads=3", "hydra.job.chdir=True")
    assert [change for change in differences() if change[0] == "config"] == [
        ("config", "model.heads", 2, 3)
    ]
    assert bad.data("config")["config"]["lr"] == 0.1
    with zipfile.ZipFile(artifacts.load().zip()) as packed:
        stored = {name[6:] for name in packed.namelist() if name.startswith("files/")}
    assert stored == {"conf/config.yaml", "conf/model/small.yaml"}


def test_hf_argument_parser_is_heard_from_the_command_line_and_from_a_file():
    write("run.json", '{"width": 5}')
    write(
        "train.py",
        """
        import dataclasses, sys
        from transformers.hf_argparser import HfArgumentParser
        @dataclasses.dataclass
        class Shape:
            width: int = 1
        def main():
            HfArgumentParser(Shape).parse_args_into_dataclasses()
            HfArgumentParser(Shape).parse_json_file("run.json")
        main()
        """,
    )
    config = run("train.py", "--width", "2", start=with_torch).data("config")["config"]
    assert config == {"arguments": {"width": 2}, "run.json": {"width": 5}}


@pytest.mark.parametrize("command", [["site-packages/tool/fit.py"], ["-m", "tool.fit"]])
def test_an_installed_script_has_its_source_and_config(command, tmp_path):
    write("site-packages/tool/__init__.py", "")
    write(
        "site-packages/tool/fit.py",
        "import argparse\ndef main(args):\n    1 / 0\nmain(argparse.Namespace(width=4))\n",
    )
    bundle = run(*command, env={"PYTHONPATH": str(tmp_path / "site-packages")})
    assert bundle.data("config")["config"] == {"width": 4}
    assert [file["path"] for file in bundle.data("source")["files"]] == [
        "site-packages/tool/fit.py"
    ]


def test_packages_installed_with_target_are_not_source(tmp_path):
    write("deps/somelib/__init__.py", "def fail():\n    raise ValueError\n")
    write("deps/somelib-1.0.dist-info/METADATA", "Name: somelib\nVersion: 1.0\n")
    write("deps/somelib-1.0.dist-info/RECORD", "somelib/__init__.py,,\n")
    write("deps/mine.py", "")
    write(
        "train.py",
        "import sys\nsys.path.insert(0, 'deps/../deps')\nimport mine, somelib\nsomelib.fail()",
    )
    bundle = run("train.py")
    assert [file["path"] for file in bundle.data("source")["files"]] == ["deps/mine.py", "train.py"]
    assert bundle.data("failure")["file"] == "train.py"


def test_arguments_read_by_hand_count_as_changed_and_a_broken_file_is_named():
    write("extra.json", '{"lr": ')
    script = """
        import sys
        config = {"lr": float(sys.argv[1].partition("=")[2]), "heads": 2}
        open("extra.json").read()
    """
    config = run(write("train.py", script), "--lr=1e-3", "--heads=5").data("config")
    assert config["sources"][0]["changed"] == [{"key": "lr", "value": 0.001, "default": None}]
    assert "extra.json could not be parsed" in config["note"]


def test_click_s_options_are_the_arguments():
    pytest.importorskip("click")
    script = """
        import click
        @click.command()
        @click.option("--heads", default=2)
        def main(heads): pass
        main()
    """
    assert run(write("train.py", script), "--heads", "3").data("config")["config"] == {"heads": 3}


def test_a_resolver_of_the_user_s_is_never_called_again():
    write("conf/config.yaml", "seed: ${draw:}\nlater: ${draw:}\nsame: ${seed}\nname: ${tag}\n"
          "tag: run_${now:%M%S%f}\n")  # fmt: skip
    script = """
        import hydra, itertools
        from omegaconf import OmegaConf
        numbers = itertools.count(7)
        OmegaConf.register_new_resolver("draw", lambda: print("drawn") or next(numbers))
        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(cfg):
            cfg.seed = cfg.seed
        main()
    """
    assert without_torch.run("--always", write("train.py", script)).stdout == "drawn\n"
    config = only_bundle().data("config")
    assert [config["config"][key] for key in ("seed", "same", "later")] == [7, 7, "${draw:}"]
    assert config["sources"][0]["unhashed"] == ["name", "tag"]


def test_composed_configs_and_overrides_merged_by_hand_are_seen():
    write("conf/config.yaml", "optim: {lr: 0.1}\n")
    script = """
        import sys, hydra
        from omegaconf import OmegaConf
        def main():
            if sys.argv[1:]:
                cfg = OmegaConf.merge(OmegaConf.load("conf/config.yaml"), OmegaConf.from_cli())
                1 / 0
            with hydra.initialize(config_path="conf", version_base=None):
                hydra.compose("config", overrides=["optim.lr=5"])
        main()
    """
    assert run(write("train.py", script)).data("config")["config"] == {"optim": {"lr": 5}}
    assert run("train.py", "optim.lr=9").data("config")["config"]["cfg"] == {"optim": {"lr": 9}}


def test_no_change_hides_behind_another():
    write("big.yaml", "width: 8\n")
    write("small.yaml", "width: 2\n")
    script = """
        import argparse, os
        parser = argparse.ArgumentParser()
        for name in ("--lr", "--teacher", "--student", "--output"):
            parser.add_argument(name)
        args, defaults = parser.parse_known_args()[0], parser.parse_args([])
        open(args.teacher).read(), open(args.student).read(), os.environ["SCALE"]
    """
    write("train.py", script)
    first = "--lr 1 --dropout 1 --teacher big.yaml --student small.yaml --output linear"
    second = "--lr 5 --dropout 5 --teacher small.yaml --student big.yaml --output softmax"
    run("train.py", *first.split(), env={"SCALE": "1"})
    run("train.py", *second.split(), env={"SCALE": "2"})
    names = {"lr", "--dropout", "teacher", "student", "output", "SCALE"}
    assert {change[1] for change in differences()} == names
