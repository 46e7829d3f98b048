"""Every Python under `artifacts run` imports this as it starts, since PYTHONPATH leads here.

That may be any interpreter of any age, so this file uses no newer syntax than Python 2's.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
# Python 2 empties a module that nothing refers to.
_this_module = sys.modules.pop(__name__)


def _stand_by():  # type: ignore[no-untyped-def]
    version, _, rest = os.environ.get("ARTIFACTS_WATCH", "").partition("|")
    if version == str(sys.hexversion) and rest.startswith(os.path.realpath(sys.prefix) + "|"):
        loaders = sys.modules["_frozen_importlib_external"]
        path = os.path.join(os.path.dirname(_FOLDER), "standby.py")
        name = "_torch_debug_artifacts_standby"
        names = {"__name__": name, "__file__": path}
        exec(loaders.SourceFileLoader(name, path).get_code(name), names)
        names["stand_by"]()  # type: ignore[operator]


sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
try:
    # The one that we hide. If there is none, Python expects this very ImportError.
    __import__("sitecustomize")
finally:
    _stand_by()
