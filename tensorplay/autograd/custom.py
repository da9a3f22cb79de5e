"""`tp.custom_gradient`.

The function's nodes stand in the graph like any others, so what its gradient saves of them stays
differentiable. One more node passes their results on, and has the gradient as its rule.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from tensorplay.arrays.arguments import is_array
from tensorplay.autograd.paths import leading_to
from tensorplay.autograd.sweep import checked_term
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import append_node, is_visible
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.nesting import flatten, leaves_like, mapped, unflatten
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.scope import current_scope
from tensorplay.graph.source import definition_of, user_source
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP, as_tensor, as_type
from tensorplay.registry.request import outside_rules
from tensorplay.registry.table import checked_callable

# From a gradient for each floating value, to a term or None for each argument.
Terms = Callable[[Sequence[Tensor]], Sequence[Tensor | None]]


def custom_gradient(fn: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """A decorator for a function that returns `(value, grad_fn)`.

    `grad_fn` takes the gradient of the value, or one for each item if that is a tuple or a list. It
    gives an entry for each positional argument, nested as that is, or None; bare if there is one.
    It is traced when first needed. Differentiating a tensor that `fn` closes over raises.
    """
    checked_callable(fn, "what has a custom gradient")
    name = getattr(fn, "__qualname__", "the function").rpartition("<locals>.")[2]

    @builds_nodes
    @functools.wraps(fn)
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        return apply_custom(functools.partial(fn, **kwargs), args, name)

    return with_gradient


def apply_custom(fn: Callable[..., Any], args: Sequence[Any], name: str) -> Any:
    """The value of `fn(*args)`, with the gradient that it also returns."""
    # Copies tell an argument apart from the same tensor closed over.
    own = [mapped(lambda x: ops.identity(x) if is_array(x) else x, item) for item in args]
    arguments = [x for x in flatten(own)[0] if isinstance(x, Tensor)]
    graph, start = current_graph(), len(current_graph())
    returned = fn(*own)
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])):
        raise ArgumentTypeError(f"{name} has a custom gradient, so it must return (value, grad_fn)")
    (leaves, structure), grad_fn = flatten(returned[0]), returned[1]
    values = list(map(as_tensor, leaves))

    def terms(grads: Sequence[Tensor]) -> list[Tensor | None]:
        remaining = map(ops.conjugate, grads)
        nested = unflatten(
            structure, (next(remaining) if is_inexact(y.dtype) else None for y in values)
        )
        with outside_rules():
            entries = grad_fn(*nested) if isinstance(nested, tuple | list) else grad_fn(nested)
        return list(map(_fitted, _entry_for_each(entries, own, name), arguments))

    named = _closure(grad_fn) if graph.parent else []
    inputs = _by_role(values, arguments, graph._nodes_from(start), named)
    where = str(definition_of(grad_fn) or user_source())
    backward = functools.cache(_deferred(inputs, terms))
    return unflatten(structure, values and custom_node(inputs, backward, name, where))


def custom_node(
    inputs: ops.CustomInputs, backward: Callable[[], ops.Backward], function: str, defined_at: str
) -> Sequence[Tensor]:
    """The outputs of a new custom_gradient node."""
    flat = [x for group in inputs for x in group]
    ends = tuple(sum(map(len, inputs[:count])) for count in (1, 2, 3))
    attrs = {"ends": ends, "backward": backward, "function": function, "defined_at": defined_at}
    specs = [value.spec for value in inputs.values]
    return append_node(current_graph(), ops.CUSTOM_GRADIENT, flat, specs, attrs).outputs


def later_here() -> Callable[[Callable[[], ops.Backward]], Callable[[], ops.Backward]]:
    """A decorator for a function that will trace a gradient as if it stood at this point."""
    scope = current_scope.get()._replace(graph=current_graph(), model=None)

    def decorate(make: Callable[[], ops.Backward]) -> Callable[[], ops.Backward]:
        def backward() -> ops.Backward:
            with setting(current_scope, scope), setting(grad_enabled, True):
                return make()

        return backward

    return decorate


def _deferred(inputs: ops.CustomInputs, terms: Terms) -> Callable[[], ops.Backward]:
    flat = [x for group in inputs for x in group]
    grad_specs = [y.spec for y in inputs.values if is_inexact(y.dtype)]

    @later_here()
    def backward() -> ops.Backward:
        found: dict[int, Tensor] = {}

        def present(*grads: Tensor) -> list[Tensor]:
            numbered = enumerate(terms(grads), start=len(inputs.values))
            found.update((position, term) for position, term in numbered if term is not None)
            return list(found.values())

        def of_parameters(*parameters: Tensor) -> list[Tensor]:
            # A value that is also an argument stands for the argument, which comes later.
            outer = {x: x for x in body.captures} | dict(zip(flat, parameters, strict=False))
            return call(body, parameters[len(flat) :], outer)

        body = trace(present, grad_specs)
        closed = trace(of_parameters, [*(x.spec for x in flat), *grad_specs])
        return ops.Backward(closed, tuple(found))

    return backward


def _by_role(
    values: list[Tensor], arguments: list[Tensor], nodes: list[Node], others: Iterable[Tensor]
) -> ops.CustomInputs:
    inner = [node for node in nodes if node.op not in (PLACEHOLDER, VARIABLE, GROUP)]
    made = {y: None for node in inner for y in node.outputs}
    outer = [x for x in (*(x for node in inner for x in node.inputs), *values) if x not in made]
    useful = leading_to(values, inner) - set(arguments)
    closed_over = list(dict.fromkeys(x for x in outer if x in useful))
    # What stands at the top level is the same in every copy of the node, and needs no place.
    in_bodies = (x for x in (*outer, *others, *current_scope.get().trips) if x.graph.parent)
    taken = {*values, *arguments, *closed_over}
    saved = [x for x in dict.fromkeys([*made, *in_bodies]) if x not in taken]
    return ops.CustomInputs(values, arguments, closed_over, saved)


def _closure(function: Any) -> Iterable[Tensor]:
    """The tensors that a function names, which its forward part may never have used."""
    held = [getattr(function, name, None) for name in ("__defaults__", "args", "keywords")]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The name is not bound yet.
            held.append(cell.cell_contents)
    held += [vars(item) for item in flatten(held)[0] if hasattr(item, "saved_tensors")]
    return (x for x in flatten(held)[0] if isinstance(x, Tensor) and is_visible(x, current_graph()))


def _entry_for_each(entries: Any, args: Sequence[Any], name: str) -> list[Any]:
    """What `grad_fn` returned, as an entry for each tensor among the arguments."""
    is_listed = isinstance(entries, tuple | list)
    if len(args) == 1 and not (is_listed and len(entries) == 1 and not _is_like(entries, args[0])):
        entries = [entries]
    if not isinstance(entries, tuple | list) or len(entries) != len(args):
        count = len(entries) if is_listed else 1
        raise ArgumentError(
            f"the gradient of {name} returned {count} entries for {len(args)} arguments; "
            "return a tensor or None for each"
        )
    return [term for entry, arg in zip(entries, args, strict=True) for term in _aligned(entry, arg)]


def _is_like(entries: Any, arg: Any) -> bool:
    return leaves_like(flatten(arg)[1], entries) is not None


def _aligned(entry: Any, arg: Any) -> list[Any]:
    """The leaves of `entry` where `arg` has tensors. None stands for any number of them."""
    count = sum(isinstance(leaf, Tensor) for leaf in flatten(arg)[0])
    if entry is None or not count:
        return [None] * count
    if isinstance(arg, Tensor) and not isinstance(entry, list | tuple | dict):
        return [entry]
    if isinstance(arg, dict) and isinstance(entry, dict) and set(arg) == set(entry):
        return [term for key in arg for term in _aligned(entry[key], arg[key])]
    if isinstance(arg, list | tuple) and isinstance(entry, list | tuple) and len(arg) == len(entry):
        return [term for pair in zip(entry, arg, strict=True) for term in _aligned(*pair)]
    raise ArgumentError(
        f"a custom gradient must return one entry for each argument, nested as that is; "
        f"it returned {entry!r} for {arg!r}"
    )


def _fitted(entry: Any, x: Tensor) -> Tensor | None:
    if entry is None or not is_inexact(x.dtype):
        return None
    return ops.sum_like(as_type(ops.conjugate(checked_term(entry, x)), x.dtype), x)
