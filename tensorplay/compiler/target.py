"""What code generation needs to know of a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A kind of processor. Kernels are cached by it."""

    # 0 where each work-item is scalar, as on a GPU.
    vector_bytes: int
    vector_registers: int
    # How many tasks keep the device busy. A long reduction is split into about this many parts,
    # which decides how it rounds, so the number must not depend on the thread count.
    parallel_tasks: int
    # Whether the device brings vector versions of exp, log and their kin.
    has_vector_maths: bool
    has_fused_multiply_add: bool
    # The most work-items in a work-group, and the bytes of local memory that they share.
    largest_work_group: int = 1
    local_bytes: int = 0
    has_float64: bool = True
    # Whether one instruction converts float16 to float32.
    widens_float16: bool = False
    # Whether a run can call a C function on its buffers.
    calls_c: bool = False

    @property
    def has_vectors(self) -> bool:
        """Whether kernels use explicit SIMD vectors. If not, they use a GPU's work-groups."""
        return self.vector_bytes > 0

    def panel_width(self, columns: int, itemsize: int) -> int:
        """The columns in each panel of packed weights: the widest that pads them by little.

        Six rows of the widest fill 3/4 of the registers. A narrower panel loads more for its
        arithmetic, which costs about as much as a quarter of a vector.
        """
        lanes, most = self.vector_bytes // itemsize, self.vector_registers // 8
        vectors = -(-columns // lanes)
        counts = range(most, 1, -1) if vectors > 2 else [most]
        return lanes * min(counts, key=lambda n: -(-vectors // n) * (n + 1 / 4))
