"""A probability and its complement, held so that both keep their digits."""

import math
from dataclasses import dataclass, replace

from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops


@dataclass(frozen=True)
class Tails:
    """The probabilities below and above some points, of which only one not near 1 is held."""

    # Whether `value` is the probability above the point.
    is_upper: Tensor
    value: Tensor
    # Its logarithm, which is finite also where the value underflows.
    log: Tensor

    @staticmethod
    def from_value(is_upper: Tensor, value: Tensor) -> "Tails":
        """From a side that cannot underflow before its point does."""
        return Tails(is_upper, value, ops.log(value))

    @staticmethod
    def from_log(log: Tensor, value: Tensor | None = None) -> "Tails":
        """From the lower side's logarithm, and its value if that is known better than by `exp`."""
        is_upper, other = log > -math.log(2), -ops.expm1(log)
        return Tails(
            is_upper,
            ops.where(is_upper, other, ops.exp(log) if value is None else value),
            ops.where(is_upper, ops.log(other), log),
        )

    def lower(self) -> Tensor:
        """The probability up to each point."""
        return ops.where(self.is_upper, 1 - self.value, self.value)

    def log_lower(self) -> Tensor:
        """The logarithm of `lower`."""
        return ops.where(self.is_upper, ops.log1p(-self.value), self.log)

    def mirrored(self, condition: Tensor | bool = True) -> "Tails":
        """With the two sides exchanged where the condition holds."""
        return replace(self, is_upper=self.is_upper ^ condition)

    def unless(self, condition: Tensor, other: "Tails") -> "Tails":
        """These, but `other` where the condition holds."""
        return Tails(
            ops.where(condition, other.is_upper, self.is_upper),
            ops.where(condition, other.value, self.value),
            ops.where(condition, other.log, self.log),
        )

    def with_ends(self, is_below: Tensor, is_above: Tensor) -> "Tails":
        """With nothing on one side where a point is below the support, or above it."""
        is_outside = is_below | is_above
        return Tails(
            ops.where(is_outside, is_above, self.is_upper),
            ops.where(is_outside, 0, self.value),
            ops.where(is_outside, -math.inf, self.log),
        )

    def undefined_where(self, condition: Tensor) -> "Tails":
        """With NaN where the condition holds."""
        value, log = (ops.undefined_where(condition, x) for x in (self.value, self.log))
        return Tails(self.is_upper, value, log)
