"""Helpers that the ONNX tests share."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from support import assert_same

import tensorplay as tp


def parsed(text, opset=18, domains=""):
    """A model from ONNX's own text form."""
    header = f'<ir_version: 10, opset_import: ["": {opset}{domains}]>'
    return onnx.parser.parse_model(f"{header}\n{text}")


def in_runtime(model, arrays):
    """The outputs, by ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return session.run(None, {name: np.asarray(value) for name, value in arrays.items()})


def outputs_of(loaded, arrays, device="cpu"):
    """The outputs of a loaded model."""
    with tp.Session(loaded.graph, device) as session:
        feeds = {loaded.inputs[name]: value for name, value in arrays.items()}
        return session.run(list(loaded.outputs.values()), feeds)


def assert_loads(model, *feeds, device="cpu", ulps=64):
    """Loaded once, the model gives what ONNX Runtime does for each dict of arrays."""
    loaded = tp.onnx.load(model)
    for arrays in feeds:
        pairs = zip(outputs_of(loaded, arrays, device), in_runtime(model, arrays), strict=True)
        for found, expected in pairs:
            assert_same(found, expected, ulps)
    return loaded
