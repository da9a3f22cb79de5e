"""Running a notebook's cell twice."""

import numpy as np
import pytest
from support import output_of

import tensorplay as tp

CELL = """
tp.reset_default_graph()
factor = {factor}

scale = tp.registry.declare_op("scale", compute=lambda x, k=factor: x * k, elementwise=True)

@tp.registry.register_gradient("scale")
def _(node, grad, k=factor):
    return [grad * k]

@tp.registry.register_kernel("scale", device="cpu")
def _(x, k):
    asked.append(k)

@tp.registry.register_aggregation("scaled")
def _(terms, k=factor):
    return k * tp.add_n(terms)

@tp.onnx.register_converter("Scale", "notebook")
def _(operation, x):
    return scale(x)

tp.registry.declare_op("step", compute=np.sign)
tp.registry.register_non_differentiable("step", "it is flat")

x, w = tp.placeholder("float64", (), name="x"), tp.Variable(1.0, name="w")
y = tp.debug_print(scale(x * w), "y")
(slope,) = tp.gradients(y + y, [x], aggregation="scaled")
loaded = tp.onnx.load(onnx.parser.parse_model('''
    <ir_version: 9, opset_import: ["" : 18, "notebook" : 1]>
    model (double x) => (double y) {{ y = notebook.Scale(x) }}
'''))
results.append(y)
print(*(each.eval({{"x": 1}}) for each in (y, slope, loaded.outputs["y"])), asked[-1])
"""
RULE_ALONE = """
@tp.registry.register_gradient("scale")
def _(node, grad):
    return [grad * 7]

print(*(tp.gradients(each, [x])[0].eval() for each in (y, scale(x))))
"""
SHELL = """
import sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in sys.argv[1:]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_cells_run_twice_in_ipython(tmp_path):
    cells = [
        "import numpy as np, onnx.parser, tensorplay as tp; asked, results = [], []",
        CELL.format(factor=2),
        CELL.format(factor=3),
        RULE_ALONE,
        RULE_ALONE,
        "print(results[0].eval({'x': 5}), results[0].graph is tp.default_graph())",
        "try: tp.Variable(1.0, name='w')\nexcept ValueError as e: print('reset_default' in str(e))",
        "try: results[0] + w\nexcept ValueError as e: print('after tp.reset_default' in str(e))",
    ]
    assert output_of(SHELL, *cells, IPYTHONDIR=tmp_path).splitlines() == [
        *("y: 2.0", "2.0 8.0 2.0 2"),
        *("y: 3.0", "3.0 18.0 3.0 3"),
        *("3.0 7.0", "3.0 7.0"),
        *("y: 10.0", "10.0 False"),
        *("True", "True"),
    ]


def test_resetting_leaves_an_entered_graph_alone(graph):
    x = tp.constant(1.0)
    tp.reset_default_graph()
    assert tp.default_graph() is graph and (x + 1).eval() == 2


def test_eval_uses_the_session_that_is_given_or_entered():
    x, w = tp.placeholder("float64", (None,), name="x"), tp.Variable(1.0)
    y, given = x * w, tp.Session(device="reference")
    given.assign({w: 2})
    with tp.Session(device="reference") as entered, tp.Session(tp.Graph()):
        entered.assign({w: 3})
        assert w.eval() == 3 and y.eval({x: [5]}, given) == [10]
    assert w.assign_add(1).eval() == 2
    np.testing.assert_array_equal(y.eval({"x": [5, 6]}), [5.0, 6.0], strict=True)


def test_eval_says_what_is_wrong():
    x, inside = tp.placeholder("float64", (), name="x"), []
    tp.checkpoint(lambda: inside.append(tp.sin(x)))()
    with pytest.raises(ValueError, match="'x'.* was not fed"):
        (x + 1).eval()
    with pytest.raises(TypeError, match="as session="):
        x.eval(tp.Session())
    with pytest.raises(ValueError, match="belongs to another graph"):
        x.eval({x: 1}, tp.Session(tp.Graph()))
    with pytest.raises(ValueError, match="exists only inside"):
        inside[0].eval({x: 1})
