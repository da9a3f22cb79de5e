"""Copying a node with all that belongs to it, which every edit does in the same way.

`graph.subgraphs.copy_node` makes private copies, which need only compute the same. These are the
user's: they keep names and devices, and what the original refers to, they refer to the copy of.
"""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field

from tensorplay.arrays.layer_state import StatisticUpdate, are_calls_of
from tensorplay.arrays.variables import require_top_level
from tensorplay.autograd.custom import in_current_scope, traced_once
from tensorplay.graph.building import current_graph
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.graph import append_node, default_graph, root_of
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node, Subgraph, detached_node
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import Substitution, call, captures_of, explicit_inputs, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.backwards import owner_of
from tensorplay.registry.ops.calls import gradient_specs
from tensorplay.registry.views import Scan
from tensorplay.rewrite.arguments import with_known_sizes
from tensorplay.rewrite.dependencies import Dependencies
from tensorplay.rewrite.numbering import Renumbering
from tensorplay.rewrite.shapes import Parts, inferred_again, may_change_shapes, parameter_specs

# For the ops that write a variable, which input that is.
_WRITTEN = {ops.ASSIGN: 0, ops.ADD_TO_GRAD: 0, ops.ZERO_GRAD: 0, ops.MOVING_AVERAGE: 1}


@dataclass(eq=False)
class Copier:
    """The state of one edit. Its subclasses choose what is copied, and what happens in bodies."""

    # What takes the place of each tensor outside the bodies that are copied. By default, itself.
    stand_ins: MutableMapping[Tensor, Tensor] = field(default_factory=dict)
    renumbering: Renumbering = field(default_factory=Renumbering)
    # Whether some stand-in tells other sizes than its original, so that shapes are inferred again.
    infers_shapes: bool = False
    copies: dict[Node, Node] = field(default_factory=dict)
    dependencies: Dependencies = field(default_factory=Dependencies)

    def stand_in(self, x: Tensor) -> Tensor:
        """What takes the place of x."""
        return self.stand_ins.get(x, x)

    def is_kept(self, x: Tensor) -> bool:
        """Whether x is sure to be its own stand-in. One that the edit has yet to reach is not."""
        return self.stand_ins.get(x) is x

    def inputs_for(self, node: Node) -> list[Tensor]:
        """The stand-ins of the node's inputs."""
        return [self.stand_ins.get(x, x) for x in node.inputs]

    def adopt(self, new: Tensor, old: Tensor) -> Tensor:
        """A user's tensor, made ready for the readers of `old`."""
        new = with_known_sizes(new, old)
        self.infers_shapes |= may_change_shapes(new, old)
        return new

    def copy(self, node: Node, inputs: list[Tensor], name: str | None = None) -> Sequence[Tensor]:
        """The outputs of a node like `node` on `inputs`, in the current graph."""
        return self.copy_with(node, inputs, self.bodies_for(node, inputs), name)

    def copy_with(
        self, node: Node, inputs: list[Tensor], bodies: Sequence[Subgraph], name: str | None = None
    ) -> Sequence[Tensor]:
        """`copy`, with bodies that have been copied already."""
        if node.op in _WRITTEN and lacks_variable(node, inputs):
            return self.without_variable(node, inputs)
        explicit = inputs[: len(explicit_inputs(node))] if bodies else inputs
        parts = Parts(explicit, node.attrs, [y.spec for y in node.outputs])
        if self.infers_shapes and node.inputs:
            parts = inferred_again(node, explicit, bodies)
        if node.op == ops.CUSTOM_GRADIENT:
            parts = self._with_own_gradient(node, parts)
        parts = self.renumbering.applied(node, parts)
        made = self.append(node, parts, bodies, name)
        if node.op == ops.STREAM_KEY:
            return [self.renumbering.in_trips(made, self.stand_in)]
        return made.outputs

    def append(
        self, node: Node, parts: Parts, bodies: Sequence[Subgraph] = (), name: str | None = None
    ) -> Node:
        """Add the copy of a node."""
        if node.op in _WRITTEN and node.op != ops.MOVING_AVERAGE:
            require_top_level()
        graph = default_graph() if node.op in (PLACEHOLDER, VARIABLE) else current_graph()
        scope = current_scope.get()
        forward = self.forward_of(node) or scope.gradient_of
        with changed_scope(device=node.device or scope.device, gradient_of=forward):
            made = self.copies[node] = append_node(
                graph,
                node.op,
                [*parts.inputs, *captures_of(bodies)],
                parts.specs,
                parts.attrs,
                subgraphs=bodies,
                name=name or node.name,
                outputs=[self._blank(y, parts.inputs) for y in node.outputs],
                model=node,
            )
        return made

    def forward_of(self, node: Node) -> Node | None:
        """The node that a copy of `node` belongs to the gradient of."""
        forward = node.gradient_of and self.copies.get(node.gradient_of, node.gradient_of)
        if forward is None or root_of(forward.graph) is default_graph():
            return forward
        return detached(forward)  # A reference would keep all of the other graph alive.

    def without_variable(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        """The outputs of a node that writes a variable, when a mere value has taken its place."""
        variable = node.inputs[_WRITTEN[node.op]]
        if node.op == ops.MOVING_AVERAGE:
            return inputs[:1]
        raise ArgumentError(
            f"{variable.name!r} is assigned by {node.name!r} (built at {node.source}), so only a "
            "variable can take its place; leave the assignment out with tp.rewrite.extract"
        )

    def bodies_for(self, node: Node, inputs: list[Tensor]) -> list[Subgraph]:
        """The bodies of a copy of `node` on `inputs`."""
        return [self._body(node, body, inputs) for body in node.subgraphs]

    def in_body(self, node: Node, known: Substitution) -> Sequence[Tensor]:
        """What takes the place of the outputs of a body's node, given that of those before it."""
        if node.op == PARAMETER:
            return [known[node.outputs[0]]]
        return self.copy(node, [known[x] for x in node.inputs])

    def body_nodes(self, owner: Node, body: Subgraph, known: Substitution) -> None:
        """Copy a body's nodes into the current graph, and add their outputs to `known`."""
        for node in body.nodes:
            known.update(zip(node.outputs, self.in_body(node, known), strict=True))

    def gradient_inputs(self, node: Node) -> Iterable[Tensor]:
        """The tensors that the custom gradient of `node` may close over."""
        return self.dependencies.hidden_inputs(node)

    def _body(self, owner: Node, body: Subgraph, inputs: list[Tensor]) -> Subgraph:
        known = dict(zip(owner.inputs, inputs, strict=True))
        specs = [x.spec for x in body.parameters]
        if self.infers_shapes:
            specs = parameter_specs(owner, inputs)
        parameters: Substitution = {}

        def build() -> list[Tensor]:
            for x, spec in zip(body.parameters, specs, strict=True):
                (parameters[x],) = self.append(x.node, Parts([], {}, [spec])).outputs
            known.update(parameters)
            self.body_nodes(owner, body, known)
            # A scan's history is of the carries as they came in, whatever their readers now get.
            history = [stack.row for stack in Scan(owner).history] if owner.op == ops.SCAN else []
            own = body.results[: len(body.results) - len(history)]
            return [*(known[y] for y in own), *(parameters[x] for x in history)]

        traced = trace(build, [])
        return dataclasses.replace(traced, parameters=tuple(parameters.values()))

    def _blank(self, old: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """An instance of the class of `old`, such as a variable or an optimiser's step."""
        if not isinstance(old, StatisticUpdate):
            return object.__new__(type(old))
        calls = frozenset(self.stand_in(each.outputs[0]).node for each in old.calls)
        if not are_calls_of(inputs[0], calls):  # The edit has replaced the layer's own nodes.
            return object.__new__(Tensor)
        update = object.__new__(StatisticUpdate)
        update.calls = calls
        return update

    def _with_own_gradient(self, node: Node, parts: Parts) -> Parts:
        """The parts of a custom_gradient node, with a gradient that reads the stand-ins."""
        read = [*self.gradient_inputs(node), *self.renumbering.trips]
        is_changed = self.infers_shapes or self.renumbering.offsets
        if not is_changed and all(map(self.is_kept, read)):
            return parts
        # A tensor in a body must be an input, so that it follows the node when the body is copied.
        saved = [x for x in read if self.stand_in(x).graph.parent]
        inputs = [*parts.inputs, *map(self.stand_in, saved)]
        specs = [*(x.spec for x in inputs), *gradient_specs(parts.specs)]
        backward = _copied_gradient(self, node, saved, specs)
        return Parts(inputs, {**parts.attrs, "backward": backward}, parts.specs)


def lacks_variable(node: Node, inputs: Sequence[Tensor]) -> bool:
    """Whether the node writes a variable, and `inputs` have something else in its place."""
    position = _WRITTEN.get(node.op)
    if position is None:
        return False
    return node.inputs[position].node.op == VARIABLE and inputs[position].node.op != VARIABLE


def with_own_variable(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    """`inputs`, but with the variable that the node writes unless they have another variable."""
    kept = _WRITTEN[node.op] if lacks_variable(node, inputs) else None
    return [node.inputs[i] if i == kept else x for i, x in enumerate(inputs)]


def detached(node: Node) -> Node:
    """The node's op, name and line, without its edges."""
    return detached_node(
        node.op,
        node.name,
        node.source,
        default_graph(),
        gradient_of=None,
        no_grad=False,
        aggregates=False,
    )


@dataclass(eq=False)
class _GradientCopier(Copier):
    """Copies the body of a custom gradient, which may hold custom gradients in turn."""

    # Those of the outermost custom gradient, which include what the inner ones close over.
    closed_over: Sequence[Tensor] = ()

    def gradient_inputs(self, node: Node) -> Iterable[Tensor]:
        return self.closed_over


def _copied_gradient(
    edit: Copier, node: Node, saved: Sequence[Tensor], specs: Sequence[TensorSpec]
) -> Callable[[], ops.Backward]:
    """The gradient for a copy of `node` whose inputs end with the stand-ins of `saved`.

    It is built only when asked for, since a gradient that calls its own function has no end.
    """
    original, start = node.attrs["backward"], len(node.inputs)
    end, closed_over = start + len(saved), list(edit.gradient_inputs(node))

    @traced_once
    @in_current_scope()
    def backward() -> ops.Backward:
        body, positions = original()

        def terms(*parameters: Tensor) -> list[Tensor]:
            own = dict(zip(saved, parameters[start:end], strict=True))
            stand_ins = ChainMap(own, edit.stand_ins)
            copier = _GradientCopier(
                stand_ins, edit.renumbering, edit.infers_shapes, closed_over=closed_over
            )
            outer = {x: copier.stand_in(x) for x in body.captures}
            return call(body, [*parameters[:start], *parameters[end:]], outer, copier.copy)

        with changed_scope(prefix=""):
            return ops.Backward(trace(terms, specs), positions)

    vars(backward).update(owner=owner_of(original))
    return backward
