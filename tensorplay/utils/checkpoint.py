"""`tp.checkpoint` in PyTorch's spelling."""

from collections.abc import Callable
from typing import Any

from tensorplay.autograd import checkpoint as _recomputation

__all__ = ["checkpoint"]


def checkpoint(
    fn: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """`tp.checkpoint(fn)(*args, **kwargs)`. `use_reentrant` changes nothing."""
    return _recomputation.checkpoint(fn)(*args, **kwargs)
