"""Pickles and copies of graphs, tensors, modules and optimisers."""

import copy
import itertools
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support import in_a_process, output_of, run, unique

import tensorplay as tp
from tensorplay import nn
from tensorplay.optim import schedules

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


def pickled(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


each_way = pytest.mark.parametrize("copied", [pickled, copy.deepcopy])


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.relu, nn.Linear(4, 2))


def in_numpy(values, x=X):
    first, bias, second, offset = values
    return np.maximum(x @ first + bias, 0) @ second + offset


def names(variables):
    return [variable.name for variable in variables]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("copied", [pickled, lambda x: pickled(x, 0), copy.deepcopy, copy.copy])
def test_a_graph_with_a_loop_a_custom_gradient_and_a_users_op(copied, device, graph):
    halved = tp.registry.declare_op(unique("halved"), expand=lambda x: x / 2)
    steeper = tp.custom_gradient(lambda x: (x, lambda grad: 10 * grad))
    x = tp.placeholder("float64", (), name="x")
    cubed = tp.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]
    tp.identity(steeper(halved(cubed)), name="y")
    length = len(graph)
    with copied(graph) as other, tp.Session(device=device) as session:
        assert session.run(["y", *tp.gradients(other["y"], other["x"])], {"x": 2}) == [4, 60]
    assert len(graph) == length < len(other)
    assert not set(other.nodes) & set(graph.nodes)


@each_way
def test_tensors_come_with_one_copy_of_their_graph(copied, graph):
    w = tp.Variable([3.0, 1.0], name="w")
    q, r = tp.linalg.qr(tp.diag(w))
    graph.note = {w: "the weight"}
    graph.finalize()
    r2, w2, node, other = copied((r, w, q.node, graph))
    assert other is not graph and other.variables[0] is w2 and isinstance(w2, tp.Variable)
    assert r2 is other[r.name] and node is other[q.name].node
    assert other.note == {w2: "the weight"}
    assert_close(abs(tp.Session(other).run(r2)), np.diag([3, 1]))
    with other, pytest.raises(tp.TensorPlayError, match="finalized"):
        w2 + 1


@each_way
def test_a_copy_draws_as_the_original_would(copied, graph):
    first = tp.random.normal((3,))
    other, again = copied((graph, first))
    expected = run([first, tp.random.normal((3,))], seed=1)
    with other:
        np.testing.assert_array_equal(run([again, tp.random.normal((3,))], seed=1), expected)


@each_way
def test_training_goes_on_in_a_copy(copied, device, tmp_path):
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm(2), tp.tanh)
    optimiser = tp.optim.Adam(schedules.warmup(schedules.cosine_decay(0.1, 9), 2))
    loss = tp.sum(model(X) ** 3)
    step = optimiser.minimize(loss)
    model2, optimiser2, loss2, step2 = copied((model, optimiser, loss, step))
    with loss2.graph as other:
        later = optimiser2.minimize(loss2)
    assert names(other.variables) == names(loss.graph.variables)  # It found its own state.
    with tp.Session(device=device) as session, tp.Session(other, device) as second:
        session.run(step)
        session.save(tmp_path / "state")
        second.restore(tmp_path / "state")
        for own in (step2, later):
            assert_close(
                second.run([own, own[model2[0].weight]])[1],
                session.run([step, step[model[0].weight]])[1],
            )


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.linear(1, 0, 4), 0.5),
        (schedules.cosine_decay(1, 6), 0.75),
        (schedules.exponential_decay(1, 0.5), 0.25),
        (schedules.piecewise_constant([1, 3], [5, 6, 7]), 6),
        (schedules.warmup(1, 4), 0.75),
    ],
)
def test_schedules_pickle(schedule, expected):
    assert_close(run(pickled(schedule)(2)), expected)


def test_functions_pickle_by_name():
    name = unique("doubled")
    doubled = tp.registry.declare_op(name, expand=lambda x: 2 * x)
    layers = [getattr(nn.functional, name) for name in nn.functional.__all__]
    for function in [
        *layers,
        tp.exp,
        tp.special.erf,
        tp.fft.fft2,
        doubled,
        tp.registry.get_op(name),
    ]:
        assert pickled(function) is function


def test_a_target_network_shares_the_graph_and_no_variable(device):
    online, x = network(), tp.placeholder("float32", (None, 3))
    y = online(x)
    with tp.name_scope("target"):
        target = copy.deepcopy(online)
    z = target(x)
    step = tp.optim.SGD(0.1).minimize(tp.sum(y**2))
    pairs = zip(target.variables(), online.variables(), strict=True)
    follow = tp.group([old.assign(0.75 * old + 0.25 * new) for old, new in pairs])
    assert names(target.variables()) == [f"target/{name}" for name in names(online.variables())]
    with tp.Session(device=device) as session:
        start = session.run(online.variables())
        session.run(step, {x: X})
        trained = session.run(online.variables())
        assert_close(session.run([y, z], {x: X}), [in_numpy(trained), in_numpy(start)])
        session.run(follow)
        mixed = [0.75 * a + 0.25 * b for a, b in zip(start, trained, strict=True)]
        assert_close(session.run(z, {x: X}), in_numpy(mixed))
    assert not np.allclose(in_numpy(trained), in_numpy(start))


def test_clones_of_a_layer_are_named_by_their_paths(graph):
    class Stack(nn.Module):
        def __init__(self, layer):
            self.layers = [copy.deepcopy(layer) for _ in range(2)]

    layer = nn.Linear(3, 3, bias=False)
    layer(X)
    assert names(Stack(layer).variables()) == ["layers.0.weight", "layers.1.weight"]
    assert names([layer.weight, copy.deepcopy(layer).weight]) == ["weight", "weight_1"]


class Parameter(tp.Variable):
    pass


class Tied(nn.Module):
    """It holds a tensor of every sort."""

    __slots__ = ("scale",)

    def __init__(self):
        self.scale, self.given = tp.constant(np.float32(2)), tp.placeholder("float32", ())
        with tp.device("cpu"):
            weight = Parameter(np.triu(np.ones((3, 3), "float32")), trainable=False)
        weight.decays = ["no"]
        self.derived = tp.cond(self.given > 0, lambda: weight.T * self.given, lambda: weight) + 0
        self.weight = self.alias = weight
        self.itself = [self]

    def forward(self, x):
        return self.scale * x @ self.weight @ self.derived


def test_what_a_module_computes_from_its_variables_follows_the_copy(device, graph):
    module = Tied()
    twin = copy.deepcopy(module)
    assert twin.itself[0] is twin and twin.alias is twin.weight is not module.weight
    assert (type(twin.weight), twin.weight.device) == (Parameter, "cpu")
    assert twin.weight.decays == ["no"] and twin.weight.decays is not module.weight.decays
    assert not twin.weight.trainable
    ones, other = np.triu(np.ones((3, 3))), np.arange(9.0).reshape(3, 3)
    with tp.Session(device=device) as session:
        session.assign({twin.weight: other})
        found = session.run([module(X), twin(X)], {module.given: 3})
        np.testing.assert_allclose(found, [6 * X @ w @ w.T for w in (ones, other)], atol=1e-3)


@each_way
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_module_goes_with_its_graph_in_any_order(order, copied, graph):
    module = Tied()
    parts = [module, module.weight, module(X)]
    before = [node.name for node in graph.nodes]
    made = dict(zip(order, copied([parts[i] for i in order]), strict=True))
    twin, weight, y = made[0], made[1], made[2]
    assert [node.name for node in graph.nodes] == [node.name for node in y.graph.nodes] == before
    assert twin.weight is weight is y.graph["weight"] and weight.decays == ["no"]
    with y.graph, tp.Session(device="reference") as session:
        session.assign({weight: np.eye(3)})
        assert_close(session.run([y, twin(X)], {twin.given: 3}), [6 * X, 6 * X])


def test_a_module_that_holds_its_graph_and_its_step(graph):
    model = network()
    model.optimiser = tp.optim.Adam(0.1)
    model.step = model.optimiser.minimize(tp.sum(model(X)))
    twin = copy.deepcopy(model)
    with tp.Session() as session:
        start = session.run(graph.variables)
        session.run(twin.step)
        changed = [(a != b).any() for a, b in zip(start, session.run(graph.variables), strict=True)]
        assert not any(changed[:16]) and len(changed) == 32 and sum(changed) == 16
    model.graph = graph
    twin = copy.deepcopy(model)
    assert twin.graph is twin[0].weight.graph is twin.step.graph is not graph


class Lazy(nn.Module):
    layer = None

    def forward(self, x):
        self.layer = self.layer or nn.Linear(x.shape[-1], 1, init=nn.init.ones, bias=False)
        return self.layer(x)


@each_way
def test_a_layer_that_is_built_by_its_first_call(copied):
    module = Lazy()
    early = copied(module)
    assert_close(run(early(X[:, :2]))[:, 0], X[:, :2].sum(1))
    assert module.layer is None
    module(X)
    late = copied(module)
    with late.layer.weight.graph:
        assert late.layer.weight is not module.layer.weight
        assert_close(run(late(X))[:, 0], X.sum(1))


def test_a_shallow_copy_of_a_module_shares_its_variables():
    layer = nn.BatchNorm(3)
    evaluating = copy.copy(layer).eval()
    assert evaluating.weight is layer.weight and layer.training and not evaluating.training


def evaluated(graph, x, model):
    with graph, tp.Session() as session:
        return session.run(model(x), {x: X}), model


def test_a_worker_process(graph):
    model, x = network(), tp.placeholder("float32", (None, 3))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found, returned = pool.submit(evaluated, graph, x, model).result()
    assert_close(found, in_numpy(run(model.variables())))
    assert names(returned.variables()) == names(model.variables())


def test_the_default_graph_stays_the_default():
    script = """if True:
        import copy, pickle, tensorplay as tp
        model = tp.nn.Linear(2, 1, init=tp.nn.init.ones, bias=False)
        loaded = pickle.loads(pickle.dumps(model))
        y = loaded([[1, 2]])
        print(y.graph is tp.default_graph(), tp.Session(y.graph).run(y))
        print(tp.Session().run(copy.deepcopy(model)([[3, 4]])))
    """
    assert output_of(script).splitlines() == ["False [[3.]]", "[[7.]]"]


def test_an_op_that_the_reader_lacks_is_named(graph, tmp_path):
    name = unique("lacking")
    (tmp_path / "graph").write_bytes(pickle.dumps(tp.registry.declare_op(name, compute=abs)(X)))
    script = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    failure = in_a_process(script, tmp_path / "graph").stderr
    assert f"the pickled graph needs ops that are not registered: {name!r}" in failure


def test_a_tensor_of_a_body_is_not_pickled():
    module = nn.Linear(1, 1)
    tp.scan(lambda carry, x: (carry, setattr(module, "seen", x)), 0, X)
    assert copy.deepcopy(module).seen is module.seen
    with pytest.raises(TypeError, match="only inside a body"):
        pickle.dumps(module)


@pytest.mark.parametrize("copied", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_session_says_what_to_do(copied, device, graph):
    model = network()
    model.session, length = tp.Session(device=device), len(graph)
    with pytest.raises(tp.TensorPlayError, match=r"cannot be copied or pickled.*session\.save"):
        copied(model.session)
    with pytest.raises(TypeError, match="a session"):
        copy.deepcopy(model)
    assert len(graph) == length
