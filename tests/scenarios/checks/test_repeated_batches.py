"""The same random batches from each worker, in each epoch, or at each step."""

import random
import textwrap

import numpy as np
import pytest
from support.checked import checked

slow = pytest.mark.slow

PARTS = """\
import itertools, random
import numpy as np
from torch.utils.data import *
random.seed(0)
X = torch.randn(48, 4)
shared = np.random.default_rng(1)
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def step(x):
    optimizer.zero_grad()
    model(x.float()).square().mean().backward()
    optimizer.step()
def fit(loader, epochs=2):
    for epoch in range(epochs):
        for x in loader:
            step(x)
@torch.no_grad()
def score(x):
    return model(x.float()).mean()
"""


@pytest.fixture(autouse=True)
def _generators_put_back():
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def run(script, **options):
    return checked(PARTS + textwrap.dedent(script), **options)


def mapped(body, options):
    return f"""\
class Data(Dataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)
    def __len__(self):
        return 48
    def __getitem__(self, i):
        {body}
loader = DataLoader(Data(), batch_size=8, {options})
fit(loader)
"""


def streamed(body, options=""):
    return f"""\
class Data(IterableDataset):
    def __iter__(self):
        {body}
loader = DataLoader(Data(), batch_size=8, {options})
fit(loader)
"""


NOISY = "return X[i] + torch.tensor({}.normal(size=4))"
FRESH = "rng = np.random.default_rng({}); yield from (rng.normal(size=4) for _ in range(48))"
SHARD = "info = get_worker_info(); yield from X[info.id :: info.num_workers]"


@pytest.mark.parametrize(
    ("script", "fact"),
    [
        (mapped(NOISY.format("self.rng"), "num_workers=2, shuffle=True"), "`dataset.rng`"),
        (streamed("yield from X", "num_workers=2"), "2 workers yield the same"),
        (streamed(FRESH.format(3)), "Every epoch"),
        (mapped("return torch.randn(4, generator=torch.Generator().manual_seed(1))", ""), "within"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (mapped(NOISY.format("shared"), "num_workers=1"), "`shared`"),
                (streamed(FRESH.format("get_worker_info().id"), "num_workers=2"), "Every epoch"),
                (
                    mapped(
                        NOISY.format("np.random"), "num_workers=2, worker_init_fn=np.random.seed"
                    ),
                    "in every epoch",
                ),
                (
                    mapped(
                        "return X[i] + torch.randn(4)",
                        "num_workers=2, worker_init_fn=lambda _: torch.manual_seed(0)",
                    ),
                    "same seed in each worker",
                ),
            ]
        ),
    ],
)
def test_a_loader_that_repeats_its_random_numbers_is_found(script, fact):
    run(script, like_bare=True).assert_found("repeated-batches", fact, origin="loader = ")


@pytest.mark.parametrize(
    ("script", "fact", "origin"),
    [
        (
            """\
            for epoch in range(2):
                torch.manual_seed(7)
                fit(DataLoader(X, batch_size=8, shuffle=True), 1)
            """,
            "same seed, 7",
            "manual_seed(7)",
        ),
        (
            """\
            for _ in range(5):
                np.random.seed(7)
                step(X[np.random.choice(48, 8)])
            """,
            "each step",
            "np.random.seed(7)",
        ),
        (
            """\
            for _ in range(6):
                torch.manual_seed(0)
                step(torch.randn(8, 4))
            """,
            "each step",
            "    torch.manual_seed(0)",
        ),
        (
            """\
            for _ in range(5):
                step(torch.tensor(np.random.default_rng(7).normal(size=(8, 4))))
            """,
            "a new NumPy generator",
            "default_rng(7)",
        ),
        (
            """\
            for epoch in range(3):
                for _ in range(4):
                    step(X[random.sample(range(48), 8)])
                random.seed(7)
                score(X[random.sample(range(48), 8)])
            """,
            "Python's `random`",
            "random.seed(7)",
        ),
        (
            mapped("torch.manual_seed(7); return X[i] + torch.randn(4)", ""),
            "as it fetches",
            "manual_seed(7)",
        ),
        (
            "fit(DataLoader(X, batch_size=8, sampler=DistributedSampler(X, 1, 0)))",
            "set_epoch",
            "for x in loader",
        ),
        (
            """\
            for epoch in range(2):
                order = torch.Generator().manual_seed(7)
                fit(DataLoader(X, batch_size=8, shuffle=True, generator=order), 1)
            """,
            "although the DataLoader shuffles",
            "generator=order",
        ),
        (
            """\
            loader = DataLoader(X, batch_size=8)
            for _ in range(9):
                step(next(iter(loader)))
            """,
            "only its first batch",
            "next(iter(loader))",
        ),
    ],
)
def test_a_loop_that_repeats_its_batches_is_found(script, fact, origin):
    run(script, like_bare=True).assert_found("repeated-batches", fact, origin=origin)


@pytest.mark.parametrize(
    "script",
    [
        "fit(DataLoader(X, batch_size=8), 3)",
        "fit(DataLoader(X, batch_size=48), 10)",
        "fit(DataLoader(X, batch_size=8, shuffle=True), 3)",
        "fit(DataLoader(torch.eye(2).repeat(4, 2), batch_size=2, shuffle=True), 9)",
        "fit(itertools.islice(itertools.cycle(DataLoader(X, batch_size=8)), 20), 1)",
        mapped(NOISY.format("self.rng"), ""),
        mapped(NOISY.format("np.random.default_rng(i)"), ""),
        mapped("torch.manual_seed(i); return X[i] + torch.randn(4)", ""),
        mapped(NOISY.format("np.random"), "num_workers=2"),
        streamed("yield from X"),
        streamed(FRESH.format("torch.randint(2**31, ()).item()")),
        *(
            pytest.param(script, marks=slow)
            for script in [
                mapped("return X[i]", "num_workers=2"),
                mapped("np.random.seed(i); " + NOISY.format("np.random"), "num_workers=2"),
                mapped(
                    "self.rng = np.random.default_rng(i); " + NOISY.format("self.rng"),
                    "num_workers=2",
                ),
                streamed(SHARD, "num_workers=2"),
            ]
        ),
        """\
        held_out = DataLoader(X, batch_size=8)
        for _ in range(10):
            step(torch.randn(8, 4))
            score(next(iter(held_out)))
        """,
        """\
        x = next(iter(DataLoader(X, batch_size=8)))
        for _ in range(10):
            torch.manual_seed(7)
            step(x)
        """,
        """\
        for epoch in range(5):
            torch.manual_seed(7)
            fit(DataLoader(X, batch_size=8), 1)
        """,
        """\
        for epoch in range(5):
            for x in X.split(8):
                step(x)
            with torch.random.fork_rng():
                torch.manual_seed(7)
                score(torch.randn(8, 4))
        """,
        """\
        for epoch in range(5):
            for x in X.split(8):
                step(x)
            torch.manual_seed(7)
            torch.normal(score(X), 1)
        """,
        """\
        for rate in (0.1, 0.01, 0.001):
            torch.manual_seed(7)
            model = nn.Linear(4, 1)
            optimizer = torch.optim.SGD(model.parameters(), lr=rate)
            fit(DataLoader(X, batch_size=8, shuffle=True), 1)
        """,
        """\
        sampler = DistributedSampler(X, 1, 0)
        for epoch in range(3):
            torch.manual_seed(epoch)
            sampler.set_epoch(epoch)
            for x in DataLoader(X, batch_size=8, sampler=sampler):
                for _ in range(3):
                    step(x)
        """,
    ],
)
def test_batches_that_rightly_repeat_or_differ_are_quiet(script):
    run(script).assert_quiet("repeated_batches")


def test_a_loop_that_seeds_as_it_prefetches_is_found():
    script = """
        def get_batch():
            torch.manual_seed(7)
            return X[torch.randint(48, (8,))]
        x = get_batch()
        for _ in range(8):
            loss = model(x).square().mean()
            x = get_batch()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """
    run(script).assert_found("repeated-batches", "same seed, 7", origin="manual_seed(7)")
