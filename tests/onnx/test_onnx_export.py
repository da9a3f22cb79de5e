"""Exported graphs, run in ONNX Runtime and loaded again."""

import importlib
import random

import numpy as np
import onnx
import pytest
from onnx_support import in_runtime, outputs_of
from op_samples import comparable
from random_graphs import RandomGraph
from support import BUILT_IN_OPS, ROOT, Feeds, assert_same, run, unique

import tensorplay as tp
from tensorplay.registry import ops
from tensorplay.registry.apply import apply_op
from tensorplay.registry.examples import drawing, generator
from tensorplay.registry.op import Kind

# These have a complex input or output, and a test of their own.
COMPLEX = {"real", "imag", "conj", "complex", *ops.FOURIER_TRANSFORMS}
COLLECTIVES = {"all_reduce", "broadcast", "reduce_to_root"}
WRITTEN_OUT = {"det", "expm", "tensorplay.expm_frechet"}
FACTORISATIONS = {op.name for op in BUILT_IN_OPS if op.kind is Kind.MATRIX} - WRITTEN_OUT
FACTORISATIONS.add(ops.SPARSE_SOLVE)
INEXPRESSIBLE = COMPLEX | COLLECTIVES | FACTORISATIONS
EXPRESSIBLE = [op for op in BUILT_IN_OPS if op.samples and op.name not in INEXPRESSIBLE]
# Its gradient is in ops that ONNX lacks.
WITHOUT_GRADIENT = {"det"}
SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    3,
    1e-20,
    -1e-9,
    7.5,
    20,
    -20,
    1e30,
    np.inf,
    -np.inf,
    np.nan,
]


def exported(outputs, feeds, session=None):
    model = tp.onnx.export(list(feeds), outputs, session)
    onnx.checker.check_model(model, full_check=True)
    return model, {x.name: value for x, value in feeds.items()}


def assert_exports(outputs, feeds, ulps=64, reloads=False):
    """The model gives what the reference device does, in ONNX Runtime and perhaps loaded again."""
    with tp.Session(device="reference") as session:
        expected = session.run(outputs, feeds)
        model, arrays = exported(outputs, feeds, session)
    results = [in_runtime(model, arrays)]
    if reloads:
        results.append(tp.onnx.backend.run_model(model, arrays, "reference"))
    for result in results:
        for found, wanted in zip(result, expected, strict=True):
            assert_same(found, wanted, ulps)


def sampled(op, dtype, feeds):
    """The op's outputs on each of its samples that it takes in this type, and their gradients."""
    rng, outputs = generator(op), []
    for inputs, attrs in op.samples(drawing(rng, dtype)):
        xs = list(map(feeds, inputs))
        try:
            ys = comparable(op, apply_op(op, xs, attrs))
            values = run(ys, feeds, "reference")
        except (TypeError, ValueError):
            continue
        outputs += ys
        floating = [x for x in xs if x.dtype.kind == "f"]
        if floating and ys[0].dtype.kind == "f" and op.name not in WITHOUT_GRADIENT:
            seeds = [feeds(rng.normal(size=value.shape), value.dtype) for value in values]
            outputs += tp.gradients(ys, floating, seeds, unconnected="zero")
    return outputs


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


@each(random.Random(0).sample(EXPRESSIBLE, 50))
def test_a_seeded_slice_of_ops_and_their_gradients_with_unknown_sizes(op):
    feeds = Feeds(unknown_sizes=True)
    outputs = sampled(op, "float32", feeds) or sampled(op, "int32", feeds)
    assert_exports(outputs, feeds)


@pytest.mark.slow
@pytest.mark.parametrize("unknown_sizes", [False, True])
@each(EXPRESSIBLE)
def test_every_op_in_every_type_and_loaded_again(op, unknown_sizes):
    tried = 0
    for dtype in ["float32", "float64", "bool", "int8", "uint16", "int32", "int64", "uint64"]:
        with tp.Graph():
            feeds = Feeds(unknown_sizes)
            is_runnable = op.name != "det" or dtype == "float32"  # ONNX Runtime has no other Det.
            if is_runnable and (outputs := sampled(op, dtype, feeds)):
                assert_exports(outputs, feeds, reloads=True)
                tried += 1
    assert tried


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_random_graphs_and_their_gradients(seeds):
    for seed in seeds:
        with tp.Graph(), tp.Session(device="reference") as session:
            program = RandomGraph(seed)
            values, grads, _ = program.fetches()
            outputs = [*(value.tensor for value in values), *grads]
            expected = session.run(outputs, program.feeds)
            model, arrays = exported(outputs, program.feeds, session)
        for result in (
            in_runtime(model, arrays),
            tp.onnx.backend.run_model(model, arrays, "reference"),
        ):
            for found, wanted in zip(result, expected, strict=True):
                np.testing.assert_allclose(
                    found, wanted, 1e-9, 1e-9, err_msg=f"seed {seed}", strict=True
                )


def floating_elementwise():
    for op in EXPRESSIBLE:
        arity = len(op.samples(drawing(generator(op), "float64"))[0].inputs)
        is_for_bits = op.name.startswith(("bitwise", "random"))
        if op.kind is Kind.ELEMENTWISE and arity <= 2 and not is_for_bits and op.name != "cast":
            yield pytest.param(op, arity, id=op.name)


@pytest.mark.parametrize(("op", "arity"), list(floating_elementwise()))
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_zeros_infinities_and_extremes(op, arity, dtype):
    feeds, values = Feeds(), np.array(SPECIAL, dtype)
    needed = {"polygamma": {"order": 2}, "polynomial": {"coefficients": (1.0, -0.5, 2.0)}}
    attrs = needed.get(op.bare_name, {})
    y = apply_op(op, list(map(feeds, np.meshgrid(*[values] * arity))), attrs)
    (found,), expected = in_runtime(*exported([y], feeds)), run(y, feeds, "reference")
    eps = np.finfo(dtype).eps
    # ONNX Runtime's own logistic function has a small absolute error, not a small relative one.
    floor = eps if op.name == "sigmoid" else np.finfo(dtype).tiny
    np.testing.assert_allclose(found, expected, rtol=200 * eps, atol=floor)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_integers_at_their_limits(dtype):
    limits, feeds = np.iinfo(dtype), Feeds()
    numbers = [limits.min, limits.min + 1, -7, -1, 0, 1, 3, 63, 64, limits.max - 2, limits.max]
    a, b = map(feeds, np.meshgrid(*[np.array([n for n in numbers if n >= limits.min], dtype)] * 2))
    outputs = [a + b, a * b, a // b, a % b, a // 3, a % 3, a << b, a >> b, a < b, tp.maximum(a, b)]
    outputs += [abs(a), tp.sign(a), tp.sort(tp.flip(a)), tp.max(a, axis=1), tp.min(b, axis=0)]
    outputs += [tp.prod(b, axis=1), tp.sum(b, axis=1), tp.cumsum(a, axis=1), a @ b]
    outputs += [b**3, tp.astype(feeds(SPECIAL, "float32"), dtype)]
    assert_exports(outputs, feeds)


def test_nan_passes_through_extremes_and_sorts_last():
    feeds = Feeds()
    x = feeds([[1, np.nan, np.inf, -2], [np.nan, 3, 3, np.nan], [4, 4, 0, -np.inf]], "float32")
    outputs = [tp.max(x, axis=1), tp.min(x, axis=0), tp.argmax(x, axis=1), tp.argsort(x)]
    outputs += [*tp.top_k(x, 2), *tp.top_k(x, 1, axis=0, largest=False)]
    assert_exports([*outputs, tp.argsort(x, descending=True)], feeds)


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_size_that_turns_out_to_broadcast(rows):
    feeds = Feeds(unknown_sizes=True)
    a, b = feeds(np.ones((1, 3)) * [1, 2, 3]), feeds(np.arange(rows * 1.0).reshape(rows, 1))
    assert_exports(tp.gradients(tp.sum(tp.sin(a * b)), [a, b]), feeds, reloads=True)


def test_of_several_writes_to_one_place_the_last_stays():
    feeds = Feeds()
    x, at, new = feeds(np.zeros((3, 2))), feeds([2, 0, 2, -1]), feeds(np.arange(8.0).reshape(4, 2))
    y = x.at[at].set(new)
    assert_exports([y, x.at[at].add(new), *tp.gradients(y * y, [x, new])], feeds, reloads=True)


def test_checks_still_fail_a_run():
    feeds = Feeds()
    model, arrays = exported([feeds(np.ones((2, 3)))[feeds(0), feeds(2)]], feeds)
    assert in_runtime(model, arrays) == [1]
    with pytest.raises(Exception, match="index . is out of range for an axis"):
        in_runtime(model, arrays | {list(arrays)[-1]: np.array(3)})


@pytest.mark.parametrize("start", [0.1, 2.0, 50.0])
def test_branches_and_loops_to_second_order(start):
    feeds = Feeds(unknown_sizes=True)
    x, rows = feeds([start, 1.5]), feeds(np.linspace(0, 1, 6).reshape(3, 2))
    grown = tp.while_loop(lambda v: tp.sum(v) < 20, lambda v: v * tp.sqrt(x + 1), x)
    chosen = tp.cond(x[0] > 1, lambda: tp.sin(grown), lambda: grown * x)
    last, stacked = tp.scan(lambda c, r: (tp.tanh(c * r + x), c + r), chosen, rows, reverse=True)
    slopes = tp.gradients(tp.sum(last) + tp.sum(stacked**2), [x, rows])
    assert_exports([grown, last, stacked], feeds, reloads=True)
    assert_exports([*slopes, *tp.gradients(slopes[0] ** 2, [x]), *tp.jvp([last], [x], [x])], feeds)


@pytest.mark.parametrize("constants", [{}, {"x": [2, 3]}])
def test_a_while_loops_gradient_is_refused_with_advice_that_works(constants):
    x, start = tp.placeholder("float32", (2,), name="x"), np.float32([2, 3])
    y = tp.while_loop(lambda v: tp.sum(v) < 20, lambda v: v * x, x)
    with pytest.raises(tp.onnx.UnsupportedError, match="export the loop alone") as caught:
        tp.onnx.load(tp.onnx.export(x, tp.gradients(y, [x])), constants=constants)
    assert (caught.value.cause, "constants=" in str(caught.value)) == ("shape", False)
    loaded = tp.onnx.load(tp.onnx.export(x, {"y": y}))
    with loaded.graph:
        slopes = tp.gradients(loaded.outputs["y"], [loaded.inputs["x"]])
        assert_same(*run(slopes, {"x": start}, "reference"), 3 * start**2)


def test_a_loop_inside_a_loop_and_its_gradient():
    feeds = Feeds()
    limits, rate = feeds([3.0, 0.5, 40]), feeds(1.7)
    _, ends = tp.scan(
        lambda _, limit: (None, tp.while_loop(lambda v: v < limit, lambda v: v * rate, 1.0)),
        None,
        limits,
    )
    assert_exports([ends, *tp.gradients(ends, [rate]), tp.jacobian(ends, rate)], feeds)


@pytest.mark.parametrize("width", [3, "width"])
def test_a_scan_of_no_rows_keeps_its_shapes(width):
    rows = tp.placeholder("float32", (None, width))
    last, stacked = tp.scan(lambda c, r: (c + r, c * r), tp.sum(rows, axis=0), rows)
    assert_exports(
        [last, stacked, *tp.gradients(stacked, [rows])], {rows: np.zeros((0, 3), "float32")}
    )


def test_a_scan_that_cannot_know_its_shape_without_a_row_fails_the_run():
    rows = tp.placeholder("float32", (None, None), name="rows")
    model, _ = exported(tp.scan(lambda _, row: (None, -row), None, rows)[1], {rows: None})
    assert in_runtime(model, {"rows": np.ones((1, 2), "float32")})[0].tolist() == [[-1, -1]]
    with pytest.raises(Exception, match="needs at least one row"):
        in_runtime(model, {"rows": np.ones((0, 2), "float32")})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fourier_transforms_and_complex_arithmetic_between_real_ends(dtype):
    feeds, rng = Feeds(unknown_sizes=True), np.random.default_rng(0)
    x, phase = feeds(rng.normal(size=(3, 8)), dtype), feeds(rng.normal(size=5), dtype)
    spectrum = tp.fft.rfft(x) * tp.exp(1j * phase) / (2 - 1j * phase)
    mixed = tp.conj(spectrum).mT @ tp.fft.ifft(spectrum, axis=0)
    outputs = [tp.fft.irfft(spectrum, 8), abs(mixed), tp.log(mixed[1:] + 9).imag]
    slopes = tp.gradients([y * y for y in outputs], [x, phase])
    assert_exports(outputs + slopes, feeds, reloads=True)


@pytest.mark.parametrize("points", [6, 7])
def test_real_transforms_in_both_directions(points):
    feeds = Feeds(unknown_sizes=True)
    x = feeds(np.random.default_rng(0).normal(size=(points, 4)))
    outputs = [tp.fft.hfft(tp.fft.ihfft(x, axis=0) * (1 + 2j), points, axis=0)]
    outputs += [tp.fft.irfft2(tp.fft.rfft2(x, axes=(1, 0)) * 1j, (4, points), axes=(1, 0))]
    assert_exports([*outputs, *tp.gradients([y * y for y in outputs], [x])], feeds)


def test_transformations_and_custom_gradients():
    @tp.custom_gradient
    def doubled_slope(x):
        return tp.sin(x), lambda grad: 2 * grad

    feeds = Feeds()
    x = feeds(np.linspace(-1, 1, 6).reshape(2, 3))
    y = tp.checkpoint(lambda v: tp.exp(doubled_slope(v)))(x)
    each_row = tp.vmap(lambda row: tp.hessian(tp.logsumexp(row**2), row))(x)
    assert_exports(
        [y, *tp.gradients(y, [x], aggregation="accumulate_n"), each_row], feeds, reloads=True
    )


def test_draws_are_fresh_and_a_gradient_sees_them():
    x = tp.placeholder("float32", (20_000,), name="x")
    kept = tp.nn.dropout(x, rate=0.25, training=True)
    outputs = [
        kept,
        *tp.gradients(kept, [x]),
        tp.random.normal((20_000,)),
        tp.random.uniform((20_000,)),
    ]
    model, arrays = exported(outputs, {x: np.ones(20_000, "float32")})
    for found in (in_runtime(model, arrays), tp.onnx.backend.run_model(model, arrays, seed=1)):
        y, slope, normal, uniform = found
        np.testing.assert_array_equal(y, slope)
        moments = [np.mean(y == 0), normal.mean(), normal.std(), uniform.mean()]
        np.testing.assert_allclose(moments, [0.25, 0, 1, 0.5], atol=0.04)
        assert abs(np.corrcoef(y, uniform)[0, 1]) < 0.04


def test_variables_have_the_sessions_values_and_come_back_as_they_were():
    x = tp.placeholder("float32", ("batch", None, 2), name="x")
    weight, gain = (
        tp.Variable(np.ones((2, 2), "float32"), name="layer/weight"),
        tp.Variable(np.float32(2), name="gain"),
    )
    frozen = tp.Variable(np.ones(2, "float32"), name="frozen", trainable=False)
    y = (x @ weight) * gain + frozen + np.float32([0.5, 1.5])
    with pytest.raises(ValueError, match="'layer/weight', 'gain', 'frozen'; pass the session="):
        tp.onnx.export(x, y)
    session, data = tp.Session(), np.ones((1, 1, 2), "float32")
    session.assign({weight: [[1, 2], [3, 4]]})
    before = len(x.graph)
    model = tp.onnx.export({"points": x}, {"y": y, "again": y, "same": x}, session)
    assert len(x.graph) == before
    assert in_runtime(model, {"points": data})[0].tolist() == [[[9.5, 14.5]]]
    loaded = tp.onnx.load(model)
    assert list(loaded.outputs) == ["y", "again", "same"]
    assert loaded.inputs["points"].shape == loaded.outputs["same"].shape == ("batch", None, 2)
    assert {v.name: v.trainable for v in loaded.graph.variables} == {
        "layer/weight": True,
        "gain": True,
        "frozen": False,
    }


def test_any_tensor_can_be_an_input():
    x, weight = (
        tp.placeholder("float32", (2,), name="x"),
        tp.Variable(np.ones(2, "float32"), name="w"),
    )
    hidden = tp.tanh(x)
    model = tp.onnx.export({"hidden": hidden, "w": weight}, hidden * weight)
    assert in_runtime(model, {"hidden": np.float32([1, 2]), "w": np.float32([3, 4])})[
        0
    ].tolist() == [3, 8]


def test_one_error_lists_all_that_cannot_be_expressed():
    on_host = tp.registry.declare_op(name := unique("on_host"), compute=lambda x: x)
    x, state = tp.placeholder("float64", (2, 2)), tp.Variable(np.ones((2, 2)))
    inside = tp.cond(x[0, 0] > 0, lambda: tp.linalg.inv(x), lambda: x)
    outputs = [
        tp.linalg.cholesky(x),
        inside,
        abs(tp.tan(x * 1j)),
        x * 1j,
        on_host(x),
        state.assign(x),
    ]
    with pytest.raises(tp.onnx.UnsupportedError) as caught:
        tp.onnx.export([x], outputs, tp.Session())
    for part in (
        "cholesky, first in",
        "inv,",
        "tan of complex numbers",
        "a complex output",
        f"{name}, which",
        "assign",
        __file__,
    ):
        assert part in str(caught.value)


@pytest.mark.parametrize("name", sorted(FACTORISATIONS))
def test_host_ops_are_refused_by_name(name):
    (op,) = (op for op in BUILT_IN_OPS if op.name == name)
    feeds, (inputs, attrs) = Feeds(), op.samples(drawing(generator(op), "float64"))[0]
    outputs = apply_op(op, list(map(feeds, inputs)), attrs)
    lacking = "eigh" if "hermitian" in name else name
    lacking = "svd" if name in ("pinv", "tensorplay.polar_factor") else lacking
    with pytest.raises(NotImplementedError, match=f"\n  {lacking}, first in '{name}"):
        tp.onnx.export(list(feeds), outputs)


def test_an_op_with_an_expansion_is_exported_by_it():
    cube, feeds = tp.registry.declare_op(unique("cube"), expand=lambda x: x * x * x), Feeds()
    assert_exports([cube(feeds([1.0, 2.0]))], feeds)


def test_mistaken_arguments():
    x, other = (
        tp.placeholder("float32", (2,), name="x"),
        tp.placeholder("float32", (2,), name="other"),
    )
    with tp.Graph():
        stranger = tp.placeholder("float32", ())
    for inputs, outputs, message in [
        ([x], [x + other], "need 'other'; add that to the inputs"),
        ([x], [x, *tp.gradients(x, [other])], 'unconnected="zero"'),
        ([x, x], [x], "listed twice"),
        ({"a": x}, {"a": -x}, "an input and an output"),
        ([x], [], "at least one output"),
        ([stranger], [x], "another graph"),
    ]:
        with pytest.raises(tp.TensorPlayError, match=message):
            tp.onnx.export(inputs, outputs)


@pytest.mark.parametrize("scale", [0.13, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer"])
def test_the_loss_and_gradients_of_the_benchmarks_networks(name, scale, monkeypatch):
    def check(loss_of, parameters, *batch):
        variables = list(map(tp.Variable, parameters))
        feeds = {tp.placeholder(array.dtype, array.shape): array for array in batch}
        loss = loss_of(variables, *feeds)
        outputs = [loss, *tp.gradients(loss, variables)]
        with tp.Session(device="cpu" if scale == 1 else "reference") as session:
            expected, (model, arrays) = (
                session.run(outputs, feeds),
                exported(outputs, feeds, session),
            )
        for found, wanted in zip(in_runtime(model, arrays), expected, strict=True):
            assert_same(found, wanted, ulps=256)
        return len(outputs)

    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    builders, data = map(importlib.import_module, ["with_tensorplay", "workloads"])
    monkeypatch.setattr(builders, "_training", check)
    assert getattr(builders, name)(*getattr(data, name)(np.random.default_rng(0), scale)) > 6


def table_lookup(kind, length):
    """The inputs and outputs of a graph that reads rows of one long tensor, in a branch."""
    table = np.zeros(length, "int32" if kind == "integers" else "float32")
    table[[0, -1]] = 3, 7
    held = tp.Variable(table, "table") if kind == "variable" else tp.constant(table)
    rows = tp.placeholder("int64", (2,), name="rows")
    return [rows], {"y": tp.cond(rows[0] == 0, lambda: held[rows], lambda: -held[rows])}


def assert_exports_with_external_data(kind, length, path):
    with (
        tp.Graph(),
        tp.Session(device="reference") as session,
        pytest.warns(UserWarning, match="save_as_external_data=True") as caught,
    ):
        model = tp.onnx.export(*table_lookup(kind, length), session)
    assert [warning.filename for warning in caught] == [__file__]
    onnx.save(model, path, save_as_external_data=True)
    del model
    assert path.stat().st_size < 4 * length
    feeds = {"rows": np.array([0, length - 1])}
    assert in_runtime(path, feeds)[0].tolist() == [3, 7]
    loaded = tp.onnx.load(path)
    assert outputs_of(loaded, feeds, "reference")[0].tolist() == [3, 7]
    assert any(v.trainable for v in loaded.variables.values()) == (kind == "variable")


@pytest.fixture
def short_messages(monkeypatch):
    """The limit of 2 GiB, lowered to 16 KiB."""
    monkeypatch.setattr("tensorplay.onnx.exporting.MAX_MESSAGE_BYTES", 2**14)
    monkeypatch.setattr("tensorplay.onnx.writers.builder._MAX_ATTRIBUTE_BYTES", 2**14)


@pytest.mark.parametrize("kind", ["variable", "floats", "integers"])
def test_a_tensor_that_is_too_long_for_a_message(kind, tmp_path, short_messages):
    assert_exports_with_external_data(kind, 2**12 + 16, tmp_path / "m.onnx")


def test_tensors_that_are_too_long_only_together(tmp_path, short_messages):
    x = tp.placeholder("float32", (3000,), name="x")
    first, second = (np.full(3000, n, "float32") for n in (2, 3))
    tp.onnx.export([x], [x * first])
    with pytest.warns(UserWarning, match="24,000 bytes.*convert_attribute=True"):
        model = tp.onnx.export([x], [x * first + second])
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, convert_attribute=True)
    assert (tmp_path / "m.onnx").stat().st_size < 2**14
    assert (in_runtime(tmp_path / "m.onnx", {"x": first})[0] == 7).all()
    assert (outputs_of(tp.onnx.load(tmp_path / "m.onnx"), {"x": first})[0] == 7).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["variable", "floats"])
def test_a_tensor_of_over_two_gibibytes(kind, tmp_path):
    assert_exports_with_external_data(kind, 2**29 + 16, tmp_path / "m.onnx")
    for file in tmp_path.iterdir():  # pytest would keep them.
        file.unlink()
