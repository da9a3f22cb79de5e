"""A slice of the fuzzer, proof that it can fail, and the kinds of fault that it has found."""

import math
from contextlib import nullcontext, suppress

import mpmath
import numpy as np
import pytest
import scipy.sparse
from fuzzing.caches import check_altered_cache
from fuzzing.cases import Case, outcome, random_case
from fuzzing.checks import build_together, check_case, opencl_schedule
from fuzzing.differences import SlopeError, is_confirmed
from fuzzing.guards import GuardError, guarded
from fuzzing.verdicts import MismatchError, Verdict, judge, require_same_bits, verdict_on
from special_values import all_pairs, assert_identical, special_values
from support import BUILT_IN_OPS, evaluate, on_devices

import tensorplay as tp
from tensorplay.compiler.codegen.library.table import LIBRARY
from tensorplay.compiler.codegen.schedules import kernels_for
from tensorplay.compiler.fusion import blocks
from tensorplay.compiler.kernel_ir import arithmetic
from tensorplay.compiler.loop_ir import builder as terms
from tensorplay.compiler.tensor_ir import simplify
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry.table import find_op, registered_gradient
from tensorplay.runtime import layouts


@pytest.mark.parametrize("count", [25, pytest.param(80, marks=pytest.mark.slow)])
def test_a_slice_on_the_cpu(count):
    verdicts, confirmed = zip(*map(check_case, map(random_case, range(count))), strict=True)
    assert verdicts.count(Verdict.DISCARDED) <= 2 and sum(confirmed) >= count // 12


def test_a_slice_of_altered_caches(tmp_path):
    verdicts = [check_altered_cache(random_case(seed), tmp_path / str(seed)) for seed in range(4)]
    assert verdicts == ["recovered"] * 4


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize("count", [2, pytest.param(60, marks=pytest.mark.slow)])
def test_a_slice_on_opencl(count, schedule, opencl):
    cases = list(map(random_case, range(count)))
    with opencl_schedule(schedule):
        build_together(cases, opencl)
        verdicts = [check_case(case, opencl).verdict for case in cases]
    assert verdicts.count(Verdict.DISCARDED) <= count // 50


@pytest.mark.slow
def test_the_graphs_use_every_op_that_computes():
    fetched = (ancestors([*c.fetches, c.update]) for c in map(random_case, range(5000)))
    used = {node.op for nodes in fetched for node in with_bodies(nodes)}
    assert {op.name for op in BUILT_IN_OPS} - used == {
        *("all_reduce", "broadcast", "reduce_to_root"),  # They need other processes.
        *("add_to_grad", "zero_grad", "moving_average", "differentiated_once"),  # Mere marks.
        "tensorplay.debug_print",  # It computes nothing.
        "complete_basis",  # Any basis is right.
    }


@pytest.mark.slow
def test_the_graphs_reach_every_algorithm_of_the_library(monkeypatch):
    reached, real = set(), layouts.place

    class Placed(Exception):
        """The rest of a plan is not needed."""

    def place(*arguments):
        chosen = real(*arguments).algorithms
        reached.update((node.op, algorithm.split()[0]) for node, algorithm in chosen.items())
        raise Placed

    monkeypatch.setattr(layouts, "place", place)
    for case in map(random_case, range(5000)):
        with suppress(Placed, tp.TensorPlayError):
            tp.Session(case.graph).plan(case.fetches, case.feeds[0])
    assert {(op, name) for op, row in LIBRARY.items() for name in row.algorithms} - reached == {
        ("inv", "lapack"),  # With one input, "blas" always takes its place.
        ("tensorplay.attention", "groups"),  # These are for GPUs.
        ("tensorplay.attention_gradients", "groups"),
        ("tensorplay.position_of_rank", "sorting"),
        ("tensorplay.sparse_matmul", "elements"),
    }


def test_terms_of_a_spectrum_may_cancel_exactly():
    """Ours are 0 where SciPy's are 1e-16. A term that is really there is another matter."""
    x = tp.placeholder("float64", (17,))
    is_zero = tp.fft.fft(x) == 0
    case = Case(0, tp.default_graph(), [is_zero], tp.group(), [{x: np.full(17, 0.7)}])
    assert not outcome(case, "reference")[0][0][1:].all()
    assert judge(case, [[np.arange(17) > 0], []]) is Verdict.DISCARDED
    with pytest.raises(MismatchError):
        judge(case, [[np.full(17, True)], []])


def test_only_a_nan_leaves_the_sign_of_a_determinant_open():
    x = tp.placeholder("float64", (2, 2, 2))
    matrices = np.stack([np.full((2, 2), np.nan), np.eye(2)])
    case = Case(0, tp.default_graph(), [tp.linalg.slogdet(x).sign], tp.group(), [{x: matrices}])
    sign = outcome(case, "reference")[0][0]
    assert judge(case, [[sign * [-1, 1]], []]) is Verdict.DISCARDED
    with pytest.raises(MismatchError):
        judge(case, [[sign * [1, -1]], []])


def runs(*values):
    """An outcome with one number from each run, or for None an error."""
    return [ValueError if value is None else [np.array([value], "float64")] for value in values]


@pytest.mark.parametrize(
    ("actual", "trials", "verdict"),
    [
        ((1, 1), [], Verdict.AGREED),
        ((1, 1 + 1e-12), [(1, 1 + 1e-12)], Verdict.WITHIN_ROUNDING),
        ((1, 1 + 1e-12), [(1, 1 + 1e-13)], None),
        ((1, 1 + 1e-12), [(1 + 1e-12, 1)], None),
        ((1, 1 + 1e-12), [(1, np.nan)], Verdict.DISCARDED),
        ((1, 1 + 1e-12), [(1, np.nan), (1, 1 + 1e-12)], Verdict.WITHIN_ROUNDING),
        ((1, 2), [(1, 2)], Verdict.DISCARDED),
        ((1, None), [(1, 1)], None),
        ((1, None), [(1, None)], Verdict.DISCARDED),
        ((2, None), [(1, None)], None),
    ],
)
def test_what_other_rounding_excuses(actual, trials, verdict):
    with nullcontext() if verdict else pytest.raises(MismatchError):
        assert verdict_on(runs(*actual), runs(1, 1), [runs(*each) for each in trials]) is verdict


@pytest.mark.parametrize("other", [-0.0, 5e-324, np.nan, None])
def test_two_runs_must_have_the_same_bits(other):
    require_same_bits(runs(other), runs(other))
    with pytest.raises(MismatchError):
        require_same_bits(runs(0.0), runs(other))


@pytest.fixture
def plant(monkeypatch, unverified):
    """Patches the compiler, and keeps what it then makes from other tests."""
    kernels_for.cache_clear()
    yield monkeypatch
    kernels_for.cache_clear()


def slightly_large_sum(a, b):
    return (a + b) * (1 + 16 * np.finfo(a.dtype).eps)


PLANTED = {
    "sums that are 16 ulp out": lambda plant: plant.setitem(
        arithmetic._FLOAT, "add", slightly_large_sum
    ),
    "a maximum that drops NaN": lambda plant: plant.setitem(
        arithmetic._FLOAT, "maximum", lambda a, b: (a > b).select(a, b)
    ),
    "an empty sum that is 1": lambda plant: plant.setattr(simplify, "identity_of", lambda *_: 1),
    "a careless write in place": lambda plant: plant.setattr(
        blocks,
        "can_overwrite",
        lambda _, old, new: (old.shape, old.dtype) == (new.shape, new.dtype),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_found(fault, plant):
    PLANTED[fault](plant)
    with pytest.raises(MismatchError):
        for seed in range(2000):
            check_case(random_case(seed))


RARER_RULES = [
    "tanh",
    "permute_dims",
    "gather",
    "cholesky",
    "solve",
    "fft",
    "tensorplay.sparse_matmul",
]


@pytest.mark.parametrize(
    "op", ["matmul", *(pytest.param(op, marks=pytest.mark.slow) for op in RARER_RULES)]
)
def test_a_planted_gradient_rule_is_found(op):
    right = registered_gradient(find_op(op))

    def slightly_large(node, *gradients):
        return right(node, *(g * 1.001 for g in gradients))

    with pytest.raises(SlopeError), tp.registry.override_gradient({op: slightly_large}):
        for case in map(random_case, range(5000)):
            if case.slope and isinstance(first := outcome(case, "reference")[0], list):
                is_confirmed(case, first[-1])


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_planted_write_outside_a_buffer_is_found(shift, compiled_device, plant):
    real = terms.FormulaBuilder.finish

    def shifted(self, writes):
        moved = (
            w._replace(access=w.access._replace(address=w.access.address + shift)) for w in writes
        )
        return real(self, moved)

    plant.setattr(terms.FormulaBuilder, "finish", shifted)
    # The forbidden page, which would end the process, is on the other side.
    with pytest.raises(GuardError), guarded(compiled_device, at_end=shift < 0):
        evaluate(tp.negative, np.ones(5), device=compiled_device)


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_a_sum_of_negative_zeros_is_positive_at_any_length(unknown_sizes, device):
    def sums(xp, short, long):
        return [each for x in (short, long) for each in (x.sum(1), x.mean(1), x @ xp.abs(x).T)]

    zeros = np.full((2, 1), -0.0), np.full((2, 3), -0.0)
    results = evaluate(
        lambda *xs: sums(tp, *xs), *zeros, device=device, unknown_sizes=unknown_sizes
    )
    for actual, expected in zip(results, sums(np, *zeros), strict=True):
        assert_identical(actual, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_reference_agrees_with_kernels_at_the_ends_of_the_range(dtype):
    names = ["erf", "erfc", "erfinv", "gammaln", "logit", "expit", "softplus"]
    x = np.concatenate([special_values(dtype), np.linspace(20, 28, 33, dtype=dtype)])

    def functions(x):
        return [getattr(tp.special, name)(x) for name in names]

    actual, expected = (np.stack(evaluate(functions, x, device=d)) for d in ("reference", "cpu"))
    info, is_zero = np.finfo(dtype), expected == 0
    np.testing.assert_allclose(actual, expected, rtol=8 * info.eps, atol=info.smallest_subnormal)
    assert_identical(actual[is_zero], expected[is_zero])


def test_the_far_right_tail_of_log_ndtr_is_not_flushed(device):
    assert -1e-315 < evaluate(tp.special.log_ndtr, 38.2, device=device) < 0


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_divisor_may_be_subnormal(dtype, device):
    small = np.array([8, 8j, 4 + 4j], dtype) * np.finfo(dtype).smallest_subnormal
    assert evaluate(tp.divide, 2 * small, small, device=device).tolist() == [2, 2, 2]


def test_complex_quotients_and_bounds_at_special_values(compiled_device):
    parts = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan]
    a, b = all_pairs(np.array([complex(re, im) for re in parts for im in parts]))

    def functions(a, b):
        return [a / b, tp.clip(a, b, a)]

    results = [evaluate(functions, a, b, device=name) for name in (compiled_device, "reference")]
    actual, expected = (np.stack(each).view("float64") for each in results)
    np.testing.assert_allclose(actual, expected, rtol=1e-15)
    assert_identical(actual[0][expected[0] == 0], expected[0][expected[0] == 0])


def test_complex_numbers_with_nan_sort_as_in_numpy(compiled_device):
    parts = [np.nan, 1, -np.inf, 0]
    z = np.array([complex(re, im) for re in parts for im in parts] * 2)
    order, places = evaluate(
        lambda z: [tp.argsort(z), tp.searchsorted(tp.sort(z), z)], z, device=compiled_device
    )
    assert order.tolist() == np.argsort(z, kind="stable").tolist()
    assert places.tolist() == np.searchsorted(np.sort(z), z).tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_sum_down_columns_is_accurate(dtype, device):
    x = np.full((4096, 3), 0.1, dtype)
    total = evaluate(lambda x: tp.sum(x, axis=0), x, device=device)
    np.testing.assert_allclose(total, 4096 * x[0], rtol=8 * np.finfo(dtype).eps)


def test_a_complex_product_may_be_infinite(device):
    a = np.full((9, 9), 1 + 1j)
    b = np.where(np.eye(9), complex(math.inf, 0), a)
    assert (evaluate(tp.matmul, a, b, device=device) == complex(math.inf, math.inf)).all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex64"])
def test_padding_never_wins_a_pool(dtype):
    x = np.full((1, 3, 3, 1), -1).astype(dtype)
    pooled = evaluate(lambda x: tp.nn.max_pool2d(x, 2, 1, "same"), x)
    np.testing.assert_array_equal(pooled, x, strict=True)


@pytest.mark.parametrize("function", [tp.linalg.det, tp.linalg.inv, tp.linalg.svdvals])
def test_nothing_reads_what_lapack_never_wrote_after_a_failed_check(function):
    """The pivots are then whatever the memory held, and a kernel takes them for positions."""
    x, position = tp.placeholder("complex64", (2, 27, 27)), tp.placeholder("int64", ())
    feeds = {x: np.ones((2, 27, 27), "complex64") + np.eye(27, dtype="complex64"), position: 2}
    with guarded("cpu"), pytest.raises(IndexError):
        tp.Session().run(function(x + x[position]), feeds)


@on_devices("reference", "cpu")
@pytest.mark.parametrize("function", [tp.linalg.inv, lambda a: tp.linalg.solve(a, np.eye(2))])
def test_a_nan_does_not_make_a_matrix_singular(function, device):
    a = np.array([[[0, 1], [np.nan, 1]], [[2, 0], [0, 4]]])
    spoiled, inverse = evaluate(function, a, device=device)
    assert np.isnan(spoiled).all() and inverse.tolist() == [[0.5, 0], [0, 0.25]]
    with pytest.raises(np.linalg.LinAlgError):
        evaluate(function, a * [[[1]], [[0]]], device=device)


def test_a_nan_in_a_banded_matrix_does_not_make_it_singular(device):
    def solved(bands):
        return tp.linalg.solve_banded((2, 1), bands, tp.ones(5, dtype="float64"))

    bands = np.array([[1], [0], [np.nan], [0]]) * np.ones(5)
    assert np.isnan(evaluate(solved, bands, device=device)).all()
    in_a_corner = np.where(np.arange(20).reshape(4, 5) == 0, np.nan, 0)
    with pytest.raises(np.linalg.LinAlgError):
        evaluate(solved, in_a_corner, device=device)


@pytest.mark.parametrize("name", ["pinv", "svd", "eigh", "qr", "sqrtm", "polar", "inv", "det"])
def test_devices_agree_on_which_parts_of_a_complex_matrix_function_are_nan(name):
    def parts(x):
        y = getattr(tp.linalg, name)(x)
        return list(y) if isinstance(y, tuple) else [y]

    x = np.full((3, 3), complex(np.nan, np.nan))
    results = (evaluate(parts, x, device=each) for each in ("cpu", "reference"))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal([actual.real, actual.imag], [expected.real, expected.imag])


def test_a_complex_convolution_may_be_infinite(device):
    found = evaluate(tp.convolve, np.full(3, 1 + 1j), np.array([complex(1, np.inf)]), device=device)
    assert (found == complex(-math.inf, math.inf)).all()


@pytest.mark.parametrize("name", ["asin", "acos", "atanh"])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_a_masked_load_among_many_live_vectors(name, width):
    """The function's coefficients fill the first 16 registers, where LLVM 22 misread a mask."""
    rng = np.random.default_rng(0)
    table, (rows, columns) = rng.uniform(-1, 1, (257, 15, 1)), rng.integers(0, 17, (2, 225))

    def picked(xp, table, rows, columns):
        return getattr(xp, name)(xp.pad(table, [(1, 2), (2, 0), (1, width)]))[rows, columns]

    found = evaluate(lambda *xs: picked(tp, *xs), table, rows, columns)
    np.testing.assert_allclose(found, picked(np, table, rows, columns), rtol=1e-14)


@pytest.mark.parametrize("order", [1, 2, 3])
@on_devices("reference", "cpu")
def test_polygamma_far_below_0(order, device):
    """SciPy alone would take hours for the last."""
    points = [-999.25, -1000.25, -123456.875, -1e12 - 0.375]
    with mpmath.workdps(40):  # By the reflection formula.
        expected = [
            (-1) ** order * mpmath.psi(order, 1 - mpmath.mpf(x))
            - mpmath.diff(lambda t: mpmath.pi * mpmath.cot(mpmath.pi * t), x % 1, order)
            for x in points
        ]
    found = evaluate(lambda x: tp.special.polygamma(order, x), np.array(points), device=device)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-13)


@on_devices("reference", "cpu")
@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (3, 0)])
def test_a_sparse_matrix_without_entries_on_either_side(shape, device):
    def products(values, left, right):
        matrix = tp.sparse.matrix(scipy.sparse.csr_array(shape), values)
        return [left @ matrix, matrix @ right]

    found = evaluate(products, np.ones(0), *map(np.ones, shape), device=device)
    assert [each.tolist() for each in found] == [[0] * size for size in shape[::-1]]
