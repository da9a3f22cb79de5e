"""Declaring ops: a user's, and the library's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from inspect import Parameter, Signature
from typing import Any, TypeAlias

import numpy as np

from tensorplay.graph.aliases import ArrayLike, Nested
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentTypeError, TensorPlayError
from tensorplay.graph.graph import Graph
from tensorplay.graph.node import Node
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes
from tensorplay.graph.source import module_source, user_module, user_source
from tensorplay.graph.subgraphs import Rebuild, call, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import builders
from tensorplay.registry.apply import apply_op, as_tensor, holds_tensors
from tensorplay.registry.attributes import fill_dynamic_sizes, split_inputs
from tensorplay.registry.descriptions import Types, docstring_of, typed_signature
from tensorplay.registry.functions import defaults_of, shielded, signature_of, stated_signature
from tensorplay.registry.misuse import (
    IGNORE_UFUNC_OPTIONS,
    advise_keywords,
    check_arguments,
    without_ufunc_options,
)
from tensorplay.registry.op import (
    BUILT_IN,
    Default,
    Draw,
    GradientRule,
    Kind,
    NoGradient,
    Op,
    Promotion,
    Sample,
)
from tensorplay.registry.parameters import Attribute, declared_signature
from tensorplay.registry.plugins import current_provider, is_plugin, load_plugins
from tensorplay.registry.promotion import keep_storage, keep_types, promoted
from tensorplay.registry.table import (
    add_built_in,
    add_declared,
    checked_callable,
    newest,
    op_of,
    set_gradient,
)

Builder: TypeAlias = Callable[..., Tensor]

_NAME = Parameter("name", Parameter.KEYWORD_ONLY, default=None)
# The kinds of op that do no arithmetic, and so by default take 16-bit floats as they are.
_STORING = (Kind.SOURCE, Kind.MOVEMENT, Kind.INDEXING, Kind.STRUCTURED, Kind.CALL, Kind.EFFECT)


def declare_op(
    name: str,
    *,
    compute: Callable[..., object] | None = None,
    infer: Callable[..., TensorSpec | Sequence[TensorSpec]] | None = None,
    elementwise: bool = False,
    expand: Callable[..., ArrayLike] | None = None,
    ordered: bool = False,
    samples: Callable[[Draw], Iterable[Sample]] | None = None,
    kinks: str | None = None,
) -> Callable[..., Nested]:
    """Declare an op, and return the function `(*inputs, name=None, **attrs)` that builds it.

    Parameters
    ----------
    name
        In snake case, and not yet taken. Declaring it again from the same module, as when a
        notebook cell is rerun, gives a new op with no rule or kernel. Existing nodes keep theirs.
    compute
        `compute(*arrays, **attrs)` in NumPy. It must be pure, and its inputs are read-only.
        Without `expand` or a kernel it runs on the host, on every device. The defaults of its
        parameters, and of those of `infer` and `expand`, are among a node's attributes.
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

    Returns
    -------
    callable
        The builder. It gives a tensor, or a tuple of them if `infer` gives a tuple.

    Examples
    --------
    >>> softsign = tp.registry.declare_op("my_softsign", expand=lambda x: x / (1 + abs(x)))
    >>> x = tp.constant(1.0)
    >>> tp.Session().run([softsign(x), *tp.gradients(softsign(x), [x])])
    [array(0.5), array(0.25)]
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
    meanings = [function for function in (expand, compute) if function is not None]
    defaults = defaults_of(meanings, infer)
    required = tuple(signature_of(f) for f in (meanings[0], infer) if f is not None)
    compute = compute and shielded(compute, defaults)
    expand = expand and shielded(expand, defaults)
    infer = infer and shielded(infer, defaults)
    op = Op(
        name=name,
        kind=Kind.ELEMENTWISE if elementwise else Kind.OPAQUE,
        infer=infer or _default_type_rule(expand),
        signature=stated_signature(meanings[0]),
        required_signatures=required,
        defaults=defaults,
        source=user_source(),
        compute=compute,
        expand=expand,
        promote=keep_types,
        ordered=ordered,
        primitive=False,
        samples=samples,
        kinks=kinks,
        provider=current_provider(),
        module=user_module(),
        from_plugin=is_plugin(),
    )
    return _builder(add_declared(op), _with_name(op.signature), None)


def built_in(
    name: str,
    kind: Kind,
    *,
    operands: str = "x",
    attrs: Mapping[str, Attribute] | None = None,
    compute: Callable[..., Any] | None = None,
    infer: Callable[..., Any] | None = None,
    expand: Callable[..., Any] | None = None,
    gradient: GradientRule | NoGradient | None = None,
    samples: Callable[[Draw], Iterable[Sample]] | None = None,
    promote: Promotion | None = None,
    ordered: bool = False,
    on_host: bool = False,
    doc: str | None = None,
    types: Types | None = None,
    kinks: str | None = None,
) -> Builder:
    """Declare one of the library's own ops. See `Op` for the fields.

    `operands` names them, as in "x *indices". Unless `name` is reserved, the op's nodes have
    "tensorplay.name" as their op, and the compiler's tables know it by that. An op that is a
    public function as it stands gives `types`, and its docstring is then written out from `doc`.
    An op with no expansion is a primitive, unless it is `on_host`: then its `compute` runs wherever
    the compiler's library has no kernel for it.
    """
    attrs = attrs or {}
    signature = declared_signature(operands, attrs)
    op = Op(
        name=name,
        kind=kind,
        infer=infer or _default_type_rule(expand),
        signature=signature,
        required_signatures=(signature,),
        defaults={
            k: Default(a.default) for k, a in attrs.items() if a.default is not Parameter.empty
        },
        source=module_source(),
        compute=compute,
        expand=expand,
        promote=promote or (keep_storage if kind in _STORING else keep_types),
        ordered=ordered,
        primitive=expand is None and not on_host,
        samples=samples,
        kinks=kinks,
        attributes=attrs,
    )
    op = add_built_in(op)
    if gradient is not None:
        set_gradient(op.name, gradient)
    if doc is None or types is None:
        return _builder(op, _with_name(signature), doc)
    typed = typed_signature(tuple(signature.parameters))
    return _builder(op, typed, docstring_of(op, doc, types, gradient))


def _default_type_rule(expand: Callable[..., Any] | None) -> Callable[..., Any]:
    return partial(_infer_from_expansion, expand) if expand else broadcast_spec


def _builder(op: Op, signature: Signature, doc: str | None) -> Builder:
    # Each new form of a call is checked at once. A user's expansion is left to refuse by itself.
    checks_first = op.provider == BUILT_IN or op.expand is None
    check_once = lru_cache(maxsize=64)(partial(check_arguments, op))

    def build(*operands: Any, name: str | None = None, **attrs: Any) -> Any:
        if op.name in IGNORE_UFUNC_OPTIONS:
            operands, attrs = without_ufunc_options(op, operands, attrs)
        keywords = _keywords(op, len(operands), attrs) if op.defaults else tuple(attrs)
        if checks_first:
            check_once(len(operands), keywords)
        try:
            return apply_op(newest(op), operands, attrs, name)
        except TensorPlayError as error:
            check_once(len(operands), keywords)
            advise_keywords(error, op, (i for i, x in enumerate(operands) if _is_plain(x)))
            raise

    build.__name__, build.__qualname__ = op.bare_name, _pickled_name(op)
    build.__module__ = builders.__name__
    build.__doc__ = doc or f"Build a {op.bare_name!r} node."
    vars(build).update(__signature__=signature, _op=op)
    builder = builders.BUILDERS[op.declaration] = builds_nodes(build)
    return builder


def _keywords(op: Op, count: int, attrs: Mapping[str, object]) -> tuple[str, ...]:
    """Those that do more than repeat a default, as a rule's `op(grad, **node.attrs)` does."""
    optional = op.defaults_for(count)
    return tuple(k for k, v in attrs.items() if not (k in optional and op.defaults[k].matches(v)))


def _pickled_name(op: Op) -> str:
    """With the provider if others may have the bare name. Pickle would split it at a dot."""
    may_be_shared = op.from_plugin or op.name != op.bare_name
    return f"{op.provider}.{op.bare_name}".replace(".", ":") if may_be_shared else op.name


def _with_name(signature: Signature) -> Signature:
    """A builder's signature. Annotations are left out, since it takes tensors and not arrays."""
    own = [
        p if p.annotation is p.empty else p.replace(annotation=p.empty)
        for p in signature.parameters.values()
        if p.name != _NAME.name
    ]
    return Signature(sorted([*own, _NAME], key=lambda p: p.kind))


def _is_plain(operand: object) -> bool:
    """Whether an operand looks like an attribute: neither an array nor made of tensors."""
    return not (isinstance(operand, np.ndarray) or holds_tensors(operand))


def broadcast_spec(*specs: TensorSpec, **_: Any) -> TensorSpec:
    """The default type rule: the broadcast shape and the promoted type."""
    shape = broadcast_shapes(*(spec.shape for spec in specs))
    return TensorSpec(shape, promoted([spec.dtype for spec in specs]))


def expand_node(node: Node, inputs: Sequence[Tensor], rebuild: Rebuild = copy_node) -> list[Tensor]:
    """The outputs of a composite's expansion on `inputs`, built in the current graph.

    If the expansion is the node's own body, its nodes go through `rebuild`.
    """
    expand = op_of(node).expand
    if expand is None:
        return call(node.subgraphs[0], [], dict(zip(node.inputs, inputs, strict=True)), rebuild)
    count = len(split_inputs(node)[0])
    return _as_list(_expand(expand, inputs[:count], fill_dynamic_sizes(node, inputs[count:])))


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
