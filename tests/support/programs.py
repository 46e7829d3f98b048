"""Random small training programs, which print all that a watcher could have disturbed."""

import textwrap
from dataclasses import dataclass

from hypothesis import strategies as st

# By name: what the script sets up, what `__init__` does, and a number that `forward` reads.
STATES = {
    "counter": ("", "self.calls = 0", "self.calls += 1; k = self.calls"),
    "global": ("total = 0", "", "global total; total += 1; k = total"),
    "global list": ("history = []", "", "history.append(1); k = len(history)"),
    "class attribute": ("", "Net.seen = 0", "type(self).seen += 1; k = self.seen"),
    "iterator": ("", "self.ticks = itertools.cycle(range(5))", "k = next(self.ticks)"),
    "generator": ("", "self.stream = (n * n for n in itertools.count())", "k = next(self.stream)"),
    "callable": (
        "class Warmup:\n    __slots__ = ('n',)\n    def __init__(self): self.n = 0\n"
        "    def __call__(self): self.n += 1; return self.n",
        "self.warmup = Warmup()",
        "k = self.warmup()",
    ),
    "closure": (
        "def decay(rate=1.0):\n    def step():\n        nonlocal rate; rate *= 0.9; return rate\n"
        "    return step",
        "self.decay = decay()",
        "k = self.decay()",
    ),
    "default argument": (
        "def visits(seen=[]): seen.append(0); return len(seen)",
        "",
        "k = visits()",
    ),
    "hook": (
        "hooked = collections.Counter()",
        "self.first.register_forward_pre_hook(lambda *_: hooked.update('a'))",
        "k = hooked['a']",
    ),
    "large array": ("", "self.table = np.zeros(2**20)", "self.table[7] += 1; k = self.table[7]"),
    "global tensor": ("level = torch.zeros(())", "", "level.add_(1); k = float(level)"),
    "shared tensor": (
        "",
        "self.shared = torch.zeros(2**21).share_memory_(); self.view = self.shared.numpy()",
        "self.view[0] += 1; k = self.view[0]",
    ),
    "own generator": ("noise = np.random.default_rng(3)", "", "k = noise.random()"),
    "python draws": ("", "", "k = random.random()"),
    "open file": (
        "open('rates', 'w').write('1 2 3 4 5 6 7 8 9 ' * 9); rates = open('rates', 'rb', 0)",
        "",
        "k = int(rates.read(2))",
    ),
    "log file": ("log = open('log', 'w')", "", "print('forward', file=log); k = log.tell()"),
    "printing": ("", "", "print('forward'); k = 1"),
}
# Each goes in the place of the healthy step.
FAULTS = {
    "in the forward": "model(torch.randn(4, 5)).sum().backward()",
    "in the loss": "nn.functional.mse_loss(model(torch.randn(4, 3)), torch.ones(3, 7))",
    "in backward": "out = model(torch.randn(4, 3)).exp(); out += 1; out.sum().backward()",
    "without gradients": "with torch.no_grad(): model(torch.randn(4, 3)).view(7)",
    "own check": "assert model(torch.full((4, 3), torch.nan)).isfinite().all()",
}
THREADS = ("none", "trains beside", "main joins")

_SCRIPT = """\
import collections, contextlib, itertools, random, sys, threading, time, weakref
import numpy as np, torch
from torch import nn

def watch():
    if "--watch" not in sys.argv:
        return contextlib.nullcontext()
    import artifacts
    return artifacts.DebugArtifacts(time_budget=600, graphs={graphs})

def refuse_forks(event, _):
    if event == "os.fork":
        raise OSError("no forks here")
if not {can_fork}:
    sys.addaudithook(refuse_forks)

random.seed(1), torch.manual_seed(1), np.random.seed(1)
{setup}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 6), nn.Linear(6, 2)
        self.rest = nn.Sequential(nn.Dropout(0.2), nn.BatchNorm1d(6, affine=False))
{attributes}

    def forward(self, x):
        read = []
{reads}
        self.read = read
        return self.last(self.rest(self.first(x))) / (1 + sum(read))

def fail(model, scratch):
    {fault}

def train():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for step in range(4):
        try:
            with watch():
                optimizer.zero_grad()
                if step == {bad_step}:
                    scratch = [torch.ones(3)]
                    alive = weakref.ref(scratch[0])
                    fail(model, scratch.pop())
                model(torch.randn(4, 3)).square().mean().backward()
                optimizer.step()
        except (RuntimeError, AssertionError) as error:
            print(type(error).__name__)
        print(step, model.read, alive() if step == {bad_step} else "")
    print([tensor.tolist() for tensor in model.state_dict().values()])
    print(random.random(), torch.rand(1).item())

def neighbour(model, draw, goes_on):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in itertools.takewhile(goes_on, itertools.count()):
        optimizer.zero_grad()
        model(torch.tensor(draw(2, 2), dtype=torch.float32)).square().mean().backward()
        optimizer.step()
        yield step

def train_beside():
    for step in neighbour(models[0], np.random.rand, lambda _: not done.wait(0.005)):
        steps.append(step)
        sys.stderr.write("beat\\n")

if {threads!r} == "trains beside":
    models, steps, done = [nn.Linear(2, 1), nn.Linear(2, 1)], [], threading.Event()
    models[1].load_state_dict(models[0].state_dict())
    thread = threading.Thread(target=train_beside)
    thread.start()
    try:
        train()
    finally:
        print("alive", thread.is_alive())
        done.set(), thread.join()
    list(neighbour(models[1], np.random.RandomState(1).rand, lambda step: step < len(steps)))
    print("as if alone", torch.equal(models[0].weight, models[1].weight))
    sys.stderr.write(f"beats={{len(steps)}}\\n")
elif {threads!r} == "main joins":
    thread = threading.Thread(target=train)
    thread.start(), thread.join()
else:
    train()
"""


@dataclass(frozen=True)
class Program:
    states: tuple[str, ...]
    fault: str = "in the loss"
    bad_step: int = 1
    threads: str = "none"
    can_fork: bool = True
    graphs: bool = False

    @property
    def source(self):
        setup, attributes, reads = zip(*(STATES[name] for name in self.states), strict=True)
        indent = " " * 8
        return _SCRIPT.format_map(
            {
                **vars(self),
                "fault": FAULTS[self.fault],
                "setup": "\n".join(setup),
                "attributes": textwrap.indent("\n".join(attributes), indent),
                "reads": textwrap.indent("\n".join(f"{r}; read.append(k)" for r in reads), indent),
            }
        )


programs = st.builds(
    Program,
    states=st.lists(st.sampled_from(list(STATES)), min_size=2, max_size=6, unique=True).map(tuple),
    fault=st.sampled_from(list(FAULTS)),
    bad_step=st.integers(0, 2),
    threads=st.sampled_from(THREADS),
    can_fork=st.booleans(),
    graphs=st.booleans(),
)
