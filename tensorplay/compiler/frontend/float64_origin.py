"""The error for a float64 array on a device without float64: who made it, and what mends it."""

from collections.abc import Iterable, Sequence

from tensorplay.compiler.frontend.program import Program, at_node, user_node
from tensorplay.graph.dtypes import is_double
from tensorplay.graph.errors import DeviceError, TensorPlayError
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order, with_bodies
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.needs import Needs
from tensorplay.registry.views import is_loop

_EARLIER_CAST = (
    "the result is cast only after the arithmetic, as in NumPy. Make the operands float32, with "
    'np.float32(value) or tp.astype(operand, "float32"). If a function has none that decide its '
    'type, build that line under tp.device("cpu")'
)


def float64_error(program: Program, node: Node, device: str) -> TensorPlayError:
    """The error for a node of the program that has to compute on an array in float64."""
    node = user_node(node)
    problem = f"{device} has no float64, which the {_name(node)} at {node.source} needs"
    history = _history(program, node)
    if not history:
        return at_node(DeviceError(f"{problem} for its own work; use device='cpu'"), node)
    # Operands are promoted only once something else is float64, so the oldest is the cause.
    first = history[0]
    on_its_line = (each for each in history if each.source == first.source)
    reader = next((each for each in on_its_line if each.op not in ("cast", CONSTANT)), first)
    is_late = first.op not in (PLACEHOLDER, VARIABLE) and _is_cast_too_late(program, node, first)
    advice = _EARLIER_CAST if is_late else _cause_and_mend(first, reader)
    message = (
        f"{problem} for an array. The float64 was made at {first.source}, where {advice}. "
        "Or use device='cpu'"
    )
    return at_node(DeviceError(message), reader)


def _history(program: Program, node: Node) -> list[Node]:
    """The user's nodes through which float64 reaches `node`, the oldest first."""
    needs = Needs(counts_trips=False)
    for loop in filter(is_loop, map(user_node, program.numbered)):
        needs(loop.outputs[0])  # From then on, it leads from a body's parameters to their sources.

    def earlier(x: Tensor) -> Sequence[Tensor]:
        forward = x.node.gradient_of
        return _doubles([*needs(x), *(forward.outputs if forward else ())])

    # Whatever a checkpoint's body computes is put down to the checkpoint.
    own = (x for each in with_bodies([node]) for x in (*each.inputs, *each.outputs))
    tensors = post_order(_doubles(own), earlier)
    nodes = {x.node for x in tensors if x.node.op != PARAMETER}
    return sorted(nodes, key=lambda each: each.serial)


def _is_cast_too_late(program: Program, node: Node, first: Node) -> bool:
    """Whether one line makes the float64, computes `node`, and then casts the float64 away.

    That is what `linspace` does with a `dtype`, so to advise a `dtype` or a cast would not help.
    """
    casts = (
        each
        for each in node.graph.nodes
        if each.op == "cast" and each.source == first.source and each.gradient_of is None
    )
    return any(not _doubles(cast.outputs) and node in _history(program, cast) for cast in casts)


def _name(node: Node) -> str:
    return node.op.removeprefix("tensorplay.")


def _doubles(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [x for x in tensors if is_double(x.dtype)]


def _cause_and_mend(first: Node, reader: Node) -> str:
    """`first` is the oldest float64 node, and `reader` the op that its line applies, if any."""
    dtype = first.outputs[0].dtype
    single = "complex64" if dtype.kind == "c" else "float32"
    if first.op in (PLACEHOLDER, VARIABLE):
        return (
            f"the {first.op} {first.name!r} is {dtype}. Make it {single}, or read it through "
            f'.astype("{single}")'
        )
    promoted = [x.node.inputs[0].dtype for x in _doubles(reader.inputs) if x.node.op == "cast"]
    integers = [each for each in promoted if each.kind in "biu"]
    is_array = first.op == CONSTANT and first.outputs[0].ndim > 0
    if integers and not is_array:
        return (
            f"{integers[0]} becomes {dtype}, as in NumPy. Cast that operand of {_name(reader)} "
            f'first, with tp.astype(operand, "{single}"), or pass dtype="{single}" to a function '
            "that takes it"
        )
    if first.op == CONSTANT and (is_array or promoted or reader is first):
        return f"a constant is {dtype}, as NumPy's are by default. Write np.{single}(value)"
    if first.op == "cast":
        return (
            f'{first.inputs[0].dtype} is cast to {dtype}. Use .astype("{single}") instead, or pass '
            f'dtype="{single}" to a function that takes it'
        )
    return (
        f'plain numbers give {dtype}, as in NumPy. Pass dtype="{single}" to a function that takes '
        f'it, or else cast its result with .astype("{single}")'
    )
