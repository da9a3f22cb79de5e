"""Custom gradients in PyTorch's spelling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorplay.autograd.closures import wrapping
from tensorplay.autograd.custom import apply_custom
from tensorplay.graph.aliases import Nested
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import StateError
from tensorplay.graph.nesting import flatten, is_record, mapped, unflatten
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """What a `Function`'s `forward` leaves for its `backward`.

    Any other attribute may be set on it too.

    Attributes
    ----------
    saved_tensors
        What `save_for_backward` was given.
    needs_input_grad
        For each argument of `forward`, whether it is a floating or complex tensor.
    """

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.saved_tensors: tuple[Any, ...] = ()
        self.needs_input_grad = tuple(isinstance(x, Tensor) and is_inexact(x.dtype) for x in args)
        self._arguments = args
        self._constants: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, as `saved_tensors`.

        Parameters
        ----------
        *tensors
            They stay differentiable, so second derivatives are right. A later call replaces them.
        """
        self.saved_tensors = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Do nothing: an unused output's gradient is always zeros.

        Parameters
        ----------
        value
            Without effect.
        """

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Let no gradient through some outputs.

        Parameters
        ----------
        *outputs
            Tensors that `forward` goes on to return. A later call replaces them.
        """
        self._constants = outputs


class Function:
    """`tp.custom_gradient` in PyTorch's spelling.

    Subclass it with static methods `forward(ctx, *args)` and `backward(ctx, *grads)`, and call
    `apply`. Both build nodes. With a static `setup_context(ctx, inputs, output)`, `forward` takes
    no `ctx`.

    Examples
    --------
    >>> class Cube(tp.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x**3
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         return 3 * ctx.saved_tensors[0] ** 2 * grad
    >>> x = tp.constant(2.0)
    >>> float(tp.gradients(Cube.apply(x), x)[0].eval())
    12.0
    """

    @staticmethod
    def forward(*args: Nested, **kwargs: Nested) -> Nested:
        """Build the outputs. A subclass defines this, and its users call `apply`.

        Parameters
        ----------
        *args
            A `FunctionCtx`, unless there is a `setup_context`, and then the arguments of `apply`.
        **kwargs
            The keywords of `apply`.

        Returns
        -------
        Tensor or tuple
            The outputs.
        """
        raise StateError("a Function needs a static method forward(ctx, *args)")

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Nested) -> Nested:
        """Build the gradients of the arguments. A subclass defines this.

        Parameters
        ----------
        ctx
            What `forward` left.
        *grads
            The gradient of each output.

        Returns
        -------
        Tensor or tuple
            A gradient or None for each positional argument of `apply`.
        """
        raise StateError("to be differentiated, a Function needs a static backward(ctx, *grads)")

    @classmethod
    def apply(cls, *args: Nested, **kwargs: Nested) -> Nested:
        """Call `forward`, with `backward` as its gradient.

        Parameters
        ----------
        *args
            Its arguments. Arrays arrive as tensors.
        **kwargs
            Further ones, for which `backward` gives no gradient.

        Returns
        -------
        Tensor or tuple
            What `forward` returns.
        """
        build = wrapping(cls.forward, cls.__name__)(lambda *own, **named: cls._apply(*own, **named))
        return build(*args, **kwargs)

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


def once_differentiable(backward: Callable[..., Nested]) -> Callable[..., Nested]:
    """A decorator for a `Function`'s `backward` whose own derivative would be wrong.

    Parameters
    ----------
    backward
        The method.

    Returns
    -------
    callable
        It gives the same gradients, and differentiating those raises.
    """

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
