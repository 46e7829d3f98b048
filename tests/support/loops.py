"""A small model and its data, for scripts that differ only in their training loop."""

from textwrap import dedent

from .checked import checked

SETUP = """\
from torch.optim.lr_scheduler import *
from torch.utils.data import DataLoader, TensorDataset
X = torch.randn(96, 6)
Y = (X[:, 0] > 0).long()
def make(*layers):
    return nn.Sequential(nn.Linear(6, 8), *layers, nn.Tanh(), nn.Linear(8, 2))
def batch():
    rows = torch.randint(64, (8,))
    return X[rows], Y[rows]
def loss_of(model):
    x, y = batch()
    return F.cross_entropy(model(x), y)
def learn(model, optimizer):
    optimizer.zero_grad()
    loss_of(model).backward()
    optimizer.step()
net = make()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
"""


def checked_loop(script, **options):
    return checked(SETUP + dedent(script), **options)
