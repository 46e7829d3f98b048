"""Code that is sensitive to being watched gives the same results under the checks."""

import pytest
from support.checked import checked

pytestmark = pytest.mark.filterwarnings("ignore")

TRAIN = """
def train(call, model, steps=5):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1.0)
    for _ in range(steps):
        model.train()
        optimizer.zero_grad()
        loss = F.cross_entropy(call(torch.randn(6, 4)), torch.randint(3, (6,)))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        print(loss.item())
    model.eval()
    with torch.no_grad():
        print(call(torch.randn(6, 4)).tolist())

net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3))
"""
SCRIPTS = {
    "compiled": """
graphs = []
def backend(graph, inputs):
    graphs.append(graph)
    return graph
torch.compiler.reset()
train(torch.compile(net, backend=backend, fullgraph=True), net)
def broken(x):
    x = net[0](x)
    torch._dynamo.graph_break()
    return nn.Tanh()(net[4](net[1](x)))
train(torch.compile(broken, backend=backend), net)
built_inside = lambda x: nn.Softplus()(net[:2](x))
print(torch.compile(built_inside, backend=backend, fullgraph=True)(torch.ones(2, 4)), len(graphs))
optimizer = torch.optim.SGD(net.parameters())
step = torch.compile(lambda: optimizer.step(), backend=backend)
for _ in range(4):
    step()
print(len(graphs))
""",
    "scripted and traced": """
def slope(x):
    return torch.autograd.grad([(x * nn.init.constant_(x.detach() + 1, 2.0)).sum()], [x])[0]
print(torch.jit.script(slope)(torch.ones(2, requires_grad=True)))
train(torch.jit.script(net), net)
print(torch.jit.trace(net, torch.ones(2, 4)).code, torch.fx.symbolic_trace(net).code)
""",
    "checkpointed": """
from torch.utils.checkpoint import checkpoint
train(lambda x: checkpoint(net[1:], net[0](x), use_reentrant=False), net)
train(lambda x: checkpoint(net[1:], net[0](x), use_reentrant=True), net)
""",
    "with hooks that count": """
seen = []
def on_output(module, inputs, output):
    seen.append("forward")
    if output.requires_grad:
        output.register_hook(lambda gradient: seen.append("backward"))
net[0].register_forward_hook(on_output)
net[4].register_full_backward_hook(lambda *_: seen.append("module"))
net[4].weight.register_hook(lambda gradient: seen.append("weight"))
train(net, net)
print(seen)
""",
    "pickled and copied": """
import copy, pickle, random, numpy
pickle.dumps([numpy.random.seed, nn.utils.clip_grads_with_norm_])
random.seed(0)
pickle.loads(pickle.dumps(random.seed))(1)
print(random.random())
def call(x):
    print(len(pickle.dumps(net)) // 200, sorted(vars(copy.deepcopy(net[0]))))
    return net(x)
train(call, net)
""",
    "under autocast and vmap": """
train(torch.autocast("cpu", torch.bfloat16)(net), net)
print(torch.func.vmap(torch.func.grad(lambda x: net[0](x).sum()))(torch.ones(2, 4)).tolist())
""",
    "freeing as it goes": """
import gc, weakref
gc.disable()
try:
    outputs = []
    def call(x):
        print([output() is None for output in outputs])
        outputs.append(weakref.ref(result := net(x)))
        return result
    train(call, net)
finally:
    gc.enable()
""",
    "catching its errors": """
def call(x):
    try:
        net(x[:, :2])
    except RuntimeError as error:
        print(error)
    return net(x)
train(call, net)
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_results_are_those_of_the_bare_run(name):
    result = checked(TRAIN + SCRIPTS[name], like_bare=True)
    result.assert_quiet()
    assert result.stdout
