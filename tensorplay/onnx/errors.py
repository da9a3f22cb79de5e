"""Refusals of what is valid on one side, and has no counterpart on the other."""

from collections.abc import Iterable

from tensorplay.graph.errors import TensorPlayError

MISSING_OP = "op"
MISSING_TYPE = "type"
OTHER_OPSET = "opset"
VARYING_SHAPE = "shape"
MISSING_OPTION = "option"


class UnsupportedError(TensorPlayError, NotImplementedError, ValueError):
    """A model needs what TensorPlay lacks, or a graph needs what ONNX lacks.

    `cause` is "op", "type", "opset", "shape" or "option"; of several, the first in the message.
    """

    def __init__(self, message: str, cause: str = MISSING_OPTION) -> None:
        super().__init__(message)
        self.cause = cause


class NotStaticError(UnsupportedError):
    """A value or a shape that must be static depends on the model's inputs."""

    def __init__(self, message: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(message, VARYING_SHAPE)
        # The inputs whose values it depends on. It may also depend on any input's shape.
        self.inputs = tuple(inputs)
