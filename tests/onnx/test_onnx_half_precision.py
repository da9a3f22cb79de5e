"""Models with float16 and bfloat16, loaded and exported."""

import numpy as np
import onnx
import pytest
from onnx_cases import PASSED, node_cases, outcome
from onnx_support import in_runtime, outputs_of, parsed
from support import assert_same

import tensorplay as tp

each_type = pytest.mark.parametrize("half", [tp.float16, tp.bfloat16], ids=str)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def test_the_standards_own_cases():
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    cases = [
        case
        for case in node_cases()
        if any(x.type.tensor_type.elem_type in halves for x in case.model.graph.input)
    ]
    assert sum(outcome(case, "reference")[0] == PASSED for case in cases) >= 100


@each_type
def test_a_chain_of_nodes_computes_in_float32_and_rounds_once(half, device):
    model = parsed(
        f"""g ({half}[n, 300] x) => ({half}[n, 200] y) {{
            t = Transpose(w)
            p = MatMul(x, t)
            y = Mul(p, p) }}"""
    )
    # Their sums are exact in float32, and not in 16 bits.
    x, w = (np.round(numbers(n, 300) * 8).astype(half) / half.type(8) for n in (2, 200))
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    loaded = tp.onnx.load(model)
    assert [loaded.tensors[name].dtype for name in "wtp"] == [half, half, tp.float32]
    product = x.astype("float32") @ w.astype("float32").T
    (found,) = outputs_of(loaded, {"x": x}, device)
    assert found.tobytes() == (product * product).astype(half).tobytes()
    assert found.dtype == half
    if device != "reference":
        plan = tp.Session(loaded.graph, device).plan("y", {"x": x})
        assert plan.peak_bytes < 1.5 * w.nbytes


def test_a_cast_rounds():
    model = parsed(
        """g (float16[1] x) => (float[1] y) {
            square = Mul(x, x)
            y = Cast<to = 1>(square) }"""
    )
    (found,) = outputs_of(tp.onnx.load(model), {"x": [47]}, "reference")
    assert found == 2208 == np.float16(47 * 47)


@each_type
def test_an_export_keeps_its_weights_in_16_bits(half):
    x, ids = tp.placeholder("float32", ("n", 4), "x"), tp.placeholder("int64", ("n",), "ids")
    w = tp.Variable(numbers(5, 4), "w", dtype=half)
    rows = x.astype(half)
    moved = [w[ids], tp.pad(w, 1)[::-2], w.at[ids].set(x), w.at[1:3].set(0.1), tp.tril(w)]
    moved += [tp.concat([rows, tp.constant(numbers(1, 4), half)]), tp.tile(rows, 2), w[:0].ravel()]
    moved += [tp.scan(lambda last, row: (row, last), w[0], rows)[1]]
    assert {y.dtype for y in moved} == {half}
    # ONNX Runtime's Python interface has no arrays of bfloat16.
    outputs = [y.astype("float32") for y in moved]
    outputs += [rows @ w.T, (w * 99).astype(half).astype("int8"), *tp.gradients(w[ids] * x, w)]
    arrays = {"x": numbers(3, 4), "ids": np.array([4, 0, 4])}
    with tp.Session(device="reference") as session:
        expected, model = session.run(outputs, arrays), tp.onnx.export([x, ids], outputs, session)
    onnx.checker.check_model(model, full_check=True)
    loaded = tp.onnx.load(model)
    assert {name: v.dtype for name, v in loaded.variables.items()} == {"w": half}
    for results in (outputs_of(loaded, arrays, "reference"), in_runtime(model, arrays)):
        for pair in zip(results, expected, strict=True):
            assert_same(*pair)


@each_type
def test_16_bit_inputs_outputs_and_external_data(half, tmp_path):
    x, w = tp.placeholder(half, (600,), "x"), tp.Variable(numbers(600), "w", dtype=half)
    model = tp.onnx.export([x], [tp.stack([x, w])], tp.Session(device="reference"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    (found,) = outputs_of(tp.onnx.load(tmp_path / "m.onnx"), {"x": np.ones(600)}, "reference")
    assert found.tobytes() == np.stack([np.ones(600), numbers(600)]).astype(half).tobytes()
