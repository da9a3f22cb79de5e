"""`tp.value_and_grad`."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tensorplay.arrays.arguments import is_array
from tensorplay.autograd.gradients import gradients
from tensorplay.autograd.traced import as_floating, is_numbers, require_trained, scratch
from tensorplay.graph.dtypes import as_array
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.graph import Graph
from tensorplay.graph.locks import new_lock
from tensorplay.graph.nesting import Structure, flatten, mapped, unflatten
from tensorplay.graph.scope import checked_device_name
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.table import checked_callable
from tensorplay.session import Session

_MAX_TRACES = 64


def value_and_grad(
    fn: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    device: str = "cpu",
    session: Session | None = None,
) -> Callable[..., tuple[Any, Any]]:
    """A function of arrays that gives the scalar `fn(*args)` and its gradient, as arrays.

    It suits `scipy.optimize.minimize(..., jac=True)`. Arguments may nest, and the gradient nests as
    its argument does; a tuple of `argnums` gives a tuple of gradients. `fn` is traced again only
    for a new shape or type of an array, or a new value of anything else.

    `fn` can use variables only with `session=`, whose values and device then serve.
    """
    checked_callable(fn, "what is differentiated")
    checked_device_name(device)
    require_trained([], session)
    is_several = isinstance(argnums, Sequence)
    positions = [
        as_integer(n, "argnums") for n in (argnums if isinstance(argnums, Sequence) else [argnums])
    ]
    own_session = functools.cache(lambda: session or Session(Graph(), device))
    # Each entry holds the other arguments too, so that no identity in its key is used again.
    traces: OrderedDict[Hashable, tuple[Callable[..., Any], list[Any]]] = OrderedDict()
    lock = new_lock()

    @functools.wraps(fn)
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        leaves, structure = flatten((_with_points(args, positions), kwargs))
        leaves = [as_array(leaf) if is_array(leaf) else leaf for leaf in leaves]
        key = (fingerprint(structure), *map(_signature, leaves))
        with lock:
            if key not in traces:
                fetches, feeds = _trace(fn, leaves, structure, positions)
                require_trained(flatten(fetches)[0], session)
                others = [leaf for leaf in leaves if not isinstance(leaf, np.ndarray)]
                traces[key] = own_session().compile(fetches, feeds), others
                if len(traces) > _MAX_TRACES:
                    traces.popitem(last=False)
            traces.move_to_end(key)
            compiled, _ = traces[key]
        value, grads = compiled(*(leaf for leaf in leaves if isinstance(leaf, np.ndarray)))
        return value, tuple(grads) if is_several else grads[0]

    return evaluate


def _with_points(args: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """The arguments, with floating arrays in those that are differentiated."""
    result = list(args)
    for position in positions:
        if not -len(args) <= position < len(args):
            raise ArgumentError(
                f"argnums has {position}, but there are {len(args)} positional arguments"
            )
        point = args[position]
        result[position] = as_floating(point) if is_numbers(point) else mapped(as_floating, point)
    return result


def _signature(leaf: Any) -> Hashable:
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    try:
        hash(leaf)
    except TypeError:
        raise ArgumentTypeError(
            f"a {type(leaf).__name__} cannot be hashed, so a change in it would go unseen; pass "
            "its arrays in a dict or a tuple, or let the function close over it"
        ) from None
    return fingerprint(leaf)


def _trace(
    fn: Callable[..., Any], leaves: list[Any], structure: Structure, positions: Sequence[int]
) -> tuple[Any, list[Tensor]]:
    with scratch():
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)}
        feeds = {i: ops.placeholder(shape=x.shape, dtype=x.dtype) for i, x in arrays.items()}
        args, kwargs = unflatten(structure, (feeds.get(i, leaf) for i, leaf in enumerate(leaves)))
        xs, nesting = flatten([args[position] for position in positions])
        value = as_tensor(fn(*args, **kwargs))
        if value.dtype.kind != "f":
            raise ArgumentTypeError(f"the function must return a real float, not {value.dtype}")
        if value.size != 1:
            raise ShapeError(
                f"the function must return a scalar, not shape {value.shape}; take tp.sum"
            )
        grads = unflatten(nesting, gradients(value, xs, unconnected="zero"))
        return (value.reshape(()), grads), list(feeds.values())
