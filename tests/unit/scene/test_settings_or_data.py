import json
from pathlib import PurePath

import pytest
import yaml

from artifacts._scene.settings_or_data import holds_settings

RECORDS = [{"question": f"q{n}", "answer": "a"} for n in range(6)]
STAGES = [{"channels": 8, "kernel": 3, "dropout": 0.1} for _ in range(12)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.json", '{"lr": 0.1}'),
        ("resnet.json", json.dumps({"stages": STAGES})),
        ("run.yaml", "anything: 1\n# a comment of many more words than the settings have\n"),
        ("configs/data/mnist.yaml", "root: /data\n"),
        ("data/config.json", '{"split": 0.9}'),
        ("conf/broken.yaml", "lr: [0.1\n"),
        ("sweep_2024.yaml", "lr: 0.1\n"),
        ("train.gin", "train.steps = 100\n"),
    ],
)
def test_settings_are_known(name, text):
    assert holds_settings([PurePath(name)], text, is_offered=False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qa.yaml", yaml.safe_dump({"items": RECORDS})),
        ("configs/fewshot.json", json.dumps(RECORDS)),
        ("transcripts.yaml", "".join(f"utt{n}: hello\n" for n in range(30))),
        ("splits.json", json.dumps({"train": [f"id{n}" for n in range(40)]})),
        ("notes.toml", '[[record]]\ntext = "x"\n' * 10),
        ("system.yaml", "text: You are the helpful assistant of a small and private clinic\n"),
        ("case.json", '{"patient": "Ada"}'),
        ("data/case.yaml", "patient: Ada\n"),
        ("prompts/system.yaml", "text: hello\n"),
        ("episodes/1000.yaml", "reward: 1\n"),
        ("reviews.txt", "-- lr: 1\n"),
    ],
)
def test_data_is_not_taken_for_settings(name, text):
    assert not holds_settings([PurePath(name)], text, is_offered=False)


def test_a_link_into_a_data_folder_counts_and_a_flag_does_not_make_records_settings():
    paths = [PurePath("input/case.yaml"), PurePath("store/data/case.yaml")]
    assert not holds_settings(paths, "patient: Ada\n", is_offered=False)
    assert holds_settings(paths, "patient: Ada\n", is_offered=True)
    assert not holds_settings(paths, json.dumps(RECORDS), is_offered=True)
