import numpy as np
import pytest
from support import assert_same, run

import tensorplay as tp


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_adam_follows_its_paper(dtype, device):
    start = np.random.default_rng(0).normal(size=(3, 7))
    v, rate = tp.Variable(start.astype(dtype)), tp.placeholder("float64", ())
    step = tp.optim.Adam(rate).minimize(tp.sum(v**4))
    expected, first, second = start, 0, 0
    with tp.Session(device=device) as session:
        for count in range(1, 8):
            grad = 4 * expected**3
            first, second = 0.9 * first + 0.1 * grad, 0.999 * second + 0.001 * grad**2
            spread = np.sqrt(second / (1 - 0.999**count)) + 1e-8
            expected = expected - 0.1 / count * first / (1 - 0.9**count) / spread
            nothing, new = session.run([step, step[v]], {rate: 0.1 / count})
            assert nothing is None
            assert_same(new, expected.astype(dtype))
        assert_same(session.run(v), new, ulps=0)


def test_which_variables_a_step_updates(graph):
    used, frozen, unused = tp.Variable(3.0), tp.Variable(2.0, trainable=False), tp.Variable(1.0)
    loss, optimizer = used * frozen, tp.optim.SGD(0.5)
    step = optimizer.minimize(loss, name="train")
    assert (run("train"), run(step[used])) == (None, 2)
    assert run(optimizer.minimize(loss, [frozen])[frozen]) == 0.5
    with pytest.raises(KeyError, match="does not update"):
        step[frozen]
    count = len(graph)
    with pytest.raises(ValueError, match="has no gradient"):
        optimizer.minimize(loss, [used, unused])
    assert len(graph) == count


def test_optimisers_keep_their_state_apart(graph):
    v = tp.Variable(1.0, name="v")
    one, other = tp.optim.Adam(), tp.optim.Adam()
    for optimizer, variables in [(one, 4), (one, 4), (other, 7)]:
        optimizer.minimize(v * v)
        assert len(graph.variables) == variables
    assert [x.trainable for x in graph.variables] == [True] + [False] * 6


@pytest.mark.parametrize(
    "call",
    [
        lambda v: tp.optim.SGD(-1),
        lambda v: tp.optim.SGD("fast"),
        lambda v: tp.optim.Adam(lr=1),
        lambda v: tp.optim.Adam(betas=(0.9, 1)),
        lambda v: tp.optim.SGD(1).minimize(v),
        lambda v: tp.optim.SGD(1).minimize(tp.constant(1.0)),
        lambda v: tp.optim.SGD(1).minimize(v.sum(), [v * 2]),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(tp.TensorPlayError):
        call(tp.Variable(np.ones(2)))


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_a_call_in_pytorchs_form_is_refused_with_ours(name):
    kind, refusal = getattr(tp.optim, name), f"{name}() got an unexpected keyword argument 'lr'"
    with pytest.raises(TypeError) as caught:
        kind(lr=0.1)
    assert str(caught.value) == f"{refusal}; write learning_rate= for lr="
    with pytest.raises(TypeError, match=r"for lr=; the variables go to minimize\(loss, variables"):
        kind([tp.Variable(1.0)], lr=0.1)


def trajectory(optimizer, slopes, device="cpu"):
    """The values of a variable that starts at 1, under a fed gradient."""
    v, slope = tp.Variable(1.0), tp.placeholder("float64", ())
    step = optimizer.minimize(v * slope)
    with tp.Session(device=device) as session:
        return [float(session.run([step[v], step], {slope: each})[0]) for each in slopes]


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (lambda: tp.optim.SGD(0.5, momentum=0.5), [0, -2.5]),
        (lambda: tp.optim.SGD(0.5, momentum=0.5, nesterov=True), [-0.5, -3.75]),
        (lambda: tp.optim.SGD(0.5, weight_decay=1), [-0.5, -2.25]),
        (lambda: tp.optim.SGD(1, clip_norm=3), [-1, -4]),
        (lambda: tp.optim.SGD(1, accumulate=2), [1, -2]),
        (lambda: tp.optim.SGD(lambda step: 1 / (1 + step)), [-1, -3]),
        (lambda: tp.optim.RMSprop(1, alpha=0.75, eps=0), [-1, -1 - 4 / 4.75**0.5]),
        (lambda: tp.optim.AdamW(0.5, betas=(0, 0), eps=0, weight_decay=0.5), [0.25, -0.3125]),
    ],
)
def test_two_updates_by_hand(optimizer, expected, device):
    assert trajectory(optimizer(), [2, 4], device) == pytest.approx(expected)


def test_micro_batches_equal_their_mean():
    def optimizer(**options):
        return tp.optim.Adam(tp.optim.schedules.linear(1, 0, 4), clip_norm=2.5, **options)

    whole = trajectory(optimizer(), [2, -1, 5])
    assert trajectory(optimizer(accumulate=2), [1, 3, -2, 0, 4, 6])[1::2] == pytest.approx(whole)


def test_schedules():
    schedules, steps = tp.optim.schedules, tp.arange(6)
    for schedule, expected in [
        (schedules.linear(4, 1, 3), [4, 3, 2, 1, 1, 1]),
        (schedules.cosine_decay(4, 3), [4, 3, 1, 0, 0, 0]),
        (schedules.exponential_decay(4, 0.5, 2, staircase=True), [4, 4, 2, 2, 1, 1]),
        (schedules.piecewise_constant([1, 4], [3, 2, 1]), [3, 2, 2, 2, 1, 1]),
        (schedules.warmup(schedules.linear(4, 0, 4), 2), [2, 4, 4, 3, 2, 1]),
    ]:
        np.testing.assert_allclose(run(schedule(steps)), expected, atol=1e-6)


@pytest.mark.parametrize("staircase", [False, True])
@pytest.mark.parametrize("digits", range(9))
def test_a_slow_decay_keeps_its_digits(digits, staircase):
    factor, steps = 1 - 10.0**-digits, np.array([0, 1, 10**digits, 3 * 10**digits])
    schedule = tp.optim.schedules.exponential_decay(2, factor, staircase=staircase)
    found = run(schedule(tp.constant(steps)), device="reference")
    np.testing.assert_allclose(found, 2 * factor**steps, rtol=1e-5)


@pytest.mark.parametrize("size", [0, 0.1, 1, 1e30])
def test_clipping_is_global_and_does_not_overflow(size):
    grads = [np.float32([3 * size]), None, np.float32([[0, -4 * size]])]
    (first, nothing, last), norm = run(tp.optim.clip_by_global_norm(grads, 1))
    assert (nothing, norm) == (None, pytest.approx(5 * size))
    assert [first[0], last[0, 1]] == pytest.approx(np.array([0.6, -0.8]) * min(5 * size, 1))


@pytest.mark.parametrize(("given", "slope"), [([0, 0], [0, 0]), ([3, -4], [0.6, -0.8])])
def test_the_slope_of_the_norm_that_clipping_gives(given, slope):
    grad = tp.Variable(np.float64(given))
    _, norm = tp.optim.clip_by_global_norm([grad], 1)
    np.testing.assert_allclose(run(tp.gradients(norm, [grad]))[0], slope)


@pytest.mark.parametrize("narrow", ["float32", "complex64"])
@pytest.mark.parametrize("size", [1e-300, 1e-60, 1, 1e60, 1e300])
def test_clipping_gradients_of_mixed_precision(size, narrow):
    grads = [np.zeros(2, narrow), np.array([3, 4]) * float(size)]
    (first, last), norm = run(tp.optim.clip_by_global_norm(grads, 1), device="reference")
    np.testing.assert_array_equal(first, grads[0], strict=True)
    np.testing.assert_allclose([*last, norm], [*np.array([0.6, 0.8]) * min(5 * size, 1), 5 * size])


def test_sgd_writes_only_the_rows_that_were_looked_up(compiled_device):
    start, rows = np.arange(200_000, dtype="float32").reshape(-1, 20), np.array([7, 3, 7])
    table, indices = tp.Variable(start), tp.placeholder("int64", (None,))
    step = tp.optim.SGD(0.25).minimize(tp.sum(tp.nn.embedding(indices, table) ** 2))
    with tp.Session(device=compiled_device) as session:
        session.run(step, {indices: rows})
        assert session.peak_bytes < 1.01 * start.nbytes
        np.subtract.at(start, rows, start[rows] / 2)
        assert_same(session.run(table), start)


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (lambda: tp.optim.SGD(1, accumulate=2), -2),
        (lambda: tp.optim.SGD(lambda updates: updates + 1.0), -(1 + 2 + 3 + 4)),
    ],
)
def test_steps_on_different_variables_count_apart(optimizer, expected):
    variables, shared = [tp.Variable(0.0), tp.Variable(0.0)], optimizer()
    steps, session = [shared.minimize(v * 1) for v in variables], tp.Session()
    for step in steps * 4:
        session.run(step)
    assert session.run(variables) == [expected] * 2


def test_groups_take_the_steps_that_their_optimisers_would_alone(graph):
    x = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")
    norm, dense = tp.nn.BatchNorm(3), tp.nn.Linear(3, 2)
    loss = tp.mean(tp.sin(dense(norm(x))))

    def groups():
        return {tp.optim.Adam(0.1): dense, tp.optim.SGD(0.5, momentum=0.9): norm.parameters()}

    together = tp.optim.minimize(loss, {tp.optim.SGD(1): [], **groups()}, name="both")
    sweeps = [node.op for node in graph.nodes].count("cos")
    apart = [optimizer.minimize(loss, members) for optimizer, members in groups().items()]

    def trained(step):
        session = tp.Session()
        for _ in range(3):
            session.run(step)
        return session.run([*dense.variables(), *norm.variables()])

    assert (sweeps, together.name) == (1, "both")
    for found, expected in zip(trained(together), trained(apart), strict=True):
        assert_same(found, expected)
    assert_same(run(together[norm.running_mean]), 0.1 * x.mean(axis=0))


def test_a_group_may_list_modules():
    first, second, last = (tp.nn.Linear(2, 2) for _ in range(3))
    loss = tp.sum(last(second(first(np.ones(2)))))
    groups = {tp.optim.SGD(0): [first, tp.nn.Sequential(second), last.weight]}
    step = tp.optim.minimize(loss, groups)
    listed = [*first.parameters(), *second.parameters(), last.weight]
    assert len(step.node.inputs) == len(listed)
    np.testing.assert_equal(run([step[v] for v in listed]), run(listed))


def test_bad_groups_change_nothing():
    a, b, unused = tp.Variable(1.0), tp.Variable(2.0), tp.Variable(3.0, name="unused")
    adam, broken = tp.optim.Adam(0.5), tp.optim.SGD(lambda count: "fast")
    for groups, message in [
        ({adam: [a, b], broken: a}, "in two groups"),
        ({adam: a, broken: unused}, "unused"),
        ({"adam": a}, "from optimisers"),
        ({adam: a, broken: b}, "expected numbers"),
    ]:
        with pytest.raises(tp.TensorPlayError, match=message):
            tp.optim.minimize(a * b, groups)
    assert run(adam.minimize(a * b)[a]) == pytest.approx(0.5)
