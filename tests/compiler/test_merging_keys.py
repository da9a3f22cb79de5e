"""Work is merged or cached only where it is the same, and not where it merely compares equal."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from support import Feeds, assert_same, run, unique

import tensorplay as tp

A = np.array([[1 + 2j, 3 - 1j], [0.5j, 2 + 1j]])


def as_pairs(z, library):
    return library.stack([z.real, z.imag], axis=-1)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_matrix_is_not_the_real_one_that_stores_it(dtype, unknown_sizes, device):
    feeds, a = Feeds(unknown_sizes), A.astype(dtype)
    fed = feeds(a)
    z = fed * fed
    names = ["inv", "det", "pinv"]
    fetches = [getattr(tp.linalg, name)(x) for name in names for x in (z, as_pairs(z, tp))]
    expected = [getattr(np.linalg, name)(x) for name in names for x in (a * a, as_pairs(a * a, np))]
    for actual, wanted in zip(run(fetches, feeds, device), expected, strict=True):
        assert_same(actual, wanted)


def test_nor_is_it_for_a_users_op_in_a_loop(device):
    rank = tp.registry.declare_op(
        unique("rank"), compute=lambda x: np.int64(x.ndim), infer=lambda x: tp.TensorSpec((), int)
    )

    def step(carry, row):
        z = row * row
        return carry, 10 * rank(z) + rank(as_pairs(z, tp))

    feeds = Feeds()
    _, ranks = tp.scan(step, 0, feeds(A))
    assert run(ranks, feeds, device).tolist() == [12, 12]


LOOK_ALIKES = [
    *((), {}, None, "", b"", "None", 0, 0.0, -0.0, False, 0j, complex(0, -0.0), 1, 1.0, True, "1"),
    *({"1": 2}, ((1, 2),), (("1", 2),), ((),), ({},), {"a": 0.0}, {"a": -0.0}, np.nan, -np.nan),
    *(np.zeros(2, "int32"), np.zeros(2, "float32"), np.zeros((1, 2), "int32"), np.array(0.0)),
]


def test_attributes_that_look_alike_each_get_their_call(device):
    calls = itertools.count()
    numbered = tp.registry.declare_op(unique("numbered"), compute=lambda x, key: x + next(calls))
    feeds = Feeds()
    x = feeds(0)
    results = run([numbered(x, key=key) for key in LOOK_ALIKES], feeds, device)
    assert sorted(results) == list(range(len(LOOK_ALIKES)))


def test_attributes_that_are_the_same_share_one(compiled_device):
    calls = itertools.count()
    numbered = tp.registry.declare_op(unique("numbered"), compute=lambda x, key: x + next(calls))
    feeds = Feeds()
    x = feeds(0)
    run([numbered(x, key=key) for key in LOOK_ALIKES * 2], feeds, compiled_device)
    assert next(calls) == len(LOOK_ALIKES)


@dataclass(frozen=True)
class Settings:
    number: float


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Settings, lambda settings: settings.number),
        (lambda number: frozenset([number]), min),
        (lambda number: {number: None}, min),
    ],
)
def test_value_and_grad_traces_again_for_an_argument_that_is_only_equal(wrap, unwrap):
    traced = []

    def function(x, holder):
        traced.append(unwrap(holder))
        return x * x

    evaluate, numbers = tp.value_and_grad(function, device="reference"), [0.0, -0.0, 1, 1.0, True]
    for number in numbers * 2:
        evaluate(3.0, wrap(number))
    assert repr(traced) == repr(numbers)
