"""The ops by name, and what is known of each one's gradient."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, TypeVar

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node
from tensorplay.registry.op import BUILT_IN, GradientRule, NoGradient, Op
from tensorplay.registry.plugins import current_holder, holder, is_loading, load_plugins, revertible

Function = TypeVar("Function", bound=Callable[..., Any])

# Who holds the names of the library's own ops, rules and methods.
LIBRARY = "TensorPlay"

_ops: dict[str, Op] = revertible({})
_gradients: dict[str, GradientRule | NoGradient] = revertible({})
_gradient_holders: dict[str, str] = revertible({})
_overrides: ContextVar[Mapping[str, GradientRule]] = ContextVar(
    "overrides", default=MappingProxyType({})
)


def add_op(op: Op) -> None:
    """Enter `op` under its name."""
    if not (isinstance(op.name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", op.name)):
        raise ArgumentError(f"an op's name must be in snake case, like 'my_op', not {op.name!r}")
    first = _ops.setdefault(op.name, op)
    if first is not op:
        owner = LIBRARY if first.provider == BUILT_IN else holder(first.provider, first.source)
        raise ArgumentError(f"the op name {op.name!r} is taken by {owner}; choose another")


def find_op(name: str) -> Op:
    """The op called `name`."""
    try:
        return _ops[name]
    except (KeyError, TypeError):
        if has_op(name):
            return _ops[name]
        raise UnknownNameError(
            f"there is no op named {name!r}; `tensor.node.op` gives the name of one in a graph, "
            "and tp.registry.declare_op declares a new one"
        ) from None


def op_of(node: Node) -> Op:
    """The op that a node applies."""
    return find_op(node.op)


def has_op(name: Any) -> bool:
    """Whether there is an op called `name`, among the plugins too."""
    if isinstance(name, str) and name not in _ops:
        load_plugins()
    return isinstance(name, str) and name in _ops


def all_ops() -> list[Op]:
    """Every op, in the order of declaration."""
    load_plugins()
    return list(_ops.values())


def register_gradient(name: str) -> Callable[[Function], Function]:
    """A decorator that makes `rule(node, *grads)` the gradient of the op `name`.

    The rule gets one gradient per output and returns a tensor or None per input. It need not undo
    broadcasting, and it is written without conjugates.
    """
    find_op(name)

    def register(rule: Function) -> Function:
        set_gradient(name, checked_callable(rule, "a gradient rule"), current_holder())
        return rule

    return register


def register_non_differentiable(name: str, reason: str) -> None:
    """State that the op `name` contributes nothing to gradients, and why."""
    find_op(name)
    if not (isinstance(reason, str) and reason.strip()):
        raise ArgumentError(f"give the reason why {name!r} has no gradient, as text")
    set_gradient(name, NoGradient(reason), current_holder())


def override_gradient(rules: Mapping[str, GradientRule]) -> AbstractContextManager[None]:
    """Use other rules, by op name, for every derivative built inside the `with` block."""
    if not isinstance(rules, Mapping):
        raise ArgumentTypeError(f"expected a dict from op names to rules, not {rules!r}")
    return _overriding(
        {find_op(name).name: checked_callable(rule, "a rule") for name, rule in rules.items()}
    )


def without_overrides() -> AbstractContextManager[None]:
    """Use the ops' own rules inside the `with` block."""
    return setting(_overrides, {})


def has_overrides() -> bool:
    """Whether any override is in force."""
    return bool(_overrides.get())


def has_built_in_rule(name: str) -> bool:
    """Whether the op, and the rule that is in force for it, are the library's own."""
    is_own = _gradient_holders.get(name, LIBRARY) == LIBRARY
    return is_own and find_op(name).provider == BUILT_IN and name not in _overrides.get()


def registered_gradient(op: Op) -> GradientRule | NoGradient | None:
    """The op's own rule, its reason for none, or None if it has neither."""
    if op.name not in _gradients and op.provider != BUILT_IN:
        load_plugins()
    return _gradients.get(op.name)


def effective_gradient(op: Op) -> GradientRule | NoGradient | None:
    """`registered_gradient`, unless an override is in force."""
    overrides = _overrides.get()
    return overrides[op.name] if op.name in overrides else registered_gradient(op)


def checked_callable(function: Function, what: str) -> Function:
    """`function`, if it is one."""
    if not callable(function):
        raise ArgumentTypeError(f"{what} must be a function, not {function!r}")
    return function


@contextmanager
def _overriding(rules: Mapping[str, GradientRule]) -> Iterator[None]:
    with setting(_overrides, {**_overrides.get(), **rules}):
        yield


def set_gradient(name: str, gradient: GradientRule | NoGradient, who: str) -> None:
    """Enter an op's rule, or its reason for none, unless it has either."""
    if name in _gradients:
        state = "is marked non-differentiable"
        if not isinstance(_gradients[name], NoGradient):
            state = "has a gradient rule"
        raise ArgumentError(
            f"the op {name!r} {state} already, from {_gradient_holders[name]}; "
            "use tp.registry.override_gradient to replace that"
        )
    if is_loading() and _ops[name].provider == BUILT_IN:
        # Plugins load late, so such a rule would come into force in the middle of a program.
        raise ArgumentError(f"a plugin cannot change the gradient of the built-in op {name!r}")
    _gradients[name], _gradient_holders[name] = gradient, who
