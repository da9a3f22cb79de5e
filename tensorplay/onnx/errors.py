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


class UnsettledError(UnsupportedError):
    """Something that a graph settles when it is built depends on the model's inputs."""

    def __init__(self, message: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(message, VARYING_SHAPE)
        # Those whose values it depends on. It may depend on the shapes of any.
        self.inputs = tuple(inputs)
