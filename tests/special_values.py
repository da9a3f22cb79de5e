"""Numbers at the edges of each type, and comparing them exactly."""

import numpy as np


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        info.eps,
        0.5,
        1,
        2,
        2.5,
        3,
        1e10,
        info.max,
        np.inf,
    ]
    return np.array([np.nan, *sizes, *(-np.array(sizes, dtype))], dtype)


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))
