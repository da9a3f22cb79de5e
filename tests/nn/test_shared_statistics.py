"""Several steps in one run, with one batch norm behind them."""

import json

import numpy as np
import pytest
from support import run

import tensorplay as tp
from tensorplay import nn
from tensorplay.files.envelope import sealed, unsealed

A, B, C = np.random.default_rng(0).normal([[[1]], [[5]], [[-9]]], 2, (3, 6, 2)).astype("float32")


def statistics_after(*batches):
    mean, variance = np.zeros(2), np.ones(2)
    for batch in batches:
        mean, variance = (
            0.9 * mean + 0.1 * batch.mean(0),
            0.9 * variance + 0.1 * batch.var(0, ddof=1),
        )
    return [mean, variance]


def assert_counted(session, *batches):
    found = session.run(["running_mean", "running_var"])
    np.testing.assert_allclose(found, statistics_after(*batches), rtol=1e-5)


def step_of(*outputs, name=None):
    """A step of a weight of its own, with the calls that gave `outputs` behind it."""
    loss = tp.Variable(np.float32(1)) * sum(tp.sum(y**3) for y in outputs)
    return tp.optim.SGD(0.1).minimize(loss, loss.graph.variables[-1], name)


def test_steps_on_parts_of_a_model_do_what_one_step_does(device):
    norm, head = nn.BatchNorm(2), nn.Linear(2, 1)
    loss = tp.mean(head(norm(A)) ** 2)
    variables = [*norm.variables(), *head.variables()]
    parts = [tp.optim.SGD(0.1).minimize(loss, part) for part in (norm, head)]
    results = []
    for steps in (parts, tp.optim.SGD(0.1).minimize(loss)):
        with tp.Session(device=device) as session:
            session.run(steps)
            session.run(steps)
            assert_counted(session, A, A)
            results.append(np.concatenate([x.ravel() for x in session.run(variables)]))
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "seen", [["ab", "b"], ["b", "a"], ["bc", "ab"], ["c", "a", "b"], ["ac", "ac", "b"], ["c", "c"]]
)
def test_each_call_counts_once_and_in_order(seen, device, graph):
    norm, batches = nn.BatchNorm(2), {"a": A, "b": B, "c": C}
    outputs = {key: norm(batch) for key, batch in batches.items()}
    steps = [step_of(*map(outputs.get, keys)) for keys in seen]
    graph.finalize()
    together = [batches[key] for key in sorted(set("".join(seen)))]
    with tp.Session(device=device) as session:
        session.run(steps)
        assert_counted(session, *together)
        means = session.run([step[norm.running_mean] for step in steps])
        np.testing.assert_allclose(means, [statistics_after(*together * 2)[0]] * len(seen), 1e-5)
    with tp.Session(device=device) as session:
        session.run(steps[0])
        assert_counted(session, *map(batches.get, seen[0]))


def test_a_generator_and_a_discriminator(device):
    critic = nn.BatchNorm(2)
    noise, shift = tp.placeholder("float32", (None, 2)), tp.Variable(np.ones(2, "float32"))
    real, fake = critic(A), critic(noise + shift)
    loss = tp.mean(fake**3)
    steps = [
        tp.optim.Adam().minimize(tp.mean(real**3) - loss, critic),
        tp.optim.Adam().apply_gradients([(*tp.gradients(loss, [shift]), shift)]),
        tp.optim.state_updates(real),
    ]
    with tp.Session(device=device) as session, tp.autograd.detect_anomaly():
        session.compile(tp.group(steps), [noise])(B)
        assert_counted(session, A, B + 1)


def test_calls_inside_control_flow(device):
    norm, flag = nn.BatchNorm(2), tp.placeholder("bool", ())
    _, scanned = tp.scan(lambda carry, x: (carry, norm(x)), 0, np.stack([A, B]))
    chosen = tp.cond(flag, lambda: norm(C), lambda: tp.constant(C))
    _, looped = tp.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, norm(A)), (0, A))
    recomputed = tp.checkpoint(norm)(tp.constant(B))
    steps = [step_of(scanned, looped), step_of(chosen, looped, recomputed)]
    with tp.Session(device=device) as session:
        session.run(steps, {flag: True})
        session.run(steps, {flag: False})
        assert_counted(session, A, B, C, A, A, B, A, B, A, A, B)


def test_a_layer_on_another_device(opencl):
    with tp.device(opencl):
        norm = nn.BatchNorm(2)
        outputs = [norm(A), norm(B)]
    with tp.Session() as session:
        session.run(list(map(step_of, outputs)))
        assert_counted(session, A, B)


def test_real_conflicts_stay_errors():
    norm = nn.BatchNorm(2)
    y = norm(A)
    first, second, reset = step_of(y), step_of(y), norm.running_mean.assign([0, 0])
    both = [tp.optim.SGD(0.1).minimize(tp.sum(y**3)) for _ in range(2)]
    circular = step_of(norm(B + first[norm.running_mean]))
    for fetches in ([first, reset], [first, second, reset], both, [first, circular]):
        with pytest.raises(ValueError, match="assigned twice"):
            run(fetches)


def test_a_graph_file_keeps_the_calls(graph, tmp_path, device):
    norm, path = nn.BatchNorm(2), tmp_path / "steps.tpg"
    a, b, c = map(norm, (A, B, C))
    step_of(a, b, name="first"), step_of(b, c, name="second")
    graph.save(path)
    with tp.Session(tp.Graph.load(path), device) as session:
        session.run(["first", "second"])
        assert_counted(session, A, B, C)


@pytest.mark.parametrize("calls", [[], [0], [10**6], "x"])
def test_a_file_with_false_calls_is_refused(calls, graph, tmp_path):
    step_of(nn.BatchNorm(2)(A))
    graph.save(path := tmp_path / "steps.tpg")
    text, data = unsealed(path)
    description = json.loads(text)
    next(node for node in description["nodes"] if "calls" in node)["calls"] = calls
    path.write_bytes(b"".join(sealed(json.dumps(description).encode(), [data])))
    with pytest.raises(ValueError, match="not a valid graph"):
        tp.Graph.load(path)
