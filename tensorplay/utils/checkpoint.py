"""`tp.checkpoint` in PyTorch's spelling."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tensorplay.autograd import checkpoint as _recomputation

__all__ = ["checkpoint"]

Result = TypeVar("Result")


def checkpoint(
    fn: Callable[..., Result], *args: object, use_reentrant: bool | None = None, **kwargs: object
) -> Result:
    """`tp.checkpoint(fn)(*args, **kwargs)`.

    Parameters
    ----------
    fn
        A function of tensors, whose gradient computes its intermediates again.
    *args, **kwargs
        Its arguments.
    use_reentrant
        Without effect.

    Returns
    -------
    object
        What `fn` returns.
    """
    return _recomputation.checkpoint(fn)(*args, **kwargs)
