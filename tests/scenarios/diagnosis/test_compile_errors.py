import pytest
from support.diagnosed import assert_cause, diagnose

SCRIPT = """
    class Gate(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            {line}
            return y

    model = nn.Sequential(nn.Tanh(), Gate(4, 2))
    torch.compile(lambda x: model(x), backend="eager", fullgraph=True)(torch.randn(5, {width}))
"""


@pytest.mark.parametrize(
    "line",
    [
        "print(y.mean(dim=0))",
        "y = -y if y.sum(dim=0)[0] > y.size(0) else y",
        "y = -y if y.to(dtype=torch.double, device='cpu').sum() > 0 else y",
    ],
)
def test_a_graph_break_is_not_mistaken_for_what_its_line_mentions(line):
    bundle = diagnose(SCRIPT.format(line=line, width=4))
    assert_cause(bundle, "compile-error", "1", line, "fullgraph=True")


def test_a_shape_error_stays_one_under_compile():
    bundle = diagnose(SCRIPT.format(line="pass", width=3))
    assert_cause(bundle, "shape-mismatch", "1", "3 features", "expects 4")
