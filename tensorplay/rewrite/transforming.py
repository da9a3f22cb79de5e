"""`tp.rewrite.transform`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.nesting import unflatten
from tensorplay.graph.node import PARAMETER, Node, Subgraph, describe
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import Substitution
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.table import checked_callable
from tensorplay.registry.views import is_loop, loop_view
from tensorplay.rewrite.arguments import all_or_nothing, matching, nested_tensors, require_usable
from tensorplay.rewrite.sharing import SharingCopier

Outputs = TypeVar("Outputs")
Rule: TypeAlias = Callable[[Node, list[Tensor]], Tensor | Sequence[Tensor] | None]

_COUNTER = TensorSpec((), INT64)


@builds_nodes
def transform(outputs: Outputs, fn: Rule) -> Outputs:
    """The outputs, with each node behind them rebuilt as a function chooses.

    Parameters
    ----------
    outputs
        A tensor, or several nested in lists, tuples and dicts.
    fn
        `fn(node, inputs)` is called on each node in order, with a list of its rebuilt inputs. It
        returns the new output or a list of them, of the old shapes and types, or None to keep the
        op. If it keeps a node with bodies, it is then called on the nodes in those, except their
        parameters. What it builds has the node's device, and is under `no_grad` if the node is.

    Returns
    -------
    Tensors
        Nested as `outputs` is. What nothing has changed is shared, and so are random streams.

    Examples
    --------
    >>> x = tp.placeholder("float32", (3,))
    >>> y = tp.rewrite.transform(
    ...     tp.exp(tp.nn.relu(x)),
    ...     lambda node, inputs: tp.nn.gelu(*inputs) if node.op == "relu" else None,
    ... )
    """
    leaves, structure = nested_tensors(outputs, "the outputs")
    require_usable(leaves)
    edit = _Transformer(rule=checked_callable(fn, "what transforms the nodes"))
    with all_or_nothing():
        for node in edit.dependencies.ancestors(leaves):
            inputs = edit.inputs_for(node)
            results = edit.chosen(node, inputs) or edit.shared_or_copied(node, inputs)
            edit.stand_ins.update(zip(node.outputs, results, strict=True))
    return unflatten(structure, map(edit.stand_in, leaves))


@dataclass(eq=False, kw_only=True)
class _Transformer(SharingCopier):
    rule: Rule

    def chosen(self, node: Node, inputs: list[Tensor]) -> list[Tensor] | None:
        """What the rule puts in the place of the node's outputs, if anything."""
        if node.op == PARAMETER:
            return None
        scope = current_scope.get()
        forward = self.forward_of(node) or scope.gradient_of
        with (
            changed_scope(device=node.device or scope.device, gradient_of=forward),
            setting(grad_enabled, not node.no_grad),
        ):
            returned = self.rule(node, list(inputs))
            if returned is None:
                return None
            pairs = zip(_one_for_each_output(returned, node), node.outputs, strict=True)
            return [self.adopt(matching(new, old), old) for new, old in pairs]

    def in_body(self, node: Node, known: Substitution) -> Sequence[Tensor]:
        return self.chosen(node, [known[x] for x in node.inputs]) or super().in_body(node, known)

    def body_nodes(self, owner: Node, body: Subgraph, known: Substitution) -> None:
        # A loop's first carry counts its trips. With it, what the rule draws is fresh in each.
        carries = loop_view(owner).carries[:1] if is_loop(owner) else []
        counters = [known[c.parameter] for c in carries if c.parameter.spec == _COUNTER]
        with changed_scope(trips=(*current_scope.get().trips, *counters)):
            super().body_nodes(owner, body, known)


def _one_for_each_output(returned: object, node: Node) -> Sequence[Tensor]:
    listed = returned if isinstance(returned, list | tuple) else [returned]
    results = [each for each in listed if isinstance(each, Tensor)]
    if len(results) < len(listed):
        raise ArgumentTypeError(
            f"the function returned {returned!r} for {describe(node)}; return a tensor, a list of "
            "them, or None to keep the op"
        )
    if len(results) != len(node.outputs):
        raise ArgumentError(
            f"the function returned {len(results)} tensors for {describe(node)}, which has "
            f"{len(node.outputs)} outputs"
        )
    require_usable(results)
    return results
