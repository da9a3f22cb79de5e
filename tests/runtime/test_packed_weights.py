"""Weights that are packed once give right values, follow their variables, and yield to limits."""

import numpy as np
import pytest
from fuzzing.guards import guarded
from support import Feeds, run

import tensorplay as tp
from tensorplay.runtime.kept_values import KeptValues


def whole_numbers(seed, *shape, dtype="float32"):
    """So small that every sum of their products is exact."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


ROWS, WEIGHTS, OTHERS = whole_numbers(0, 7, 300), *(whole_numbers(n, 300, 200) for n in (1, 2))


def kept_bytes(session, fetches, feeds):
    held = session.plan(fetches, feeds).alive_at_peak
    return sum(each.bytes for each in held if each.role == "kept")


@pytest.fixture
def packings(monkeypatch):
    """A list that grows by one each time that a value is packed."""
    found, compute = [], KeptValues._compute
    monkeypatch.setattr(KeptValues, "_compute", lambda *a: (found.append(None), compute(*a)))
    return found


@pytest.fixture
def layer():
    x, w = tp.placeholder("float32", (None, 300)), tp.Variable(WEIGHTS, name="w")
    return x, w, x @ w


VIEWS = [
    (lambda k, n: (k, n), lambda w, k, n: w),
    (lambda k, n: (n, k), lambda w, k, n: w.T),
    (lambda k, n: (k + 2, 2 * n), lambda w, k, n: w[1:-1, ::-2]),
    (lambda k, n: (2, k, n), lambda w, k, n: w),
]


def test_random_products(processor):
    rng = np.random.default_rng(processor.vector_bytes + processor.vector_registers)
    for case in range(8):
        rows, columns = rng.choice([2, 5, 7, 49, 150]), rng.choice([48, 64, 97, 128, 160, 200, 530])
        depth, dtype = 2**15 // columns + rng.choice([1, 300]), rng.choice(["float32", "float64"])
        (shape, view), feeds = VIEWS[case % 4], Feeds(unknown_sizes=case % 3 == 0)
        a = whole_numbers(case, rows, depth, dtype=dtype)
        b = whole_numbers(case + 8, *shape(depth, columns), dtype=dtype)
        with tp.Graph(), guarded("cpu", at_end=True), tp.Session() as session:
            weights = tp.Variable(b) if case < 6 else tp.constant(b)
            left = feeds(a) if case % 5 else feeds(a.T.copy()).T
            y = tp.maximum(left @ view(weights, depth, columns), 0)
            assert kept_bytes(session, y, feeds) >= depth * columns * b.itemsize
            found = session.run(y, feeds)
        np.testing.assert_array_equal(
            found, np.maximum(a @ view(b, depth, columns), 0), strict=True
        )


@pytest.mark.parametrize(("side", "features", "stride"), [(7, 130, 1), (12, 64, 2)])
def test_convolutions(side, features, stride, compiled_device):
    feeds, kernel = Feeds(), tp.Variable(whole_numbers(1, features, 64, 3, 3))
    images = feeds(whole_numbers(0, 2, side, side, 64))
    y = tp.nn.conv2d(images, tp.permute_dims(kernel, (2, 3, 1, 0)), stride=stride, padding=1)
    with guarded(compiled_device, at_end=True), tp.Session(device=compiled_device) as session:
        assert kept_bytes(session, y, feeds)
        np.testing.assert_array_equal(session.run(y, feeds), run(y, feeds, "reference"))


def test_they_are_packed_once_for_all_shapes_and_fetches(layer, packings):
    x, _, y = layer
    count = tp.Variable(0)
    with tp.Session() as session:
        for fetches, rows in [([y], 7), ([y], 3), ([y, y + 1, count.assign_add(1)], 5), ([y], 7)]:
            found, *_ = session.run(fetches, {x: ROWS[:rows]})
            np.testing.assert_array_equal(found, ROWS[:rows] @ WEIGHTS)
        assert len(packings) == 1
        assert session.peak_bytes < 2.5 * WEIGHTS.nbytes


@pytest.mark.parametrize("way", ["assign", "run", "compiled", "restore", "gradient step"])
def test_they_follow_every_kind_of_change(way, layer, compiled_device, tmp_path):
    x, w, y = layer
    new = tp.placeholder("float32", w.shape)
    update = tp.group(w.assign(new))
    step = tp.group(w.assign_sub(*tp.gradients(tp.sum(w * tp.stop_gradient(w - new)), [w])))
    with tp.Session(device=compiled_device) as session, tp.Session() as other:
        compiled, forward = session.compile(update, [new]), session.compile(y, [x])

        def restore(values):
            other.assign({w: values})
            other.save(tmp_path / "w.safetensors")
            session.restore(tmp_path / "w.safetensors")

        change = {
            "assign": lambda values: session.assign({w: values}),
            "run": lambda values: session.run(update, {new: values}),
            "compiled": compiled,
            "restore": restore,
            "gradient step": lambda values: session.run(step, {new: values}),
        }[way]
        for values in (WEIGHTS, OTHERS, WEIGHTS, OTHERS):
            change(values)
            for _ in range(2):
                np.testing.assert_array_equal(forward(ROWS), ROWS @ values)


def test_what_a_run_may_change_or_differentiates_is_not_kept(layer):
    x, w, y = layer
    carried, _ = tp.scan(lambda c, _: (c + tp.sum(x @ c), None), w, length=2)
    with tp.Session() as session:
        assert kept_bytes(session, y, {x: ROWS})
        assert not kept_bytes(session, y, {x: ROWS, w: OTHERS})
        for fetches in ([y, w.assign(2 * w)], tp.gradients(tp.sum(y * y), [x]), carried):
            assert not kept_bytes(session, fetches, {x: ROWS})


def test_views_that_repeat_a_weight_do_not_multiply_its_memory(layer):
    x, w, y = layer
    repeated = x @ tp.broadcast_to(w, (20, 300, 200))
    overlapping = [x @ w[:, n : n + 192] for n in range(8)]
    with tp.Session() as session:
        assert not kept_bytes(session, repeated, {x: ROWS})
        assert 0 < kept_bytes(session, overlapping, {x: ROWS}) <= 2 * WEIGHTS.nbytes
        assert kept_bytes(session, y @ w.T, {x: ROWS}) >= 2 * WEIGHTS.nbytes
        for n, found in enumerate(session.run(overlapping, {x: ROWS})):
            np.testing.assert_array_equal(found, ROWS @ WEIGHTS[:, n : n + 192])


def test_a_view_that_is_fetched_too(layer):
    x, _, _ = layer
    view = (w := tp.Variable(WEIGHTS.T.copy())).T
    with tp.Session() as session:
        for values in (WEIGHTS, OTHERS):
            session.assign({w: values.T})
            product, seen = session.run([x @ view, view], {x: ROWS})
            np.testing.assert_array_equal(product, ROWS @ values)
            np.testing.assert_array_equal(seen, values)


@pytest.mark.parametrize("shape", [(7, 300, 200), (40, 5000, 64), (13, 2100, 100)])
def test_a_memory_limit_does_without_them_and_changes_no_bit(shape):
    rng, (rows, depth, columns) = np.random.default_rng(0), shape
    feeds, weights = Feeds(), rng.normal(size=(depth, columns)).astype("float32")
    array = rng.normal(size=(rows, depth)).astype("float32")
    y, limit = feeds(array) @ tp.Variable(weights), int(1.5 * weights.nbytes) + array.nbytes
    with tp.Session() as free, tp.Session(memory_limit=limit) as tight:
        assert kept_bytes(free, y, feeds)
        assert not kept_bytes(tight, y, feeds)
        np.testing.assert_array_equal(tight.run(y, feeds), free.run(y, feeds))
        assert tight.peak_bytes <= limit


def test_they_make_room_for_another_run(layer):
    x, _, y = layer
    other = x @ tp.Variable(OTHERS)
    with tp.Session(memory_limit=int(3.6 * WEIGHTS.nbytes)) as session:
        for fetch, values in [(y, WEIGHTS), (other, OTHERS)] * 2:
            assert kept_bytes(session, fetch, {x: ROWS})
            np.testing.assert_array_equal(session.run(fetch, {x: ROWS}), ROWS @ values)


def test_a_run_on_two_devices(layer, opencl):
    x, w, y = layer
    with tp.device(opencl):
        z = y @ (v := tp.Variable(OTHERS.T.copy()))
    with tp.Session() as session:
        for first, second in [(WEIGHTS, OTHERS), (OTHERS, WEIGHTS)]:
            session.assign({w: first, v: second.T})
            np.testing.assert_array_equal(session.run(z, {x: ROWS}), ROWS @ first @ second.T)
