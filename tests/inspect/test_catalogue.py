"""The catalogue, and its command."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import BUILT_IN_OPS, ROOT, run, unique

import tensorplay as tp
from tensorplay.cli.main import main
from tensorplay.inspect.catalogue import entry_of
from tensorplay.inspect.nodes import node_text
from tensorplay.registry import catalogue, ops
from tensorplay.registry.examples import examples_of, generator
from tensorplay.registry.op import Kind
from tensorplay.registry.table import find_op


def entry(name):
    return entry_of(find_op(name))


def test_every_built_in_op_has_its_formulas():
    found = catalogue(provider="tensorplay")
    assert {each.name for each in found} == {op.name for op in BUILT_IN_OPS}
    for each in found:
        assert each.status != "missing"
        assert bool(each.reason) == (each.status == "non-differentiable") == (not each.backward)
        assert len(each.backward) in (0, len(each.inputs))
        assert "..." not in each.forward
        assert ("no formula" in str(each.backward)) == (each.name == "differentiated_once")
        assert "registry" in each.source.file


def test_formulas_read_like_mathematics():
    assert entry("tanh").backward == ("g * (1 - y**2)",)
    assert entry("divide").backward == ("g / b", "-g * (y / b)")
    assert entry("matmul").backward == ("g @ b.mT", "a.mT @ g")
    assert entry("log").backward == ("g / x, NaN if x < 0",)
    assert entry("sum").backward == ("broadcast_to(g[:, None], shape=x.shape)",)
    assert entry("gather").backward == ("scatter_add(zeros(x.shape), g, i)", "None")


@pytest.mark.parametrize(
    "op",
    [op for op in BUILT_IN_OPS if op.kind is Kind.ELEMENTWISE and entry(op.name).backward],
    ids=lambda op: op.name,
)
def test_a_printed_formula_evaluates_to_the_gradient(op):
    found, (arrays, attrs) = entry(op.name), examples_of(op, generator(op))[0]
    inputs = list(map(tp.constant, arrays))
    y = getattr(ops, op.bare_name)(*inputs, **attrs)
    g = tp.constant(np.full(y.shape, 0.7), y.dtype)
    names = vars(ops) | dict(zip(found.inputs, inputs, strict=True))
    names |= {"y": y, "g": g, "pi": np.pi, "inf": np.inf, "tensorplay": ops}
    for text, expected in zip(found.backward, tp.gradients(y, inputs, g), strict=True):
        main_part, _, parts = text.partition(", where ")
        exec(parts, names)
        printed = eval(main_part.partition(", NaN if")[0], names)
        assert (printed is None) == (expected is None)
        if printed is not None:
            np.testing.assert_allclose(*run([tp.conj(printed), expected], device="reference"), 1e-9)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("number", [-1j, complex(0, -1), 0.1j, -0j, 1 - 2j, -0.1 + 0j])
def test_a_complex_number_stays_one_operand(number, dtype):
    x = tp.placeholder(dtype, (), name="x")
    printed = [eval(node_text(y.node), {"x": 3}) for y in (x * number, x - number, number**x)]
    assert printed == [3 * number, 3 - number, number**3]


def test_formulas_follow_the_rule_in_force():
    name = unique("cube")
    tp.registry.declare_op(name, compute=lambda value: value**3, kinks="none at all")
    assert (entry(name).status, entry(name).provider) == ("missing", "test_catalogue")
    tp.registry.register_gradient(name)(lambda node, grad: [3 * node.inputs[0] ** 2 * grad])
    assert (entry(name).backward, entry(name).kinks) == (("3 * value**2 * g",), "none at all")
    with tp.registry.override_gradient({name: lambda node, g: [g - (g - 1) / (2 * -g) ** -1]}):
        assert entry(name).backward == ("g - (g - 1) / (2 * -g)**(-1)",)
    with tp.registry.override_gradient({name: lambda node, g: 1 / 0}):
        assert "ZeroDivisionError" in entry(name).backward[0]


def test_the_reference_page_is_current(capsys):
    assert main(["ops", "--provider", "tensorplay", "--markdown"]) == 0
    assert capsys.readouterr().out == (ROOT / "docs/ops.md").read_text(), "run `make snapshots`"


@pytest.mark.parametrize("name", ["div", "divide", "true_divide"])
def test_one_op(name, capsys):
    assert main(["ops", name]) == 0
    output = capsys.readouterr().out
    for part in ("divide(a, b)", "grad b = -g * (y / b)", "at kinks", "opencl", "arithmetic.py:"):
        assert part in output


def test_filters_and_json(capsys):
    assert (
        main(["ops", "--status", "non-differentiable", "--provider", "tensorplay", "--json"]) == 0
    )
    found = {each["name"]: each["reason"] for each in json.loads(capsys.readouterr().out)}
    assert (found["floor"], "tanh" in found) == ("piecewise constant", False)


def test_output_pipes_cleanly():
    command = f"'{sys.executable}' -m tensorplay ops --json | head -1"
    done = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[\n", "")
