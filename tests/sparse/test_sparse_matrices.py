"""Sparse tensors, their products and their systems, against SciPy and dense matrices."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from fuzzing.guards import guarded
from support import (
    SLOW_OPENCL,
    Feeds,
    assert_same,
    check_derivatives,
    here,
    on_devices,
    random_like,
    run,
)

import tensorplay as tp
from tensorplay.compiler.codegen.library import sparse as kernels
from tensorplay.registry import ops


def drawn(shape, dtype="float64", seed=0):
    values = 3 * random_like(np.random.default_rng(seed), np.empty(shape, "complex128"))
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def scattered(shape, dtype="float64", density=0.3):
    is_stored = np.random.default_rng(1).random(shape) < density
    return scipy.sparse.csr_array(np.where(is_stored, drawn(shape, dtype, 2), 0).astype(dtype))


def dominant(side, dtype="float64"):
    return scattered((side, side), dtype) + 30 * scipy.sparse.eye_array(side, dtype=dtype)


def assert_is_matrix(found, expected):
    assert type(found) is scipy.sparse.csr_array
    found.check_format()
    assert_same(found.toarray(), expected.toarray())


@on_devices("reference", "cpu", SLOW_OPENCL)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int32"])
def test_products_on_both_sides(device, dtype):
    matrix, feeds, cases = scattered((70, 9), dtype), Feeds(), []
    a, dense = tp.sparse.matrix(matrix, feeds(matrix.data)), matrix.toarray()
    for number, (batch, columns) in enumerate([((), ()), ((), (3,)), ((2,), (19,)), ((), (0,))]):
        feeds.unknown_sizes = number == 2
        right, left = drawn((*batch, 9, *columns), dtype), drawn((*batch, *columns, 70), dtype)
        cases += [(a @ feeds(right), dense @ right), (feeds(left) @ a, left @ dense)]
        cases += [(tp.matmul(matrix, feeds(right)), dense @ right)]
        cases += [(feeds(left) @ matrix, left @ dense)]
    cases += [(a.T @ np.eye(70, 2, dtype=dtype), dense[:2].T)]
    outputs, session = [y for y, _ in cases], tp.Session(device=device)
    assert device == "reference" or session.plan(outputs, feeds).host_nodes == []
    for actual, (_, expected) in zip(session.run(outputs, feeds), cases, strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("kind", ["csc_array", "coo_matrix", "lil_array", "dok_array", "bsr_array"])
def test_every_format_of_scipys(kind):
    matrix = getattr(scipy.sparse, kind)(scattered((4, 6)))
    a = tp.sparse.matrix(matrix)
    found, values, transpose, dense = run([a, a.values, a.T, a.todense()], device="reference")
    assert (a.shape, a.T.shape, a.dtype) == ((4, 6), (6, 4), np.float64)
    assert_is_matrix(found, matrix)
    assert_is_matrix(transpose, matrix.T)
    assert_same(values, matrix.tocsr().data)
    assert_same(dense, matrix.toarray())


def test_values_keep_the_order_of_a_matrix_with_unsorted_and_repeated_entries():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0, 0.0], [1, 0, 1, 0], [0, 3, 4]), (2, 2))
    a, dense = tp.sparse.matrix(matrix, matrix.data + 1), np.array([[3.0, 7.0], [1.0, 0.0]])
    eye = np.eye(2)
    for found in run([a @ eye, eye @ a, a.todense(), (a.T @ eye).T]):
        assert_same(found, dense)
    assert_same(run(tp.sparse.solve(a, dense)), eye)
    assert matrix.indices.tolist() == [1, 0, 1, 0]


def test_types_are_promoted_as_numpys_are():
    for first, second in [("bool", "bool"), ("int8", "float32"), ("float32", "complex64")]:
        matrix, x = scattered((5, 4), first), drawn(4, second)
        assert_same(run(tp.matmul(matrix, x)), matrix.toarray() @ x)


@on_devices("cpu", SLOW_OPENCL)
def test_matrices_without_entries(device):
    cases = [tp.sparse.matrix(scipy.sparse.csr_array(shape)) for shape in [(3, 2), (0, 2), (2, 0)]]
    results = run(
        [(a, a @ tp.ones(a.shape[1]), tp.ones(a.shape[0]) @ a) for a in cases], {}, device
    )
    for a, (fetched, right, left) in zip(cases, results, strict=True):
        assert (fetched.shape, fetched.nnz) == (a.shape, 0)
        assert (right.tolist(), left.tolist()) == ([0] * a.shape[0], [0] * a.shape[1])


def test_an_absent_entry_does_not_multiply_an_infinity():
    assert run(tp.matmul(scipy.sparse.eye_array(2), [np.inf, 1])).tolist() == [np.inf, 1]


def test_a_long_row_keeps_its_digits_in_single_precision():
    row = scipy.sparse.csr_array(np.full((1, 300_000), 0.1, "float32"))
    assert run(tp.matmul(row, np.ones(300_000, "float32"))) == pytest.approx(30_000, rel=2e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
def test_a_vector_times_a_large_matrix(dtype):
    matrix, feeds = scattered((401, 333), dtype), Feeds(unknown_sizes=True)
    x, stack = drawn(401, dtype), np.stack([matrix.data, 2 * matrix.data])
    fed = feeds(x)
    products = tp.vmap(lambda values: fed @ tp.sparse.matrix(matrix, values))
    found = run([fed @ tp.sparse.matrix(matrix), products(feeds(stack))], feeds)
    assert_same(found[0], x @ matrix)
    assert_same(found[1], np.stack([x @ matrix, 2 * x @ matrix]))


def test_the_bits_do_not_depend_on_the_threads():
    a, feeds = tp.sparse.matrix(scattered((700, 700))), Feeds()
    products = [a @ feeds(drawn(700)), feeds(drawn(700)) @ a]
    np.testing.assert_array_equal(*(run(products, feeds, threads=count) for count in (1, 3)))


@pytest.mark.parametrize("at_end", [False, True])
def test_no_pattern_makes_the_kernel_leave_its_buffers(at_end, monkeypatch):
    """A graph file can hold any numbers in the pattern's constants."""
    rng, feeds = np.random.default_rng(0), Feeds()
    choices = np.array([0, 1, 3, 6, 7, 8, 10**6, 2**31, 2**32 - 1], "uint32")
    pattern = [feeds(rng.choice(choices, shape)) for shape in (21, 21, (4, 7))]
    products = [
        ops.sparse_matmul(drawn(7), drawn((20, k)), *pattern, shape=(20, 20), transposed=transposed)
        for k in (1, 11)
        for transposed in (False, True)
    ]
    with guarded("cpu", at_end=at_end):
        found = run(products, feeds)
        # A large transpose reads the pattern by rows.
        monkeypatch.setattr(kernels, "_MOST_CACHED", 0)
        by_rows = run(products[1], feeds)
    matrix = ops.as_scipy(drawn(7), list(feeds.values()), (20, 20), transposed=False)
    assert_same(by_rows, matrix.T @ drawn((20, 1)))
    for pair in zip(found, run(products, feeds, "reference"), strict=True):
        assert_same(*pair)
    with pytest.raises(ValueError, match="pattern is not that of 7 entries"):
        ops.sparse_matmul(drawn(7), drawn((20, 1)), *pattern, shape=(21, 20), transposed=False)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives_in_the_values_and_the_dense_operand(dtype):
    matrix, feeds = dominant(5, dtype), Feeds()
    values, x = feeds(matrix.data), feeds(drawn((5, 2), dtype))
    a = tp.sparse.matrix(matrix, values)
    ys = [(x.T @ a) @ (a.T @ x) / 900, a.todense(), tp.sparse.solve(a, x), tp.sparse.solve(a.T, x)]
    check_derivatives([(ys, [values, x])], feeds, "reference", np.random.default_rng(0), order=3)


def test_unselected_rows_give_no_nan():
    matrix, feeds = scipy.sparse.csr_array([[2.0, 0.0], [0.0, 1.0]]), Feeds()
    values, x = feeds([2.0, np.nan]), feeds([4.0, -1.0])
    y = tp.where([True, False], tp.sparse.matrix(matrix, values) @ tp.sqrt(x), 0)
    assert [g.tolist() for g in run(tp.gradients(y, [values, x]), feeds)] == [[2, 0], [0.5, 0]]


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_needs_no_loop(axes, graph):
    matrix = dominant(4)
    stacks = [matrix.data + drawn((3, matrix.nnz)), drawn((3, 4))]

    def function(values, x, solve=tp.sparse.solve, dense=lambda a: a):
        a = dense(tp.sparse.matrix(matrix, values))
        return a @ x, x @ a, solve(a, x), tp.vmap(lambda scale: a @ (scale * x))(np.arange(2.0))

    arguments = [s if axis == 0 else s[0] for s, axis in zip(stacks, axes, strict=True)]
    found = tp.vmap(function, axes)(*arguments)
    assert "scan" not in {node.op for node in graph.nodes}
    expected = tp.vmap(function, axes)(
        *arguments, solve=tp.linalg.solve, dense=lambda a: a.todense()
    )
    for pair in zip(run(found), run(expected, device="reference"), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_systems(dtype):
    matrix = dominant(6, dtype)
    for b in (drawn(6, dtype), drawn((2, 6, 3), dtype)):
        assert_same(run(tp.sparse.solve(matrix, b)), np.linalg.solve(matrix.toarray(), b))


def test_a_singular_system_raises_or_gives_nan():
    matrix, line = scipy.sparse.csr_array([[1, 2], [2, 4]]), here()
    with pytest.raises(np.linalg.LinAlgError, match="Singular") as caught:
        run(tp.sparse.solve(matrix, [1, 1]))
    assert line.rpartition(":")[0] in str(caught.value)
    assert np.isnan(run(tp.sparse.solve(matrix, [1, 1], on_error="nan"))).all()


def test_a_system_sees_each_runs_values():
    values = tp.placeholder("float64", (2,))
    solution = tp.sparse.solve(tp.sparse.matrix(scipy.sparse.eye_array(2), values), np.ones(2))
    solver = tp.Session().compile(solution, [values])
    assert [solver([v, 1]).tolist() for v in (2, 4, 2)] == [[0.5, 1], [0.25, 1], [0.5, 1]]


def test_fetches_nest_and_own_their_arrays():
    matrix, scale = scattered((3, 4)), tp.placeholder("float64", ())
    a = tp.sparse.matrix(matrix, scale * matrix.data)
    fetch = tp.Session().compile({"both": [a, scale]}, [scale])
    fetch(np.array(0.0))["both"][0].eliminate_zeros()
    assert_is_matrix(fetch(np.array(2.0))["both"][0], 2 * matrix)


def test_sparse_tensors_pass_through_control_flow():
    matrix, flag = scattered((3, 3)), tp.placeholder("bool", ())
    a = tp.sparse.matrix(matrix)
    doubled = tp.scan(lambda b, _: (tp.sparse.matrix(b, 2 * b.values), ()), a, length=3)[0]
    chosen = tp.cond(flag, lambda: doubled, lambda: tp.sparse.matrix(-matrix))
    assert_is_matrix(run(chosen, {flag: True}), 8 * matrix)
    assert_is_matrix(run(chosen, {flag: False}), -matrix)
    powers = tp.scan(lambda x, _: (a @ x, ()), np.eye(3), length=4)[0]
    assert_same(run(powers), np.linalg.matrix_power(matrix.toarray(), 4))
    with pytest.raises(tp.TensorPlayError):
        tp.cond(flag, lambda: a, lambda: a.T)


def test_jit_gives_scipys_matrices_and_takes_sparse_tensors():
    matrix = scattered((3, 3))
    slopes = tp.jit(lambda x: {"slopes": tp.sparse.jacobian(tp.matmul(matrix, x**2), x)})
    for x in (np.ones(3), np.arange(3.0)):
        assert_is_matrix(slopes(x)["slopes"], matrix * (2 * x))
    product = tp.jit(lambda a, x: a @ x)(tp.sparse.matrix(matrix), np.eye(3))
    assert_same(run(product), matrix.toarray())


def test_a_saved_graph_and_a_pickle_keep_the_matrix(graph, tmp_path):
    matrix = dominant(4)
    a = tp.sparse.matrix(matrix)
    tp.identity(tp.sparse.solve(a, np.arange(4.0) @ a.T), name="y")
    graph.save(tmp_path / "graph.tpg")
    assert_same(tp.Session(tp.Graph.load(tmp_path / "graph.tpg")).run("y"), np.arange(4.0))
    copy = pickle.loads(pickle.dumps(a))
    assert_is_matrix(tp.Session(copy.values.graph).run(copy), matrix)


def malformed():
    matrix = scattered((3, 4), density=1)
    matrix.indices[0] = 99
    return matrix


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda m, a: m @ tp.ones(4), TypeError, r"write tp.matmul\(a, x\)"),
        (lambda m, a: a @ tp.ones(3), ValueError, r"shape \(3, 4\) needs 4 elements"),
        (lambda m, a: tp.ones(4) @ a, ValueError, "needs 3 elements"),
        (lambda m, a: a @ 2.0, ValueError, "not a scalar"),
        (lambda m, a: a @ m.T, TypeError, "one operand must be dense"),
        (lambda m, a: tp.sum(a), TypeError, "todense"),
        (lambda m, a: tp.jit(tp.matmul)(m, np.ones(4)), TypeError, "pass its .data"),
        (lambda m, a: tp.sparse.matrix(np.eye(2)), TypeError, "csr_array makes one"),
        (lambda m, a: tp.sparse.matrix(m, np.ones(99)), ValueError, "one for each entry"),
        (lambda m, a: tp.sparse.matrix(scipy.sparse.coo_array([1])), ValueError, "two dimensions"),
        (lambda m, a: tp.sparse.matrix(scipy.sparse.coo_array((1, 2**31))), ValueError, "at most"),
        (lambda m, a: tp.sparse.matrix(malformed()), ValueError, "malformed"),
        (lambda m, a: tp.sparse.solve(a, np.ones(3)), np.linalg.LinAlgError, "square"),
        (lambda m, a: tp.vmap(lambda _: a)(np.ones(2)), ValueError, "their .values"),
        (lambda m, a: tp.sparse.SparseTensor(), TypeError, "tp.sparse.matrix"),
    ],
)
def test_bad_input_is_named(call, kind, message):
    matrix = scattered((3, 4))
    with pytest.raises(kind, match=message) as caught:
        call(matrix, tp.sparse.matrix(matrix))
    assert isinstance(caught.value, tp.TensorPlayError)
