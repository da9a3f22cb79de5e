"""What schedules need to know of a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A kind of processor. Kernels are cached by it."""

    # 0 where each task is one scalar work-item, as on a GPU.
    vector_bytes: int
    vector_registers: int
    # How many tasks keep the device busy. Long reductions are split towards this, so it must not
    # follow the thread count: their bits would.
    parallel_tasks: int
    # Whether the device brings vector versions of exp, log and their kin.
    has_vector_maths: bool
    has_fused_multiply_add: bool

    @property
    def has_tiles(self) -> bool:
        """Whether matrix products are packed and computed in register tiles."""
        return self.vector_bytes > 0
