"""Programs that mean float32, on a device that has no float64."""

import numpy as np
import pytest
from fuzzing.cases import random_case
from fuzzing.checks import build_together, check_case
from support import Feeds, assert_same, here, is_refusal_of_float64, run

import tensorplay as tp
from tensorplay.backends.reference import ReferenceBackend
from tensorplay.inspect.stages import format_stage


@pytest.fixture(params=["vectors", "groups"])
def single(request, pose):
    pose(has_float64=False, is_processor=request.param == "vectors")
    return "opencl"


@pytest.fixture
def single_gpu(pose):
    pose(has_float64=False, is_processor=False)
    return "opencl"


def batch(unknown_sizes=True):
    """Feeds, and the placeholders of some logits, labels and a mask. Their sums are exact."""
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes)
    x = feeds(rng.integers(-99, 99, (21, 19)) / 8, "float32")
    return feeds, x, feeds(feeds[x].argmax(1) * (np.arange(21) % 3 > 0)), feeds(feeds[x] % 1 > 0.3)


def assert_same_bits(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
        if one.dtype.kind == "f":
            np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (one, other)))


def test_everyday_programs_have_numpys_bits(single):
    feeds, x, labels, mask = batch()
    table = feeds(np.random.default_rng(1).normal(size=(19, 19)))

    def programs(xp, x, labels, mask, table):
        return [
            xp.mean(xp.argmax(x, axis=1) == labels),
            xp.sum(x) / xp.sum(mask),
            xp.sum(x) / xp.shape(x)[0] if xp is tp else xp.sum(x) / np.int64(len(x)),
            x * xp.where(mask, 1.0, 0.0),
            x * (1.0 - mask),
            x * xp.where(mask, 1.0, 0.1).astype("float32"),
            x * table[0].astype("float32"),
            xp.concat([xp.where(mask, table[labels], 0.1), table.T[::-2]]),
        ]

    arrays = [feeds[each] for each in (x, labels, mask, table)]
    actual = run(programs(tp, x, labels, mask, table), feeds, single)
    assert_same_bits(actual, map(np.asarray, programs(np, *arrays)))


def test_scalars_in_variables_loops_and_gradients(single):
    feeds, x, _, mask = batch()
    total, loss = tp.Variable(0.1), tp.sum(x * mask) / tp.sum(mask)
    shares, _ = tp.scan(lambda so_far, row: (so_far + tp.mean(row), row), total, mask)
    scaled = tp.cond(loss > 1e-3, lambda: x * 2, lambda: x)
    fetches = [total.assign_add(loss), shares, scaled, *tp.gradients(loss, [x])]
    sessions = [tp.Session(device=name) for name in (single, "reference")]
    for _ in range(2):
        assert_same_bits(*(session.run(fetches, feeds) for session in sessions))


@pytest.mark.parametrize(
    "rate",
    [
        tp.optim.schedules.warmup(tp.optim.schedules.cosine_decay(0.1, 10), 2),
        lambda step: 0.1 * 0.5 ** (step / 3),
    ],
    ids=["a built-in schedule", "a schedule in float64"],
)
def test_a_classifier_trains(rate, single_gpu):
    feeds, x, labels, _ = batch()
    w = tp.Variable(np.eye(19, dtype="float32") / 8)
    logits = tp.nn.dropout(x, rate=0.25) @ w
    loss = tp.nn.cross_entropy(logits, labels)
    grads, _ = tp.optim.clip_by_global_norm(tp.gradients(loss, [w]), 0.5)
    step = tp.optim.Adam(rate, eps=1e-3).apply_gradients(zip(grads, [w], strict=True))
    accuracy = tp.mean(tp.argmax(logits, axis=1) == labels)
    sessions = [tp.Session(device=name, seed=0) for name in (single_gpu, "reference")]
    for _ in range(3):
        actual, expected = (each.run([loss, accuracy, step], feeds) for each in sessions)
        assert_same(actual[0], expected[0])
        assert_same_bits(actual[1:2], expected[1:2])
    assert_same(*(session.run(w) for session in sessions))


def test_the_plan_shows_what_the_host_computes(single_gpu):
    feeds, x, _, mask = batch()
    mean, line = tp.sum(x) / tp.sum(mask), here()
    plan = tp.Session(device=single_gpu).plan(mean, feeds)
    assert [node.op for node in plan.host_nodes] == ["cast", "cast", "divide"]
    assert "double" not in plan.source
    assert str(plan.slow_spots[-1]).startswith(f"{line}: the divide")
    assert "no float64" in plan.slow_spots[-1].reason
    assert "host divide(" in format_stage("plan", [mean], feeds, single_gpu)


def test_a_masked_value_and_its_gradient_stay_on_the_device(single_gpu):
    feeds, x, _, mask = batch()
    loss = tp.sum(tp.tanh((x * tp.where(mask, 1.0, 0.0)).astype("float32")))
    plan = tp.Session(device=single_gpu).plan([loss, *tp.gradients(loss, [x])], feeds)
    assert plan.host_nodes == [] and "double" not in plan.source


def test_only_the_device_without_float64_does_without(single_gpu):
    feeds, x, _, mask = batch()
    with tp.device("cpu"):
        columns = tp.sum(x, axis=0) / tp.sum(mask, axis=0)
    plan = tp.Session(device=single_gpu).plan(tp.tanh(columns.astype("float32")), feeds)
    assert [node.op for node in plan.host_nodes] == ["cast"]
    with tp.device(single_gpu):
        share = tp.mean(mask)
    assert tp.Session().plan([share, tp.mean(~mask)], feeds).host_nodes == [share.node]


def test_a_stored_plan_is_not_taken_for_another_kind_of_device(
    pose, unverified, monkeypatch, tmp_path
):
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path))
    feeds, x, _, mask = batch()
    mean = tp.sum(x) / tp.sum(mask)
    for has_float64 in (True, False, True, False):
        pose(has_float64=has_float64)
        assert bool(tp.Session(device="opencl").plan(mean, feeds).host_nodes) != has_float64


# Each makes a float64 from x and a mask; then the error's advice, and what following it gives.
CAUSES = {
    "a size": (
        lambda x, mask: x / tp.shape(x)[0],
        'int64 becomes float64.*operand of divide first, with tp.astype.operand, "float32"',
        lambda x, mask: x / tp.astype(tp.shape(x)[0], "float32"),
    ),
    "a scalar from the host": (
        lambda x, mask: tp.sum(x) / tp.sum(mask),
        "int64 becomes float64",
        lambda x, mask: tp.sum(x) / tp.astype(tp.sum(mask), "float32"),
    ),
    "a mean of booleans": (
        lambda x, mask: tp.mean(mask, axis=0),
        'bool becomes float64.*dtype="float32"',
        lambda x, mask: tp.mean(mask, axis=0, dtype="float32"),
    ),
    "a choice of numbers": (
        lambda x, mask: tp.where(mask, 1.0, 0.0),
        'plain numbers give float64.*its result with .astype."float32"',
        lambda x, mask: tp.where(mask, 1.0, 0.0).astype("float32"),
    ),
    "zeros": (
        lambda x, mask: tp.zeros(19),
        'Pass dtype="float32"',
        lambda x, mask: tp.zeros(19, dtype="float32"),
    ),
    "NumPy's scalar": (
        lambda x, mask: x / np.sqrt(19),
        r"np.float32\(value\)",
        lambda x, mask: x / np.float32(np.sqrt(19)),
    ),
    "NumPy's array": (
        lambda x, mask: mask * np.linspace(0, 1, 19),
        r"np.float32\(value\)",
        lambda x, mask: mask * np.float32(np.linspace(0, 1, 19)),
    ),
    "a variable": (
        lambda x, mask: tp.Variable(np.ones(19), name="scale"),
        "the variable 'scale' is float64",
        lambda x, mask: tp.Variable(np.ones(19)).astype("float32"),
    ),
    "a cast": (
        lambda x, mask: x.astype("float64"),
        "float32 is cast to float64",
        lambda x, mask: x.astype("float32"),
    ),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_error_names_the_line_and_a_cast_that_mends_it(cause, single_gpu):
    (faulty, advice, mended), (feeds, x, _, mask) = CAUSES[cause], batch()
    session, made_at = tp.Session(device=single_gpu), f"{__file__}:{faulty.__code__.co_firstlineno}"
    y = tp.sum(tp.tanh(x * faulty(x, mask)))
    for fetch in (y, *tp.gradients(y, [x])):
        with pytest.raises(RuntimeError, match=f"no float64.* made at {made_at}, .*{advice}"):
            session.run(fetch, feeds)
    y = tp.sum(tp.tanh(x * mended(x, mask)))
    assert "double" not in session.plan([y, *tp.gradients(y, [x])], feeds).source


def test_the_error_follows_a_carry_out_of_its_loop(single_gpu):
    start, line = tp.zeros(3), here()
    last = tp.fori_loop(0, 4, lambda _, y: tp.sin(y), start)
    with pytest.raises(RuntimeError, match=f"the sin at .* made at {line},"):
        run(last, device=single_gpu)


def test_the_error_looks_inside_a_checkpoint(single_gpu):
    feeds, x, _, _ = batch()
    faulty, line = lambda x: tp.sin(x / np.sqrt(2)).astype("float32"), here()
    with pytest.raises(RuntimeError, match=f"made at {line},"):
        run(tp.checkpoint(faulty)(x), feeds, single_gpu)


def test_a_sum_that_float32_would_round_differently_is_refused(single_gpu):
    feeds, x, _, mask = batch()
    with pytest.raises(RuntimeError, match="no float64, which the sum"):
        run(tp.sum(x * tp.where(mask, 1.0, 0.0)).astype("float32"), feeds, single_gpu)


UNARY = [
    *(tp.abs, tp.floor, tp.negative, tp.round, tp.sign, tp.sqrt, tp.flip, tp.stop_gradient),
    lambda a: tp.pad(a, 1)[:-2],
    lambda a: a[np.arange(64) // 2],
    lambda a: tp.broadcast_to(tp.sum(a), (64,)),
    lambda a: tp.broadcast_to(tp.max(a), (64,)),
    *(lambda a, k=k: a * k for k in (-1.0, 0.1, 3.0, 4097.0, 2.0**-30)),
    *(lambda a, k=k: k - a for k in (1.0, 0.5, 2.0**24)),
]
BINARY = [
    *(tp.add, tp.subtract, tp.multiply, tp.multiply, tp.divide, tp.maximum),
    lambda a, b: tp.where(a < b, a, b),
    lambda a, b: tp.where(a == b, 1.0, 0.0),
    lambda a, b: a.at[::2].set(b[1::2]),
]


@pytest.mark.parametrize("seed", range(4))
def test_doing_without_float64_changes_no_bit(seed, monkeypatch):
    """NumPy runs random programs with and without twins. Their numbers round where any can."""
    rng, feeds = np.random.default_rng(seed), Feeds()
    edges = [0, -0.0, np.inf, np.nan, 1e-45, 3e38, 1 + 2**-23, 2**24, -0.5, 2.5]
    arrays = [rng.permutation(np.float32([*edges, *rng.normal(size=54)])) for _ in range(2)]
    arrays += [rng.normal(size=64).astype("float32"), rng.normal(size=64), rng.random(64) < 0.5]
    arrays += [rng.integers(-(2**62), 2**62, 64).astype(t) for t in ("i1", "u2", "i4", "i8")]
    # Through float64 this rounds down to float32, and directly it rounds up.
    arrays[-1][0] = 2**60 + 2**36 + 1
    leaves = [feeds(array).astype("float64") for array in arrays]
    pool = list(leaves)
    for _ in range(150):
        a, b = (rng.choice(len(pool) if rng.random() < 0.5 else len(leaves)) for _ in range(2))
        unary, binary = UNARY[rng.integers(len(UNARY))], BINARY[rng.integers(len(BINARY))]
        pool.append(unary(pool[a]) if rng.random() < 0.5 else binary(pool[a], pool[b]))
    fetches = [x.astype(dtype) for x in pool for dtype in ("float64", "float32", "int32")]
    expected = run(fetches, feeds, "reference")
    monkeypatch.setattr(ReferenceBackend, "lacks_float64", lambda *_: True)
    assert_same_bits(run(fetches, feeds, "reference"), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_random_graphs_agree_or_are_refused(single, request):
    def is_refused(case):
        for feeds in case.feeds:
            try:
                tp.Session(case.graph, single).plan([case.fetches, case.update], feeds)
            except tp.TensorPlayError as error:
                if is_refusal_of_float64(error):
                    return True
        return False

    first = 5000 if request.node.callspec.id == "vectors" else 6000
    cases = [case for case in map(random_case, range(first, first + 96)) if not is_refused(case)]
    assert len(cases) > 32
    build_together(cases, single)
    for case in cases:
        check_case(case, single)
