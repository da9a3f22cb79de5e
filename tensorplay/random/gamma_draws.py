"""Draws from the gamma distribution, and their implicit derivative in the shape.

A draw x of shape a is held as `log(x / (a + 1))`. That is finite where a tiny shape makes x
underflow, and keeps the spread that a huge one would round away.
"""

from collections.abc import Callable, Sequence

from tensorplay import arrays
from tensorplay.autograd.custom import custom_gradient
from tensorplay.graph.tensor import Tensor
from tensorplay.random.basic import normal
from tensorplay.random.streams import as_parameter, exponentials
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size
from tensorplay.special.incomplete import NEAR_ZERO, gamma_side
from tensorplay.special.series import log1pmx
from tensorplay.special.stirling import log_minus_digamma


def log_ratios(a: Tensor, sizes: Sequence[Size]) -> Tensor:
    """`log(x / (a + 1))` for draws x of the positive, finite shapes a."""
    fixed = as_parameter(ops.stop_gradient(a), sizes, a.dtype)
    # A draw of shape a + 1, times a uniform to the power 1 / a, has the shape a.
    drawn = _log_ratios_of_next_shape(fixed, sizes) - exponentials(sizes, a.dtype) / fixed
    return _at_fixed_probability(a, drawn)


def until_accepted(attempt: Callable[[], tuple[Tensor, Tensor]], blank: Tensor) -> Tensor:
    """Each element's first candidate that is not rejected. `attempt()` gives both, for all.

    A trip's draws depend on its number and their position alone, and so does the result.
    """

    def trip(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (result, is_open), (candidate, is_rejected) = state, attempt()
        return ops.where(is_open, candidate, result), is_open & is_rejected

    return arrays.while_loop(lambda state: arrays.any(state[1]), trip, (blank, blank == blank))[0]


def _log_ratios_of_next_shape(a: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Marsaglia and Tsang's method for the shape a + 1, which accepts over 95% of candidates."""
    centre = a + 2 / 3
    width = 1 / (3 * ops.sqrt(centre))

    def attempt() -> tuple[Tensor, Tensor]:
        step = width * normal(sizes, dtype=a.dtype)
        log_chance = centre * (3 * log1pmx(step) + step * step * (1.5 - step))
        return step, (step <= -1) | (exponentials(sizes, a.dtype) < -log_chance)

    steps = until_accepted(attempt, ops.filled(tuple(sizes), 0, a.dtype))
    return 3 * ops.log1p(steps) - ops.log1p(1 / (3 * centre))


@custom_gradient
def _at_fixed_probability(
    a: Tensor, drawn: Tensor
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, None]]]:
    """The draws, which move with a so that the probability below each stays the same."""
    result = ops.identity(drawn)
    return result, lambda grad: (ops.sum_like(grad * _slope(a, result), a), None)


def _slope(a: Tensor, log_ratio: Tensor) -> Tensor:
    """The derivative of `log(x / (a + 1))` in a, as Figurnov, Mohamed and Mnih define it.

    That of `log(x)` is the integral of the score `log(s) - digamma(a)` over the distribution
    above x, or minus that below x, over x times the density. Below, two steps of the recurrence
    in a come first, since a small shape would make the integral too long.
    """
    x, excess = (a + 1) * ops.exp(log_ratio), (a + 1) * ops.expm1(log_ratio) + 1
    is_upper = (excess > 0) & (x > NEAR_ZERO)
    # The scores at x, for the shapes a + 1 and a + 2.
    first = log_ratio + log_minus_digamma(a + 1)
    second = first - 1 / (a + 1)
    score = ops.where(is_upper, first + 1 / a, second)[..., None]
    shape, excess = ops.where(is_upper, a, a + 2), ops.where(is_upper, excess, excess - 2)
    side = gamma_side(shape, x, excess, is_upper, lambda t: score + t)
    below = (first + x / (a + 1) * (second + x * side)) / a
    return ops.where(is_upper, side, -below) - 1 / (a + 1)
