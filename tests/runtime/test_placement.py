"""One graph on several devices."""

import os
import signal

import numpy as np
import pytest
from support import Feeds, assert_same, here, run

import tensorplay as tp
from tensorplay.backends.opencl.runner import OpenClRunner


def two_layers():
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes=True)
    tokens, labels = feeds(rng.integers(0, 50, 12)), feeds(rng.integers(0, 5, 12))
    with tp.device("cpu"):
        table = tp.Variable(rng.normal(size=(50, 16)).astype("float32"), name="table")
        rows = tp.tanh(table[tokens])
    with tp.device("opencl"):
        weight = tp.Variable(rng.normal(size=(16, 5)).astype("float32"), name="weight")
        loss = tp.nn.cross_entropy(rows @ weight, labels)
    return loss, tp.optim.Adam(0.1).minimize(loss), feeds


def test_training_across_devices(graph, opencl, compiled_device, tmp_path):
    loss, step, feeds = two_layers()
    session, reference = tp.Session(device=compiled_device), tp.Session(device="reference")
    for _ in range(3):
        assert_same(session.run([loss, step], feeds)[0], reference.run([loss, step], feeds)[0])
    session.save(tmp_path / "checkpoint")
    restored = tp.Session(device=compiled_device)
    restored.restore(tmp_path / "checkpoint")
    for variable in graph.variables:
        assert_same(restored.run(variable), reference.run(variable))


def test_only_what_the_other_device_reads_crosses(opencl, compiled_device):
    loss, step, feeds = two_layers()
    plan = tp.Session(device=compiled_device).plan([loss, step], feeds)
    crossing = [t for t in plan.transfers if t.source != "host" and t.bytes > 8]
    assert [(t.source[:6], t.destination[:6], t.bytes) for t in crossing] == [
        ("cpu", "opencl", 12 * 16 * 4),
        ("opencl", "cpu", 12 * 16 * 4),
    ]
    for kernel in plan.kernels:
        assert all(kernel.device.startswith(node.device or "") for node in kernel.nodes)
        assert ("__kernel" in kernel.source) == (kernel.device != "cpu")


def test_equal_work_on_two_devices_is_done_on_both(opencl):
    x, ys = tp.placeholder("float32", ()), []
    for name in ("cpu", "opencl"):
        with tp.device(name):
            ys += [tp.sin(x), tp.cos(tp.arange(9.0))]
    devices = [kernel.device[:6] for kernel in tp.Session().plan(ys).kernels]
    assert sorted(devices) == ["cpu", "cpu", "opencl", "opencl"]


@pytest.mark.parametrize("first", ["cpu", "opencl"])
def test_every_kind_of_value_crosses(first, opencl):
    feeds = Feeds()
    z, x = feeds([1 + 2j, 3 - 1j]), feeds(np.eye(2) + 0.25)
    with tp.device(first):
        square, flags, nothing, inverse = z * z, x > 1, x[:0] * 2, tp.linalg.inv(x)
        noise, count = tp.random.normal(shape=(2,)), tp.sum(tp.astype(x > 0, "int32"))
    with tp.device({"cpu": "opencl", "opencl": "cpu"}[first]):
        _, power = tp.while_loop(
            lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] @ inverse), (count * 0, x)
        )
        picked = tp.cond(flags[0, 0], lambda: square * z, lambda: z)
        ys = [power, picked, tp.sum(nothing), tp.where(flags, noise, 0), tp.linalg.det(inverse)]
    ys += tp.gradients(tp.sum(power) + tp.sum(tp.abs(picked)), [x, z])
    for pair in zip(run(ys, feeds, seed=0), run(ys, feeds, "reference", seed=0), strict=True):
        assert_same(*pair)


def counters():
    index, variables, updates = tp.placeholder("int64", ()), [], []
    for name in ("opencl", "cpu"):
        with tp.device(name):
            variables.append(tp.Variable(np.zeros(3)))
            updates.append(variables[-1].assign_add(1))
    return index, variables, updates


@pytest.mark.parametrize("failing", ["cpu", "opencl"])
def test_a_failure_on_one_device_changes_nothing_on_either(failing, opencl):
    index, variables, updates = counters()
    with tp.device(failing):
        picked = sum(updates)[index]
    with tp.Session() as session:
        assert session.run(picked, {index: 2}) == 2
        with pytest.raises(IndexError):
            session.run(picked, {index: 3})
        assert np.array_equal(session.run(variables), np.ones((2, 3)))
        assert session.run(picked, {index: 2}) == 4


def test_ctrl_c_cannot_come_between_two_commits(opencl, interruptible, monkeypatch):
    (_, variables, updates), session = counters(), tp.Session()
    original = OpenClRunner.__call__

    def interrupted(runner, feeds):
        os.kill(os.getpid(), signal.SIGINT)
        return original(runner, feeds)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OpenClRunner, "__call__", interrupted)
        session.run(tp.group(*updates))
    assert np.array_equal(session.run(variables), np.ones((2, 3)))


def test_the_limit_is_for_the_sessions_own_device(opencl):
    with tp.device("cpu"):
        row = tp.Variable(np.ones((1000, 1000)))[7] * 2
    with tp.Session(device=opencl, memory_limit=2**16) as session:
        assert session.run(tp.sum(row)) == 2000
        assert 8000 <= session.peak_bytes <= 2**16


@pytest.mark.parametrize("name", ["opencl:99", "reference"])
def test_a_device_that_cannot_be_used_is_named_with_the_line(name):
    with tp.device(name):
        y, line = tp.Variable(1.0) + 1, here()
    with pytest.raises(ValueError, match=f"marked for '{name}'") as caught:
        run(y)
    assert line in str(caught.value)
    assert run(tp.Variable(1.0) + 1) == run(y, device="reference") == 2


UPDATES = {
    "accumulated": lambda loss, w: tp.optim.Adam(accumulate=2).minimize(loss),
    "clipped": lambda loss, w: tp.optim.SGD(0.1, clip_norm=1).minimize(loss),
    "backward": lambda loss, w: [tp.autograd.zero_grad(w), tp.autograd.backward(loss)],
    "increment": lambda loss, w: w.assign_add(1),
    "hvp": lambda loss, w: tp.hvp(loss, w, w),
}


@pytest.mark.parametrize("name", UPDATES)
def test_what_is_derived_from_a_marked_variable_stays_with_it(name, opencl):
    with tp.device("cpu"):
        norm, w = tp.nn.BatchNorm(500), tp.Variable(np.ones((4, 500), "float32"))
        loss = tp.sum(tp.tanh(norm(w)))
    plan = tp.Session(device=opencl).plan(UPDATES[name](loss, w))
    assert [each for each in plan.transfers if each.bytes > 8] == []


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobian_is_computed_where_its_function_is(mode, opencl):
    with tp.device("cpu"):
        x = tp.placeholder("float64", (6,))
        y = tp.tanh(x @ np.eye(6))
    kernels = tp.Session(device=opencl).plan(tp.jacobian(y, x, mode=mode)).kernels
    derived = [k for k in kernels if any(node.gradient_of is not None for node in k.nodes)]
    assert {kernel.device for kernel in derived} == {"cpu"}


def test_a_loop_goes_where_its_body_is_marked_for(opencl):
    x = tp.placeholder("float64", (6,))
    with tp.device("cpu"):
        y = tp.tanh(x)
    with tp.device("opencl"):
        z = tp.sin(y)
    session = tp.Session(device=opencl)
    kernels = session.plan(tp.jacobian(y, x, chunk_size=2)).kernels
    derived = [k for k in kernels if any(node.gradient_of is y.node for node in k.nodes)]
    assert {kernel.device for kernel in derived} == {"cpu"}
    with pytest.raises(RuntimeError, match="whole on one device"):
        session.plan(tp.jacobian(z, x, chunk_size=2))
