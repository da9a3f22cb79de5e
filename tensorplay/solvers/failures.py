"""How a solver's loop says that it failed, and what the user then gets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type

# A solve's status. Each solver has its own words for the failures.
SOLVED, RUNNING, OUT_OF_STEPS, NOT_FINITE, SINGULAR, STALLED = map(np.int64, range(6))

Causes = Mapping[np.int64, str]


@dataclass(frozen=True)
class Reporter:
    """The public function that a solve serves, and its `on_error`."""

    name: str
    on_error: str
    is_derivative: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.on_error, str) and self.on_error in ("raise", "nan")):
            raise ArgumentError(f"on_error must be 'raise' or 'nan', not {self.on_error!r}")

    @property
    def of_derivative(self) -> "Reporter":
        """The same, for a solve that only a derivative needs."""
        return replace(self, is_derivative=True)

    def checked(self, x: Tensor, status: Tensor, causes: Causes) -> Tensor:
        """x, but if failures are to raise, the run fails unless the status is `SOLVED`."""
        subject = "the derivative of " * self.is_derivative + f"tp.solvers.{self.name}"
        for code, cause in causes.items() if self.on_error == "raise" else ():
            message = f"{subject} failed: {cause}"
            x = ops.require(x, status != code, error="convergence", message=message)
        return x

    def factor(
        self, like: Tensor, status: Tensor, causes: Causes, is_valid: Tensor | None = None
    ) -> Tensor:
        """1, or after a failure either an error or NaN, except where a result `is_valid` even so.

        A result is multiplied by this, so its derivatives fail too, even those that do not read it.
        """
        one = as_type(1, like.dtype)
        if self.on_error == "raise":
            return self.checked(one, status, causes)
        return ops.where(status == SOLVED if is_valid is None else is_valid, one, math.nan)


def first_status(*cases: tuple[Tensor, np.int64], otherwise: np.int64) -> Tensor:
    """The status of the first case whose condition holds."""
    status: Tensor | np.int64 = otherwise
    for holds, code in reversed(cases):
        status = ops.where(holds, code, status)
    assert isinstance(status, Tensor)
    return status
