"""The ops by name, and the gradient rules and kernels that are registered for them.

A name finds the newest declaration and its newest revision. A node holds its own, so neither
declaring an op again nor replacing its rule changes a node that exists.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import MappingProxyType
from typing import Any, TypeVar, cast

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from tensorplay.graph.locks import new_lock
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node
from tensorplay.graph.source import user_package
from tensorplay.registry import reserved
from tensorplay.registry.op import BUILT_IN, GradientRule, NoGradient, Op, new_identifier
from tensorplay.registry.plugins import (
    LIBRARY,
    Registration,
    current_provider,
    holder,
    is_loading,
    is_same_module,
    load_plugins,
    registration,
    revertible,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_GRADIENT = "gradient"

_lock = new_lock()
# By bare name. Several ops share one only if they are from different plugins.
_built_in: dict[str, Op] = {}
_declared: dict[str, tuple[Op, ...]] = revertible({})
# By `Op.declaration`, oldest first.
_revisions: dict[str, tuple[Op, ...]] = revertible({})
# What is registered for each revision, by its role: the gradient, or the kernel for a device.
_registered: dict[Op, Mapping[str, Registration[Any]]] = revertible({})
_overrides: ContextVar[Mapping[str, GradientRule]] = ContextVar(
    "overrides", default=MappingProxyType({})
)


def add_built_in(op: Op) -> Op:
    """Enter one of the library's ops. Unless its name is reserved, it comes back qualified."""
    _check_name(op.name)
    if op.name in _built_in:
        raise _taken(op.name, LIBRARY)
    entered = _built_in[op.name] = op if op.name in reserved.OPS else _qualified(op)
    return _add_revision(entered, {})


def add_declared(op: Op) -> Op:
    """Enter a user's op, in the place of any that its module declared before under the name.

    It comes back qualified if another plugin has the name, and then so is that plugin's.
    """
    _check_name(name := op.name)
    if name in reserved.OPS:
        raise _taken(name, LIBRARY)
    with _lock:
        rivals = []
        for other in _candidates(name):
            if is_same_module(other.provider, other.module):
                op = replace(op, provider=other.provider)
            elif op.from_plugin and other.from_plugin and op.provider != other.provider:
                rivals.append(other)
            else:
                raise _taken(name, holder(other.provider, other.source))
        for other in rivals:
            if other.name == name:
                _revise(_qualified(other), _registered[other])
        op = _add_revision(_qualified(op) if rivals else op, {})
        _declared[name] = (*rivals, op)
    return op


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name)):
        raise ArgumentError(f"an op's name must be in snake case, like 'my_op', not {name!r}")


def _taken(name: str, owner: str) -> ArgumentError:
    return ArgumentError(f"the op name {name!r} is taken by {owner}; choose another")


def _qualified(op: Op) -> Op:
    return replace(op, name=f"{op.provider}.{op.bare_name}")


def _add_revision(op: Op, registered: Mapping[str, Registration[Any]]) -> Op:
    _registered[op] = registered
    _revisions[op.declaration] = (*_revisions.get(op.declaration, ()), op)
    return op


def _revise(op: Op, registered: Mapping[str, Registration[Any]]) -> None:
    _add_revision(replace(op, revision=new_identifier()), registered)


def newest(op: Op) -> Op:
    """The revision of the op's declaration that new nodes get."""
    return _revisions.get(op.declaration, (op,))[-1]


def revision_named(identifier: str) -> Op | None:
    """The op with this `Op.revision`, if this process has it."""
    return next((op for op in list(_registered) if op.revision == identifier), None)


def _candidates(bare_name: str) -> list[Op]:
    """The ops of programs and plugins that have a name."""
    return list(map(newest, _declared.get(bare_name, ())))


def _matching(name: object) -> list[Op]:
    """The ops that a name may mean. Plugins load only if it could be one of theirs."""
    if not isinstance(name, str):
        return []
    provider, dot, bare_name = name.rpartition(".")
    built_in = [newest(_built_in[bare_name])] if bare_name in _built_in else []
    if provider == BUILT_IN or name in reserved.OPS:
        return built_in
    load_plugins()
    declared = _candidates(bare_name)
    return [op for op in declared if op.provider == provider] if dot else declared or built_in


def _is_callers(op: Op) -> bool:
    if is_loading():
        return op.provider == current_provider()
    return str(op.module).partition(".")[0] == user_package()


def find_op(name: str) -> Op:
    """The op called `name`. In a plugin, a bare name that it shares means its own op."""
    found = _matching(name)
    if not found:
        raise UnknownNameError(
            f"there is no op named {name!r}; `tensor.node.op` gives the name of one in a graph, "
            "and tp.registry.declare_op declares a new one"
        )
    chosen = found if len(found) == 1 else list(filter(_is_callers, found))
    if len(chosen) != 1:
        choices = " or ".join(repr(op.name) for op in found)
        raise UnknownNameError(f"several plugins have an op named {name!r}; write {choices}")
    return chosen[0]


def saved_op(name: str, provider: str | None) -> Op | None:
    """The op that a file or a pickle means: its provider's, or else the only user's of that name.

    A built-in op never stands in for a user's, with which it may share no more than a name.
    """
    qualifier, _, bare_name = name.rpartition(".")
    if found := _matching(name if name in reserved.OPS else f"{provider or qualifier}.{bare_name}"):
        return found[0]
    load_plugins()
    declared = _candidates(bare_name)
    return declared[0] if len(declared) == 1 else None


def op_of(node: Node) -> Op:
    """The op that a node applies, as it was when the node was built."""
    return cast("Op | None", node._declaration) or _built_in[node.op.rpartition(".")[2]]


def has_op(name: object) -> bool:
    """Whether there is an op called `name`, among the plugins too."""
    return bool(_matching(name))


def all_ops() -> list[Op]:
    """Every op that a name can find, the library's first."""
    load_plugins()
    declared = [op for ops in list(_declared.values()) for op in ops]
    return list(map(newest, [*_built_in.values(), *declared]))


def registered(op: Op, role: str) -> Registration[Any] | None:
    """What the op has in a role."""
    return _registered.get(op, {}).get(role)


def register(op: Op, role: str, new: Registration[Any], refusal: Callable[[Any], str]) -> None:
    """Give the op a rule or a kernel. `refusal` words the error if another module has done so.

    The first also serves the nodes that exist. One that replaces it serves only later nodes.
    """
    with _lock:
        op = newest(op)
        if (old := registered(op, role)) is None:
            for revision in _revisions[op.declaration]:
                _registered[revision] = {role: new, **_registered[revision]}
        elif old.may_be_replaced():
            _revise(op, {**_registered[op], role: new})
        else:
            raise ArgumentError(refusal(old))


def register_gradient(name: str) -> Callable[[Function], Function]:
    """A decorator that gives an op its gradient rule.

    The rule is called as `rule(node, *grads)`, with one gradient for each output, and returns a
    tensor or None for each input. It need not undo broadcasting, and it is written without
    conjugates. Registering again from the same module replaces the rule for the nodes that are
    built afterwards.

    Parameters
    ----------
    name
        The op. To replace a rule that another module gave it, use `override_gradient`.

    Returns
    -------
    callable
        The decorator, which returns the rule unchanged.

    Examples
    --------
    >>> cube = tp.registry.declare_op("my_cube", compute=lambda x: x**3, elementwise=True)
    >>> @tp.registry.register_gradient("my_cube")
    ... def cube_gradient(node, grad):
    ...     return [3 * node.inputs[0] ** 2 * grad]
    >>> x = tp.constant(2.0)
    >>> tp.gradients(cube(x), [x])[0].eval()
    array(12.)
    """
    op = find_op(name)

    def decorator(rule: Function) -> Function:
        _set_gradient(op, registration(checked_callable(rule, "a gradient rule")))
        return rule

    return decorator


def register_non_differentiable(name: str, reason: str) -> None:
    """State that an op contributes nothing to gradients.

    Differentiating through an op with no rule, no expansion and no such statement is an error.

    Parameters
    ----------
    name
        The op.
    reason
        Why it has no gradient, which the catalogue and `explain_gradient` show.
    """
    op = find_op(name)
    if not (isinstance(reason, str) and reason.strip()):
        raise ArgumentError(f"give the reason why {name!r} has no gradient, as text")
    _set_gradient(op, registration(NoGradient(reason)))


def override_gradient(rules: Mapping[str, GradientRule]) -> AbstractContextManager[None]:
    """Use other gradient rules for every derivative that is built in a `with` block.

    Parameters
    ----------
    rules
        By op name, a rule as `register_gradient` takes it.

    Returns
    -------
    context manager
        For the `with` statement. It is `tp.gradients` that must be inside, and not the forward
        nodes.

    Examples
    --------
    >>> x = tp.constant(0.3)
    >>> with tp.registry.override_gradient({"round": lambda node, grad: [grad]}):
    ...     (slope,) = tp.gradients(5 * tp.round(x), [x])
    >>> slope.eval()
    array(5.)
    """
    if not isinstance(rules, Mapping):
        raise ArgumentTypeError(f"expected a dict from op names to rules, not {rules!r}")
    return _overriding(
        {find_op(name).name: checked_callable(rule, "a rule") for name, rule in rules.items()}
    )


def without_overrides() -> AbstractContextManager[None]:
    """Use the ops' own rules inside the `with` block."""
    return setting(_overrides, {})


def overrides_in_force() -> Mapping[str, GradientRule]:
    """The rules of the enclosing `override_gradient` blocks, by op name."""
    return _overrides.get()


def has_overrides() -> bool:
    """Whether any override is in force."""
    return bool(_overrides.get())


def has_built_in_rule(name: str) -> bool:
    """Whether the op with this `node.op`, and the rule in force for it, are the library's own."""
    op = _built_in.get(name.rpartition(".")[2])
    return op is not None and op.name == name and is_stock(op) and name not in _overrides.get()


def is_stock(op: Op) -> bool:
    """Whether the op is built in and has no rule of a user's, and so is alike in every process."""
    rule = registered(op, _GRADIENT)
    return op.provider == BUILT_IN and (rule is None or rule.holder == LIBRARY)


def registered_gradient(op: Op) -> GradientRule | NoGradient | None:
    """The op's own rule, its reason for none, or None if it has neither."""
    if op.provider != BUILT_IN and registered(op, _GRADIENT) is None:
        load_plugins()
    found = registered(op, _GRADIENT)
    return None if found is None else found.value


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


def set_gradient(name: str, gradient: GradientRule | NoGradient) -> None:
    """Give one of the library's ops its rule, or its reason for none."""
    _set_gradient(_built_in[name.rpartition(".")[2]], Registration(gradient))


def _set_gradient(op: Op, new: Registration[Any]) -> None:
    def refusal(old: Registration[Any]) -> str:
        is_mark = isinstance(old.value, NoGradient)
        state = "is marked non-differentiable" if is_mark else "has a gradient rule"
        return (
            f"the op {op.name!r} {state} already, from {old.holder}; "
            "use tp.registry.override_gradient to replace that"
        )

    if is_loading() and op.provider == BUILT_IN and new.holder != LIBRARY:
        # Plugins load late, so such a rule would come into force in the middle of a program.
        raise ArgumentError(f"a plugin cannot change the gradient of the built-in op {op.name!r}")
    register(op, _GRADIENT, new, refusal)
