"""Training steps to measure the recorder on."""

from collections.abc import Callable
from itertools import chain, repeat
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Workload(NamedTuple):
    model: nn.Module
    step: Callable[[], None]


class Small(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1)),
            *(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(1000, 128)
        layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(128, 10)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.embed(ids)).mean(1))


def small() -> Workload:
    return _on_one_batch(Small(), torch.randn(32, 64))


def transformer() -> Workload:
    return _on_one_batch(Transformer(), torch.randint(1000, (8, 48)))


def _on_one_batch(model: nn.Module, batch: torch.Tensor) -> Workload:
    labels = torch.randint(10, (len(batch),))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    return Workload(model, step)


def convolutional() -> Workload:
    """A fuller loop: a DataLoader, BatchNorm, a criterion, clipping and a logged loss.

    No autocast, since a CPU without bfloat16 takes 0.7 s over such a step.
    """
    blocks = [
        nn.Sequential(
            nn.Conv2d(32 if depth else 3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()
        )
        for depth in range(8)
    ]
    model = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    data = TensorDataset(torch.randn(512, 3, 24, 24), torch.randint(10, (512,)))
    batches = chain.from_iterable(repeat(DataLoader(data, batch_size=16, shuffle=True)))
    criterion, optimizer = nn.CrossEntropyLoss(), torch.optim.SGD(model.parameters(), 1e-3, 0.9)

    def step() -> None:
        images, labels = next(batches)
        optimizer.zero_grad()
        loss = criterion(model(images), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        loss.item()

    return Workload(model, step)
