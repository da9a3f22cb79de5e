"""Arguments that do not fit a function or an op get an error that names what the user called."""

import functools
import inspect
import operator
import re
from types import ModuleType

import numpy as np
import pytest
from support import here, run, unique

import tensorplay as tp
from tensorplay.arrays.advice import _OTHER_LIBRARIES
from tensorplay.registry import declare_op, get_op

# They hand their arguments on, or take any as their standard demands.
TAKE_ANYTHING = ("tp.onnx.backend.", "tp.registry.sample", "tp.utils.checkpoint.")
TAKE_ANYTHING += ("tp.apply_along_axis", "tp.fromfunction", "tp.piecewise")


def public(module=tp, prefix="tp"):
    for name in module.__all__:
        value, path = getattr(module, name), f"{prefix}.{name}"
        if isinstance(value, ModuleType):
            yield from public(value, path)
        elif inspect.isfunction(value) or inspect.isclass(value):
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            if not (is_error or path.startswith(TAKE_ANYTHING)):
                yield path, value


PUBLIC = dict(public())


def assert_names(call, name):
    with pytest.raises(TypeError) as caught:
        call()
    message = str(caught.value).splitlines()[0]
    assert name in message
    assert not re.search(r"<\w+>|type rule|\b_[a-zA-Z]\w*[.(]", message)
    return message


@pytest.mark.parametrize("path", [p for p, value in PUBLIC.items() if inspect.isfunction(value)])
def test_every_function(path):
    function, x = PUBLIC[path], tp.ones((2, 2))
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    operands = [x] * len(required)
    assert "bogus" in assert_names(lambda: function(*operands, bogus=1), function.__name__)
    if all(p.kind is not p.VAR_POSITIONAL for p in parameters):
        assert_names(lambda: function(*[x] * 20), function.__name__)
    if operands:
        assert_names(function, function.__name__)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: tp.nn.Conv2d(1, 1, 1, bogus=1), "Conv2d()"),
        (lambda: tp.nn.LSTM(1), "LSTM()"),
        (lambda: tp.nn.GRUCell(1, 1)(tp.ones((1, 1)), bogus=1), "GRUCell.forward()"),
        (lambda: tp.nn.Tanh()(), "Tanh.forward()"),
        (lambda: tp.nn.ReLU(inplace=True)(1.0), "ReLU()"),
        (lambda: tp.ones(1).copy(bogus=1), "copy()"),
        (lambda: tp.ones(1).sum(bogus=1), "sum()"),
        (lambda: tp.tile(tp.ones(1), 2, subok=True), "tile()"),
        (lambda: tp.sum(x=tp.ones(1)), "sum()"),
    ],
)
def test_modules_and_methods(call, name):
    assert_names(call, name)


def test_the_error_is_ours_and_leaves_no_node(graph):
    x = tp.ones(2)
    before = len(graph)
    with pytest.raises(tp.TensorPlayError) as caught:
        line = here(); tp.add(x, 1.0, dtype="float32")  # noqa: E702  # fmt: skip
    assert str(caught.value).startswith("add() got an unexpected keyword argument 'dtype'")
    assert str(caught.value).endswith(line) and len(graph) == before


def test_a_type_error_from_inside_a_function_is_left_alone():
    class Faulty(tp.nn.Module):
        def forward(self, x):
            return len(x, x)

    with pytest.raises(TypeError, match=r"^len\(\) takes"):
        Faulty()(1.0)


DECLARATIONS = {
    "compute": {"compute": lambda x, *, axis: np.cumsum(x, axis)},
    "infer": {"compute": lambda x, **a: np.cumsum(x, **a), "infer": lambda x, *, axis: x},
    "expand": {"expand": lambda x, *, axis: tp.cumsum(x, axis)},
}


@pytest.mark.parametrize("fields", DECLARATIONS.values(), ids=DECLARATIONS)
def test_a_users_op_is_checked_as_it_is_built(fields):
    name, x = unique("running"), tp.ones(3)
    for op in (declare_op(name, **fields), get_op(name)):
        assert run(op(x, axis=0)).tolist() == [1, 2, 3]
        for arguments, options, problem in [
            ((x, 0), {}, "takes 1 input, not 2; pass an attribute by keyword: axis="),
            ((x,), {"axis": 0, "axes": 0}, "unexpected keyword argument 'axes'"),
            ((x,), {}, "missing a required.* 'axis'"),
            ((), {"axis": 0}, "missing a required.* 'x'"),
        ]:
            message = assert_names(functools.partial(op, *arguments, **options), f"{name}()")
            assert re.search(problem, message)


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        ({"compute": lambda x, how: np.cumsum(x, how)}, 0),
        ({"compute": lambda x, how: x}, "fast"),
        ({"compute": lambda x, how: x}, None),
        ({"compute": lambda x, how: x.reshape(how)}, (3, 1)),
        ({"compute": lambda x, how: x[:how], "infer": lambda x, n: tp.TensorSpec([n], x.dtype)}, 2),
        ({"expand": lambda x, how: tp.sum(x, how)}, 0),
    ],
)
def test_an_attribute_that_was_taken_for_an_input(fields, value, device):
    op = declare_op(name := unique("custom"), **fields)
    with pytest.raises(tp.TensorPlayError, match=rf"{name}\(\) takes .* by keyword: how="):
        run(op(tp.Variable(np.ones(3)), value), device=device)


def test_calls_that_fit_in_less_plain_ways_still_work():
    def scaled(x, factor):
        return x * factor

    @functools.wraps(scaled)
    def doubled(x):
        return scaled(x, 2)

    def declared(compute):
        return declare_op(unique("custom"), compute=compute)

    x = tp.ones(1)
    results = [
        declared(scaled)(x, 2),
        declared(doubled)(x),
        declared(functools.partial(scaled, factor=2))(x),
        declared(np.add)(x, x, casting="no"),
        declared(lambda *xs, **_: sum(xs))(x, x, unused=1),
    ]
    assert run(results) == [2] * 5
    assert_names(lambda: declared(np.add)(x), "takes 2 inputs, not 1")
    assert_names(lambda: declared(np.roll)(x, shfit=1), "'shfit'")


def test_a_signature_that_is_only_declared_refuses_no_call():
    def doubled(*arrays):
        return np.multiply(*arrays, 2)

    doubled.__signature__ = inspect.signature(lambda x, factor: None)
    op = tp.registry.declare_op(unique("doubled"), compute=doubled)
    assert run(op(3.0)) == 6


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: x.sum(dim=0), "write axis= for dim="),
        (
            lambda x: tp.mean(x, dim=0, keepdim=True),
            "write axis= for dim=; write keepdims= for keepdim=",
        ),
        (lambda x: tp.concat([x, x], dim=0), "write axis= for dim="),
        (lambda x: tp.transpose(x, perm=(1, 0)), "write axes= for perm="),
        (lambda x: tp.tril(x, diagonal=1), "write k= for diagonal="),
        (lambda x: tp.nn.softmax(x, dim=1), "write axis= for dim="),
        (lambda x: tp.matmul(x, x, transpose_b=True), "write a @ b.mT"),
        (lambda x: tp.Variable(0.0, requires_grad=True), "write trainable= for requires_grad="),
        (lambda x: tp.add(x, other=x), "pass the operand by position"),
        (lambda x: tp.sum(x, name="total"), "name a result with tp.identity(x, name=...)"),
    ],
)
def test_a_keyword_of_another_library_is_refused_with_ours(call, advice):
    with pytest.raises(TypeError, match="unexpected keyword argument") as caught:
        call(tp.ones((2, 2)))
    assert str(caught.value).splitlines()[0].partition("; ")[2] == advice


def test_no_keyword_is_advised_that_the_function_lacks():
    with pytest.raises(TypeError, match="unexpected keyword argument 'dim'\n"):
        tp.sin(1.0, dim=0)


@pytest.mark.parametrize(("theirs", "ours"), _OTHER_LIBRARIES.items())
def test_a_function_of_another_library_is_refused_with_ours(theirs, ours):
    with pytest.raises(AttributeError, match=f"; write tp.{ours}$"):
        getattr(tp, theirs)
    assert callable(operator.attrgetter(ours)(tp))
