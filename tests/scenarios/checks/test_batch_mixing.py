"""Samples of a batch that affect each other."""

import pytest
from support.checked import checked

SCRIPT = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(4, 4), nn.Linear(4, 2)
        self.layer = {layer}

    def forward(self, x):
        {forward}
        return self.head(h)

net, data = Net(), torch.randn(24, {shape})
{setup}
for x in {batches}:
    net(x).square().mean().backward()
with torch.no_grad():
    print(net.eval()(x).sum())
"""
SLICES = "data.split(6)[:2]"
LOADER = "torch.utils.data.DataLoader(data[:12], 6)"
DRAWN = "(data[torch.randperm(24)[:6]] for _ in range(2))"
ENCODER = "nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8{}), 2, None, False)"


def run(forward, layer="None", shape="5, 4", batches=SLICES, setup=""):
    script = SCRIPT.format(forward=forward, layer=layer, shape=shape, batches=batches, setup=setup)
    return checked(script, like_bare=True)


@pytest.mark.parametrize(
    ("layer", "forward", "batches"),
    [
        ("nn.LSTM(4, 4, 2, dropout=0.5)", "h = self.layer(x)[0][:, -1]", SLICES),
        ("nn.GRU(4, 4)", "h = self.layer(self.first(x))[0]", LOADER),
        ("nn.RNN(4, 4)", "h = self.layer(x)[0]", DRAWN),
        ("nn.MultiheadAttention(4, 2, 0.1)", "h = self.layer(x, x, x)[0].mean(1)", SLICES),
        (ENCODER.format(""), "h = self.layer(x + self.first.bias.repeat(5, 1))", SLICES),
    ],
)
def test_a_sequence_layer_that_runs_across_the_batch(layer, forward, batches):
    facts = ("`layer", "[6, 5, 4]", "batch_first=True", "sample 4")
    run(forward, layer, batches=batches).assert_found("batch-mixing", *facts, origin="self.layer =")


def test_a_larger_evaluation_suggests_which_dimension_is_the_batch():
    batches = "(*data.split(6)[:2], data)"
    script = SCRIPT.replace("    net(x).sq", "    len(x) > 6 or net(x).sq")
    parts = {"forward": "h = self.layer(x)[0]", "layer": "nn.GRU(4, 4)", "shape": "5, 4"}
    result = checked(script.format(**parts, batches=batches, setup=""))
    result.assert_found("batch-mixing", "may affect", "[24, 5, 4]", origin="self.layer =")


def test_rows_in_random_order_are_no_sequence():
    result = run("h = self.layer(x)[0]", "nn.LSTM(4, 4)", "4", LOADER.replace("6)", "6, True)"))
    result.assert_found("batch-mixing", "one sequence", origin="h = ")


def test_a_statistic_of_the_batch_that_is_also_taken_of_single_samples():
    parts = {"forward": "h = x - x.mean(0)", "layer": "None", "shape": "4", "setup": ""}
    script = SCRIPT.replace("eval()(x)", "eval()(x[:1])").format(**parts, batches=LOADER)
    checked(script).assert_found("batch-mixing", "fewer samples", origin="h = ")


def test_token_ids_are_followed_through_their_embedding():
    layers = "nn.ModuleList([nn.Embedding(9, 4), nn.GRU(4, 4)])"
    forward = "h = self.layer[1](self.layer[0](x))[0].mean(1)"
    result = run(forward, layers, setup="data = torch.randint(9, (24, 5))")
    assert result.assert_found("batch-mixing", "GRU", origin="self.layer =").module == "layer.1"


@pytest.mark.parametrize(
    ("layer", "forward", "shape"),
    [
        ("nn.GRU(4, 4)", "h = self.layer(x.view(5, -1, 4))[0][-1]", "5, 4"),
        ("nn.GRU(4, 4)", "h = self.layer(x.reshape(12, -1, 4))[0][-1]", "12, 4"),
        (
            "nn.GRU(4, 2, batch_first=True, bidirectional=True)",
            "h = self.layer(x)[1].view(len(x), -1)",
            "5, 4",
        ),
    ],
)
def test_a_reshape_in_place_of_a_transpose(layer, forward, shape):
    run(forward, layer, shape).assert_found("batch-mixing", "permute", origin="h = ")


@pytest.mark.parametrize(
    ("forward", "name"),
    [
        ("h = F.normalize(self.first(x), dim=0)", "`normalize`"),
        ("h = self.first(x); h = h * h.mean(0).sigmoid()", "`mean`"),
        ("h = (x - x.mean(0)) / x.std(0)", "`mean`"),
    ],
)
def test_a_normalization_over_the_batch(forward, name):
    result = run(forward, shape="4", batches=LOADER)
    result.assert_found("batch-mixing", name, "dimension 0", origin="h = ")


BY_HAND = "h = self.first(x); h = h - (h.mean(0) if self.training else self.first.bias)"
CORRECT = {
    "batch first": ("h = self.layer(x)", ENCODER.format(", batch_first=True"), "5, 4", LOADER),
    "transposed": ("h = self.layer(x.transpose(0, 1))[0][-1]", "nn.LSTM(4, 4)", "5, 4", LOADER),
    "time first": ("h = self.layer(x)[0]", "nn.LSTM(4, 4)"),
    "time first and square": ("h = self.layer(x)[0][-1]", "nn.LSTM(4, 4)", "6, 4", LOADER),
    "no batch": ("h = self.layer(x)[0]", "nn.LSTM(4, 4)", "4", LOADER),
    "batch norm": ("h = self.layer(self.first(x)).relu_()", "nn.BatchNorm1d(4)", "4", LOADER),
    "batch norm by hand": (BY_HAND, "None", "4", LOADER),
    "graph": ("h = torch.ones(6, 6) @ self.first(x)", "None", "4", DRAWN),
    "set": ("h = self.first(x); h = h - h.mean(0)", "None", "4"),
    "bag": ("h = x * self.first(x)[:, :1].softmax(0)", "None", "4", DRAWN),
    "mixup": ("h = self.first(x); h = h + h[torch.randperm(6)]", "None", "4", LOADER),
    "batch feature": ("h = torch.cat([x[:, 1:], x.mean().expand(6, 1)], 1)", "None", "4", LOADER),
    "merged rows": ("h = self.first(x.view(-1, 4)).view(6, 5, 4)", "None", "5, 4", LOADER),
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_quiet(name):
    run(*CORRECT[name]).assert_quiet("batch_mixing")


def test_no_hook_runs_again_and_nothing_of_the_users_is_written():
    setup = "net.first.register_forward_hook(lambda *a: print('forward'))\ntotal = torch.zeros(4)"
    forward = "h = self.first(x); total.add_(h.detach()[4]); total.expand_as(h)[0].add_(h.data[4])"
    forward += "; h.requires_grad and h.register_hook(lambda g: print('backward')); print(total)"
    run(forward, shape="4", setup=setup).assert_quiet("batch_mixing")
