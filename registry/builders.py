"""Each op's builder, as an attribute named after the op.

Pickle finds a function by its module and its name, and builders are made wherever ops are declared.
So they all claim this module, and a model with `nn.relu` or a user's op in it can be pickled.
"""

from collections.abc import Callable

from tensorplay.graph.tensor import Tensor
from tensorplay.registry.table import has_op as _has_op

BY_NAME: dict[str, Callable[..., Tensor]] = {}


def __getattr__(name: str) -> Callable[..., Tensor]:
    if name.startswith("_") or not _has_op(name):
        raise AttributeError(f"there is no op named {name!r}; declare it, or install its plugin")
    return BY_NAME[name]
