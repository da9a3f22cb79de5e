"""`checkpoint`, `custom_gradient`, `Function`, the grad modes, and `.grad`."""

import contextvars
import threading

import numpy as np
import pytest
from support import Feeds, assert_same, gradient_of, run, unique

import tensorplay as tp
from tensorplay.autograd import Function, backward, enable_grad, no_grad, zero_grad
from tensorplay.autograd.function import once_differentiable


def network(x, weights, wrap, dropout=False):
    def segment(h, layers):
        for w in layers:
            h = tp.tanh(h @ w) * (tp.random.bernoulli(0.9, h.shape, h.dtype) if dropout else 1)
        return h

    for start in range(0, len(weights), 6):
        x = wrap(segment)(x, weights[start : start + 6])
    return tp.sum(x * x)


@pytest.mark.parametrize("dropout", [False, True])
def test_a_checkpoint_gives_the_same_gradients_in_less_memory(dropout, compiled_device):
    rng, outcomes = np.random.default_rng(0), []
    arrays, rows = rng.normal(0, 0.3, (36, 16, 16)), rng.normal(size=(1024, 16))
    for wrap in (lambda function: function, tp.checkpoint):
        with tp.Graph(), tp.Session(device=compiled_device, seed=1) as session:
            feeds, weights = Feeds(), list(map(tp.Variable, arrays))
            loss = network(feeds(rows), weights, wrap, dropout)
            outcomes.append(
                (session.run([loss, *tp.gradients(loss, weights)], feeds), session.peak_bytes)
            )
    (plain, plain_peak), (recomputed, peak) = outcomes
    for pair in zip(recomputed, plain, strict=True):
        assert_same(*pair, ulps=4096)
    assert peak < plain_peak * 0.6


def test_a_checkpoint_computes_again_even_on_the_host(compiled_device):
    calls, name = [], unique("counted")
    counted = tp.registry.declare_op(name, compute=lambda x: calls.append(1) or x * 2)
    tp.registry.register_gradient(name)(lambda node, g: [g * 2])
    x = tp.Variable([1.0, 2])
    y = tp.utils.checkpoint.checkpoint(lambda a, power: counted(a) ** power, x, power=2) ** 2
    assert run([y, *tp.gradients(y, x)], device=compiled_device)[1].tolist() == [64, 512]
    assert len(calls) == 2


def test_a_checkpoint_is_transparent():
    feeds = Feeds(unknown_sizes=True)
    x, count = feeds([-1.0, 4]), feeds(2)
    inner = tp.checkpoint(lambda: {"root": tp.sqrt(x), "ones": tp.ones(count), "none": None})()
    y = tp.where(x > 0, inner["root"], 0) * inner["ones"]
    assert run(tp.gradients(y, x), feeds)[0].tolist() == [0, 0.25]
    with pytest.raises(tp.TensorPlayError, match="checkpoint"):
        tp.checkpoint(tp.Variable(1.0).assign)(2.0)


@tp.custom_gradient
def cube(x):
    square = x * x
    return square * x, lambda g: 3 * square * g


class Cube(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x * x)
        return ctx.saved_tensors[0] * x

    @staticmethod
    def backward(ctx, g):
        return 3 * ctx.saved_tensors[0] * g


PLACES = {
    "top": lambda f, x: f(x),
    "scan": lambda f, x: tp.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "cond": lambda f, x: tp.cond(x > 0, f, tp.sin, x),
    "vmap": lambda f, x: tp.vmap(f)(x[None])[0],
    "checkpoint": lambda f, x: tp.checkpoint(f)(x),
}
everywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@everywhere
@pytest.mark.parametrize("function", [cube, Cube.apply])
def test_what_is_saved_stays_differentiable(function, place, device):
    x = tp.Variable(2.0)
    orders = [gradient_of(lambda x: place(function, x), order)(x) for order in range(4)]
    assert run(orders, device=device) == [8, 12, 12, 6]


@everywhere
def test_a_saved_result_has_the_custom_rule_and_a_rule_may_call_itself(place):
    on_host = tp.registry.declare_op(unique("exponential"), compute=np.exp)

    @tp.custom_gradient
    def saving(x):
        y = on_host(2 * x)
        return y, lambda g: 2 * g * y

    @tp.custom_gradient
    def calling(x):
        return on_host(2 * x), lambda g: 2 * g * calling(x)

    x = tp.constant(0.5)
    for function in (saving, calling):
        y = place(function, x)
        results = [*tp.jvp(y, x, 1.0), gradient_of(lambda x, y=y: y, 3)(x)]
        assert run(results) == pytest.approx([2 * np.e, 8 * np.e])


@everywhere
def test_the_gradient_may_read_what_the_value_does_not(place):
    outer = tp.placeholder("float64", ())

    def reversed_by(x):
        inner = x + 1
        return tp.custom_gradient(lambda a: (a, lambda g: -g * a * inner * outer))(x)

    x = tp.constant(2.0)
    y = place(reversed_by, x)
    assert run(y) == 2
    assert run(tp.gradients(y, x), {outer: 10}) == [-60]


def test_the_gradient_is_traced_once_and_only_when_needed():
    calls = []
    x = tp.constant(1.0)
    y = tp.custom_gradient(lambda a: (a * 2, lambda g: calls.append(1) or g * 5))(x)
    assert (run(y), calls) == (2, [])
    assert (run(tp.gradients(y, x) + tp.gradients(y, x)), calls) == ([5, 5], [1])


def test_arguments_and_values_nest():
    @tp.custom_gradient
    def function(pair, count, shared, scale=1):
        value = pair["a"] * pair["b"] * shared * scale

        def gradient(of_value, of_index):
            assert of_index is None
            return {"b": None, "a": of_value * count}, None, of_value

        return (value, tp.argmax(value)), gradient

    a, b, shared = tp.constant([1.0, 2]), tp.constant([3.0, 4]), tp.constant(2.0, "float32")
    value, index = function({"a": a, "b": b}, 7, shared, scale=10)
    grads = run(tp.gradients(value, [a, b, shared]))
    assert (run(index), grads[0].tolist(), grads[1]) == (1, [7, 7], None)
    assert_same(grads[2], np.float32(2))


def test_complex_gradients_have_the_users_convention():
    @tp.custom_gradient
    def square(z):
        y = z * z
        return y, lambda g: g * tp.conj(2 * z)

    @tp.custom_gradient
    def by_gradients(z):
        y = z * z
        return y, lambda g: tp.gradients(z * z, z, g)[0]

    for function in (square, by_gradients):
        assert tp.autograd.gradcheck(function, np.array([1 + 2j]), check_forward_ad=True)


def test_a_closed_over_tensor_cannot_be_differentiated():
    x, w = tp.constant(1.0), tp.Variable(2.0, name="w")
    y = tp.custom_gradient(lambda a: (a * w, lambda g: g * w))(x)
    assert run(tp.gradients(y, x)) == [2]
    for derivative in (lambda: tp.gradients(y, w), lambda: tp.jvp(y, w, 1.0)):
        with pytest.raises(ValueError, match="closes over 'w'"):
            derivative()
    with pytest.raises(ValueError, match="closes over"):
        tp.gradients(tp.custom_gradient(lambda a: (a * x, lambda g: g * x))(x), x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: a, r"must return \(value, grad_fn\)"),
        (lambda a, b: (a, lambda g: g), "1 entries for 2 arguments"),
        (lambda a, b: (a, lambda g: (g[:1], g.sum())), "returned shape"),
        (lambda a, b: (a, lambda g: ([g], g)), "nested as that is"),
    ],
)
def test_bad_custom_gradients(function, message):
    x = tp.constant([1.0, 2])
    with pytest.raises(tp.TensorPlayError, match=message):
        tp.gradients(tp.custom_gradient(function)(x, x), x)


def test_function_features():
    class Scaled(Function):
        @staticmethod
        def forward(x, scale):
            return x * scale, x + 1

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.scale = inputs[1]
            ctx.mark_non_differentiable(output[1])

        @staticmethod
        @once_differentiable
        def backward(ctx, g, _):
            assert ctx.needs_input_grad == (True, False)
            return g * ctx.scale, None

    x = tp.constant(2.0)
    y, constant = Scaled.apply(x, 3)
    (slope,) = tp.gradients([y, constant], x)
    assert (run(slope), tp.gradients(constant, x)) == (3, [None])
    assert run(tp.jacobian(y * np.ones(3), x)).tolist() == [3, 3, 3]
    with pytest.raises(RuntimeError, match="Scaled.backward is marked once_differentiable"):
        tp.gradients(slope, x)


@everywhere
def test_grad_modes_govern_the_nodes_built_inside(place):
    def function(x):
        with no_grad():
            frozen = x * 3
            with enable_grad():
                live = x * 5
        return frozen * x + live

    x = tp.constant(2.0)
    y = place(function, x)
    with no_grad():
        slopes = [*tp.gradients(y, x), *tp.jvp(y, x, 1.0), tp.jacobian(y, x)]
        curvature = tp.hessian(place(enable_grad(tp.square), x) if place is PLACES["top"] else y, x)
    assert run(slopes) == [11, 11, 11]
    assert run(curvature) == (2 if place is PLACES["top"] else 0)
    assert tp.gradients([*slopes, curvature], x) == [None]


def test_grad_modes_as_calls_and_decorators():
    modes, is_enabled = tp.autograd, tp.autograd.grad_mode.is_grad_enabled
    for decorator in (no_grad, no_grad(), modes.inference_mode, modes.inference_mode()):
        assert (decorator(is_enabled)(), is_enabled()) == (False, True)
    assert (modes.set_grad_enabled(False)(is_enabled)(), is_enabled()) == (False, True)
    with pytest.raises(KeyError), modes.set_grad_enabled(False):
        raise KeyError
    seen = [is_enabled()]
    with enable_grad():
        with tp.Graph():
            modes.set_grad_enabled(False)
        thread = threading.Thread(target=lambda: seen.append(is_enabled()))
        thread.start()
        thread.join()
        seen.append(is_enabled())
    assert [*seen, is_enabled()] == [True, True, False, True]


def test_accumulators_within_and_across_runs(device):
    w, frozen = tp.Variable([1.0, 2], name="w"), tp.Variable(3.0, trainable=False)
    update = w.assign_sub(w.grad)
    first, second, zero = backward(tp.sum(w * frozen)), backward(w**2), zero_grad([w])
    with tp.Session(device=device) as session:
        assert session.run(w.grad).tolist() == [0, 0]
        assert session.run([w.grad, first])[0].tolist() == [3, 3]
        assert session.run([first, second, w.grad])[2].tolist() == [8, 10]
        assert session.run([update, second, zero])[0].tolist() == [-1, -2]
        assert session.run([w.grad, frozen.grad])[0].tolist() == [2, 4]
        assert session.run(zero) is None
        assert session.run(w.grad).tolist() == [0, 0]
        with pytest.raises(ValueError, match="assigned twice"):
            session.run([first, w.grad.assign([1, 1])])
        with pytest.raises(ValueError, match="two runs"):
            session.run(backward(w * w.grad))
    assert (w.grad is w.grad, w.grad.name, tp.Variable(1).grad) == (True, "w/grad", None)


def test_grad():
    x, other = tp.constant(2.0), tp.constant(1.0)
    assert run(tp.autograd.grad(x**2, [x, other], 3.0, allow_unused=True)) == (12, None)
    with pytest.raises(ValueError, match=r"(?s)no path.*allow_unused"):
        tp.autograd.grad(x**2, other)


def test_an_override_reaches_a_custom_gradient_only_inside_its_block():
    x = tp.constant(0.0)
    y = tp.custom_gradient(lambda a: (a, lambda g: tp.gradients(tp.sin(a), a, g)[0]))(x)
    slopes = []
    for rules in [{"sin": lambda node, g: [g * 7]}, {}] * 2:
        with tp.registry.override_gradient(rules):
            slopes += tp.gradients(y, x)
    assert run(slopes) == [7, 1, 7, 1]


class Layer:
    @tp.custom_gradient
    def __call__(self, x):
        self.slope = tp.cos(x)
        return tp.sin(x), lambda g: g * self.slope


def test_a_name_that_was_assigned_again_is_not_silently_read():
    x, layer = tp.constant(0.0), Layer()
    assert run(tp.gradients(layer(x), x)) == [1]
    with pytest.raises(RuntimeError, match="'self.slope', which has been assigned since"):
        tp.gradients(layer(layer(x)), x)
    h = x
    for w in (tp.constant(2.0), tp.constant(5.0)):
        h = tp.custom_gradient(lambda a: (a * w, lambda g: g * w))(h)  # noqa: B023
    with pytest.raises(RuntimeError, match="'w', which has been assigned since"):
        tp.gradients(h, x)


@everywhere
def test_a_gradient_may_reach_a_tensor_indirectly(place):
    def function(x):
        holder = Layer()
        holder.scales = {"own": x + 1}

        def helper(g):
            return g * holder.scales["own"]

        return tp.custom_gradient(lambda a: (a, lambda g: (helper(g), None)))(x)

    x = tp.constant(2.0)
    assert run(tp.gradients(place(function, x), x)) == [3]


def test_outside_any_graph_a_closed_over_tensor_gives_the_graph():
    w, results = tp.Variable(np.ones(2)), []

    def build():  # A new thread is outside the test's graph.
        scaled = tp.custom_gradient(lambda a: (a * w, lambda g: g))
        results.extend(f(np.ones((2, 2))) for f in (tp.vmap(scaled), tp.checkpoint(scaled), scaled))
        results.append(tp.utils.gradient.compute_jacobian(np.ones((1, 2), int), lambda r: r * w))

    thread = threading.Thread(target=build)
    thread.start()
    thread.join()
    assert [y.graph for y in results] == [w.graph] * 4


def test_a_function_builds_in_the_graph_of_a_keyword_argument():
    class Scale(tp.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

    with tp.Graph():
        factor = tp.constant(2.0)
    # A new context is outside the test's own graph.
    y = contextvars.Context().run(Scale.apply, np.ones(2), factor=factor)
    assert y.graph is factor.graph and y.eval().tolist() == [2, 2]
