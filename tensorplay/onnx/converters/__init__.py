"""The library's converters, by family. An op that the standard defines by others needs none."""

from tensorplay.onnx.converters import (  # noqa: F401
    attention,
    control_flow,
    elementwise,
    indexing,
    movement,
    normalisation,
    products,
    quantisation,
    recurrent,
    reductions,
    sampling,
    sequences,
    sources,
    windows,
)
