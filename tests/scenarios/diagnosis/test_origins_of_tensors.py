"""A tensor's bad size or number leads to the setting behind it, and to no other."""

import pytest
from support.diagnosed import causes, text_of
from support.explained import assert_explained, bundle_of


def test_a_limit_is_traced_and_not_matched_by_its_value():
    script = """
        import torch
        batch_size = 64
        words = 64
        table = torch.nn.Embedding(words, 8)
        table(torch.tensor([3, 70]))
    """
    cause = assert_explained(bundle_of(script), "index-out-of-range", 3, "`words`")
    assert "batch_size" not in text_of(cause)


def test_a_label_that_was_written_in_place():
    script = """
        import torch
        PADDING = -1
        model = torch.nn.Linear(4, 3)
        labels = torch.zeros(2, dtype=torch.long)
        labels[1] = PADDING
        torch.nn.functional.cross_entropy(model(torch.ones(2, 4)), labels)
    """
    assert_explained(bundle_of(script), "target-out-of-range", 2, "`ignore_index=-1`")


def test_a_label_above_the_bound_of_its_draw_was_not_drawn():
    script = """
        import torch
        labels = torch.randint(3, (4,))
        labels.index_fill_(0, torch.tensor([2]), 7)
        torch.nn.functional.cross_entropy(torch.nn.Linear(4, 3)(torch.ones(4, 4)), labels)
    """
    cause = causes(bundle_of(script))[0]
    assert cause["id"] == "target-out-of-range"
    assert "drawn below" not in str(cause)


def test_ignore_index_is_not_offered_for_one_of_several_bad_labels():
    script = """
        import torch
        model = torch.nn.Linear(4, 3)
        torch.nn.functional.cross_entropy(model(torch.ones(3, 4)), torch.tensor([0, 7, 9]))
    """
    assert "ignore_index" not in causes(bundle_of(script))[0]["hint"]


def test_an_assignment_that_did_not_run_is_not_quoted():
    script = """
        import torch
        mix, model = None, torch.nn.Linear(4, 2)
        for inputs, target in [(torch.randn(3, 4), torch.tensor([0, 1, 2]))]:
            if mix is not None:
                inputs, target = mix(inputs, target)
            torch.nn.functional.cross_entropy(model(inputs), target)
    """
    assert "line 5" not in text_of(causes(bundle_of(script))[0])


def test_a_layer_s_width_is_traced_to_its_flag():
    script = """
        import argparse, torch
        parser = argparse.ArgumentParser()
        parser.add_argument("--features", type=int, default=12)
        model = torch.nn.Sequential(torch.nn.Linear(parser.parse_args().features, 2))
        model(torch.ones(3, 10))
    """
    assert_explained(bundle_of(script), "shape-mismatch", 3, "`--features`")


def test_an_odd_size_that_pooling_rounds_down():
    script = """
        import torch
        class Net(torch.nn.Module):
            def forward(self, x):
                low = torch.nn.functional.max_pool2d(x, 2)
                return x + torch.nn.functional.interpolate(low, scale_factor=2)
        Net()(torch.ones(1, 1, 8, 15))
    """
    assert_explained(bundle_of(script), "shape-mismatch", 4, "halves the odd size 15 to 7")


def test_generating_past_the_positions():
    pytest.importorskip("transformers")
    script = """
        import torch
        from transformers import GPT2Config, GPT2LMHeadModel
        config = GPT2Config(vocab_size=50, n_positions=16, n_embd=8, n_layer=1, n_head=2)
        model, prompt = GPT2LMHeadModel(config), torch.ones(1, 10, dtype=torch.long)
        model.generate(prompt, max_new_tokens=30, min_new_tokens=30)
    """
    facts = "10 tokens and `max_new_tokens=30`", "`n_positions`", "at most 6 new tokens"
    assert_explained(bundle_of(script), "index-out-of-range", 5, *facts)


def test_a_checkpoint_of_another_size_leads_to_the_setting():
    script = """
        import torch
        def build(classes):
            return torch.nn.Sequential(torch.nn.Linear(4, classes))
        saved = build(10).state_dict()
        CLASSES = 3
        model = build(CLASSES)
        model.load_state_dict(saved)
    """
    cause = assert_explained(bundle_of(script), "state-dict-mismatch", 5, "`CLASSES`")
    assert "strict" not in cause["hint"]


def test_an_optimizer_over_other_parameters():
    script = """
        import torch
        model = torch.nn.Linear(2, 2)
        saved = torch.optim.SGD(model.parameters()).state_dict()
        torch.optim.SGD([model.weight]).load_state_dict(saved)
    """
    assert_explained(bundle_of(script), "state-dict-mismatch", None, "2 parameters", "1 parameter")
