"""What all distributions share: their methods, their support, and invalid parameters.

A family is one function with SciPy's parameters, which describes the distribution at some points.
Each method calls it, and builds only the part of the description that it needs.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NoReturn, ParamSpec, TypeVar

import numpy as np

from tensorplay import arrays
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type, as_widened
from tensorplay.registry.promotion import is_weak, promoted
from tensorplay.special.series import at_most
from tensorplay.special.tails import Tails

Parameters = ParamSpec("Parameters")

_DOCSTRING = """{meaning}

{family}

Returns
-------
Tensor
    In the precision of the floating-point arguments, which broadcast. It is differentiable in
    the parameters and the points, but not in counts or in a `loc` that is added to them.
    It is {outside} the support, with gradient 0. At an end of a continuous support,
    a density that is not 0 has its slope from inside, and all else has the gradient 0.
    Invalid parameters give NaN, and do not fail the run.
"""

_FAMILY_DOCSTRING = """{family}

Notes
-----
The distribution itself is not called. Pass these parameters to one of its methods:
{methods}.
"""


@dataclass(frozen=True)
class Standard:
    """Points in a family's standard form, and the support there."""

    z: Tensor
    # None for a discrete family, whose points must be whole.
    scale: Tensor | None
    low: Tensor | float = -math.inf
    high: Tensor | float = math.inf

    def between(self, low: Tensor | float, high: Tensor | float = math.inf) -> Standard:
        """The same points, for a family with this support."""
        return Standard(self.z, self.scale, low, high)

    def is_outside(self) -> Tensor:
        """Whether a point has no density or mass."""
        is_outside = ops.isinf(self.z) | (self.z < self.low) | (self.z > self.high)
        return is_outside | (self.z != ops.floor(self.z)) if self.scale is None else is_outside


@dataclass(frozen=True)
class Power:
    """A mass as `base ** exponent * exp(log_factor)`. The base is 0 at a parameter's bound."""

    base: Tensor
    exponent: Tensor | int
    log_factor: Tensor

    def times_factor(self, powers: Tensor) -> Tensor:
        """The mass. A huge factor comes with a large exponent, and must give 0 and not NaN."""
        largest = math.log(np.finfo(powers.dtype).max) / 2
        return powers * ops.exp(at_most(self.log_factor, largest))


@dataclass(frozen=True)
class Law:
    """A distribution at some points. Its formulas need hold only within the support."""

    points: Standard
    is_valid: Tensor | bool
    log_density: Callable[[], Tensor]
    tails: Callable[[], Tails] | None = None
    power: Callable[[], Power] | None = None

    def log(self) -> Tensor:
        """The logarithm of the density or the mass."""
        value, scale = self.log_density(), self.points.scale
        value = value if scale is None else value - ops.log(scale)
        return _confined(value, self.points.is_outside(), self._is_undefined())

    def value(self) -> Tensor:
        """The density or the mass. One that is 0 at a bound has slopes that its logarithm lacks."""
        value = ops.exp(self.log())
        if self.power is None:
            return value
        power = self.power()
        is_at_bound = (power.base == 0) & (value == 0) & ~self.points.is_outside()
        return ops.where(is_at_bound, power.times_factor(power.base**power.exponent), value)

    def sides(self) -> Tails:
        """The probability up to each point, and that above it."""
        assert self.tails is not None
        z, low = self.points.z, self.points.low
        is_below = z < low if self.points.scale is None else z <= low
        tails = self.tails().with_ends(is_below, z >= self.points.high)
        return tails.undefined_where(self._is_undefined())

    def _is_undefined(self) -> Tensor:
        z, scale = self.points.z, self.points.scale
        return ~(self.is_valid & (z == z) & (True if scale is None else scale > 0))


def _confined(log_density: Tensor, is_outside: Tensor, is_undefined: Tensor) -> Tensor:
    """-inf with gradient 0 where there is no density, and NaN for invalid parameters."""
    is_impossible = is_outside | (log_density == -math.inf)
    return ops.undefined_where(is_undefined, ops.where(is_impossible, -math.inf, log_density))


def reals(*operands: ArrayLike) -> list[Tensor]:
    """The operands in the precision of the floats among them. Counts do not widen that."""
    values = [x if is_weak(x) else as_widened(x) for x in operands]
    types = [x.dtype for x in values if isinstance(x, Tensor) and x.dtype.kind in "fc"]
    dtype = promoted(types or [FLOAT64])
    if dtype.kind == "c" or any(isinstance(x, complex) for x in values):
        raise ArgumentTypeError("expected real numbers, not complex ones")
    return [as_type(x, dtype) for x in values]


def standardised(
    x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike
) -> tuple[Standard, Tensor, list[Tensor]]:
    """The points of a continuous family, their values `(x - loc) / scale`, and its shapes."""
    point, start, unit, *others = reals(x, loc, scale, *shapes)
    z = (point - start) / unit
    return Standard(z, unit), z, others


def counted(
    k: ArrayLike, loc: ArrayLike, *shapes: ArrayLike
) -> tuple[Standard, Tensor, list[Tensor]]:
    """The points of a discrete family, the whole parts of `k - loc`, and its shapes."""
    point, start, *others = reals(k, loc, *shapes)
    return Standard(point - start, None, low=0), ops.floor(point - start), others


@dataclass(frozen=True)
class JointLaw:
    """A distribution of vectors at some points."""

    log_density: Tensor
    is_outside: Tensor
    is_undefined: Tensor
    # It has a base and an exponent for each component, along the last axis.
    power: Callable[[], Power] | None = None

    def log(self) -> Tensor:
        """The logarithm of the density or the mass."""
        return _confined(self.log_density, self.is_outside, self.is_undefined)

    def value(self) -> Tensor:
        """The density or the mass, with its slopes at a bound as in `Law.value`."""
        value = ops.exp(self.log())
        if self.power is None:
            return value
        power = self.power()
        is_at_bound = arrays.any(power.base == 0, axis=-1) & (value == 0) & ~self.is_outside
        powers = arrays.prod(power.base**power.exponent, axis=-1)
        return ops.where(is_at_bound, power.times_factor(powers), value)


Described = TypeVar("Described", bound=Law | JointLaw)


class Family(Generic[Parameters, Described]):
    """A family of distributions, whose methods all take the parameters of its description."""

    def __init__(self, describe: Callable[Parameters, Described]) -> None:
        self._describe = describe
        self._methods: list[str] = []

    def __repr__(self) -> str:
        return f"<tp.stats.{self._describe.__name__}>"

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        """SciPy's frozen distribution, which this refuses with advice."""
        raise ArgumentTypeError(f"a distribution cannot be frozen; {self._usage()}")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            advice = "tp.random has the draws" if name == "rvs" else self._usage()
            raise AttributeError(f"tp.stats.{self._describe.__name__} has no {name}; {advice}")

    def _usage(self) -> str:
        parameters = ", ".join(inspect.signature(self._describe).parameters)
        return f"call one of {', '.join(self._methods)} with ({parameters})"

    def _method(
        self, name: str, meaning: str, outside: str, evaluate: Callable[[Described], Tensor]
    ) -> Callable[Parameters, Tensor]:
        @functools.wraps(self._describe)
        def method(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Tensor:
            return evaluate(self._describe(*args, **kwargs))

        own = inspect.signature(self._describe)
        vars(method).update(__signature__=own.replace(return_annotation="Tensor"))
        method.__name__ = method.__qualname__ = f"{self._describe.__name__}.{name}"
        family = inspect.getdoc(self._describe)
        method.__doc__ = _DOCSTRING.format(meaning=meaning, family=family, outside=outside)
        self._methods.append(name)
        self.__doc__ = _FAMILY_DOCSTRING.format(family=family, methods=", ".join(self._methods))
        return builds_nodes(method)


class Density(Family[Parameters, Described]):
    """A continuous family with `logpdf` and `pdf`."""

    def __init__(self, describe: Callable[Parameters, Described]) -> None:
        super().__init__(describe)
        self.logpdf = self._method(
            "logpdf", "The logarithm of the density.", "-inf outside", lambda law: law.log()
        )
        self.pdf = self._method("pdf", "The density.", "0 outside", lambda law: law.value())


class Mass(Family[Parameters, Described]):
    """A discrete family with `logpmf` and `pmf`."""

    def __init__(self, describe: Callable[Parameters, Described]) -> None:
        super().__init__(describe)
        self.logpmf = self._method(
            "logpmf", "The logarithm of the probability.", "-inf outside", lambda law: law.log()
        )
        self.pmf = self._method("pmf", "The probability.", "0 outside", lambda law: law.value())


class _Cumulative(Family[Parameters, Law]):
    def __init__(self, describe: Callable[Parameters, Law]) -> None:
        super().__init__(describe)
        below, above = "probability up to and at the point.", "probability above the point."
        self.cdf = self._method(
            "cdf", f"The {below}", "0 below and 1 above", lambda law: law.sides().lower()
        )
        self.sf = self._method(
            "sf", f"The {above}", "1 below and 0 above", lambda law: law.sides().mirrored().lower()
        )
        self.logcdf = self._method(
            "logcdf",
            f"The logarithm of the {below}",
            "-inf below and 0 above",
            lambda law: law.sides().log_lower(),
        )
        self.logsf = self._method(
            "logsf",
            f"The logarithm of the {above}",
            "0 below and -inf above",
            lambda law: law.sides().mirrored().log_lower(),
        )


class Continuous(Density[Parameters, Law], _Cumulative[Parameters]):
    """A continuous family that also has `cdf`, `logcdf`, `sf` and `logsf`."""


class Discrete(Mass[Parameters, Law], _Cumulative[Parameters]):
    """A discrete family that also has `cdf`, `logcdf`, `sf` and `logsf`."""
