"""Each special function in mpmath, and the points over its whole range at which it is checked.

As a script it prints the errors that it finds on `cpu`, at many more points than the tests take.
"""

import itertools
import sys
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from support import Feeds, run

import tensorplay as tp

DIGITS, STEP = 100, mp.mpf(10) ** -25


class Case(NamedTuple):
    exact: Callable
    # From a generator and a count, to an array for each argument.
    points: Callable
    # Whether an error counts against the result's sensitivity to its arguments, besides its size.
    # That is so where it has zeros, or is an exponential of them.
    is_conditioned: bool = False


def spread(rng, count, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def over(*ranges):
    """Points in each range of one argument. Those that do not reach 0 are spread by ratio."""

    def part(rng, count, low, high):
        if low * high <= 0:
            return rng.uniform(low, high, count)
        return np.sign(low) * spread(rng, count, *sorted([abs(low), abs(high)]))

    return lambda rng, count: [np.concatenate([part(rng, count, *ends) for ends in ranges])]


def crossed(*arguments):
    """Points in each combination of the arguments' ranges."""

    def points(rng, count):
        combinations = itertools.product(*arguments)
        columns = zip(*combinations, strict=True)
        return [over(*ranges)(rng, count)[0] for ranges in columns]

    return points


SHAPES = [(1e-9, 0.1), (0.1, 4), (2, 30), (30, 1e5)]


def gamma_points(rng, count):
    (a,) = over(*SHAPES)(rng, count)
    near = np.abs(a + np.sqrt(a) * rng.normal(size=a.size))
    far = a + np.sqrt(a + 1) * spread(rng, a.size, 1, 30)
    small = np.where(a > 30, a * np.exp(-12 / np.sqrt(a + 1)), spread(rng, a.size, 1e-9, 3))
    return [np.tile(a, 3), np.concatenate([near, far, small])]


def beta_points(rng, count):
    shapes = [*SHAPES[:3], (30, 1e3)]  # With larger ones mpmath takes seconds.
    a, b = crossed(shapes, shapes)(rng, count)
    deviation = np.sqrt(1 / (a + 0.5) + 1 / (b + 0.5))
    distance = rng.normal(size=a.size) * rng.choice([0.7, 5], a.size)
    odds = np.clip(np.log((a + 0.5) / (b + 0.5)) + deviation * distance, -30, 15)
    return [a, b, 1 / (1 + np.exp(-odds))]


def near_pairs(rng, count):
    (x,) = over((1e-9, 1e9))(rng, 3 * count)
    return [x, x * np.exp(rng.normal(size=x.size) * np.repeat([1e-3, 0.5, 9], count))]


def lower_gamma(a, x):
    return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def lower_beta(a, b, x):
    if x > 0.5:
        return 1 - lower_beta(b, a, 1 - x)
    series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * series


def either_side(lower, is_upper=False):
    """With digits to spare, so that a side next to 1 still tells its complement."""

    def exact(*arguments):
        with mp.workdps(DIGITS + 250):
            return 1 - lower(*arguments) if is_upper else lower(*arguments)

    return exact


def ndtri(p):
    tail = min(p, 1 - p)
    size = mp.findroot(lambda x: mp.log(mp.ncdf(-x) / tail), mp.sqrt(-2 * mp.log(tail)))
    return size if p > 0.5 else -size


def scaled(function, sign):
    return lambda *arguments: function(*arguments) * mp.exp(sign * abs(arguments[-1]))


def besselk(v, x):
    """By its definition, in enough digits to cancel. mpmath's own may take minutes."""
    with mp.workdps(DIGITS + int(x) + 80):
        v += mp.mpf(10) ** -70
        return mp.pi / 2 * (mp.besseli(-v, x) - mp.besseli(v, x)) / mp.sinpi(v)


def of_order(function, order):
    # Beside a whole order mpmath is far quicker than at it.
    return lambda x: function(order + mp.mpf(10) ** -60, x) if x > 0 else function(order, x)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


GAMMAS = over((1e-9, 1), (0, 10), (8, 34), (34, 170), (-10, 0), (-170, -10))
ORDERS = [(1e-3, 1), (0.5, 30), (30, 300), (-6, 0)]
RADII = [(1e-12, 1e-3), (1e-3, 3), (3, 40), (40, 300)]
RISING = over((1e-9, 1), (0, 12), (-80, 0), (8, 700))
FALLING = over((1e-9, 1), (0, 6), (4, 80), (80, 700))
WAVES = over((1e-9, 1), (0, 8), (4, 60), (60, 1e5))

CASES = {
    "gamma": Case(mp.gamma, GAMMAS, is_conditioned=True),
    "rgamma": Case(mp.rgamma, GAMMAS, is_conditioned=True),
    "betaln": Case(lambda a, b: mp.log(mp.beta(a, b)), crossed(*[[*SHAPES, (1e5, 1e9)]] * 2), True),
    "beta": Case(mp.beta, crossed(SHAPES, SHAPES), True),
    "gammainc": Case(either_side(lower_gamma), gamma_points, True),
    "gammaincc": Case(either_side(lower_gamma, is_upper=True), gamma_points, True),
    "betainc": Case(either_side(lower_beta), beta_points, True),
    "betaincc": Case(either_side(lower_beta, is_upper=True), beta_points, True),
    "erfcx": Case(lambda x: mp.erfc(x) * mp.exp(x * x), over((-26, 0), (-2, 5), (5, 1e9))),
    "ndtr": Case(mp.ncdf, over((-37, 0), (-12, 0), (-3, 3), (3, 9))),
    "log_ndtr": Case(log_ndtr, over((-1e9, -30), (-30, -3), (-3, 3), (3, 12))),
    "ndtri": Case(ndtri, over((1e-150, 1e-15), (1e-15, 0.01), (0, 1))),
    "erfcinv": Case(lambda y: -ndtri(y / 2) / mp.sqrt(2), over((1e-150, 1e-9), (0, 2))),
    "iv": Case(mp.besseli, crossed(ORDERS, RADII), True),
    "ive": Case(scaled(mp.besseli, -1), crossed(ORDERS, RADII), True),
    "kv": Case(besselk, crossed(ORDERS, RADII), True),
    "kve": Case(scaled(besselk, 1), crossed(ORDERS, RADII), True),
    "exprel": Case(lambda x: mp.expm1(x) / x, over((1e-9, 1), (-4, 4), (-1e9, -4), (4, 700))),
    "log_expit": Case(lambda x: -mp.log1p(mp.exp(-x)), over((-80, 0), (-3, 3), (3, 700))),
    "entr": Case(lambda x: -x * mp.log(x), over((1e-15, 1), (0, 2), (2, 1e15)), True),
    "xlog1py": Case(lambda x, y: x * mp.log1p(y), crossed([(-9, 9)], [(-1, 0), (1e-15, 1e9)])),
    "rel_entr": Case(lambda x, y: x * mp.log(x / y), near_pairs),
    "kl_div": Case(lambda x, y: x * mp.log(x / y) - x + y, near_pairs),
}
for n in (0, 1):
    i, k = (lambda x, n=n: mp.besseli(n, x)), of_order(mp.besselk, n)
    CASES |= {
        f"i{n}": Case(i, RISING),
        f"i{n}e": Case(scaled(i, -1), over((1e-9, 1), (-12, 12), (8, 1e9)), is_conditioned=n == 1),
        f"k{n}": Case(k, FALLING),
        f"k{n}e": Case(scaled(k, 1), over((1e-9, 1), (0, 6), (80, 1e9))),
        f"j{n}": Case(lambda x, n=n: mp.besselj(n, x), WAVES, is_conditioned=True),
        f"y{n}": Case(of_order(mp.bessely, n), WAVES, is_conditioned=True),
    }


def exact_derivatives(function, point):
    """The value, then the slope in each argument, then the second derivative in each."""
    with mp.workdps(DIGITS):
        point = [mp.mpf(float(x)) for x in point]
        value, slopes, bends = function(*point), [], []
        for position, x in enumerate(point):
            step = x * STEP
            above, below = (
                function(*point[:position], x + shift, *point[position + 1 :])
                for shift in (step, -step)
            )
            slopes.append((above - below) / (2 * step))
            bend = (above - value) - (value - below)
            is_straight = abs(bend) < abs(above - below) * STEP**2.5
            bends.append(0 if is_straight else bend / step**2)
        return [float(each) for each in (value, *slopes, *bends)]


def our_derivatives(function, xs, order):
    """As `exact_derivatives`, up to an order."""
    y = function(*xs)
    slopes = tp.gradients(y, xs) if order else []
    pairs = zip(slopes, xs, strict=True) if order > 1 else []
    return [y, *slopes, *(tp.gradients(g, [x], unconnected="zero")[0] for g, x in pairs)]


def table(name, total):
    """About so many points, which float32 holds if it can, and the exact results at each."""
    case = CASES[name]
    count = max(total // len(case.points(np.random.default_rng(0), 1)[0]), 1)
    points = np.array(case.points(np.random.default_rng(0), count))
    points = np.where(np.abs(points) > 1e-37, points.astype("float32"), points)
    return points, np.array([exact_derivatives(case.exact, point) for point in points.T]).T


def errors(name, points, exact, dtype, device, order=2):
    """The largest error of the value, of a slope and of a second derivative, in epsilons."""
    info, arity, feeds = np.finfo(dtype), len(points), Feeds()
    # Leave out points at which a result is so extreme that its derivatives are out of range.
    sizes = np.abs([exact[0], *points])
    kept = ((sizes > info.tiny**0.8) & (sizes < info.max**0.8)).all(axis=0)
    kept &= (np.abs(exact) < info.max**0.9).all(axis=0)
    points, exact = points[:, kept], exact[:, kept]
    xs = [feeds(x, dtype) for x in points]
    found = np.array(run(our_derivatives(getattr(tp.special, name), xs, order), feeds, device))
    assert found.dtype == dtype
    value, slopes, bends = np.split(np.abs(exact), [1, 1 + arity])
    scales = np.abs(exact)
    if CASES[name].is_conditioned:
        size = np.abs(points)
        steepness = 1 + (size * slopes).sum(axis=0) / value
        steepness = np.maximum(steepness, (size * bends / np.maximum(slopes, 1e-300)).max(axis=0))
        # A second derivative passes through 0 where the slope is steepest.
        scales = np.concatenate([value, slopes, np.maximum(bends, slopes / value * slopes)])
        scales *= steepness
    # A function that is even or odd in an argument has derivatives that vanish at 0.
    floor = np.minimum(value, np.abs(1 - exact[0])) * (np.abs(points) < 1)
    scales[1:] = np.maximum(scales[1:], np.tile(floor, (2, 1)))
    scales = np.maximum(scales, float(info.tiny) ** 0.8)[: len(found)]
    relative = np.abs(found - exact[: len(found)]) / scales / float(info.eps)
    return [rows.max() for rows in np.split(relative, [1, 1 + arity])[: order + 1]]


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        points, exact = table(name, 150)
        for dtype in ("float64", "float32"):
            with tp.Graph():
                found = errors(name, points, exact, dtype, "cpu")
            print(f"{name:<10} {dtype}", *(f"{error:6.0f}" for error in found), flush=True)
