"""Each op's builder, as an attribute named after the op.

Pickle finds a function by its module and its name, and builders are made wherever ops are declared.
So they all claim this module, and a model with `nn.relu` or a user's op in it can be pickled.
"""

from collections.abc import Callable

from tensorplay.graph.tensor import Tensor
from tensorplay.registry.table import saved_op as _saved_op

# By `Op.declaration`. A name in lower case would hide the op of that name.
BUILDERS: dict[str, Callable[..., Tensor]] = {}


def __getattr__(name: str) -> Callable[..., Tensor]:
    op = None if name.startswith("_") else _saved_op(name.replace(":", "."), None)
    if op is None:
        raise AttributeError(f"there is no op named {name!r}; declare it, or install its plugin")
    return BUILDERS[op.declaration]
