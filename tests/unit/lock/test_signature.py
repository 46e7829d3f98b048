import json
import random
import re
import shutil

import pytest
from support import write
from support.projects import commit_all, make_repository

import artifacts
from artifacts import compute_experiment_signature as signature
from artifacts import generate_attempt_id, get_git_metadata

CONFIG = {"lr": 0.1, "out": "a"}


def test_the_signature_keeps_its_golden_value():
    git = {"commit": "abc", "is_dirty": False, "diff_sha": None}
    assert signature(CONFIG, git_metadata=git, extra={"data": 2}) == "ba3334ddee555a63"


def test_config_code_and_extra_each_change_it():
    make_repository()
    seen = [signature(CONFIG), signature({**CONFIG, "lr": 1}), signature(CONFIG, extra={"v": 2})]
    write("untracked.py", "x = 1")
    seen.append(signature(CONFIG))
    commit_all()
    seen.append(signature(CONFIG))
    assert len(set(seen)) == len(seen)


def test_the_checkouts_path_and_ignored_keys_do_not():
    shutil.copytree(make_repository("a"), "b")
    first, second = (
        signature({**CONFIG, "out": name}, ignore_keys=["out"], git_metadata=get_git_metadata(name))
        for name in "ab"
    )
    assert first == second


def test_its_length_can_be_chosen():
    assert signature(CONFIG, hash_len=64).startswith(signature(CONFIG, hash_len=4))
    with pytest.raises(ValueError, match="from 1 to 64"):
        signature(CONFIG, hash_len=0)


def test_attempt_ids_are_base62_and_apart_from_the_users_generator():
    ids = set()
    for _ in range(20):
        random.seed(0)
        ids.add(generate_attempt_id(12))
        assert random.random() == random.Random(0).random()
    assert len(ids) == 20 and all(re.fullmatch("[0-9A-Za-z]{12}", each) for each in ids)


def test_a_bundle_carries_the_signature_and_an_attempt_id():
    make_repository()
    bundle = artifacts.export(config=CONFIG, graphs=False, replay=False)
    ids = json.loads((bundle.path / "manifest.json").read_text())["ids"]
    assert ids["signature"] == signature(CONFIG) and len(ids["attempt"]) == 8
