"""What plans promise beyond their values: fusion, reuse of code, and memory."""

import numpy as np
import pytest
from support import Feeds, assert_same, run, unique

import tensorplay as tp
from tensorplay.compiler.plan.memory import Lifetime, padded, place_buffers
from tensorplay.runtime.kernel_cache import KernelCache


@pytest.fixture
def compilations(monkeypatch):
    """How many kernels each call for code had to compile."""
    counts, original = [], KernelCache.get

    def get(cache, kernels):
        before = cache.compiled_count
        code = original(cache, kernels)
        counts.append(cache.compiled_count - before)
        return code

    monkeypatch.setattr(KernelCache, "get", get)
    return counts


def test_packed_weights_compile_with_their_product_and_are_not_asked_for_again(compilations):
    x = tp.placeholder("float32", (None, 300))
    y = x @ tp.Variable(np.ones((300, 200), "float32"))
    with tp.Session() as session:
        session.run(y, {x: np.ones((7, 300), "float32")})
        assert not any(compilations[1:])
        compilations.clear()
        np.testing.assert_array_equal(session.run(y, {x: np.ones((5, 300), "float32")}), 300)
    assert compilations == [0]


def test_new_batch_sizes_compile_nothing(compiled_device, compilations):
    rng = np.random.default_rng(0)
    x, y = tp.placeholder("float32", (None, 8, 8)), tp.placeholder("int64", (None,))
    # Batches pass through 40 and 64, which the graph also has as fixed sizes.
    weights = [tp.Variable(rng.normal(size=s).astype("float32") / 8) for s in [(64, 40), (40, 11)]]
    logits = tp.nn.relu(x.reshape(-1, 64) @ weights[0]) @ weights[1]
    loss = tp.nn.cross_entropy(logits, y) + tp.mean(logits[:40] ** 2) + tp.mean(logits[1::2])
    fetches = [loss, *tp.gradients(loss, weights)]
    session, reference = tp.Session(device=compiled_device), tp.Session(device="reference")
    for batch in range(32, 81):
        feeds = {x: rng.normal(size=(batch, 8, 8)), y: rng.integers(0, 11, batch)}
        for pair in zip(session.run(fetches, feeds), reference.run(fetches, feeds), strict=True):
            assert_same(*pair)
    assert compilations[0] > 0
    assert compilations[1:] == [0] * 48


def test_sizes_that_are_equal_by_chance_are_not_assumed_equal(compiled_device):
    a = tp.placeholder("float64", (None, None))
    y = a.T.reshape(-1) * 2
    with tp.Session(device=compiled_device) as session:
        for shape in [(4, 4), (3, 5), (1, 5), (5, 0), (6, 2)]:
            values = np.random.default_rng(0).normal(size=shape)
            assert_same(session.run(y, {a: values}), values.T.reshape(-1) * 2)


def test_a_value_and_its_gradient_share_one_pass():
    x = tp.placeholder("float32", (2**20,))
    y = tp.mean(tp.tanh(x) * tp.exp(-(x**2) / 2) + tp.log(1 + x**2) * tp.nn.sigmoid(x))
    plan = tp.Session().plan([y, *tp.gradients(y, x)])
    assert len(plan.kernels) == 2  # The second adds up the first's partial sums.
    assert plan.peak_bytes < 2.01 * 4 * 2**20


def test_a_training_step_updates_in_place():
    x, w = tp.placeholder("float32", (4, 512)), tp.Variable(np.zeros((512, 512), "float32"))
    step = tp.optim.Adam().minimize(tp.sum(tp.tanh(x @ w)))
    assert tp.Session().plan(step).peak_bytes < 3.1 * 4 * 512 * 512


def test_duplicates_are_merged_but_look_alikes_are_not():
    feeds = Feeds()
    x = feeds(np.ones(3))
    assert len(tp.Session().plan([tp.sum(tp.exp(x)), tp.sum(tp.exp(x))]).kernels) == 1
    assert np.array_equal(
        run([1 / (x * 0.0), 1 / (x * -0.0)], feeds), [[np.inf] * 3, [-np.inf] * 3]
    )


def test_accumulate_n_holds_one_term_at_a_time(device):
    rng, feeds = np.random.default_rng(0), Feeds()
    initial = rng.normal(0, 1 / 32, (1024, 1024)).astype("float32")
    w, rows = tp.Variable(initial), rng.normal(size=(64, 8, 1024)).astype("float32")
    loss = sum(tp.sum(tp.tanh(feeds(x) @ w)) for x in rows)
    stacked = rows.reshape(-1, 1024).astype("float64")
    expected = (stacked.T @ (1 - np.tanh(stacked @ initial) ** 2)).astype("float32")
    peaks = {}
    for method in ("add_n", "accumulate_n"):
        with tp.Session(device=device) as session:
            _, grad = session.run([loss, *tp.gradients(loss, w, aggregation=method)], feeds)
            assert_same(grad, expected, ulps=16)
            peaks[method] = session.peak_bytes / initial.nbytes
    assert peaks["accumulate_n"] <= 5 < peaks["add_n"]


def host_square(x):
    name = unique("square")
    square = tp.registry.declare_op(name, compute=np.square)
    tp.registry.register_gradient(name)(lambda node, g: [square(node.inputs[0]) * g])
    return square(x)


BRANCHES = {
    "siblings": lambda a, b, i: tp.tanh(a * i) * tp.sin(b),
    "two products": lambda a, b, i: tp.tanh(tp.tanh(tp.full((4, 256), i) @ a) @ b),
    "scatters": lambda a, b, i: a[[int(i), 0]] * b[[1, int(i)]],
    "host": lambda a, b, i: host_square(a * i + b),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", BRANCHES)
def test_the_peak_of_accumulate_n_does_not_follow_the_number_of_terms(name):
    def peak(count):
        a, b = (tp.placeholder("float64", (256, 256)) for _ in range(2))
        loss = sum(tp.sum(BRANCHES[name](a, b, i + 2.0)) for i in range(count))
        return (
            tp.Session()
            .plan([loss, tp.gradients(loss, [a, b], aggregation="accumulate_n")])
            .peak_bytes
        )

    assert peak(80) < peak(20) + 8 * 256 * 256 < 12 * 8 * 256 * 256


def test_buffers_that_are_alive_together_never_overlap():
    rng = np.random.default_rng(0)
    for largest_arena in (10**9, 3000, 0):
        sizes = dict(enumerate(rng.integers(0, 2000, 200).tolist()))
        alive = {i: Lifetime(*sorted(rng.integers(0, 100, 2).tolist())) for i in sizes}
        places, arenas = place_buffers(sizes, alive, largest_arena)
        assert max(arenas) <= max(largest_arena, padded(2000))
        for moment in range(100):
            owners = [np.zeros(size, int) for size in arenas]
            for i, (arena, offset) in places.items():
                assert offset + sizes[i] <= arenas[arena]
                owners[arena][offset : offset + sizes[i]] += (
                    alive[i].first <= moment <= alive[i].last
                )
            assert max(map(np.max, owners)) <= 1


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"),
    [
        (301, 530, 263, "float32"),
        (150, 257, 70, "float64"),
        (5, 40, 3, "float32"),
        (144, 256, 128, "float32"),
        (33, 2500, 17, "float32"),
        (150, 1031, 9, "float64"),
    ],
)
def test_matrix_products_across_blocks(rows, depth, columns, dtype, unknown_sizes, compiled_device):
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes)
    a, b = (
        rng.normal(size=(rows, depth)).astype(dtype),
        rng.normal(size=(depth, columns)).astype(dtype),
    )
    bias = rng.normal(size=columns).astype(dtype)
    products = [feeds(a) @ feeds(b), feeds(a.T).T @ feeds(b.T).T]
    plain, fused = run([products[0], tp.nn.relu(products[1] + feeds(bias))], feeds, compiled_device)
    assert_same(plain, a @ b, ulps=16)
    assert_same(fused, np.maximum(a @ b + bias, 0), ulps=16)


def test_cheap_broadcasts_are_computed_again_and_not_stored(compiled_device):
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes=False)
    points, centres = rng.normal(size=(501, 1, 13)), rng.normal(size=(37, 13))
    c = feeds(centres)
    distances = tp.sum((feeds(points) - c) ** 2, axis=2)
    fetches = [distances, *tp.gradients(tp.sin(distances), c)]
    session, differences = tp.Session(device=compiled_device), points - centres
    found, expected = session.run(fetches, feeds), (differences**2).sum(2)
    assert_same(found[0], expected)
    assert_same(found[1], -2 * np.einsum("nk,nkd->kd", np.cos(expected), differences))
    assert session.peak_bytes < differences.nbytes / 2


@pytest.mark.parametrize("depth", [90, 96])
def test_a_product_of_merged_axes_that_end_in_mid_stretch(depth, compiled_device):
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes=False)
    a, b = rng.normal(size=(6, 40, 16)), rng.normal(size=(depth, 24))
    left, right = (x.swapaxes(0, 1).reshape(40, 96)[:, :depth] for x in (feeds(a), a))
    assert_same(run(left @ feeds(b), feeds, compiled_device), right @ b)
