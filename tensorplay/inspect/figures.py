"""`tp.inspect.summary`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorplay.graph.aliases import Nested
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentError, TensorPlayError
from tensorplay.graph.graph import Graph
from tensorplay.graph.nesting import flatten
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.shapes import TensorSpec, as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.text import in_units, printable, table
from tensorplay.graph.traversal import ancestors, post_order
from tensorplay.inspect.nodes import nodes_of, placed, role_of, specs_text
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP
from tensorplay.registry.views import Scan
from tensorplay.runtime.backend import Plan
from tensorplay.session import Session

_ROWS = 12
_ON_STATE = (GROUP, ops.ASSIGN, ops.ADD_TO_GRAD, ops.ZERO_GRAD)


class SampleRun(NamedTuple):
    """A run with made-up feeds, and its plan."""

    fetches: list[Tensor]
    feeds: dict[Tensor, Array]
    plan: Plan


@dataclass(frozen=True, repr=False)
class Summary:
    """A graph in figures. It prints as a report."""

    # Counts of nodes, bodies included, the commonest first. A scope is a name's first part.
    ops: dict[str, int]
    scopes: dict[str, int]
    roles: dict[str, int]
    placeholders: list[Node]
    variables: list[Node]
    # The elements of the trainable variables.
    parameters: int
    # One run of the fetches, or None if that cannot be planned.
    plan: Plan | None
    # What the plan assumes, or why there is none.
    note: str

    def as_dict(self) -> dict[str, Any]:
        """The same figures as plain data."""
        counts = {"ops": self.ops, "scopes": self.scopes, "roles": self.roles}
        found = {
            "nodes": sum(self.ops.values()),
            **counts,
            "parameters": self.parameters,
            "note": self.note,
        }
        if self.plan is None:
            return found
        alive = [
            {"node": x.node and x.node.name, "bytes": x.bytes, "role": x.role}
            for x in self.plan.alive_at_peak
        ]
        return found | {
            "flops": self.plan.flops,
            "kernels": len(self.plan.kernels),
            "host_nodes": [node.name for node in self.plan.host_nodes],
            "slow_spots": list(map(str, self.plan.slow_spots)),
            "peak_bytes": self.plan.peak_bytes,
            "alive_at_peak": alive,
        }

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def __repr__(self) -> str:
        roles = ", ".join(f"{count:,} {role}" for role, count in self.roles.items())
        stored = in_units(sum(node.attrs["value"].nbytes for node in self.variables))
        sections = [
            f"{sum(self.ops.values()):,} nodes{': ' * bool(roles)}{roles}",
            _section("Nodes by op", [(op, f"{n:,}") for op, n in self.ops.items()], most=None),
            _section("Nodes by scope", [(s or "(none)", f"{n:,}") for s, n in self.scopes.items()]),
            _section("Placeholders", [(n.name, specs_text(n)) for n in self.placeholders], ()),
            _section(
                f"Variables: {self.parameters:,} trainable parameters; {stored} in all",
                [
                    (n.name, specs_text(n), "" if n.attrs["trainable"] else "not trainable")
                    for n in self.variables
                ],
                (),
            ),
            printable(self.note),
            *([] if self.plan is None else _plan_sections(self.plan)),
            "\n".join(f"Slow: {spot}" for spot in (self.plan.slow_spots if self.plan else ())),
        ]
        return "\n\n".join(filter(None, sections))


def summary(
    graph: Graph,
    fetches: Nested = None,
    *,
    sizes: int | Mapping[str, int] | Mapping[str | None, int] = 1,
    device: str = "cpu",
) -> Summary:
    """Count a graph's nodes and parameters, and a run's FLOPs, memory and host nodes.

    Nothing is run or compiled.

    Parameters
    ----------
    graph
        The graph.
    fetches
        What the run computes, as for `session.run`; by default every tensor that no node reads.
    sizes
        What unknown dimensions are taken to be: one number, or a dict by the dimensions' names, in
        which the key None stands for all the others.
    device
        The device that the run is planned for.

    Returns
    -------
    Summary
        It prints as a report, and its `as_dict()` has the figures as plain data.

    Examples
    --------
    >>> y = tp.nn.Linear(3, 2)(tp.placeholder("float32", ("batch", 3)))
    >>> tp.inspect.summary(y.graph, sizes={"batch": 32}).parameters
    8
    """
    nodes = nodes_of(graph)
    everything = list(placed(nodes))
    variables = [node for node in nodes if node.op == VARIABLE]
    run, note = sample_run(graph, fetches, sizes, device)
    return Summary(
        ops=_counted(item.node.op for item in everything),
        scopes=_counted(_scope((*item.path, item.node.name)[0]) for item in everything),
        roles=_counted(role_of(item.node) for item in everything),
        placeholders=[node for node in nodes if node.op == PLACEHOLDER],
        variables=variables,
        parameters=sum(node.attrs["value"].size for node in variables if node.attrs["trainable"]),
        plan=None if run is None else run.plan,
        note=note,
    )


def _counted(keys: Iterable[str]) -> dict[str, int]:
    return dict(Counter(keys).most_common())


def _scope(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _checked_sizes(sizes: Any, nodes: Sequence[Node]) -> dict[Any, int]:
    given = {None: 1, **sizes} if isinstance(sizes, Mapping) else {None: sizes}
    names = {size for node in nodes if node.op == PLACEHOLDER for size in node.outputs[0].shape}
    for name, size in given.items():
        if as_integer(size, "a size") < 0 or not (
            name is None or (isinstance(name, str) and name in names)
        ):
            known = sorted(name for name in names if isinstance(name, str))
            raise ArgumentError(
                f"cannot take {name!r} as {size}; sizes are at least 0, and the named "
                f"dimensions are {known}"
            )
    return given


def sample_run(
    graph: Graph, fetches: Any, sizes: int | Mapping[Any, int], device: str
) -> tuple[SampleRun | None, str]:
    """The run that `summary` describes, and what it assumes; or None, and why there is none."""
    sizes = _checked_sizes(sizes, nodes_of(graph))
    session = Session(graph, device)
    if fetches is not None:
        tensors = [graph[key] if isinstance(key, str) else key for key in flatten(fetches)[0]]
        return _plan(session, tensors, sizes, "the fetches")
    read = {x.node for node in graph.nodes for x in node.inputs}
    ends = [y for node in graph.nodes if node not in read for y in _own_outputs(node)]
    # Two steps that assign one variable cannot share a run, but their new values can.
    values = post_order(ends, lambda y: y.node.inputs if y.node.op in _ON_STATE else ())
    problem = ""
    for tensors in (ends, [y for y in values if y.node.op not in _ON_STATE]):
        try:
            return _plan(session, tensors, sizes, "everything")
        except TensorPlayError as error:
            problem = error.args[0]
    return None, f"No run is planned: {problem}. Name the fetches, or the sizes."


def _own_outputs(node: Node) -> Sequence[Tensor]:
    """The node's outputs without a scan's history, which is there for its gradient."""
    history = {stack.output for stack in Scan(node).history} if node.op == ops.SCAN else set()
    return [y for y in node.outputs if y not in history]


def _plan(
    session: Session, fetches: list[Any], sizes: dict[Any, int], what: str
) -> tuple[SampleRun, str]:
    behind = ancestors(x for x in fetches if isinstance(x, Tensor))
    feeds = {}
    assumed: dict[str | None, int] = {}
    for x in (node.outputs[0] for node in behind if node.op == PLACEHOLDER):
        unknown = {
            size: sizes.get(size, sizes[None]) for size in x.shape if not isinstance(size, int)
        }
        shape = TensorSpec([unknown.get(size, size) for size in x.shape], x.dtype).shape
        feeds[x] = np.broadcast_to(x.dtype.type(sizes[None] if x.dtype == "int64" else 1), shape)  # type: ignore[arg-type]
        assumed |= unknown
    taken = ", ".join(f"{name or 'None'} = {size}" for name, size in assumed.items())
    note = f"One run of {what} on {session.device}{', with ' * bool(taken)}{taken}"
    return SampleRun(fetches, feeds, session.plan(fetches, feeds)), note


def _plan_sections(plan: Plan) -> list[str]:
    figures = [
        ("FLOPs", f"{plan.flops:,}"),
        ("kernels", f"{len(plan.kernels):,}"),
        ("host nodes", f"{len(plan.host_nodes):,}"),
        ("peak memory", in_units(plan.peak_bytes)),
    ]
    alive = [
        (each.node.name if each.node else "(scratch)", in_units(each.bytes), each.role)
        for each in plan.alive_at_peak
    ]
    return [
        table(figures, (1,), "  "),
        _section("Alive at the peak", alive),
        _section("Host nodes", [(n.name, n.op, str(n.source)) for n in plan.host_nodes], ()),
    ]


def _section(
    title: str,
    rows: Sequence[Sequence[str]],
    numeric: tuple[int, ...] = (1,),
    most: int | None = _ROWS,
) -> str:
    rest = len(rows) - len(rows[:most])
    return (
        f"{title}\n{table(rows[:most], numeric, '  ')}" + f"\n  and {rest:,} more" * bool(rest)
        if rows
        else ""
    )
