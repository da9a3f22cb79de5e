"""What the library gives for a node: kernels and C routines that run in turn on its buffers.

The buffers are numbered in this order: the inputs, the table if there is one, the outputs, the
status if there is one, and the scratch. A complex tensor's buffer holds pairs of reals.
Where a call has a preparation, the results of that take the place of the first input.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorplay.compiler.frontend.symbols import Space
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.shapes import TensorSpec

# Work that must be done in order is left to the host past this many steps, for which a GPU's
# work-item takes about a tenth of a second. A display driver resets a kernel after two.
MOST_SERIAL_STEPS = 2**20


class Operand(NamedTuple):
    """A tensor whose sizes may be symbols."""

    shape: Space
    dtype: DType


class KernelPart(NamedTuple):
    """A generated kernel. It gets all the buffers, and the values of these symbols."""

    kernel: Kernel
    sizes: tuple[str, ...]


class RoutinePart(NamedTuple):
    """A C function of the `cpu` back end's, by name. Each size is the product of some extents."""

    routine: str
    buffers: tuple[int, ...]
    sizes: tuple[Space, ...]


@dataclass(frozen=True)
class LibraryCall:
    """The parts of one node, and the buffers that they need besides its own."""

    parts: tuple[KernelPart | RoutinePart, ...]
    # The shape of an int64 tensor, which fails the run where it is not 0.
    status: Space | None = None
    scratch: tuple[Operand, ...] = ()
    # The real tensor that holds what the op's `table` gives.
    table: Operand | None = None
    # A call on the first input alone, such as a factorisation. Nodes that have the same one, and
    # the same first input, share it.
    preparation: "LibraryCall | None" = None
    # The outputs of a preparation. Those of any other call are its node's.
    results: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class LibraryOp:
    """An op's row in the library's table."""

    # `choose(inputs, target, **attrs)` names an algorithm, or declines with None. The inputs are
    # TensorSpecs with real sizes, and no output is empty.
    choose: Callable[..., str | None]
    # Each is `build(*operands, target=..., **attrs)`, and serves all the sizes it is chosen for.
    # Integers after the name, as in "radix 16", are further arguments after the operands.
    algorithms: Mapping[str, Callable[..., LibraryCall]]
    # What the op's NumPy function would have raised, from the largest status.
    error: Callable[[int], Exception] | None = None
    # Constants that the kernels read, from the arguments of `build` with real sizes.
    table: Callable[..., Array] | None = None
    # Where a run needs only the output at some position: cheaper algorithms, in place of others.
    for_one_output: Mapping[int, Mapping[str, str]] = field(default_factory=dict)


def real_sizes(spec: TensorSpec) -> list[int]:
    """The shape of an input, as `choose` sees it."""
    return [size for size in spec.shape if isinstance(size, int)]
