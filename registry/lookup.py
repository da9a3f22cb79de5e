"""An op's builder, by the op's name."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tensorplay.graph.aliases import Nested
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.builders import BUILDERS
from tensorplay.registry.op import BUILT_IN, Kind, Op
from tensorplay.registry.table import find_op, newest
from tensorplay.registry.validation import validate_node


def get_op(name: str) -> Callable[..., Nested]:
    """The function `(*inputs, name=None, **attrs)` that builds an op.

    Parameters
    ----------
    name
        As `node.op` gives it, or as "provider.name". A bare name means your own op or a plugin's if
        one is declared, and else the built-in one.

    Returns
    -------
    callable
        The builder. That of a built-in op takes attributes as its nodes hold them, without NumPy's
        conveniences: axes are counted from the front, for example.
    """
    op = find_op(name)
    builder = BUILDERS[op.declaration]
    takes_any_operands = op.kind is Kind.ELEMENTWISE and not op.attributes
    return builder if op.provider != BUILT_IN or takes_any_operands else _Checked(op.name, builder)


def built_by(builder: object) -> Op | None:
    """The op that a builder builds now, or None for anything else. Its name may mean another."""
    op = getattr(builder, "_op", None)
    return newest(op) if isinstance(op, Op) else None


class _Checked:
    """A built-in op's builder for users, which checks each node as it would one from a file."""

    def __init__(self, name: str, builder: Callable[..., Tensor]) -> None:
        @builds_nodes
        @functools.wraps(builder)
        def build(*operands: object, **attrs: object) -> Tensor | tuple[Tensor, ...]:
            result: Tensor | tuple[Tensor, ...] = builder(*operands, **attrs)
            validate_node((result[0] if isinstance(result, tuple) else result).node)
            return result

        self._name, self._build = name, build
        functools.update_wrapper(self, builder)

    def __call__(self, *operands: object, **attrs: object) -> Tensor | tuple[Tensor, ...]:
        return self._build(*operands, **attrs)

    def __reduce__(self) -> tuple[object, ...]:
        return get_op, (self._name,)
