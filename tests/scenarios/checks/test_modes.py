"""Layers in the wrong mode, and the correct code that calls a model in training mode."""

from textwrap import dedent

import pytest
from support.loops import checked_loop

DROPOUT, NORM = "nn.Dropout(0.5)", "nn.BatchNorm1d(8)"
IN_TRAINING = "train-mode-in-evaluation"


def after_training(script, layer=DROPOUT, before="", **options):
    start = f"""
net = make({layer})
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    learn(net, opt)
"""
    return checked_loop(dedent(before) + start + dedent(script), **options)


EVALUATIONS = {
    "accuracy between epochs": """
        with torch.inference_mode():
            hits = (net(X[64:]).argmax(1) == Y[64:]).sum()
        for _ in range(4):
            learn(net, opt)
    """,
    "outputs collected first": """
        with torch.no_grad():
            outputs = [net(X[row : row + 4]) for row in range(64, 96, 4)]
        loss = nn.CrossEntropyLoss()(torch.cat(outputs), Y[64:])
    """,
    "predictions read out": "with torch.no_grad(): predictions = net(X[64:]).argmax(1).tolist()",
    "with gradients on": "loss = F.cross_entropy(net(X[64:]), Y[64:])",
    "after every step": """
        for _ in range(5):
            learn(net, opt)
            with torch.no_grad():
                loss = F.cross_entropy(net(X[64:]), Y[64:])
    """,
}


@pytest.mark.parametrize("form", EVALUATIONS)
def test_an_evaluation_without_eval_is_found(form):
    run = after_training(EVALUATIONS[form], like_bare=form == "accuracy between epochs")
    run.assert_found(IN_TRAINING, "`1` (Dropout) with dropout 0.5", "eval()", origin="net(X[")


def test_batch_norm_that_validation_data_moves_is_found():
    run = after_training(EVALUATIONS["outputs collected first"], NORM)
    run.assert_found(IN_TRAINING, "moves its running", "8 calls", origin="net(X[")


def test_inference_with_loaded_weights_is_found():
    load = f"net = make({DROPOUT})\nnet.load_state_dict(net.state_dict())\n"
    run = checked_loop(load + EVALUATIONS["predictions read out"])
    run.assert_found(IN_TRAINING, "read out", origin="net(X[")


@pytest.mark.parametrize(
    ("result", "origin", "fact"),
    [
        ("F.dropout(x, 0.2)", "F.dropout", "does not follow `self.training`"),
        (
            "F.scaled_dot_product_attention(*[x[:, None]] * 3, dropout_p=0.2)[:, 0]",
            "dropout_p",
            "`scaled_dot_product_attention` in `1` (Layer)",
        ),
        ("nn.Dropout(0.2)(x)", "nn.Dropout(0.2)", "stays in training mode"),
        ("self.parts[0](x)", "self.parts =", "stays in training mode"),
    ],
)
def test_dropout_that_eval_does_not_stop_is_found(result, origin, fact):
    layer = f"""
        class Layer(nn.Module):
            def __init__(self):
                super().__init__()
                self.parts = [nn.Dropout(0.2)]
            def forward(self, x):
                return {result}
    """
    run = after_training("net.eval()\n" + EVALUATIONS["predictions read out"], "Layer()", layer)
    run.assert_found(IN_TRAINING, "dropout 0.2", fact, origin=origin)


EVALUATE = """
def evaluate():
    net.eval()
    with torch.no_grad():
        return (net(X[64:]).argmax(1) == Y[64:]).sum()
"""
TRAIN_ON = "\nfor _ in range(6): learn(net, opt)"


@pytest.mark.parametrize(("layer", "fact"), [(DROPOUT, "dropout is off"), (NORM, "are frozen")])
def test_training_on_in_eval_mode_is_found(layer, fact):
    run = after_training(EVALUATE + "evaluate()" + TRAIN_ON, layer)
    run.assert_found("eval-mode-in-training", fact, "model.train()", origin="net.eval()")


def test_layers_that_another_method_calls_are_judged_as_their_model():
    run = checked_loop("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.drop, self.out = nn.Dropout(), nn.Linear(6, 2)
            def logits(self, x):
                return self.out(self.drop(x))
        net = Net()
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(2):
            for _ in range(6): learn(net.logits, opt)
            net.eval()
            with torch.no_grad(): net.logits(X)
    """)
    run.assert_found("eval-mode-in-training", "`Net` is trained", origin="net.eval()")


def test_a_baseline_that_leaves_eval_mode_on_is_found():
    start = f"net = make({DROPOUT})\nopt = torch.optim.SGD(net.parameters(), lr=0.1)"
    run = checked_loop(start + EVALUATE + "evaluate()" + TRAIN_ON)
    run.assert_found("eval-mode-in-training", origin="net.eval()")


CORRECT = {
    "both calls": EVALUATE + "evaluate(); net.train()" + TRAIN_ON,
    "eval mode chosen for the rest": EVALUATE + "evaluate(); net.eval()" + TRAIN_ON,
    "a stage with frozen statistics": EVALUATE
    + "evaluate(); opt = torch.optim.SGD(net.parameters(), lr=0.1)"
    + TRAIN_ON,
    "draws with the dropouts alone": """
        net.eval()
        net[1].train()
        with torch.no_grad():
            loss = F.cross_entropy(net(X), Y)
    """,
    "draws with the whole model": """
        with torch.no_grad():
            draws = [[net(x) for x in X.split(16)] for _ in range(5)]
        loss = F.cross_entropy(sum(map(torch.cat, draws)), Y)
    """,
    "draws in one batch": """
        with torch.no_grad():
            mean = net(X.repeat(5, 1)).view(5, 96, 2).mean(0).tolist()
    """,
    "a teacher": f"""
        teacher = make({DROPOUT})
        for _ in range(8):
            x, y = batch()
            with torch.no_grad():
                target = teacher(x)
            hits = (target.argmax(1) == y).sum().item()
            opt.zero_grad()
            F.mse_loss(net(x), target).backward()
            opt.step()
    """,
    "pseudo-labels made ahead": """
        with torch.no_grad():
            guesses = torch.cat([net(x).argmax(1) for x in X.split(16)])
        hits = (guesses == Y).sum().item()
        opt.zero_grad()
        F.cross_entropy(net(X[:8]), guesses[:8]).backward()
    """,
    "an agent": """
        for _ in range(8):
            with torch.no_grad():
                action = net(torch.randn(2, 6))[0].argmax().item()
            learn(net, opt)
    """,
    "a log of the training batch": """
        for _ in range(2):
            x, y = batch()
            F.cross_entropy(net(x), y).backward()
        with torch.no_grad():
            hits = (net(x).argmax(1) == y).sum().item()
    """,
    "samples of a generator": """
        critic = nn.Linear(2, 1)
        critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
        for _ in range(3):
            for optimizer, sign in [(critic_opt, 1), (opt, -1)]:
                optimizer.zero_grad()
                (sign * critic(net(batch()[0])).mean()).backward()
                optimizer.step()
        with torch.no_grad():
            gap = (net(X).mean(0) - torch.ones(2)).norm().item()
    """,
    "update_bn": "torch.optim.swa_utils.update_bn(X.split(16), net)",
    "a shape probe": "with torch.no_grad(): width = net(X).shape[1]",
    "reentrant checkpointing": """
        from torch.utils.checkpoint import checkpoint
        for _ in range(4):
            learn(lambda x: checkpoint(net, x.requires_grad_(), use_reentrant=True), opt)
    """,
}


@pytest.mark.parametrize("form", CORRECT)
def test_correct_uses_of_the_modes_are_quiet(form):
    after_training(CORRECT[form], NORM if form == "update_bn" else DROPOUT).assert_quiet("modes")


def test_a_look_at_the_untrained_model_is_quiet():
    start = f"net = make({DROPOUT})\nopt = torch.optim.SGD(net.parameters(), lr=0.1)\n"
    probe = "with torch.no_grad(): first = F.cross_entropy(net(X), Y).item()"
    checked_loop(start + probe + TRAIN_ON).assert_quiet("modes")
