"""The same error is weak proof: the script has to compute what the run computed."""

import pytest
import torch

NET = """
seen = {{}}

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.lstm = nn.LSTM(8, 8, 2, dropout=0.3, batch_first=True)
        self.norm = nn.BatchNorm1d(5)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        h = self.norm(self.lstm(self.embed(ids))[0])
        torch.rand(3)
        h = h + torch.randn(h.shape) * torch.rand(1)
        h[:, 0].mul_(2)
        h[..., [1, 3]] += 1
        with torch.no_grad():
            scale = h.abs().mean()
        return self.head(self.layer(h / scale))

model = Block()

def loss_of(step):
    ids = torch.randint(11, (5, 4)).t()
    with torch.autocast("cpu", torch.bfloat16, enabled={autocast}):
        logits = model(ids)
        torch.rand(7)
        logits = F.dropout(logits, 0.5).flatten(0, 1)
        seen.update(logits=logits.detach().clone(), ids=ids)
        labels = ids.flatten() + 11 * (step == 4)
        return F.cross_entropy(logits, labels)

train(model, loss_of, steps=6, lr=0.1)
"""


def tensors_in(variables):
    return [value for value in variables.values() if isinstance(value, torch.Tensor)]


def holds(variables, wanted):
    return any(
        tensor.dtype == wanted.dtype and torch.equal(tensor, wanted)
        for tensor in tensors_in(variables)
    )


@pytest.mark.parametrize("autocast", [False, True])
def test_values_match_the_run_bit_for_bit(replay, autocast):
    source = NET.format(autocast=autocast)
    if autocast:
        source = source.replace("self.lstm(self.embed(ids))[0]", "self.embed(ids)")
    found = replay(source)
    assert found.record["verdict"] == "reproduced", found.reason
    assert holds(found.variables(), found.script["seen"]["logits"])


def test_a_generator_given_to_a_call_is_restored(replay):
    found = replay("""
        class Net(nn.Linear):
            def forward(self, x):
                generator = torch.Generator().manual_seed(8)
                return super().forward(x + torch.randn(5, generator=generator))

        Net(4, 2)(torch.randn(3, 5))
    """)
    noise = torch.randn(5, generator=torch.Generator().manual_seed(8))
    assert torch.equal(found.variables()["randn"], noise)


def test_the_step_of_a_nan_is_replayed_with_the_weights_from_before_the_update(replay):
    found = replay("""
        seen = {}
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 3))

        def loss_of(step):
            loss = (model(torch.randn(6, 4)).square() * (step != 3)).sqrt().sum()
            loss = loss + model[0].weight.sum()
            seen[step] = loss.detach(), model[0].weight.detach().clone()
            return loss

        train(model, loss_of, steps=9)
    """)
    loss, weight = found.script["seen"][3]
    assert torch.equal(found.variables()["loss"], loss)
    assert torch.equal(found.bundle.weights()["0.weight"], weight)


def test_gradients_of_a_custom_function_match(replay):
    found = replay("""
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor):
                ctx.factor = factor
                return x.view_as(x)

            @staticmethod
            def backward(ctx, grad):
                return -ctx.factor * grad, None

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)

            def forward(self, x):
                return Reverse.apply(self.a(x), 3.0).sum() + (self.b(x) * 0).sqrt().sum()

        model = Net()
        model(torch.randn(5, 4)).backward()
        raise SystemExit(1)
    """)
    assert torch.equal(found.variables()["a_weight"].grad, found.script["model"].a.weight.grad)


def test_the_bundle_hands_back_its_batch_and_weights(replay):
    found = replay(NET.format(autocast=False))
    assert torch.equal(found.bundle.batch()["ids"], found.script["seen"]["ids"])
    weights, model = found.bundle.weights(), found.script["model"]
    assert weights.keys() == model.state_dict().keys()
    assert all(torch.equal(weights[name], weight) for name, weight in model.named_parameters())
    assert weights["head.weight"] is weights["embed.weight"]


def test_weights_that_the_step_never_reached_are_handed_back_too(replay):
    found = replay("""
        model = nn.Sequential(nn.Linear(4, 3), nn.Linear(4, 2), nn.Linear(2, 2))
        model(torch.randn(4).expand(5, 4))
    """)
    found.script["model"].load_state_dict(found.bundle.weights())
    assert [tensor.shape for tensor in found.bundle.batch().values()] == [(5, 4)]


def test_the_minimal_example_holds_none_of_the_values(replay):
    found = replay("""
        class Net(nn.Linear):
            def forward(self, x):
                return (super().forward(x) * 0 + torch.tensor([-0.31415926, 2.7182818])).log()

        Net(4, 2)(torch.randn(3, 4)).sum().backward()
        raise SystemExit(1)
    """)
    for script in ("minimal.py", "repro.py"):
        code = [line for line in found.text(script).splitlines() if not line.startswith("#")]
        assert not any("314" in line or "2.71" in line for line in code)
    assert "safetensors" not in found.text("minimal.py")
