"""`tp.debug_print` prints once for each time that the forward pass computes its tensor."""

import copy

import numpy as np
import pytest
from support import SLOW_OPENCL, Feeds, on_devices, run, unique

import tensorplay as tp


def shown(x):
    return tp.debug_print(x, "x")


def doubled(x):
    return shown(x) * x.dtype.type(2) + 0 * tp.sin(x)


def looped(x, trips):
    return tp.while_loop(lambda s: s[0] < trips, lambda s: (s[0] + 1, doubled(s[1])), (0, x))[1]


def scanned(function):
    return lambda x: tp.scan(lambda c, _: (function(c), None), x, length=2)[0]


def composite(x):
    return tp.registry.declare_op(unique("printing"), expand=doubled)(x)


# Each function doubles its argument some times, and prints it before each.
PLACES = {
    "top": (doubled, 1),
    "cond": (lambda x: tp.cond(x > 0, doubled, lambda c: shown(-c), x), 1),
    "checkpoint": (tp.checkpoint(doubled), 1),
    "scan": (scanned(doubled), 2),
    "while_loop": (lambda x: looped(x, 3), 3),
    # More trips than the gradient first has storage for, so that the run is made again.
    "long while_loop": (lambda x: looped(x, 20), 20),
    "nested": (tp.checkpoint(scanned(tp.checkpoint(lambda x: looped(x, 5)))), 10),
    "custom gradient": (tp.custom_gradient(lambda x: (doubled(x), lambda g: 2 * g)), 1),
}


def lines(capsys):
    return capsys.readouterr().out.splitlines()


def doublings(count):
    return [f"x: {2.0**i}" for i in range(count)]


@on_devices("reference", "cpu", SLOW_OPENCL)
@pytest.mark.parametrize("place", PLACES)
def test_derivatives_do_not_print_again(place, device, capsys):
    (function, count), feeds = PLACES[place], Feeds()
    x = feeds(1.0)
    y = function(x) ** 2 / 2
    (slope,), (tangent,) = tp.gradients(y, [x]), tp.jvp(y, [x], [1.0])
    found = run([y, slope, tangent, *tp.gradients(slope, [x])], feeds, device)
    assert found == [4.0**count / 2, *[4.0**count] * 3]
    assert lines(capsys) == doublings(count)


@pytest.mark.parametrize("place", ["cond", "checkpoint", "scan", "while_loop", "nested"])
def test_a_derivative_alone_prints_too(place, capsys):
    (function, count), x = PLACES[place], tp.Variable(1.0)
    y = function(x)
    for derivative in (*tp.gradients(y, [x]), *tp.jvp(y, [x], [1.0])):
        assert run(derivative, device="reference") == 2**count
        assert lines(capsys) == doublings(count)


def test_an_expansion_prints_once(capsys):
    x = tp.Variable(1.0)
    y = tp.sin(scanned(composite)(composite(x)))
    run([y, tp.gradients(y, [x])])
    assert lines(capsys) == doublings(3)


def test_prints_are_neither_merged_nor_hoisted_nor_folded(device, capsys):
    one = tp.constant(np.float32(1))
    total = tp.scan(lambda c, _: (c + shown(tp.exp(0 * one)), None), one, length=3)[0]
    fetches = [shown(one) + shown(one), total, tp.debug_print(np.zeros((0,), "int8"))]
    shown(one + 7)
    with tp.Session(device=device) as session:
        session.plan(fetches)
        for _ in range(2):
            assert session.run(fetches)[:2] == [2, 4]
            assert lines(capsys) == ["x: 1.0"] * 5 + ["[]"]


def test_vmap_prints_all_rows_together(capsys):
    x = tp.Variable([1.0, 2.0])
    y = tp.vmap(scanned(doubled))(x)
    run([y, tp.jacobian(y, x)])
    assert lines(capsys) == ["x: [1. 2.]", "x: [2. 4.]"]
    run(tp.vmap(lambda row: tp.cond(row > 1, shown, tp.negative, row))(x))
    assert lines(capsys) == ["x: 2.0"]


def test_a_gradient_rule_can_print(capsys):
    x = tp.Variable(1.0)
    spy = tp.custom_gradient(lambda a: (3 * a, lambda g: 3 * tp.debug_print(g, "g")))
    assert run(tp.gradients(scanned(spy)(x), [x])) == [9]
    assert lines(capsys) == ["g: 1.0", "g: 3.0"]


def test_a_layer_in_a_loop_updates_its_state_silently(capsys):
    norm = tp.nn.BatchNorm(1)
    y = scanned(lambda c: norm(c) * shown(np.float32(2)))(tp.constant([[1], [2]], "float32"))
    run(tp.optim.SGD(0.1).minimize(tp.sum(y)), device="reference")
    assert lines(capsys) == ["x: 2.0"] * 2


def test_printing_changes_no_derivative():
    x = tp.Variable([-1.0, 0.0, 4.0])
    masked = tp.where(x > 0, shown(tp.sqrt(x)), 0)
    (slope,) = tp.gradients(shown(tp.abs(x)) ** 2, [x])
    found = run([*tp.gradients(masked, [x]), *tp.gradients(slope, [x])], device="reference")
    np.testing.assert_array_equal(found, [[0, 0, 0.25], [2, 2, 2]])


def test_the_search_for_an_anomaly_is_silent(capsys):
    with tp.autograd.detect_anomaly(), pytest.raises(tp.AnomalyError, match="log"):
        run(shown(tp.log(tp.Variable(-1.0))))
    assert lines(capsys) == ["x: nan"]


def test_the_label_stays_text_in_a_saved_graph(graph, capsys):
    y = tp.debug_print(tp.Variable([[1j], [2]]), "{0} %s {x}\x1b[2J é")
    assert tp.Session(copy.copy(graph)).run(y.name).shape == (2, 1)
    assert lines(capsys) == ["{0} %s {x}\\x1b[2J é:", "[[0.+1.j]", " [2.+0.j]]"]
    with pytest.raises(TypeError, match="the tensor comes first"):
        tp.debug_print("x", y)


def test_an_exported_model_has_no_print():
    x = tp.placeholder("float32", (2,))
    y = shown(x) + tp.abs(shown(1j * x))
    model = tp.onnx.load(tp.onnx.export([x], {"y": y}, tp.Session()))
    assert model.outputs["y"].eval(dict.fromkeys(model.inputs, (1, 2))).tolist() == [2, 4]
    assert "tensorplay.debug_print" not in {node.op for node in model.graph.nodes}


def test_a_compiled_function_prints_in_each_call(capsys):
    slope = tp.jit(tp.grad(lambda x: tp.fori_loop(0, 2, lambda _, c: doubled(c), x)))
    assert [slope(1.0), slope(1.0)] == [4, 4]
    assert lines(capsys) == doublings(2) * 2
