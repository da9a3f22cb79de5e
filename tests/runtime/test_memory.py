"""Fitting within `memory_limit`, and saying why a run does not."""

import numpy as np
import pytest
from support import Feeds, assert_same, here, run

import tensorplay as tp

MIB = 2**20


def arrays(count, length=MIB // 4):
    return np.random.default_rng(0).normal(size=(count, length)).astype("float32")


def many_terms(count, side):
    """A loss whose gradient has `count` terms of the weight's size, and that gradient."""
    rng, feeds = np.random.default_rng(0), Feeds()
    initial = rng.normal(0, side**-0.5, (side, side)).astype("float32")
    batches, weight = rng.normal(size=(count, 2, side)).astype("float32"), tp.Variable(initial)
    loss = sum(tp.sum(tp.tanh(feeds(x) @ weight)) for x in batches)
    rows = batches.reshape(-1, side).astype("float64")
    return loss, weight, feeds, rows.T @ (1 - np.tanh(rows @ initial) ** 2)


@pytest.mark.parametrize(
    ("count", "side"), [(32, 256), pytest.param(256, 2048, marks=pytest.mark.slow)]
)
def test_gradient_terms_that_are_larger_than_the_limit_together(count, side, compiled_device):
    loss, weight, feeds, expected = many_terms(count, side)
    limit = 8 * 4 * side**2
    with tp.Session(device=compiled_device, memory_limit=limit) as session:
        with pytest.raises(MemoryError, match="accumulate_n") as caught:
            session.run(tp.gradients(loss, weight), feeds)
        assert "checkpoint" not in str(caught.value)
        assert session.peak_bytes == 0
        (grad,) = session.run(tp.gradients(loss, weight, aggregation="accumulate_n"), feeds)
        assert session.peak_bytes <= limit
    assert_same(grad, expected.astype("float32"))


@pytest.mark.parametrize("source", ["feed", "constant"])
@pytest.mark.parametrize(
    ("count", "size"), [(16, MIB), pytest.param(64, 16 * MIB, marks=pytest.mark.slow)]
)
def test_what_the_host_holds_is_streamed(count, size, source, compiled_device):
    data, feeds = arrays(count, size // 4), Feeds()
    total = tp.accumulate_n(list(map(feeds if source == "feed" else tp.constant, data)))
    with tp.Session(device=compiled_device, memory_limit=8 * size) as session:
        plan = session.plan(total, feeds)
        for _ in range(2):
            np.testing.assert_array_equal(session.run(total, feeds), sum(data))
        assert session.peak_bytes == plan.peak_bytes <= 8 * size
        assert [(t.source, t.bytes) for t in plan.transfers] == [("host", size)] * count
    assert tp.Session(device=compiled_device).plan(total, feeds).transfers == []


def test_a_feed_comes_again_where_keeping_it_would_not_fit(compiled_device):
    data, feeds = arrays(6), Feeds()
    xs, v = list(map(feeds, data)), tp.Variable(np.float32(0))
    scale = tp.mean(tp.accumulate_n(xs) ** 2)
    total = tp.sum(tp.accumulate_n([x * scale for x in xs]) ** 2)
    fetches = [v.assign_add(total), xs[0]]
    with tp.Session(device=compiled_device, memory_limit=4 * MIB) as session:
        assert len(session.plan(fetches, feeds).transfers) > len(xs)
        value, first = session.run(fetches, feeds)
        assert session.run(v) == value == run(total, feeds, compiled_device)
        assert "transfer" in str(session.profile(fetches, feeds, repeats=1))
    np.testing.assert_array_equal(first, data[0])


def test_a_run_is_reordered_to_fit_and_keeps_its_bits(compiled_device):
    v = tp.Variable(arrays(1, 512)[0])
    wide = tp.cumulative_sum(tp.sin(v[:, None] * v), axis=0)
    hungry = tp.cumulative_sum(tp.cos(v[:, None] + v), axis=1)
    fetches = [wide, tp.sum(hungry @ hungry, axis=0)]
    with tp.Session(device=compiled_device) as free:
        expected, limit = free.run(fetches), free.peak_bytes - MIB // 2
    with tp.Session(device=compiled_device, memory_limit=limit) as session:
        for pair in zip(session.run(fetches), expected, strict=True):
            np.testing.assert_array_equal(*pair)
        assert session.peak_bytes <= limit


def test_the_error_names_what_is_alive_and_suggests_checkpoint(compiled_device):
    weight = tp.Variable(np.eye(64, dtype="float32"), name="weight")

    def layers(h):
        for _ in range(5):
            h, layers.line = tp.tanh(h @ weight, name="layer"), here()
        return h

    def gradient(stretch):
        h = tp.ones((4096, 64), dtype="float32")
        for _ in range(5):
            h = stretch(h)
        return tp.gradients(tp.sum(h), weight)

    with tp.Session(device=compiled_device, memory_limit=16 * MIB) as session:
        with pytest.raises(MemoryError, match=r"1.0 MiB +temporary +'layer") as caught:
            session.run(gradient(layers))
        assert all(word in str(caught.value) for word in (layers.line, "tp.checkpoint"))
        assert "accumulate_n" not in str(caught.value)
        assert session.run(gradient(tp.checkpoint(layers)))[0].any()


def test_the_limit_holds_across_different_runs(compiled_device):
    first, second, third = (tp.Variable(row) for row in arrays(3))
    x = tp.placeholder("float32", (None,))
    with tp.Session(device=compiled_device, memory_limit=3 * MIB + 4096) as session:
        total = session.compile(tp.sum(x), [x])
        assert total(np.ones(MIB // 2)) == MIB // 2
        session.assign({first: arrays(1)[0], second: arrays(1)[0]})
        with pytest.raises(MemoryError, match="2.0 MiB +the session's other variables"):
            total(np.ones(MIB // 2))
        assert total(np.ones(MIB // 4)) == MIB // 4
        session.run(tp.sum(third))
        with pytest.raises(MemoryError):
            total(np.ones(MIB // 4))
        assert session.peak_bytes <= 3 * MIB + 4096


def test_an_error_that_is_kept_holds_no_memory(compiled_device):
    index = tp.placeholder("int64", ())
    first, second = (tp.constant(row)[index] for row in arrays(2))
    session = tp.Session(device=compiled_device, memory_limit=3 * MIB // 2)
    pick = session.compile(first, [index])
    pick(np.array(0))
    with pytest.raises(IndexError) as kept:
        pick(np.array(MIB))
    assert session.run(second, {index: 1}) == arrays(2)[1, 1]
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        pick(np.array(0))
    assert kept.traceback


@pytest.mark.parametrize("mark", ["cpu", "opencl"])
def test_feeds_are_dropped_between_uses(mark, opencl):
    xs, total = [tp.placeholder("float32", (MIB,)) for _ in range(8)], np.float32(0)
    sums = [tp.sum(x) for x in xs]
    for x in xs * 2:
        total = tp.sum(tp.sin(x + total))
    with tp.device(mark):
        total = total + 1
    for fetches in (sums, total):
        assert tp.Session(memory_limit=5 * MIB).plan(fetches).peak_bytes <= 5 * MIB


def test_accumulate_n_is_suggested_for_a_chain_of_additions():
    feeds = Feeds()
    with pytest.raises(MemoryError, match="accumulate_n"):
        run(sum(map(feeds, arrays(8))), feeds, memory_limit=4 * MIB)


def test_another_order_cuts_each_axis_into_its_own_parts_on_a_gpu(gpu):
    """The long sum comes first without a limit, and last with one."""
    (long,), (short,), feeds = arrays(1, MIB // 4), arrays(1, MIB // 6), Feeds(unknown_sizes=True)
    fetches = [tp.cumsum(feeds(long)), tp.max(tp.cumsum(feeds(short)))]
    limited = run(fetches, feeds, gpu, memory_limit=2 * MIB + MIB // 8)
    for found, expected in zip(limited, run(fetches, feeds, gpu), strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(limited[0], np.cumsum(long, dtype="float64"), atol=1e-2)
