"""Short training loops around one loss, for the checks of losses."""

from .checked import checked

_LOOP = """\
{setup}
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range({steps}):
{body}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def trained(setup, body, steps=3, **options):
    """`setup` makes `net`. The statements of `body` are split at "; ", and the last is the loss."""
    *lines, loss = body.split("; ")
    indented = "\n".join(f"    {line}" for line in [*lines, f"loss = {loss}"])
    return checked(_LOOP.format(setup=setup, steps=steps, body=indented), **options)
