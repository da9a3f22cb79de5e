"""Custom gradients in PyTorch's spelling."""

import functools
from collections.abc import Callable
from typing import Any

from tensorplay.autograd.closures import wrapping
from tensorplay.autograd.custom import apply_custom
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import StateError
from tensorplay.graph.nesting import flatten, is_record, mapped, unflatten
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """What `forward` leaves for `backward`. Any other attribute may be set on it too."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.saved_tensors: tuple[Any, ...] = ()
        self.needs_input_grad = tuple(isinstance(x, Tensor) and is_inexact(x.dtype) for x in args)
        self._arguments = args
        self._constants: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors as `saved_tensors`. They stay differentiable."""
        self.saved_tensors = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """It changes nothing: an unused output's gradient is always zeros."""

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Let no gradient through these outputs."""
        self._constants = outputs


class Function:
    """Subclass it with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply`.

    Both build nodes. With a static `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """The outputs."""
        raise StateError("a Function needs a static method forward(ctx, *args)")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """A gradient or None for each argument of `forward`, from one for each output."""
        raise StateError("to be differentiated, a Function needs a static backward(ctx, *grads)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """The outputs of `forward`, with `backward` as their gradient."""
        return wrapping(cls.forward, cls.__name__)(lambda *own: cls._apply(*own, **kwargs))(*args)

    @classmethod
    def _apply(cls, *args: Any, **kwargs: Any) -> Any:
        positions: set[int] = set()

        def with_backward(*own: Any) -> tuple[Any, Callable[..., Any]]:
            ctx = FunctionCtx(own)
            if setup_context := getattr(cls, "setup_context", None):
                output = cls.forward(*own, **kwargs)
                setup_context(ctx, own, output)
            else:
                output = cls.forward(ctx, *own, **kwargs)
            numbered = enumerate(flatten(output)[0])
            positions.update(i for i, y in numbered if any(y is x for x in ctx._constants))
            return output, functools.partial(cls.backward, ctx)

        outputs, structure = flatten(apply_custom(with_backward, args, cls.__name__, cls))
        return unflatten(
            structure,
            (ops.stop_gradient(y) if i in positions else y for i, y in enumerate(outputs)),
        )


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for `backward`: a derivative of its results raises, instead of being wrong."""

    @functools.wraps(backward)
    def marked(ctx: FunctionCtx, *grads: Any) -> Any:
        held = flatten(ctx._arguments, is_record)[0] + flatten(grads)[0]
        # The true derivative may depend on an argument that the nodes do not show.
        others = [x for x in held if isinstance(x, Tensor) and is_inexact(x.dtype)]
        name = backward.__qualname__.rpartition("<locals>.")[2]
        return mapped(
            lambda term: ops.differentiated_once(term, *others, function=name),
            backward(ctx, *grads),
        )

    return marked
