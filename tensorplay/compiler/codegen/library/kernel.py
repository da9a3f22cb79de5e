"""What every library kernel starts from: its buffers, its sizes and its task's number."""

from collections.abc import Sequence

from tensorplay.compiler.codegen.library.calls import KernelPart, Operand
from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.kernel_ir.builder import Builder
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.polynomial import Polynomial, atom, polynomial, product
from tensorplay.graph.dtypes import INT64, real_dtype


class LibraryKernel:
    """A kernel of some buffers, which takes the symbols in their shapes as its sizes."""

    def __init__(self, buffers: Sequence[Operand]) -> None:
        self._types = tuple(real_dtype(each.dtype) for each in buffers)
        self.code = Builder(self._types)
        extents = (extent for each in buffers for extent in each.shape)
        self._symbols = tuple(dict.fromkeys(e for e in extents if isinstance(e, str)))
        # Being first, these registers have the numbers of the sizes' positions.
        self._sizes = tuple(self.code.register(INT64).register for _ in self._symbols)
        self._task = self.code.register(INT64)
        # A subclass sets this, when it has divided its work into tasks.
        self._grid: tuple[tuple[Polynomial, int], ...] = ()

    def extent(self, extent: Extent) -> Polynomial:
        """A size in registers."""
        return atom(self._symbols.index(extent)) if isinstance(extent, str) else polynomial(extent)

    def count(self, *extents: Extent) -> Polynomial:
        """The product of some sizes."""
        return product(map(self.extent, extents))

    def _kernel_part(self, cost: Polynomial) -> KernelPart:
        arrays, body = tuple(self.code.arrays), tuple(self.code.body)
        task = self._task.register
        kernel = Kernel(self._types, arrays, self._sizes, task, body, self._grid, cost)
        return KernelPart(kernel, self._symbols)
