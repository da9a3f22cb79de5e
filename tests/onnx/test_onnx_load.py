"""Loaded models, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_support import assert_loads, in_runtime, outputs_of, parsed
from support import assert_same

import tensorplay as tp

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_draws():
    """A test's numbers must not depend on which ran before: differences may straddle a kink."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


def with_weights(model, **arrays):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return model


def assert_slope(model, loaded, arrays, name):
    """The gradient in one input, along a direction, beside differences in ONNX Runtime."""
    x, y, step = loaded.inputs[name], next(iter(loaded.outputs.values())), 2e-3
    weights, direction = normal(*in_runtime(model, arrays)[0].shape), normal(*arrays[name].shape)
    with loaded.graph, tp.Session(device="reference") as session:
        slope = session.run(tp.gradients(y * weights, [x])[0], arrays)
    above, below = (
        np.sum(
            in_runtime(model, arrays | {name: arrays[name] + s * direction})[0] * weights,
            dtype="float64",
        )
        for s in (step, -step)
    )
    assert np.sum(slope * direction) == pytest.approx(
        (above - below) / (2 * step), rel=1e-2, abs=1e-2
    )


HEADS = """
heads (float[batch, tokens, 6] x) => (float[a, b, c, d] y, float[e, f] flat, int64[g] places) {
    shape = Shape(x)
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    front = Constant<value_ints = [0]>()
    batch = Gather(shape, zero)
    tokens = Gather(shape, one)
    leading = Shape<end = 2>(x)
    tail = Constant<value_ints = [2, -1]>()
    split = Concat<axis = 0>(leading, tail)
    heads = Reshape(x, split)
    wanted = Constant<value_ints = [-1, -1, 2, 3]>()
    rank = Shape(wanted)
    ones = ConstantOfShape<value = int64[1] {1}>(rank)
    minus = Neg(ones)
    kept = Equal(split, minus)
    target = Where(kept, ones, split)
    projected = MatMul(heads, w)
    y = Expand(projected, target)
    rows = Mul(batch, tokens)
    vector = Unsqueeze(rows, front)
    any = Constant<value_ints = [-1]>()
    matrix = Concat<axis = 0>(vector, any)
    flat = Reshape(x, matrix)
    two = Constant<value_int = 2>()
    half = Div(tokens, two)
    places = Range(half, rows, two)
}"""


def test_shape_arithmetic_keeps_names_and_known_sizes(device):
    model = with_weights(parsed(HEADS), w=normal(3, 3))
    feeds = [{"x": normal(*shape, 6)} for shape in [(2, 5), (1, 1), (3, 4)]]
    loaded = assert_loads(model, *feeds, device=device)
    assert loaded.outputs["y"].shape == ("batch", "tokens", 2, 3)
    assert [node.op for node in loaded.graph.nodes if node.op in ("concat", "gather")] == []
    assert_slope(model, loaded, feeds[0], "x")


def test_a_fed_shape_may_hold_0_and_minus_1():
    model = parsed("g (float[2, n, 4] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    shapes = ([0, -1], [-1, 0], [6, 4], [-1, 1])
    assert_loads(
        model, *({"x": normal(2, 3, 4), "s": np.array(s)} for s in shapes), device="reference"
    )


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_as_onnx_does(step):
    model = parsed(f"""g (float[n] x, int64[1] start, int64[1] end) => (float[m] y)
        <int64[1] axes = {{0}}, int64[1] steps = {{{step}}}>
        {{ y = Slice(x, start, end, axes, steps) }}""")
    bounds = [-(2**63), -9, -5, -1, 0, 2, 5, 9]
    feeds = [
        {"x": normal(5), "start": np.array([a]), "end": np.array([b])}
        for a in bounds
        for b in bounds
    ]
    assert_loads(model, *feeds, device="reference")
    for arrays in feeds[::3]:
        fixed = tp.onnx.load(model, constants={name: arrays[name] for name in ("start", "end")})
        assert_same(
            outputs_of(fixed, {"x": arrays["x"]}, "reference")[0], in_runtime(model, arrays)[0]
        )


# Each call, and the shape of its kernel.
IMAGES = [
    ("Conv<strides=[2, 1], pads=[1, 0, 2, 1], group=2, dilations=[1, 2]>(x, w, b)", (4, 2, 3, 2)),
    ('Conv<strides=[2, 3], auto_pad="SAME_LOWER">(x, w)', (4, 4, 3, 2)),
    (
        "ConvTranspose<strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2], group=2>(x, w, b)",
        (4, 2, 3, 2),
    ),
    ('ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">(x, w)', (4, 2, 3, 3)),
    ("MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 0, 1], ceil_mode=1>(x)", ()),
    (
        "AveragePool<kernel_shape=[3, 3], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1, "
        "count_include_pad=1>(x)",
        (),
    ),
    ('AveragePool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER">(x)', ()),
    ('Resize<mode="linear">(x, "", scales)', ()),
    ('Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, "", scales)', ()),
    ('Resize<mode="linear", antialias=1>(x, "", scales)', ()),
    ('Resize<nearest_mode="ceil", coordinate_transformation_mode="asymmetric">(x, "", scales)', ()),
    ("InstanceNormalization(x, b, b)", ()),
    ("BatchNormalization(x, b, b, b, spread)", ()),
    ("LRN<size=3, alpha=0.5>(x)", ()),
    ("LogSoftmax<axis=1>(x)", ()),
]


@pytest.mark.parametrize(("call", "kernel"), IMAGES, ids=[call[:8] for call, _ in IMAGES])
@pytest.mark.parametrize("where", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_images_of_unknown_size(call, kernel, where):
    model = parsed(f"g (float[n, 4, h, v] x) => (float[a, c, d, e] y) {{ y = {call} }}", opset=19)
    weights = {"w": normal(*kernel), "b": normal(4), "spread": np.exp(normal(4))}
    with_weights(model, scales=np.float32([1, 1, 2, 0.6]), **weights)
    feeds = [{"x": normal(2, 4, 7, 8)}, {"x": normal(1, 4, 6, 5)}]
    loaded = assert_loads(model, *feeds, device=where)
    assert not {"scales", "spread"} & {v.name for v in loaded.graph.variables if v.trainable}
    if "Max" not in call:
        assert_slope(model, loaded, feeds[1], "x")


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_changed_its_meaning(opset):
    model = parsed("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }", opset)
    assert_loads(model, {"x": normal(2, 3, 4)}, device="reference")


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("LSTM", 4, ""),
        ("GRU", 3, ", linear_before_reset = 1"),
        (
            "RNN",
            1,
            ', clip = 0.8, activations = ["Softsign", "LeakyRelu"], activation_alpha = [0.3]',
        ),
    ],
)
def test_recurrent_layers_with_sequences_of_several_lengths(op, gates, options):
    model = parsed(f"""g (float[t, n, 2] x, int32[n] lengths)
        => (float[t, 2, n, 3] y, float[2, n, 3] h) {{
        y, h = {op}<hidden_size = 3, direction = "bidirectional"{options}>(x, w, r, b, lengths)
    }}""")
    with_weights(
        model, w=normal(2, 3 * gates, 2), r=normal(2, 3 * gates, 3), b=normal(2, 6 * gates)
    )
    arrays = {"x": normal(4, 3, 2), "lengths": np.int32([4, 1, 3])}
    assert_slope(model, assert_loads(model, arrays, device="reference"), arrays, "x")


NESTED = """
g (float[n, 3] x, int64 limit) => (float[3] y, float[3, n] rows) <float[3] zeros = {0, 0, 0}> {
    total, rows = Scan<
        num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = step (float[3] before, float[3] row) => (float[3] after, float[3] seen) {
            sum = ReduceSum<keepdims = 0>(row)
            zero = Constant<value_float = 0.0>()
            positive = Greater(sum, zero)
            term = If<
                then_branch = yes () => (float[3] a) <float[3] gain = {1, 2, 3}> {
                    a = Mul(row, gain)
                },
                else_branch = no () => (float[3] b) { b = Sin(before) }
            >(positive)
            after = Add(before, term)
            seen = Neg(after)
        }
    >(zeros, x)
    true = Constant<value = bool {1}>()
    y = Loop<body = grow (int64 i, bool on, float[3] v) => (bool more, float[3] w) {
        w = Add(v, total)
        size = ReduceL2<keepdims = 0>(w)
        bound = Constant<value_float = 30.0>()
        more = Less(size, bound)
    }>(limit, true, total)
}"""


def test_nested_control_flow_and_its_gradient(device):
    model, x = parsed(NESTED), np.float32([[1, 2, -1], [-3, 0.5, 1], [0.2, 0.4, 0.1]])
    feeds = [{"x": x, "limit": np.array(limit)} for limit in (0, 2, 1000)]
    loaded = assert_loads(model, *feeds, device=device)
    assert {"scan", "while_loop"} <= {node.op for node in loaded.graph.nodes}
    assert list(loaded.variables) == ["zeros", "gain"]
    assert_slope(model, loaded, feeds[2], "x")


GROWING = """
g (float[1] x, int64 count) => (float[m] y, float[k] all) {
    empty = SequenceEmpty()
    y, list = Loop<body = b (int64 i, bool on, float[p] v, seq(float) s)
        => (bool more, float[q] w, seq(float) t) <float[1] gain = {2}> {
        more = Identity(on)
        scaled = Mul(v, gain)
        w = Concat<axis = 0>(v, scaled)
        t = SequenceInsert(s, scaled)
    }>(count, "", x, empty)
    all = ConcatFromSequence<axis = 0>(list)
}"""


def test_a_loop_whose_shapes_change_is_written_out_if_its_trips_are_known():
    model, arrays = parsed(GROWING), {"x": normal(1), "count": np.array(3)}
    with pytest.raises(tp.onnx.UnsupportedError, match="give the value of 'count' with constants="):
        tp.onnx.load(model)
    loaded = tp.onnx.load(model, constants={"count": 3})
    assert len(loaded.graph.variables) == 1
    for found in (outputs_of(loaded, {"x": arrays["x"]}), tp.onnx.backend.run_model(model, arrays)):
        for pair in zip(found, in_runtime(model, arrays), strict=True):
            assert_same(*pair)


@pytest.mark.parametrize(("count", "begins"), [(0, 1), (-1, 1), (2, 0), (1, 1), (2, 1)])
def test_a_loop_that_is_written_out_stacks_any_number_of_rows(count, begins):
    model = parsed(f"""g (float[2] x) => (float[n] y, float[m, 2] rows)
        <int64 count = {{{count}}}, bool on = {{{begins}}}> {{ y, rows = Loop<body =
        b (int64 i, bool c, float[k] v) => (bool more, float[l] longer, float[2] row) {{
            more = Identity(c) longer = Concat<axis = 0>(v, v) row = Neg(x) }}
    >(count, on, x) }}""")
    assert_loads(model, {"x": normal(2)}, device="reference")


def test_a_loop_that_stacks_until_a_condition_is_refused():
    model = parsed("""g (float x, bool on) => (float[n] y) { y = Loop<body =
        b (int64 i, bool c) => (bool more, float row) { row = Cast<to = 1>(i) more = Less(row, x) }
    >("", on) }""")
    with pytest.raises(
        tp.onnx.UnsupportedError, match="stacks its outputs and ends by a condition"
    ):
        tp.onnx.load(model)


def test_a_branch_on_a_size_needs_the_size_if_the_ranks_differ():
    model = parsed("""g (float[n, 2] x) => (float[] y) <int64[1] one = {1}, int64[1] axes = {0}> {
        rows = Shape<end = 1>(x)
        single = Equal(rows, one)
        y = If<then_branch = a () => (float[2] s) { s = Squeeze(x, axes) },
               else_branch = b () => (float[n, 2] t) { t = Identity(x) }>(single) }""")
    with pytest.raises(tp.onnx.UnsupportedError, match="give those with shapes="):
        tp.onnx.load(model)
    assert tp.onnx.load(model, shapes={"x": (1, 2)}).outputs["y"].shape == (2,)
    prepared = tp.onnx.backend.prepare(model)
    assert [prepared.run([normal(n, 2)])["y"].shape for n in (1, 3)] == [(2,), (3, 2)]


def test_a_size_from_weights_and_data_is_refused_as_the_model_loads():
    model = parsed("""g (float[1] x) => (float[n] y) <float[1] w = {2}> {
        product = Mul(x, w) size = Cast<to = 7>(product) y = ConstantOfShape(size) }""")
    with pytest.raises(tp.onnx.UnsupportedError, match="depends on weights or on control flow"):
        tp.onnx.load(model)


def test_a_branch_follows_a_variable_that_changes():
    loaded = tp.onnx.load(
        parsed("""g (float x) => (float y) <float w = {1}> {
        zero = Constant<value_float = 0.0>() up = Greater(w, zero)
        y = If<then_branch = a () => (float s) { s = Identity(x) },
               else_branch = b () => (float t) { t = Neg(x) }>(up) }""")
    )
    session = tp.Session(loaded.graph, "reference")
    session.assign({"w": -1})
    assert session.run("y", {"x": 3}) == -3


def test_the_models_own_functions_with_their_attributes():
    model = parsed(
        """g (float[n] x) => (float[n] y) { h = local.Leak<slope = 0.5>(x) y = local.Leak(h) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
        domains=', "local": 1',
    )
    assert outputs_of(tp.onnx.load(model), {"x": [-8, 8]}, "reference")[0].tolist() == [-1, 8]


def test_names_survive_and_make_scopes():
    model = parsed("g (float[-1, 2] x) => (float[n, 2] add_1) { h = Add(x, w) add_1 = Add(h, h) }")
    with_weights(model, **{"onnx::w": normal(2)})
    model.graph.input[0].name = "input:0"
    model.graph.node[0].input[:] = ["input:0", "onnx::w"]
    model.graph.node[0].output[0] = "/layer/Add_output_0"
    model.graph.node[1].input[:] = ["/layer/Add_output_0"] * 2
    with tp.name_scope("outer"), tp.autograd.no_grad():
        loaded = tp.onnx.load(model.SerializeToString())
    assert loaded.inputs["input:0"].shape == (None, 2)
    assert loaded.graph["add_1"] is loaded.outputs["add_1"]
    assert loaded.graph["layer/Add_output_0"] is loaded.tensors["/layer/Add_output_0"]
    assert loaded.graph["onnx__w"] is loaded.variables["onnx::w"]
    assert not any(node.no_grad for node in loaded.graph.nodes)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_whole_factors_keep_a_product_of_integers_exact(dtype):
    node = onnx.helper.make_node("Gemm", ["a", "b", "c"], ["y"], alpha=2.0, beta=3.0)
    operands = [np.full((1, 1), value, dtype) for value in (2**54 + 1, 5, 7)]
    (y,) = tp.onnx.backend.run_node(node, operands, "reference")
    assert y.dtype == dtype and y.item() == 2 * (2**54 + 1) * 5 + 3 * 7


def test_a_loaded_model_trains_and_is_saved(tmp_path):
    model = with_weights(
        parsed("g (float[n, 2] x) => (float[n, 1] y) { y = Gemm(x, w) }"), w=normal(2, 1)
    )
    loaded, data = tp.onnx.load(model), normal(32, 2)
    loaded.graph.save(tmp_path / "graph")
    assert not tp.inspect.diff(loaded.graph, tp.Graph.load(tmp_path / "graph"))
    with loaded.graph, tp.Session() as session:
        loss = tp.mean((loaded.outputs["y"] - data @ np.float32([[3], [-2]])) ** 2)
        step = tp.optim.SGD(0.3).minimize(loss)
        for _ in range(60):
            session.run(step, {"x": data})
        tuned = tp.onnx.export(loaded.inputs, loaded.outputs, session)
    np.testing.assert_allclose(
        in_runtime(tuned, {"x": np.eye(2, dtype="float32")})[0], [[3], [-2]], atol=1e-3
    )


def test_dropout_follows_a_fed_mode():
    model = parsed(
        "g (float[n] x, bool on) => (float[n] y) <float p = {0.25}> { y = Dropout(x, p, on) }"
    )
    with pytest.raises(tp.onnx.UnsupportedError, match="pass seed="):
        tp.onnx.backend.prepare(model)
    run, x = tp.onnx.backend.prepare(model, "reference", seed=0).run, np.ones(4000, "float32")
    (dropped,) = run([x, True])
    assert (run([x, False])[0] == 1).all() and set(dropped) == {0, np.float32(4 / 3)}
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.03)


def test_the_backend():
    backend, x = tp.onnx.backend, normal(2, 3)
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert [backend.supports_device(name) for name in ("CPU", "CUDA", "opencl:99")] == [
        True,
        False,
        False,
    ]
    node = onnx.helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    assert_same(backend.run_node(node, [x, np.array([1])], "reference").y, x.sum(1))
    model = parsed(
        "g (float[2, 3] x, int64[1] axes) => (float[n] y) <int64[1] axes = {0}> "
        "{ y = ReduceMax<keepdims = 0>(x, axes) }"
    )
    prepared = backend.prepare(model, "reference")
    assert_same(prepared.run(x)[0], x.max(0))
    assert_same(prepared.run({"x": x, "axes": [1]})[0], x.max(1))
    with pytest.raises(ValueError, match=r"expected the inputs \['x'\]"):
        prepared.run({"z": x})
    assert backend.is_compatible(model)
    assert not backend.is_compatible(parsed("g (float[2] x) => (int64[1, n] y) { y = NonZero(x) }"))


@pytest.mark.parametrize(
    ("options", "is_one_op"),
    [("is_causal = 1", True), ("scale = 0.5", True), ("softcap = 2.0", False)],
)
@pytest.mark.parametrize("opset", [23, 24])
def test_attention_is_one_op_or_else_follows_its_definition(options, is_one_op, opset):
    model = parsed(
        "g (float[b, t, 12] q, float[b, t, 6] k, bool[t, s] m) => (float[b, t, 12] y) "
        f"{{ y = Attention<q_num_heads = 4, kv_num_heads = 2, {options}>(q, k, k, m) }}",
        opset,
    )
    mask = (normal(9, 9) > 0) | np.eye(9, dtype=bool)
    assert_loads(
        model, {"q": normal(2, 9, 12), "k": normal(2, 9, 6), "m": mask}, device="reference"
    )
    ops = {node.op for node in tp.onnx.load(model).graph.nodes}
    assert ("tensorplay.attention" in ops) == is_one_op
