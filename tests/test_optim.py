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
        lambda v: tp.optim.Adam(betas=(0.9, 1)),
        lambda v: tp.optim.SGD(1).minimize(v),
        lambda v: tp.optim.SGD(1).minimize(tp.constant(1.0)),
        lambda v: tp.optim.SGD(1).minimize(v.sum(), [v * 2]),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(tp.TensorPlayError):
        call(tp.Variable(np.ones(2)))
