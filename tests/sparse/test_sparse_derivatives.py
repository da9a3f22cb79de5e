"""Sparse Jacobians and Hessians, against dense ones and against derivatives worked out by hand."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from op_samples import DIFFERENTIABLE, build, each
from random_graphs import Both, RandomGraph
from support import SLOW_OPENCL, Feeds, assert_same, check_derivatives, on_devices, run, unique

import tensorplay as tp
from tensorplay.autograd.jacobians import dense_jacobian
from tensorplay.registry.examples import generator
from tensorplay.sparse import loops, sets
from tensorplay.sparse.colouring import jacobian_sweeps, symmetric_sweeps
from tensorplay.sparse.structure import structure_of

SIZE = 12
POINTS = np.random.default_rng(0).uniform(0.5, 1.5, (2, SIZE)) * [[1], [-1]]
BAND = scipy.sparse.diags_array([1.0, 2.0, 3.0], offsets=[-2, 0, 1], shape=(SIZE, SIZE))
ORDER = np.array([3, 3, 0, 7, -1])


def stored(matrix):
    ones = np.ones(matrix.nnz, bool)
    return scipy.sparse.csr_array((ones, matrix.indices, matrix.indptr), matrix.shape).toarray()


def compared(sparse, dense, feeds, device="reference"):
    """The pattern, and where the dense derivative is not 0, once their values have agreed."""
    found, expected = run([sparse, dense], feeds, device)
    expected = expected.reshape(found.shape)
    assert found.has_canonical_format and found.dtype == expected.dtype
    tolerance = 1e4 * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found.toarray(), expected, rtol=tolerance, atol=tolerance)
    return stored(found), expected != 0


def check_exact(name, function):
    """The pattern has just the entries that are not 0 at one of the points."""
    x = tp.placeholder("float64", (SIZE,))
    y = function(x)
    derivatives = getattr(tp.sparse, name)(y, x), getattr(tp, name)(y, x)
    (pattern, first), (_, second) = (compared(*derivatives, {x: point}) for point in POINTS)
    np.testing.assert_array_equal(pattern, first | second)


def rolled_out(x):
    return tp.scan(lambda c, u: (tp.sin(tp.stack([c[1], c[0] * u])), c[0]), x[:2], x[2:])[1]


def by_counter(x):
    return tp.scan(lambda i, _: (i + 2, x[i] * tp.sin(x[i + 1])), 0, length=SIZE // 2)[1]


def written_in_turn(x):
    return tp.scan(lambda c, i: (c.at[i].set(c[i - 1] * x[i]), ()), x, np.array([2, 3, 7]))[0]


def nested(x):
    def outer(c, row):
        return c * 1.5, tp.scan(lambda d, u: (tp.sin(d * u), d), c, row, reverse=True)[1]

    return tp.scan(outer, x[0], x.reshape(3, 4))[1]


@tp.custom_gradient
def neighbours(x):
    return x * tp.roll(x, 1), lambda g: g * tp.roll(x, 1) + tp.roll(g * x, -1)


def image(x):
    return x.reshape(1, 3, 4, 1)


EXACT = {
    "elementwise": lambda x: tp.exp(x) * tp.nn.softplus(x) + tp.floor(x[::-1]),
    "views": lambda x: tp.pad(x.reshape(3, 4).T[::-1, 1:], 1) * tp.tile(x[:2], 2),
    "joins": lambda x: tp.concat([x[:3] * x[-3:], tp.zeros(2), tp.roll(x, 2) / x]),
    "triangles": lambda x: tp.tril(tp.outer(x[:3], x[3:6])) + tp.diag(x[-3:]) * tp.eye(3),
    "gather": lambda x: x[ORDER] * x.reshape(4, 3)[ORDER % 4, 1],
    "scatter_add": lambda x: x.at[ORDER].add(x[:5] ** 2),
    "scatter_set": lambda x: x.at[ORDER].set(x[5:10] ** 2).at[1:3].set(0),
    "segments": lambda x: tp.segment_sum(x**2, np.arange(SIZE) % 5, 6),
    "reductions": lambda x: tp.prod(x.reshape(4, 3), axis=1) + tp.var(x.reshape(3, 4), axis=0),
    "lines": lambda x: tp.nn.softmax(x.reshape(3, 4)) * tp.fft.rfft(x.reshape(3, 4)).real[:, :1],
    "running": lambda x: tp.cumsum(x.reshape(2, 6), axis=1) + tp.cumprod(x.reshape(2, 6), axis=0),
    "product": lambda x: x[:8].reshape(2, 2, 2) @ x[8:].reshape(2, 2),
    "constant band": lambda x: BAND.toarray() @ tp.sin(x) + x @ np.eye(SIZE, k=4),
    "sparse product": lambda x: tp.matmul(BAND, x**2) * (x @ BAND),
    "sparse values": lambda x: tp.sparse.matrix(BAND.tocsr()[:3, :4], x[:7]) @ x[8:],
    "matrices": lambda x: tp.linalg.det(x.reshape(3, 2, 2)),
    "convolution": lambda x: tp.nn.conv2d(image(x), np.arange(1.0, 5).reshape(2, 2, 1, 1)),
    "where": lambda x: (
        tp.where(x > 0, x**2, tp.roll(x, 1)) + tp.where(np.arange(SIZE) < 2, x[5], 0)
    ),
    "cond": lambda x: tp.cond(x[0] > 0, lambda: x[1:] ** 2, lambda: x[:-1] * x[3]),
    "constant cond": lambda x: tp.cond(tp.constant(False), lambda: x * x[0], lambda: x**2),
    "scan": rolled_out,
    "counter": by_counter,
    "written in turn": written_in_turn,
    "nested scans": nested,
    "while": lambda x: tp.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, tp.sin(tp.roll(c[1], 1, 1))), (0, x.reshape(6, 2))
    )[1].sum(axis=1),
    "checkpoint": lambda x: tp.checkpoint(lambda a: a[1:] * a[:-1])(x),
    "vmap": lambda x: tp.vmap(lambda row: row * tp.sum(row))(x.reshape(4, 3)),
    "custom gradient": neighbours,
    "printed": lambda x: tp.debug_print(x**2),
    "stopped": lambda x: x * tp.stop_gradient(x[::-1]),
    "arrowhead": lambda x: tp.concat([tp.sum(x**2)[None], x[1:] * x[0]]),
    "one element": lambda x: (x * tp.roll(x, 1) * tp.roll(x, 2))[4],
}


@pytest.mark.parametrize("name", EXACT)
def test_a_jacobians_pattern_is_exact(name):
    check_exact("jacobian", EXACT[name])


# Where only a run can choose, the pattern also pairs one side's elements with the other's.
@pytest.mark.parametrize("name", [name for name in EXACT if name not in ("where", "cond")])
def test_a_hessians_pattern_is_exact(name):
    check_exact("hessian", lambda x: tp.sum(tp.sin(EXACT[name](x))))


@pytest.mark.parametrize("function", [rolled_out, by_counter, written_in_turn, nested])
def test_a_long_scan_is_as_exact(function, monkeypatch):
    monkeypatch.setattr(loops, "_MOST_VISITS", 0)
    check_exact("jacobian", function)


@pytest.mark.parametrize("name", ["running", "scan", "while", "custom gradient", "arrowhead"])
def test_hubs_change_no_pattern(name, monkeypatch):
    monkeypatch.setattr(sets, "_LARGEST_PLAIN_SET", 1)
    check_exact("jacobian", EXACT[name])


@each(DIFFERENTIABLE)
def test_no_op_misses_an_entry(op):
    feeds = Feeds()
    built = build(op, generator(op), "float64", feeds) or build(
        op, generator(op), "complex128", feeds
    )
    pairs = [
        (y, x)
        for ys, xs in built
        for y in ys
        for x in xs
        if {x.dtype.kind, y.dtype.kind} <= set("fc") and 0 < x.size * y.size < 3000
    ]
    dense = run([dense_jacobian(*pair) for pair in pairs], feeds, "reference")
    for pair, expected in zip(pairs, dense, strict=True):
        pattern = structure_of(*pair).pattern.toarray()
        assert not (expected.reshape(pattern.shape) != 0)[~pattern].any()


class SmallGraph(RandomGraph):
    def shape(self):
        self.sizes = [size % 5 + 1 for size in self.sizes]
        return super().shape()


@pytest.mark.filterwarnings("ignore:Zeros stand in")
@pytest.mark.parametrize(
    "seed", [*range(18), *(pytest.param(s, marks=pytest.mark.slow) for s in range(18, 400))]
)
def test_no_random_graph_misses_an_entry(seed, monkeypatch):
    """Odd seeds have unknown sizes, and some take the ways meant for long loops and large sets."""
    if seed % 3 == 0:
        monkeypatch.setattr(loops, "_MOST_VISITS", 0)
        monkeypatch.setattr(sets, "_LARGEST_PLAIN_SET", 2)
    x = tp.placeholder("float64", (SIZE,))

    class FromX(SmallGraph):
        def leaf(self, shape):
            own, places = super().leaf(shape), self.rng.integers(SIZE, size=shape)
            if self.rng.random() < 0.7:
                self.pool[-1] = Both(own.tensor + x[places], own.array + POINTS[0][places])
            return self.pool[-1]

    program = FromX(seed)
    results = [each for each in program.pool[-4:] if each.array.size <= 200] or [program.pool[0]]
    y = tp.concat([tp.reshape(each.tensor, (each.array.size,)) for each in results])
    feeds, loss = {**program.feeds, x: POINTS[0]}, tp.sum(tp.sin(y))
    for pattern, is_nonzero in (
        compared(tp.sparse.jacobian(y, x), tp.jacobian(y, x), feeds),
        compared(tp.sparse.hessian(loss, x), tp.hessian(loss, x), feeds),
    ):
        assert (pattern | ~is_nonzero).all()


def test_a_pattern_is_not_read_from_values():
    x, weights, index = tp.Variable(np.zeros(3)), tp.Variable(np.zeros(3)), tp.Variable([0])
    y = tp.concat([weights * x**2, x[index], tp.nn.relu(x - 1)])
    expected = np.concatenate([np.eye(3), np.ones((1, 3)), np.eye(3)])
    np.testing.assert_array_equal(stored(run(tp.sparse.jacobian(y, x), {}, "reference")), expected)


def test_an_op_of_unknown_structure_is_full_and_needs_no_forward_mode():
    name, x = unique("mirrored"), tp.Variable(POINTS[0])
    mirrored = tp.registry.declare_op(name, compute=np.flip)
    tp.registry.register_gradient(name)(lambda node, grad: [opaque(grad)])
    opaque = tp.registry.declare_op(unique("opaque"), compute=np.flip)
    y = tp.concat([mirrored(x[:3]), x[3:] ** 2])
    pattern, _ = compared(tp.sparse.jacobian(y, x), tp.jacobian(y, x), {})
    np.testing.assert_array_equal(pattern, scipy.linalg.block_diag(np.ones((3, 3)), np.eye(9)))


def test_a_gradient_of_no_function_is_not_taken_as_symmetric():
    check_exact("hessian", lambda x: tp.sum(x[1:] ** 2 * x[:-1] * tp.stop_gradient(x[:-1])))

    @tp.custom_gradient
    def twisted(x):
        return tp.sum(x), lambda g: g * tp.roll(x, 1) ** 2

    check_exact("hessian", twisted)


def test_data_of_unknown_size_keeps_the_pattern():
    x, feeds = tp.Variable(POINTS[0]), Feeds()
    data = tp.placeholder("float64", (None, SIZE - 1))
    loss, feeds[data] = tp.mean(tp.sin(data * x[1:] * x[:-1])), POINTS[:, 1:]
    np.testing.assert_array_equal(*compared(tp.sparse.hessian(loss, x), tp.hessian(loss, x), feeds))


@on_devices("cpu", SLOW_OPENCL)
def test_on_a_device_in_every_type(device):
    feeds, fetches = Feeds(), []
    real, single, z = (
        feeds(POINTS[0]),
        feeds(POINTS[0], "float32"),
        feeds(POINTS[0] + 1j * POINTS[1]),
    )
    for y, x in [
        (tp.exp(1j * real[1:]) * real[:-1], real),
        (EXACT["arrowhead"](single), single),
        (z[1:] * tp.conj(z[:-1]), z),
    ]:
        fetches.append((tp.sparse.jacobian(y, x), tp.jacobian(y, x)))
    session = tp.Session(device=device)
    assert session.plan([sparse for sparse, _ in fetches], feeds).host_nodes == []
    for found, expected in zip(
        session.run([sparse for sparse, _ in fetches], feeds),
        run([dense for _, dense in fetches], feeds, "reference"),
        strict=True,
    ):
        assert_same(found.toarray(), expected)


def test_an_infinite_slope_spoils_no_other_entry():
    x = tp.Variable([0.0, 4.0, 1.0, 1.0])
    y = tp.sqrt(tp.matmul(scipy.sparse.eye_array(2, 4), x)) + 3 * x[2:]
    found = run(tp.sparse.jacobian(y, x), {}, "reference")
    assert found.data.tolist() == [np.inf, 3, 0.25, 3]


def test_the_values_are_differentiable_and_map_over_rows():
    feeds = Feeds()
    x = feeds(POINTS[0])
    step = tp.sparse.solve(tp.sparse.jacobian(x**3 + tp.sin(tp.roll(x, 1)) / 9, x), x)
    check_derivatives([([step], [x])], feeds, "reference", np.random.default_rng(0))
    rows = tp.vmap(lambda row: tp.sparse.hessian(row**3, row).values)(POINTS)
    np.testing.assert_allclose(run(rows, {}, "reference"), 6 * POINTS)


def test_a_large_problem_with_a_dense_row_and_column():
    """`x - mean(x)` has 10⁹ entries, which nothing may form."""
    point = np.random.default_rng(0).normal(size=30_000)
    x = tp.Variable(point)
    y = tp.concat([tp.sum((x - tp.mean(x)) ** 2)[None], x[1:] * x[0]])
    found = run(tp.sparse.jacobian(y, x), {}, "reference")
    np.testing.assert_allclose(found[[0]].toarray()[0], 2 * (point - point.mean()), atol=1e-12)
    np.testing.assert_array_equal(found[1:].data.reshape(-1, 2).T, [point[1:], [point[0]] * 29_999])
    with pytest.raises(ValueError, match="the limit is"):
        tp.sparse.jacobian(x - tp.mean(x), x)


def banded(side, *offsets):
    return scipy.sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(side, side))


def with_border(matrix, row, column):
    matrix = matrix.tolil()
    matrix[-1:] = matrix[-1:].toarray() + row
    matrix[:, -1:] = matrix[:, -1:].toarray() + column
    return matrix.tocsr()


@pytest.mark.parametrize(
    ("row", "column", "counts", "symmetric"),
    [(0, 0, {True: 3}, 3), (1, 0, {False: 4}, 0), (0, 1, {True: 4}, 0), (1, 1, None, 4)],
)
def test_a_dense_border_costs_a_few_sweeps(row, column, counts, symmetric):
    pattern = with_border(banded(500, -1, 0, 1), row, column)
    found = {each.is_forward: each.size for each in jacobian_sweeps(pattern, True)}
    assert found == counts if counts else sum(found.values()) <= 5
    assert not symmetric or symmetric_sweeps(pattern, True)[0].size == symmetric


@pytest.mark.parametrize("seed", range(12))
def test_every_entry_can_be_read_from_the_sweeps(seed):
    rng = np.random.default_rng(seed)
    dense = rng.integers(1, 9, (40, 40)) * (rng.random((40, 40)) < 0.01 * (1 + seed) ** 1.8)
    dense[: seed % 3], dense[:, : seed % 2] = 5, 7
    general, symmetric = map(scipy.sparse.csr_array, (dense[:33], dense + dense.T))
    for matrix, batches in [
        (general, jacobian_sweeps(general, seed % 4 > 0)),
        (symmetric, symmetric_sweeps(symmetric, True)),
    ]:
        values = np.zeros(matrix.nnz, int)
        for sweeps in batches:
            seeds = (sweeps.colours == np.arange(sweeps.size)[:, None]).astype(int)
            results = seeds @ (matrix.T if sweeps.is_forward else matrix)
            values[sweeps.entries] = results.ravel()[sweeps.places]
        np.testing.assert_array_equal(values, matrix.data)


def test_bad_input_is_named():
    x, free = tp.placeholder("float64", (3,)), tp.placeholder("float64", (None,))
    with pytest.raises(ValueError, match="needs known sizes"):
        tp.sparse.jacobian(free**2, free)
    with pytest.raises(TypeError, match="one tensor"):
        tp.sparse.jacobian([x], x)
    with pytest.raises(TypeError, match="real y"):
        tp.sparse.hessian(x * 1j, x)
    with pytest.warns(UserWarning, match="Zeros stand in"):
        unrelated = tp.sparse.jacobian(tp.ones(2), x)
    found = run([unrelated, tp.sparse.hessian(2 * x, x)], {x: np.ones(3)})
    assert [(each.shape, each.nnz) for each in found] == [((2, 3), 0), ((3, 3), 0)]
