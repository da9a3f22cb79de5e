"""Choosing what computes each node that is not a primitive, once its device and sizes are known.

A plugin's kernel comes first, and then the library's. With neither, a node is its expansion if it
has one, and else a call of NumPy on the host.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand
from tensorplay.compiler.frontend.program import Program, at_node, user_node
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.frontend.summation import Collisions, Summation, counts_of
from tensorplay.compiler.frontend.symbols import Symbols, squeezed
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.blocks import PlaceSort, ScatterMethod
from tensorplay.compiler.traits import COMBINING_SCATTERS
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import TensorPlayError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec
from tensorplay.registry.kernels import PluginKernel, kernel_devices, kernel_for
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.ops.indexing import LONGEST_PLAIN_SUM
from tensorplay.registry.table import op_of

_UNSORTED = {"distinct": Collisions.NONE, "owners": Collisions.ANYWHERE}


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a program's nodes run, and with which kernels at the sizes of one run."""

    # The device of a top-level node of the user's, and what kind of processor a device is.
    device_of: Callable[[Node], str]
    target_of: Callable[[str], Target]
    plugin_nodes: Mapping[Node, PluginKernel]
    # Which of the library's algorithms computes a node.
    algorithms: Mapping[Node, str]
    # The constants of those algorithms that have any.
    tables: Mapping[Node, Array]
    # How each scatter on a GPU is applied, and what kind of GPU that is.
    scatters: Mapping[Node, tuple[str, Target]]

    @property
    def nodes_with_kernels(self) -> set[Node]:
        """The nodes that a plugin, the library or a GPU's scatters have accepted."""
        return {*self.plugin_nodes, *self.algorithms, *self.scatters}

    def key(self, program: Program) -> tuple[tuple[int, str], ...]:
        """The choices as plain data. Runs of one pattern of sizes and one key share a plan."""
        choices = {**self.algorithms, **dict.fromkeys(self.plugin_nodes, "plugin")}
        choices |= {node: choice for node, (choice, _) in self.scatters.items()}
        return tuple((program.numbers[node], choice) for node, choice in choices.items())


def place(
    program: Program,
    sizes: Sizes,
    device_of: Callable[[Node], str],
    target_of: Callable[[str], Target],
) -> Placement:
    """Ask the plugins and the library about each node that they may have kernels for."""
    plugin_nodes: dict[Node, PluginKernel] = {}
    algorithms: dict[Node, str] = {}
    tables: dict[Node, Array] = {}
    # Nodes of one op and one input are computed once, with all that any of them needs.
    needed: dict[Hashable, set[int]] = defaultdict(set)
    for _, node in program.calls:
        needed[node.op, node.inputs].update(y.position for y in node.outputs if y in program.live)
    for outermost, node in program.calls:
        row = None if node.op in COMBINING_SCATTERS else library_op(node)
        if row is None and not kernel_devices(op_of(node)):
            continue
        device = device_of(user_node(outermost))
        specs = tuple(TensorSpec(sizes.shape(x), x.dtype) for x in value_inputs(node))
        if row is not None:
            is_empty = any(0 in sizes.shape(y) for y in node.outputs)
            if is_empty and node in program.fallbacks:  # Its other outputs need not be empty.
                continue
            attrs = sizes.attrs(node)
            name = "empty" if is_empty else row.choose(specs, target_of(device), **attrs)
            name = name and _cheapest(row, name, needed[node.op, node.inputs])
            algorithms |= {node: name} if name else {}
            if name and row.table and not is_empty:
                tables[node] = row.table(*specs, *_numbers(name), target=target_of(device), **attrs)
            continue
        try:
            kernel = kernel_for(op_of(node), device.partition(":")[0], specs, sizes.attrs(node))
        except TensorPlayError as error:
            at_node(error, node)
            raise
        plugin_nodes |= {node: kernel} if kernel else {}
    scatters = {}
    for outermost, node in program.scatters:
        target = target_of(device_of(user_node(outermost)))
        if not (target.has_vectors or node in plugin_nodes or _keeps_its_loop(node, program)):
            scatters[node] = _for_scatter(node, sizes, target), target
    return Placement(device_of, target_of, plugin_nodes, algorithms, tables, scatters)


def _keeps_its_loop(scatter: Node, program: Program) -> bool:
    """Whether it combines numbers for which a kernel has no single op."""
    is_unusual = scatter.outputs[0].dtype.kind == "c" or scatter in program.without_float64
    return scatter.op in COMBINING_SCATTERS and is_unusual


def _for_scatter(scatter: Node, sizes: Sizes, target: Target) -> str:
    rows, width, updates, colliding = counts_of(scatter, sizes.shape)
    if colliding == 1:
        return "distinct"
    if updates <= LONGEST_PLAIN_SUM or not rows * width:
        return "owners"
    from tensorplay.compiler.codegen.library.sorting import key_bytes, radix_parts

    return f"sorted {key_bytes(rows, updates)} {radix_parts(1, updates, target)}"


def scatter_method(placement: Placement, symbols: Symbols, scatter: Node) -> ScatterMethod | None:
    """How a GPU applies a scatter's updates, if the node is one of those."""
    if scatter not in placement.scatters:
        return None
    choice, target = placement.scatters[scatter]
    if choice in _UNSORTED:
        return ScatterMethod(_UNSORTED[choice])
    from tensorplay.compiler.codegen.library.sorting import ordering

    (x, updates, *indices), (size, parts) = scatter.inputs, _numbers(choice)
    positions = squeezed(symbols.shape(updates)[: updates.ndim - x.ndim + len(indices)])
    keys = Operand(positions, np.dtype(f"u{size}"))
    sort = PlaceSort(ordering(keys, len(positions), parts, target), keys.dtype)
    is_plain = symbols.summations.get(scatter, Summation.PLAIN) is Summation.PLAIN
    return ScatterMethod(Collisions.ADJACENT if is_plain else Collisions.ADJACENT_AND_MANY, sort)


def _cheapest(row: LibraryOp, algorithm: str, outputs: set[int]) -> str:
    name, *numbers = algorithm.split()
    cheaper = row.for_one_output.get(min(outputs), {}) if len(outputs) == 1 else {}
    return " ".join([cheaper.get(name, name), *numbers])


def _numbers(algorithm: str) -> list[int]:
    return [int(word) for word in algorithm.split()[1:]]


def library_op(node: Node) -> LibraryOp | None:
    """The library's row for a node's op, if it has one."""
    # The table loads its code generators, which a cached plan of primitives alone never needs.
    from tensorplay.compiler.codegen.library.table import LIBRARY

    return LIBRARY.get(node.op)


def library_call(
    placement: Placement, symbols: Symbols, node: Node, device: str
) -> LibraryCall | None:
    """The library's kernels for a node, if `place` chose any."""
    algorithm, row = placement.algorithms.get(node), library_op(node)
    if algorithm is None or row is None:
        return None
    if algorithm == "empty":
        return LibraryCall(())
    operands = tuple(Operand(symbols.shape(x), x.dtype) for x in value_inputs(node))
    build, target = row.algorithms[algorithm.split()[0]], placement.target_of(device)
    return build(*operands, *_numbers(algorithm), target=target, **symbols.attrs(node))
