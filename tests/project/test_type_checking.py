"""mypy on a user's scripts: it passes a right one, and finds each mistake in a wrong one."""

import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT

RIGHT = """
from typing import assert_type

import numpy as np
import tensorplay as tp


def squared_error(guess: tp.Tensor, truth: tp.ArrayLike) -> tp.Tensor:
    return ((guess - truth) ** 2).mean()


with tp.Graph() as graph:
    x = tp.placeholder("float32", (None, 3), name="x")
    w = tp.Variable(np.zeros((3, 2), "float32"), name="w")
    model = tp.nn.Sequential(tp.nn.Linear(3, 2), tp.nn.Tanh())
    y = assert_type(model(x), tp.Tensor) + tp.maximum(1 - x @ w, 0, name="hinge")
    loss = squared_error(y, [[1.0, 2.0]])
    step = tp.optim.Adam(learning_rate=0.1).minimize(loss)

    assert_type(x.sum(axis=(0, 1), keepdims=True).astype(tp.float64), tp.Tensor)
    assert_type(x[:, None, ::2][..., [0, 1]].reshape(tp.shape(x)[0], -1).T, tp.Tensor)
    assert_type(tp.where((x == 0) | (x > 1), tp.sin(x), np.float32(2)), tp.Tensor)
    assert_type(tp.concat([w, np.ones((1, 2)), [[loss, 0.0]]]).at[0, 1:].add(1), tp.Tensor)
    assert_type(tp.zeros(w.shape, np.int32) + tp.arange(tp.shape(w)[1]), tp.Tensor)
    assert_type(tp.atleast_2d(tp.unique(w, size=2)) @ tp.polyfit([0, 1], [1, 2], 1), tp.Tensor)
    assert_type(tp.top_k(x, 2).indices, tp.Tensor)
    assert_type(graph.variables[0].assign(w * 2), tp.Tensor)
    total, partial = tp.scan(lambda carry, row: (carry + row.sum(), carry), 0.0, x)

feeds = {x: np.ones((4, 3), "float32")}
with tp.Session(graph) as session:
    session.run([loss, step, total], feeds)
    assert loss.eval(feeds).shape == ()
"""

# Each is a line that follows the right script, with the code of the error that it must get.
MISTAKES = {
    "x.sum(dim=0)": "call-arg",
    "tp.mean(x, keepdim=True)": "call-arg",
    "tp.optim.Adam(lr=0.1)": "call-arg",
    "tp.add(x)": "call-arg",
    "tp.exp('x')": "arg-type",
    "x * None": "arg-type",
    "x.argmax(axis='rows')": "arg-type",
    "tp.zeros((2.5, 3))": "arg-type",
    "tp.searchsorted([1, 2], x, side='middle')": "arg-type",
    "model(x).backward()": "attr-defined",
    "x.at[0].put(1)": "attr-defined",
    "x.assign(1)": "attr-defined",
    "tp.reduce_sum(x)": "attr-defined",
    "number: float = tp.sum(x)": "assignment",
}


def test_the_right_script_runs():
    exec(RIGHT.replace("tp.Session(graph)", "tp.Session(graph, 'reference')"), {})


@pytest.mark.slow
def test_mypy_finds_the_mistakes_and_nothing_else(tmp_path):
    pytest.importorskip("mypy")
    # In the shape in which it installs. From the checkout, mypy would miss two packages.
    package = tmp_path / "tensorplay"
    shutil.copytree(ROOT / "tensorplay", package)
    for name in ("graph", "registry"):
        shutil.copytree(ROOT / name, package / name)
    (tmp_path / "right.py").write_text(RIGHT)
    (tmp_path / "wrong.py").write_text(RIGHT + "\n".join(MISTAKES))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    report = subprocess.run(
        [*command, "right.py", "wrong.py"], cwd=tmp_path, capture_output=True, text=True
    )
    found = re.findall(r"^(\S+): error: .*\[([\w-]+)\]$", report.stdout, flags=re.MULTILINE)
    lines = enumerate(MISTAKES.values(), start=RIGHT.count("\n") + 1)
    assert found == [(f"wrong.py:{n}", code) for n, code in lines], report.stdout + report.stderr
