"""Under DeepSpeed's ZeRO-3, merely reading `module.weight` during a forward is a collective."""

import sys
from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext

from .._host.threads import replaced_in_this_thread
from .._values import peek


def weights_left_sharded() -> AbstractContextManager[None]:
    """An error leaves every module marked as in its forward, and `extra_repr` reads weights."""
    library = sys.modules.get("deepspeed.runtime.zero.parameter_offload")
    table = peek.attributes(library).get("ZeROOrderedDict")
    if table is None:
        return nullcontext()
    return replaced_in_this_thread(table, "__getitem__", OrderedDict.__getitem__)
