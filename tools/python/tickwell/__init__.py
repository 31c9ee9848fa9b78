"""Steps tickwell apps on NumPy arrays, with the same bits as on a board.

with tickwell.load("gru.onnx", state={"h0": "hn"}) as app:
    outputs = app.step({"x": sample})
"""

from ._arrays import Port
from ._errors import Error, Halted, InputError, RejectedTick
from ._filesystem import Filesystem
from ._load import load, run
from ._native import App, __version__

__all__ = [
    "App",
    "Error",
    "Filesystem",
    "Halted",
    "InputError",
    "Port",
    "RejectedTick",
    "__version__",
    "load",
    "run",
]
