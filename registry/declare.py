"""Declaring ops: a user's, and the library's own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, TensorPlayError
from tensorplay.graph.graph import Graph
from tensorplay.graph.node import Node
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes
from tensorplay.graph.source import module_source, user_source
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import builders
from tensorplay.registry.apply import apply_op, as_tensor, holds_tensors
from tensorplay.registry.misuse import advise_keywords, check_arguments
from tensorplay.registry.op import (
    BUILT_IN,
    Draw,
    GradientRule,
    Kind,
    NoGradient,
    Op,
    Promotion,
    Sample,
)
from tensorplay.registry.plugins import current_provider, load_plugins
from tensorplay.registry.promotion import keep_types, promoted
from tensorplay.registry.table import (
    LIBRARY,
    add_op,
    checked_callable,
    find_op,
    op_of,
    set_gradient,
)

Builder: TypeAlias = Callable[..., Tensor]


def declare_op(
    name: str,
    *,
    compute: Callable[..., Any] | None = None,
    infer: Callable[..., Any] | None = None,
    elementwise: bool = False,
    expand: Callable[..., Any] | None = None,
    ordered: bool = False,
    samples: Callable[[Draw], Iterable[Sample]] | None = None,
    kinks: str | None = None,
) -> Callable[..., Any]:
    """Declare an op, and return the function `(*inputs, name=None, **attrs)` that builds it.

    Parameters
    ----------
    name
        In snake case, and not yet taken.
    compute
        `compute(*arrays, **attrs)` in NumPy. It must be pure, and its inputs are read-only.
        Without `expand` it runs on the host, on every device.
    infer
        `infer(*specs, **attrs)` gives a `TensorSpec`, or a tuple of them. It is called when the
        node is built, where a dimension may be None or a name, and again with the sizes of a run.
        By default the output has the inputs' broadcast shape and promoted type, or the spec of
        what `expand` builds.
    elementwise
        The promise that each output element depends only on the input elements at its position.
    expand
        `expand(*tensors, **attrs)` builds the same from other ops. The op then runs as generated
        kernels, and has the gradient of its expansion until it is given a rule.
    ordered
        Nodes of the op are never merged, and run in the order in which they were built.
    samples
        `samples(draw)` lists calls on which the op is smooth, each as `sample(*inputs, **attrs)`,
        for its formulas and its checks. `draw(*shape, low=-3, high=3)` gives a random array.
        By default every input is a small array of numbers between 0.2 and 0.8.
    kinks
        In words, what the gradient is where there is no derivative.
    """
    load_plugins()
    if not isinstance(kinks, str | None):
        raise ArgumentTypeError(f"kinks must be text, not {kinks!r}")
    if compute is None and expand is None:
        raise ArgumentTypeError(f"the op {name!r} needs compute=, expand=, or both")
    functions = {"compute": compute, "infer": infer, "expand": expand, "samples": samples}
    for what, function in functions.items():
        if function is not None:
            checked_callable(function, what)
    kind = Kind.ELEMENTWISE if elementwise else Kind.OPAQUE
    return built_in(
        name,
        kind,
        compute=compute,
        infer=infer,
        expand=expand,
        ordered=ordered,
        on_host=True,
        provider=current_provider(),
        samples=samples,
        kinks=kinks,
    )


def built_in(
    name: str,
    kind: Kind,
    *,
    compute: Callable[..., Any] | None = None,
    infer: Callable[..., Any] | None = None,
    expand: Callable[..., Any] | None = None,
    gradient: GradientRule | NoGradient | None = None,
    samples: Callable[[Draw], Iterable[Sample]] | None = None,
    promote: Promotion = keep_types,
    size_attrs: tuple[str, ...] = (),
    ordered: bool = False,
    on_host: bool = False,
    doc: str | None = None,
    provider: str = BUILT_IN,
    kinks: str | None = None,
) -> Builder:
    """Declare an op with all that the library's own have. See `Op` for the fields."""
    op = Op(
        name=name,
        kind=kind,
        infer=infer or (partial(_infer_from_expansion, expand) if expand else broadcast_spec),
        compute=compute,
        expand=expand,
        promote=promote,
        size_attrs=size_attrs,
        ordered=ordered,
        primitive=expand is None and not on_host,
        samples=samples,
        source=module_source() if provider == BUILT_IN else user_source(),
        kinks=kinks,
        provider=provider,
    )
    add_op(op)
    if gradient is not None:
        set_gradient(name, gradient, LIBRARY)
    builder = builders.BY_NAME[name] = _builder(op, doc)
    return builder


def get_op(name: str) -> Callable[..., Any]:
    """The function `(*inputs, name=None, **attrs)` that builds a plugin's op, or a declared one."""
    op = find_op(name)
    if op.provider == BUILT_IN:
        raise ArgumentError(f"{name!r} is built in; use the array function that builds it")
    return builders.BY_NAME[name]


def _builder(op: Op, doc: str | None) -> Builder:
    # Arguments that do not fit mostly make the type rule fail, and are looked at only then. These
    # ops would not fail before a run, so each new form of a call of theirs is checked at once.
    fails_late = op.expand is None and (op.provider != BUILT_IN or op.infer is broadcast_spec)
    check_once = lru_cache(maxsize=64)(partial(check_arguments, op)) if fails_late else None

    def build(*operands: Any, name: str | None = None, **attrs: Any) -> Any:
        if check_once is not None:
            check_once(len(operands), tuple(attrs))
        try:
            return apply_op(op, operands, attrs, name)
        except TensorPlayError as error:
            check_arguments(op, len(operands), attrs)
            advise_keywords(error, op, (i for i, x in enumerate(operands) if _is_plain(x)))
            raise

    build.__name__ = build.__qualname__ = op.name
    build.__module__ = builders.__name__
    build.__doc__ = doc or f"Build a {op.name!r} node."
    return builds_nodes(build)


def _is_plain(operand: object) -> bool:
    """Whether an operand looks like an attribute: neither an array nor made of tensors."""
    return not (isinstance(operand, np.ndarray) or holds_tensors(operand))


def broadcast_spec(*specs: TensorSpec, **_: Any) -> TensorSpec:
    """The default type rule: the broadcast shape and the promoted type."""
    shape = broadcast_shapes(*(spec.shape for spec in specs))
    return TensorSpec(shape, promoted([spec.dtype for spec in specs]))


def expand_node(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of a composite's expansion on `inputs`, built in the current graph."""
    expand = op_of(node).expand
    if expand is None:
        return call(node.subgraphs[0], [], dict(zip(node.inputs, inputs, strict=True)))
    return _as_list(_expand(expand, inputs, node.attrs))


def _expand(expand: Callable[..., Any], inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Any:
    with changed_scope(is_expansion=True, trips=()):
        return expand(*inputs, **attrs)


def _as_list(result: Any) -> list[Tensor]:
    return [as_tensor(item) for item in (result if isinstance(result, tuple | list) else [result])]


def _infer_from_expansion(expand: Callable[..., Any], /, *specs: TensorSpec, **attrs: Any) -> Any:
    returned = []

    def body(*parameters: Tensor) -> list[Tensor]:
        returned.append(_expand(expand, parameters, attrs))
        return _as_list(returned[0])

    with changed_scope(graph=Graph()):
        results = tuple(result.spec for result in trace(body, specs).results)
    return results if isinstance(returned[0], tuple | list) else results[0]
