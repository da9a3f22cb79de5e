"""`tp.jit`, `tp.grad` and `tp.value_and_grad`, as functions of arrays and of tensors."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, here, run

import tensorplay as tp
from tensorplay.autograd.compiled import MAX_TRACES

jit = partial(tp.jit, device="reference")
grad = partial(tp.grad, device="reference")
X = np.array([0.5, 1.0, 2.0])


def counting(function, **options):
    """The jitted function, and the arguments of each of its traces."""
    traces = []

    def traced(*args, **kwargs):
        traces.append((args, kwargs))
        return function(*args, **kwargs)

    return jit(traced, **options), traces


def cube(x):
    return x**3


@tp.jit
def decorated(x):
    """Twice x."""
    return 2 * x


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @jit
    def scaled(self, x):
        return self.factor * x

    @partial(grad, argnums=1)
    def slope(self, x):
        return self.factor * x


@dataclass
class Model:
    weight: object
    power: int = 2
    title: str = "model"


def test_arrays_nest_and_results_are_never_overwritten(device):
    def function(p, *, shift):
        return {"y": p["a"] * p["b"][0] + shift, "same": (p["a"], p["a"]), "n": 3, "no": None}

    compiled = tp.jit(function, device=device)
    for size in (3, 20_000):
        a = np.arange(size, dtype="float32")
        first = compiled({"a": a, "b": [np.float32(2), None]}, shift=0.5)
        compiled({"a": -a[::-1], "b": [np.float32(3), None]}, shift=1.5)
        assert_same(first["y"], a * 2 + 0.5)
        assert (first["n"].item(), first["no"]) == (3, None)
        assert_same(first["same"][1], a)
        assert not np.shares_memory(*first["same"]) and not np.shares_memory(first["same"][0], a)


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        ([], "float64"),
        (["int32"], "float64"),
        (["float32", "int64"], "float32"),
        (["complex64"], "float32"),
        (["float16"], "float32"),
        (["float32", "float64"], "float64"),
    ],
)
def test_floats_are_fed_in_the_precision_of_the_arrays(dtypes, expected):
    compiled, traces = counting(lambda number, *arrays: number)
    for number in (0.1, -0.0, np.nan):
        result = compiled(number, *(np.ones(2, dtype) for dtype in dtypes))
        assert result.tobytes() == np.array(number, expected).tobytes()
    assert len(traces) == 1


def test_it_traces_only_for_a_new_shape_type_or_static_value():
    compiled, traces = counting(lambda x, option=None: x, static_argnums=1)
    options = [1, True, 1.0, 0.0, -0.0, "1", None, (1,), [1], (True,), {1: 2}, {True: 2}, 1j]
    for _ in range(2):
        for option in [*options, float("nan"), np.arange(2), np.arange(1, 3), Model(float("nan"))]:
            compiled(X, option)
        for x in (X + 1, X[:2], X.astype("float32"), [X], (X,), np.float64(1), 1, True):
            compiled(x)
    assert len(traces) == len(options) + 4 + 8
    assert all(args[1] is option for (args, _), option in zip(traces, options, strict=False))


def test_keywords_and_static_arguments_by_name():
    traces = []

    def function(x, limit=1.0, shift=0.0):
        traces.append(limit)
        return x + shift if limit > 0 else x

    compiled = jit(function, static_argnums=(-2,))
    assert compiled(1.0, limit=2.0, shift=3.0) == 4 and compiled(1.0, shift=5.0, limit=2.0) == 6
    assert compiled(1.0, -1.0, 3.0) == 1
    assert traces == [2.0, -1.0]
    in_order = jit(lambda **named: tp.stack(list(named.values())))
    assert (in_order(a=1.0, self=2.0).tolist(), in_order(self=2.0, a=1.0).tolist()) == (
        [1, 2],
        [2, 1],
    )
    assert jit(lambda *args: args[0] * int(args[1]), static_argnums=-1)(2.0, 3.0) == 6


def test_bad_arguments_are_named():
    for value in ({1}, SimpleNamespace(a=1)):
        with pytest.raises(TypeError, match=f"{type(value).__name__} cannot be hashed"):
            jit(lambda x, _: x)(X, value)
    with pytest.raises(ValueError, match="static_argnums has 1"):
        tp.jit(cube, static_argnums=1)
    with pytest.raises(ValueError, match="seed="):
        tp.jit(cube, session=tp.Session(), seed=0)
    with pytest.raises(ValueError, match="unknown device"):
        tp.jit(cube, device="gpu")
    with pytest.raises(TypeError, match="expected a tensor"):
        jit(lambda x: SimpleNamespace(hidden=x))(X)
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nest deeper"):
        jit(cube)(endless)


@pytest.mark.parametrize("use", [lambda x: x if x > 0 else -x, float, np.asarray])
def test_asking_for_a_value_says_what_to_do_and_spoils_nothing(use):
    compiled = jit(lambda x, asks: use(x) if asks else x)
    with pytest.raises(TypeError, match="until it is run.*static_argnums"):
        compiled(1.0, True)
    assert compiled(1.0, False) == 1


def test_errors_name_the_users_line():
    line, compiled = here(), jit(lambda x: x @ x[:2])
    with pytest.raises(ValueError) as caught:
        compiled(X)
    assert line in str(caught.value)


def test_given_tensors_it_just_calls_the_function(graph):
    x = tp.placeholder("float64", ())
    assert jit(lambda x, other: (x, other))(x, {1})[0] is x
    jit(cube)(X)
    assert len(graph) == 1


def test_inside_a_trace_it_becomes_part_of_it():
    noise = jit(lambda scale: scale * tp.random.normal((), dtype="float64"))
    outer = jit(lambda x: x + noise(1.0))
    assert outer(0.0) != outer(0.0)
    assert grad(lambda x: jit(lambda y: x * y)(3.0))(1.0) == 3


def test_draws_are_fresh_and_follow_the_seed():
    def draws(**options):
        compiled = tp.jit(lambda size: tp.random.uniform((size,)), **options)
        return [compiled(size)[0].item() for size in (2, 2, 3, 2)]

    assert len(set(draws(seed=1))) == 4
    assert draws(seed=1) == draws(seed=1) == draws(session=tp.Session(seed=1)) != draws(seed=2)
    assert draws() != draws()


def test_layers_train_through_a_session():
    layer, optimizer, session = tp.nn.Linear(2, 1), tp.optim.Adam(0.1), tp.Session()

    def step(x):
        loss = tp.mean((layer(x) - 1) ** 2)
        return loss, optimizer.minimize(loss)

    train, x = tp.jit(step, session=session), np.eye(2, dtype="float32")
    for _ in range(200):
        assert train(x)[1] is None
    count = len(session.graph.variables)
    train(x[:1])  # Another trace goes on with the optimiser's state.
    assert len(session.graph.variables) == count
    np.testing.assert_allclose(tp.jit(layer, session=session)(x), 1, atol=1e-2)
    with pytest.raises(ValueError, match="only a session has"):
        jit(layer)(x)
    with pytest.raises(ValueError, match="make variables and layers outside"):
        tp.jit(lambda x: tp.nn.Linear(2, 1)(x), session=session)(x)


def test_a_gradient_inside_jit_reads_the_variables_of_each_call():
    w, session = tp.Variable(2.0), tp.Session(device="reference")
    slope = tp.grad(lambda a: a * w, session=session)
    scaled = tp.jit(lambda x: x * slope(1.0), session=session)
    assert scaled(1.0) == 2
    session.assign({w: 3.0})
    assert scaled(1.0) == 3


@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["grad", "jit"])
def test_an_override_governs_just_the_calls_inside_its_block(wrap):
    traces, rules = [], {"floor": lambda node, grad: [grad]}
    slope = wrap(grad(lambda x: traces.append(x) or tp.floor(x)))
    for _ in range(2):
        with tp.registry.override_gradient(rules):
            assert slope(1.5) == 1
        assert slope(1.5) == 0
    assert len(traces) == 2


def test_an_assignment_is_made_only_if_it_is_returned():
    count, session = tp.Variable(0), tp.Session(device="reference")
    add = tp.jit(lambda: count.assign_add(1), session=session)
    assert [add(), add()] == [1, 2]
    with pytest.warns(UserWarning, match="never made"):
        tp.jit(lambda: [count.assign_add(1)].clear(), session=session)()
    assert session.run(count) == 2


def test_methods_bind_and_keep_their_names():
    two, three = Scaler(2), Scaler(3)
    assert [two.scaled(1.0), three.scaled(1.0), two.slope(1.0), three.slope(1.0)] == [2, 3, 2, 3]
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Twice x.")


def test_it_pickles_if_the_function_does():
    def copied(function):
        function(1.0)
        return pickle.loads(pickle.dumps(function))

    assert copied(decorated) is decorated
    assert copied(jit(cube))(2.0) == 8 and copied(jit(grad(cube)))(2.0) == 12
    assert copied(Scaler(5).scaled)(2.0) == 10
    with pytest.raises(TypeError, match="session"):
        copied(tp.jit(cube, session=tp.Session(device="reference")))


def test_only_the_recently_used_traces_are_kept():
    traces, first = [], Scaler(0)
    compiled, alive = jit(lambda _: traces.append(1)), weakref.ref(first)
    compiled(first)
    del first
    for number in range(MAX_TRACES + 1):
        compiled(number)
        compiled("often")
    gc.collect()
    assert alive() is None and len(traces) == MAX_TRACES + 3


def test_threads_share_one_trace():
    traces, start = [], threading.Barrier(4)
    compiled = tp.jit(lambda x: traces.append(1) or x + 1)

    def work(number):
        start.wait()
        return {compiled(float(number)).item() for _ in range(300)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{1}, {2}, {3}, {4}]
    assert traces == [1]


def test_dataclasses_nest_and_their_changes_are_seen():
    compiled, traces = counting(lambda m: Model(m.weight**m.power, m.power, m.title))
    model = Model(X)
    assert_same(compiled(model).weight, X**2)
    model.weight = X + 1
    assert_same(compiled(model).weight, (X + 1) ** 2)
    model.power = 3
    result = compiled(model)
    assert_same(result.weight, (X + 1) ** 3)
    assert (result.title, len(traces)) == ("model", 2)


def test_transformations_nest(device):
    assert_same(tp.jit(tp.vmap(tp.grad(tp.grad(tp.sin))), device=device)(X), -np.sin(X))


def test_only_the_argument_is_differentiated():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x, y: x * y * y, (0, 1, -1))(2.0, 3.0) == (9, 12, 12)
    x = tp.constant(3.0)
    assert run(tp.grad(lambda a, b: a * b * x)(x, x), device="reference") == 9
    assert run(tp.grad(cube)(tp.constant(2)), device="reference") == 12


def test_a_closure_over_an_enclosing_trace_gives_tensors():
    held = {"x": 1.0}
    inner = grad(lambda y: held["x"] ** 2 * y)
    assert inner(1.0) == 1  # This trace must not serve below.

    def outer(x):
        held["x"] = x
        return inner(1.0)

    assert grad(outer)(3.0) == 6 and jit(outer)(3.0) == 9
    assert_same(jit(tp.vmap(outer))(X), X**2)
    assert run(tp.grad(outer)(tp.constant(3.0)), device="reference") == 6
    with tp.Graph() as other:
        fed = tp.placeholder("float64", ())
    assert tp.Session(other, "reference").run(grad(lambda y: fed * y)(1.0), {fed: 4.0}) == 4


def test_a_gradient_that_needs_nothing_of_the_trace_is_an_array():
    assert jit(lambda x: x * float(tp.value_and_grad(cube, device="reference")(2.0)[1]))(1.0) == 12


def test_auxiliary_results():
    def function(x):
        return x**2, {"double": 2 * x, "label": "square"}

    aux = {"double": 6, "label": "square"}
    assert grad(function, has_aux=True)(3.0) == (6, aux)
    both = tp.value_and_grad(function, has_aux=True, device="reference")
    assert both(3.0) == jit(both)(3.0) == ((9, aux), 6)
    with pytest.raises(ValueError, match="has_aux=True"):
        grad(function)(3.0)
    with pytest.raises(TypeError, match=r"\(value, aux\)"):
        grad(cube, has_aux=True)(3.0)


def test_no_grad_governs_only_the_results():
    x = tp.constant(2.0)
    with tp.autograd.no_grad():
        slope = tp.grad(cube)(x)
    assert run(slope, device="reference") == 12 and tp.gradients(slope, x) == [None]


def test_dataclasses_under_grad():
    @dataclass(frozen=True)
    class Settings:
        scale: float

    @dataclass(eq=False)
    class Point:
        x: float
        y: float

    seen, settings = [], Settings(2.0)

    def function(point, settings, model):
        seen.append(settings)
        return settings.scale * point.x * point.y**model.power * tp.sum(model.weight)

    slope = grad(function)
    assert vars(slope(Point(1.0, 3.0), settings, Model(np.ones(2)))) == {"x": 36, "y": 24}
    assert vars(slope(Point(1.0, 1.0), settings, Model(np.full(2, 2.0)))) == {"x": 8, "y": 16}
    assert len(seen) == 1 and seen[0] is settings
