"""`tp.custom_gradient`.

The function's nodes stand in the graph like any others, so what its gradient saves of them stays
differentiable. One more node passes their results on, and has the gradient as its rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tensorplay.arrays.arguments import is_array
from tensorplay.autograd.closures import wrapping
from tensorplay.autograd.late_reads import Call, traced_as_called
from tensorplay.autograd.paths import leading_to
from tensorplay.autograd.reach import reach_of
from tensorplay.autograd.sweep import checked_term
from tensorplay.graph.aliases import Nested
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import is_inexact, widened
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import append_node, is_visible
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.nesting import flatten, is_record, mapped, unflatten
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.scope import current_scope
from tensorplay.graph.source import definition_of, user_source
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP, as_tensor, as_type
from tensorplay.registry.ops.calls import gradient_specs
from tensorplay.registry.request import outside_rules
from tensorplay.registry.table import checked_callable, has_overrides

# From a gradient for each floating value, to a term or None for each argument.
Terms = Callable[[Sequence[Tensor]], Sequence[Tensor | None]]
Result = TypeVar("Result")


def custom_gradient(
    fn: Callable[..., tuple[Result, Callable[..., Nested]]],
) -> Callable[..., Result]:
    """A decorator that gives a function the gradient that it states itself.

    Parameters
    ----------
    fn
        It returns `(value, grad_fn)`. `grad_fn` takes the gradient of the value, or one for each
        item if that is a tuple or a list. It gives an entry for each positional argument, nested as
        that is, or None; bare if there is one. It is traced when it is first needed.

    Returns
    -------
    callable
        It returns just the value. Differentiating that by a tensor that `fn` closes over raises, so
        pass such a tensor as an argument.

    Examples
    --------
    >>> @tp.custom_gradient
    ... def rounded(x):
    ...     return tp.round(x), lambda grad: grad
    >>> x = tp.constant(1.3)
    >>> float(tp.gradients(5 * rounded(x), x)[0].eval())
    5.0
    """
    checked_callable(fn, "what has a custom gradient")
    name = getattr(fn, "__qualname__", "the function").rpartition("<locals>.")[2]

    @wrapping(fn, "custom_gradient")
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        return apply_custom(functools.partial(fn, **kwargs), args, name, fn)

    return with_gradient


def apply_custom(fn: Callable[..., Any], args: Sequence[Any], name: str, owner: object) -> Any:
    """The value of `fn(*args)`, with the gradient that it also returns.

    `owner` is the same for every call of one function, which shows if its gradient calls it.
    """
    # Copies distinguish an argument from the same tensor when `fn` also closes over it.
    own = [mapped(lambda x: ops.identity(x) if is_array(x) else x, arg, is_record) for arg in args]
    arguments = _tensors_of(own)
    graph, start = current_graph(), len(current_graph())
    returned = fn(*own)
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])):
        raise ArgumentTypeError(f"{name} has a custom gradient, so it must return (value, grad_fn)")
    (leaves, structure), grad_fn = flatten(returned[0]), returned[1]
    values = list(map(as_tensor, leaves))

    def terms(grads: Sequence[Tensor]) -> list[Tensor | None]:
        if not grads:  # No result is floating, so nothing can be asked of `grad_fn`.
            return [None] * len(arguments)
        remaining = map(ops.conjugate, grads)
        nested = unflatten(
            structure, (next(remaining) if is_inexact(y.dtype) else None for y in values)
        )
        with outside_rules():
            entries = grad_fn(*nested) if isinstance(nested, tuple | list) else grad_fn(nested)
        pairs = zip(_entry_for_each(entries, own, name), arguments, strict=True)
        return [_fitted(entry, x, [*arguments, *values]) for entry, x in pairs]

    where = str(definition_of(grad_fn) or user_source())
    record = Call(name, where, arguments, graph._nodes_from(start), reach_of(grad_fn))
    visible = (x for x in record.reach.tensors if is_visible(x, graph))
    inputs = _by_role(values, arguments, record.nodes, visible)
    backward = traced_once(_deferred(inputs, terms, record))
    vars(backward).update(owner=owner, call=record)
    return unflatten(structure, values and custom_node(inputs, backward, name, where))


def traced_once(traced: Callable[[], ops.Backward]) -> Callable[[], ops.Backward]:
    """`traced`, with its result kept for later calls."""
    once = functools.cache(traced)
    # A gradient may call `gradients`, and an override lasts only for its block.
    return lambda: traced() if has_overrides() else once()


def custom_node(
    inputs: ops.CustomInputs, backward: Callable[[], ops.Backward], function: str, defined_at: str
) -> Sequence[Tensor]:
    """The outputs of a new custom_gradient node."""
    flat = [x for part in inputs for x in part]
    ends = tuple(sum(map(len, inputs[:count])) for count in (1, 2, 3))
    attrs = {"ends": ends, "backward": backward, "function": function, "defined_at": defined_at}
    specs = [value.spec for value in inputs.values]
    return append_node(current_graph(), ops.CUSTOM_GRADIENT, flat, specs, attrs).outputs


def in_current_scope() -> Callable[[Callable[[], ops.Backward]], Callable[[], ops.Backward]]:
    """A decorator that makes a function run in the present scope, whenever it is called."""
    scope = current_scope.get()._replace(graph=current_graph(), model=None)

    def decorate(make: Callable[[], ops.Backward]) -> Callable[[], ops.Backward]:
        def backward() -> ops.Backward:
            with setting(current_scope, scope), setting(grad_enabled, True):
                return make()

        return backward

    return decorate


def _deferred(inputs: ops.CustomInputs, terms: Terms, record: Call) -> Callable[[], ops.Backward]:
    flat = [x for part in inputs for x in part]
    grad_specs = gradient_specs(inputs.values)

    @in_current_scope()
    def backward() -> ops.Backward:
        found: dict[int, Tensor] = {}

        def present(*grads: Tensor) -> list[Tensor]:
            numbered = enumerate(terms(grads), start=len(inputs.values))
            found.update((position, term) for position, term in numbered if term is not None)
            return list(found.values())

        def of_parameters(*parameters: Tensor) -> list[Tensor]:
            # A value that is also an argument stands for the argument, which comes later.
            outer = {x: x for x in body.captures} | dict(zip(flat, parameters, strict=False))
            outer |= {x: outer.get(own, own) for x, own in meant.items()}
            return call(body, parameters[len(flat) :], outer)

        body, meant = traced_as_called(record, lambda: trace(present, grad_specs))
        closed = trace(of_parameters, [*(x.spec for x in flat), *grad_specs])
        return ops.Backward(closed, tuple(found))

    return backward


def _by_role(
    values: list[Tensor], arguments: list[Tensor], nodes: Sequence[Node], others: Iterable[Tensor]
) -> ops.CustomInputs:
    inner = [node for node in nodes if node.op not in (PLACEHOLDER, VARIABLE, GROUP)]
    made = {y: None for node in inner for y in node.outputs}
    outer = [x for x in (*(x for node in inner for x in node.inputs), *values) if x not in made]
    useful = leading_to(values, inner) - set(arguments)
    closed_over = list(dict.fromkeys(x for x in outer if x in useful))
    # A top-level tensor is the same in every copy of the node, so it need not be an input.
    in_bodies = (x for x in (*outer, *others, *current_scope.get().trips) if x.graph.parent)
    taken = {*values, *arguments, *closed_over}
    saved = [x for x in dict.fromkeys([*made, *in_bodies]) if x not in taken]
    return ops.CustomInputs(values, arguments, closed_over, saved)


def _tensors_of(arg: Any) -> list[Tensor]:
    """A dataclass is passed as it is, like any other object, and `grad_fn` has no entry for it."""
    return [x for x in flatten(arg, is_record)[0] if isinstance(x, Tensor)]


def _entry_for_each(entries: Any, args: Sequence[Any], name: str) -> list[Any]:
    """What `grad_fn` returned, as an entry for each tensor among the arguments."""
    is_listed = isinstance(entries, tuple | list)
    # Entries may be left out for the arguments that hold no tensor, such as a method's `self`.
    if not (is_listed and len(entries) >= len(args)):
        args = [arg for arg in args if _tensors_of(arg)]
    if not is_listed or (len(args) == 1 and _is_like(entries, args[0])):
        entries = [entries]
    if len(entries) < len(args) or any(entry is not None for entry in entries[len(args) :]):
        raise ArgumentError(
            f"the gradient of {name} returned {len(entries)} entries for {len(args)} arguments; "
            "return a tensor or None for each"
        )
    return [t for entry, arg in zip(entries, args, strict=False) for t in _aligned(entry, arg)]


def _is_like(entries: Any, arg: Any) -> bool:
    """Whether a list of entries is the bare entry of an only argument, which is a list too."""
    if not (isinstance(arg, list | tuple) and len(entries) == len(arg)):
        return False
    return len(arg) != 1 or isinstance(entries[0], list | tuple) == isinstance(arg[0], list | tuple)


def _aligned(entry: Any, arg: Any) -> list[Any]:
    """The leaves of `entry` where `arg` has tensors. None stands for any number of them."""
    count = len(_tensors_of(arg))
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


def _fitted(entry: Any, x: Tensor, others: Sequence[Tensor]) -> Tensor | None:
    if entry is None or not is_inexact(x.dtype):
        return None
    term = ops.conjugate(checked_term(entry, x, others))
    return ops.sum_like(as_type(term, widened(x.dtype)), x)
