"""What the module raises."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray


class Error(Exception):
    """Something was refused or failed. The message names the cause and the remedy."""


class InputError(Error, ValueError):
    """An array, a name or a time does not fit the app. Nothing has changed."""


class Halted(Error):
    """The app's policy for faults or gaps ends the run. `outputs` has what the call would have given."""

    def __init__(self, message: str, outputs: dict[str, NDArray[Any]]) -> None:
        super().__init__(message, outputs)
        self.outputs = outputs

    def __str__(self) -> str:
        return str(self.args[0])


class RejectedTick(RuntimeWarning):
    """A tick failed a check, so its outputs come from the app's policy for faults."""
