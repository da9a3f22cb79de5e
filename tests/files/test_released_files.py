"""Files of each released format, which every later version must open. They are never rewritten.

`PYTHONPATH=tests python tests/files/test_released_files.py FOLDER` writes a set for a new format.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import BUILT_IN_OPS, TESTS, assert_same

import tensorplay as tp
from tensorplay.registry.apply import apply_op
from tensorplay.registry.examples import drawing, generator

FOLDERS = sorted((TESTS / "released").glob("format_*"))
FEEDS = {"x": np.linspace(-1, 1, 12).reshape(4, 3), "labels": np.array([0, 1, 1, 0])}
RESULTS = ["loss", "slope", "head.weight", "phase"]


@tp.custom_gradient
def damped(x):
    return tp.tanh(x), lambda g: g / 2


def build_model():
    """One of each thing that a file holds: bodies, rules, draws, marks, state and odd constants."""
    x = tp.placeholder("float32", ("batch", 3), name="x")
    labels = tp.placeholder("int64", ("batch",), name="labels")
    phase = tp.Variable(np.array([1 + 2j, -0.0], "complex64"), name="phase", trainable=False)

    class Model(tp.nn.Module):
        def __init__(self):
            self.norm, self.head = tp.nn.BatchNorm(3), tp.nn.Linear(3, 2)

        def forward(self, x):
            h = tp.identity(tp.nn.dropout(self.norm(x), rate=0.25), name="hidden")
            h = tp.checkpoint(tp.sin)(damped(h))
            _, h = tp.scan(lambda total, row: (total + row, total * row), h[0], h)
            _, h = tp.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * 0.9), (0, h))
            with tp.device("cpu"):
                h = tp.cond(tp.sum(h) < np.inf, lambda: tp.clip(h, -np.inf, 5), lambda: -h)
            return self.head(h[: tp.shape(x)[0]])

    loss = tp.identity(tp.nn.cross_entropy(Model()(x), labels), name="loss")
    tp.identity(tp.gradients(loss, [x], aggregation="accumulate_n")[0], name="slope")
    tp.group(tp.optim.Adam(0.1).minimize(loss), phase.assign(phase * 1j), name="step")


def build_every_op():
    """A sample of each op, so that none can change its attributes unnoticed."""
    for op in BUILT_IN_OPS:
        for dtype in ("float64", "int32", "complex128") if op.samples else ():
            inputs, attrs = op.samples(drawing(generator(op), dtype))[0]
            try:
                result = apply_op(op, list(map(tp.constant, inputs)), attrs)
            except TypeError:
                continue
            first = result[0] if isinstance(result, tuple) else result
            # The signs of singular vectors are the linear algebra library's choice.
            yield tp.identity(abs(first) if op.name == "svd" else first, name=f"of/{op.name}").name
            break


def continued(session):
    session.run("step", FEEDS)
    return dict(zip(RESULTS, session.run(RESULTS, FEEDS), strict=True))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_training_goes_on_from_a_released_graph_and_checkpoint(folder):
    with tp.Graph.load(folder / "model.tpg") as graph, tp.Session() as session:
        session.restore(folder / "model.safetensors")
        with np.load(folder / "model.npz") as expected:
            for name, value in continued(session).items():
                assert_same(value, expected[name])
        # The saved rules still serve new derivatives.
        (again,) = tp.gradients(graph["loss"], [graph["x"]])
        assert_same(*session.run([again, "slope"], FEEDS))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_released_op_keeps_its_meaning(folder):
    session = tp.Session(tp.Graph.load(folder / "ops.tpg"), "reference")
    with np.load(folder / "ops.npz") as expected:
        assert len(expected) > 100
        for name, value in expected.items():
            assert_same(session.run(name), value)


def test_the_format_that_is_written_has_its_files(tmp_path):
    tp.Graph().save(tmp_path / "empty.tpg")
    version = int.from_bytes((tmp_path / "empty.tpg").read_bytes()[8:12], "little")
    assert [folder.name for folder in FOLDERS] == [f"format_{n + 1}" for n in range(version)]


def write(folder):
    folder.mkdir(parents=True)
    with tp.Graph() as graph, tp.Session(device="reference", seed=1) as session:
        build_model()
        continued(session)
        graph.save(folder / "model.tpg")
        session.save(folder / "model.safetensors")
        np.savez(folder / "model.npz", **continued(session))
    with tp.Graph() as graph, tp.Session(device="reference") as session:
        results = session.run({name: name for name in build_every_op()})
        graph.save(folder / "ops.tpg")
        np.savez_compressed(folder / "ops.npz", **results)


if __name__ == "__main__":
    # A file holds its nodes' source paths, and these are to be the same on every machine.
    script = Path(__file__).read_text().partition("\nif __name__")[0]
    exec(compile(script, "test_released_files.py", "exec"))
    write(Path(sys.argv[1]))
