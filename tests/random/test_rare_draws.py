"""Small chances, wide ranges and many classes; and that other draws are still those released."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.stats
from onnx_support import in_runtime
from seeded_draws import DRAWS, digest
from support import SLOW_OPENCL, Feeds, on_devices, run

import tensorplay as tp
from tensorplay.registry import ops

# What seeded_draws.py prints with the first release.
RELEASED = {
    "coins": "fce73b86dedb",
    "fed coins": "f8c3b654b470",
    "float64 coins": "f8c3b654b470",
    "dice": "0811b5696d80",
    "fed dice": "f533aae3937a",
    "seeds": "c97eac5bc1c6",
    "a power of two": "34fba86782e1",
    "a whole type": "dee9a0138159",
    "an order": "d513415c4686",
    "a class for each row": "0ba65ff5fa10",
    "many classes": "cba1119a5175",
    "equal classes": "5322ae1bb40c",
    "rows that broadcast": "a03d5e426963",
    "float64 classes": "375f2c54ae3c",
    "classes in a vmap": "583c86000e71",
    "classes in a loop": "583c86000e71",
    "later streams": "24e84e5e5d6d",
}
UNLIKELY = 1e-4


@on_devices("reference", "cpu", SLOW_OPENCL)
@pytest.mark.parametrize("name", DRAWS)
def test_ordinary_draws_are_those_released(name, device):
    assert digest(name, device) == RELEASED[name]


@on_devices("reference", "cpu", SLOW_OPENCL)
@pytest.mark.parametrize("name", [name for name in DRAWS if "class" in name or "rows" in name])
def test_so_they_are_with_unknown_sizes(name, device):
    assert digest(name, device, unknown_sizes=True) == RELEASED[name]


@pytest.mark.sweep(1)
@pytest.mark.parametrize("name", ["coins", "fed dice", "seeds", "rows that broadcast"])
def test_so_they_are_on_a_gpu_without_float64(name, pose):
    pose(is_processor=False, has_float64=False)
    assert digest(name, "opencl") == RELEASED[name]


@pytest.fixture
def with_bits(monkeypatch):
    """A function that makes the next draws get chosen bits, which few runs would come upon."""

    def choose(bits):
        monkeypatch.setattr(ops, "random_bits", lambda *_: tp.Variable(np.array(bits, "uint64")))

    return choose


@pytest.mark.parametrize("p", [1e-15, 1e-12, 3e-8, 1e-7, 5e-5])
def test_a_small_chance_has_its_share_of_the_bits(p, with_bits, device):
    edge, slack = int(p * 2**64), int(p * 2**44) + 2**10
    bits = [0, edge - slack, edge + slack, 2**63, 2**64 - 1]
    with_bits(bits)
    given = [p, np.full(5, p), tp.Variable(np.float32(p))]
    hits = [tp.random.bernoulli(each, 5, "bool") for each in given]
    with_bits([2**64 - 1 - each for each in bits])
    misses = [~tp.random.bernoulli(each, 5, "bool") for each in (1 - p, np.full(5, 1 - p))]
    assert run(tp.stack(hits + misses), device=device).tolist() == [[1, 1, 0, 0, 0]] * 5


def test_certainties_hold_for_any_bits(with_bits, device):
    with_bits([[0], [2**64 - 1]])
    chances = np.float32([0, 1e-30, 1])
    draws = [tp.random.bernoulli(p, (2, 3)) for p in (chances, tp.Variable(chances))]
    assert (run(tp.stack(draws), device=device) == [0, 0, 1]).all()


@pytest.mark.slow
def test_rare_events_over_many_draws(compiled_device):
    count, bernoulli = 2 * 10**8, tp.random.bernoulli
    events = [bernoulli(p, count, "bool") for p in (1e-12, 1e-9, 1e-6)]
    events += [~bernoulli(1 - 1e-12, count, "bool"), tp.random.categorical([0, -30], count)]
    never, seldom, some, *others = run(list(map(tp.sum, events)), device=compiled_device, seed=0)
    assert [never, *others] == [0, 0, 0]
    assert seldom <= 3
    assert 150 < some < 250


def test_a_rare_class_wins_only_as_often_as_it_should(with_bits, device):
    # The first class waits for log 2, so the second wins with a uniform below that times its rate.
    edge = int(math.log(2) * math.exp(-25) * 2**64)
    with_bits([[2**63, each] for each in (0, edge * 99 // 100, edge * 101 // 100, 2**39)])
    draws = tp.random.categorical(np.float32([0, -25]), 4)
    assert run(draws, device=device).tolist() == [1, 1, 0, 0]


def test_the_first_of_millions_of_classes_is_not_favoured(with_bits):
    bits = np.full(2**21, 2**63, "uint64")
    bits[[5, -5]] = 2**39, 2**38
    with_bits(bits)
    assert run(tp.random.categorical(np.zeros(2**21, "float32"))) == 2**21 - 5


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 3 * 2**61, "int64"),
        (-(2**63), 2**62, "int64"),
        (5, 2**64 // 3 * 2, "uint64"),
        (0, 2**64 - 1, "uint64"),
        (0, 3 * 2**30, "uint32"),
    ],
)
def test_wide_ranges_are_even(low, high, dtype, device):
    bounds = [(low, high), [tp.Variable(np.array(each, dtype)) for each in (low, high)]]
    draws = [tp.random.integers(*each, 30_000, dtype) for each in bounds]
    for values in run(draws, device=device, seed=0):
        assert low <= int(values.min()) <= int(values.max()) < high
        offsets = values.astype(object) - low
        for part in (offsets * 12 // (high - low), offsets % 12):
            assert scipy.stats.chisquare(np.bincount(part.astype(int))).pvalue > UNLIKELY


@pytest.mark.parametrize("count", [3 * 2**61, 2**63 + 12_345_678_901, 10**18 + 1])
def test_only_the_cut_off_run_is_drawn_again(count, monkeypatch, device):
    whole = 2**64 // count * count
    rng = np.random.default_rng(0)
    first = [0, whole - 1, whole, 2**64 - 1, *rng.integers(whole, 2**64, 200, "uint64").tolist()]
    second = [2**64 - 1] * 4 + rng.integers(0, 2**64, 200, "uint64").tolist()
    words = (tp.Variable(np.array(each, "uint64")) for each in (first, 0, second))
    monkeypatch.setattr(ops, "random_bits", lambda *_: next(words))
    expected = [
        a % count if a < whole else count * (b << 32 | a % 2**32) >> 96
        for a, b in zip(first, second, strict=True)
    ]
    assert run(tp.random.integers(0, count, 204, "uint64"), device=device).tolist() == expected


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_the_memory_for_classes_is_linear(unknown_sizes, device):
    feeds = Feeds(unknown_sizes)
    logits = feeds(np.zeros(100_000, "float32"))
    draws = tp.random.categorical(logits, tp.shape(logits))
    assert tp.Session(device=device).plan(draws, feeds).peak_bytes < 50e6


def test_and_so_is_what_numpy_really_takes():
    draws = tp.random.categorical(np.zeros(4000, "float32"), 4000)
    tracemalloc.start()
    try:
        run(draws, device="reference")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@on_devices("reference", "cpu", SLOW_OPENCL)
def test_any_number_of_classes_and_draws_may_be_fed(device):
    logits, count = tp.placeholder("float32", (None,)), tp.placeholder("int64", ())
    draws, session = tp.random.categorical(logits, (count,)), tp.Session(device=device)
    for classes, number in [(3, 0), (1, 1), (3, 5), (2**20 + 1, 2)]:
        only_the_last = np.where(np.arange(classes) == classes - 1, 0, -np.inf).astype("float32")
        values = session.run(draws, {logits: only_the_last, count: number})
        assert values.tolist() == [classes - 1] * number
    with pytest.raises(ValueError, match="finite largest"):
        session.run(draws, {logits: np.float32([np.nan, 0]), count: 2})


def test_a_gradient_sees_draws_that_come_in_chunks():
    logits = tp.Variable(np.zeros(700, "float32"))
    draws = tp.random.categorical(logits, 1601)
    values, counts = run([draws, *tp.gradients(tp.sum(logits[draws]), [logits])])
    assert counts.tolist() == np.bincount(values, minlength=700).tolist()


def test_a_saved_graph_draws_the_same(graph, tmp_path):
    logits = tp.placeholder("float32", (None,), name="logits")
    draws = tp.identity(tp.random.categorical(logits, 1601), name="draws")
    graph.save(tmp_path / "draws.tpg")
    loaded, feed = tp.Graph.load(tmp_path / "draws.tpg"), np.zeros(700, "float32")
    again = tp.Session(loaded, seed=0).run("draws", {"logits": feed})
    assert np.array_equal(again, run(draws, {logits: feed}, seed=0))


@pytest.mark.parametrize("classes", [700, None])
def test_an_exported_graph_draws_as_it_should(classes):
    logits = tp.placeholder("float32", (classes,), name="logits")
    outputs = {
        "classes": tp.random.categorical(logits, 3001),
        "wide": tp.random.integers(0, 3 * 2**61, 20_000),
        "coins": tp.random.bernoulli([1e-12, 1 - 1e-12], (1000, 2)),
    }
    feed = np.where(np.arange(700) % 100 == 99, 0, -50).astype("float32")
    drawn, wide, coins = in_runtime(tp.onnx.export(logits, outputs), {"logits": feed})
    assert (drawn.shape, set(drawn.tolist())) == ((3001,), set(range(99, 700, 100)))
    assert np.mean(wide < 2**61) == pytest.approx(1 / 3, abs=0.02)
    assert (coins == [0, 1]).all()


def test_an_exported_graph_may_be_asked_for_no_draws():
    count = tp.placeholder("int64", (), name="count")
    model = tp.onnx.export(count, tp.random.categorical(np.zeros((3, 5), "float32"), (count, 3)))
    for number in (0, 2):
        assert in_runtime(model, {"count": number})[0].shape == (number, 3)
