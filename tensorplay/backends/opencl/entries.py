"""A program's source, and the `__kernel` functions through which its kernels are launched.

An entry takes the failure record, a pointer and a byte offset for each buffer, the sizes, the
range of tasks, how many of them each work-item runs, and which of its kernels to run. After a
failed check it does nothing, so a whole run can be enqueued before anything is known of it.

A CPU's driver compiles each entry several times over, and runs the linker for each. There, all the
kernels of a program are plain functions behind one entry.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tensorplay.backends.opencl.abilities import Abilities, argument_bytes, uses_float64
from tensorplay.backends.opencl.render import render_body
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.runtime.device import Region

_SHARED_NAME = "any_kernel"
_OWN_TASKS = (
    "  long first = skipped + get_global_id(0) * share, end = min(first + share, tasks);",
    # An item without tasks must not read the record, which a task may be writing.
    "  if (first >= tasks || *failure) return;",
)


class Entry(NamedTuple):
    """How to launch a kernel: a function, how many arguments it takes, and a choice within it."""

    name: str
    buffer_count: int
    size_count: int
    choice: int = 0

    def arguments(
        self,
        failure: Any,
        regions: Sequence[Region],
        sizes: Sequence[int],
        tasks: range,
        share: int,
    ) -> list[Any]:
        """The values of its parameters, with nulls and zeros for those that go unread."""
        regions = [*regions, *[Region(None)] * (self.buffer_count - len(regions))]
        sizes = [*sizes, *[0] * (self.size_count - len(sizes))]
        fields = (field for region in regions for field in region)
        return [failure, *fields, *sizes, tasks.start, tasks.stop, share, self.choice]


def entries_of(kernels: Mapping[str, Kernel], abilities: Abilities) -> list[Entry]:
    """Each kernel's entry in the program of them all."""
    if (shared := _shared_entry(kernels.values(), abilities)) is not None:
        return [shared._replace(choice=choice) for choice in range(len(kernels))]
    return [_own_entry(name, kernel, abilities) for name, kernel in kernels.items()]


def render_program(kernels: Mapping[str, Kernel], abilities: Abilities) -> str:
    """A program with a function for each kernel."""
    # Contracting a*b - c behind our back would break equalities between recomputed values.
    lines = ["#pragma OPENCL FP_CONTRACT OFF"]
    if any(map(uses_float64, kernels.values())):
        lines.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    if not (abilities.has_fma or abilities.is_processor):
        # Kernels for such a target ask for `fma` only where two roundings will do.
        lines += ["#undef fma", "#define fma(a, b, c) ((a) * (b) + (c))"]
    shared = _shared_entry(kernels.values(), abilities)
    opening = _entry_opening if shared is None else _function_opening
    unaligned: set[str] = set()
    functions = [
        line
        for name, kernel in kernels.items()
        for line in (
            *opening(name, kernel, abilities),
            *render_body(kernel, bool(abilities.scratch_bytes(kernel)), unaligned),
            "}",
        )
    ]
    for kind in sorted(unaligned):
        lines.append(
            f"typedef struct __attribute__((packed)) {{ {kind} value; }} unaligned_{kind};"
        )
    dispatcher = _dispatcher(shared, kernels, abilities) if shared else []
    return "\n".join([*lines, *functions, *dispatcher])


def _own_entry(name: str, kernel: Kernel, abilities: Abilities) -> Entry:
    return Entry(name, abilities.buffer_count(kernel), len(kernel.sizes))


def _shared_entry(kernels: Collection[Kernel], abilities: Abilities) -> Entry | None:
    buffers = max(map(abilities.buffer_count, kernels), default=0)
    sizes = max((len(kernel.sizes) for kernel in kernels), default=0)
    fits = argument_bytes(buffers, sizes) <= abilities.argument_bytes
    return Entry(_SHARED_NAME, buffers, sizes) if abilities.is_processor and fits else None


def _operands(entry: Entry, is_typed: bool) -> list[str]:
    pointer, number = ("__global char *", "long ") if is_typed else ("", "")
    return [
        *(f"{pointer}memory{i}, {number}offset{i}" for i in range(entry.buffer_count)),
        *(f"{number}size{i}" for i in range(entry.size_count)),
    ]


def _header(entry: Entry, attribute: str = "") -> str:
    parameters = ["__global const long *failure", *_operands(entry, is_typed=True)]
    parameters += ["long skipped", "long tasks", "long share", "long choice"]
    return f"__kernel {attribute}void {entry.name}({', '.join(parameters)}) {{"


def _own_scratch(kernel: Kernel, abilities: Abilities) -> list[str]:
    """The statement, if one is needed, that moves the scratch's offset to this work-item's part."""
    size = abilities.scratch_bytes(kernel)
    return [f"  offset{len(kernel.buffers)} += get_global_id(0) * {size};"] if size else []


def _entry_opening(name: str, kernel: Kernel, abilities: Abilities) -> list[str]:
    entry = _own_entry(name, kernel, abilities)
    if kernel.work_group == 1:
        return [_header(entry), *_OWN_TASKS, *_own_scratch(kernel, abilities)]
    attribute = f"__attribute__((reqd_work_group_size({kernel.work_group}, 1, 1))) "
    return [_header(entry, attribute), "  if (*failure) return;"]


def _function_opening(name: str, kernel: Kernel, abilities: Abilities) -> list[str]:
    operands = _operands(_own_entry(name, kernel, abilities), is_typed=True)
    parameters = ", ".join([*operands, "long first", "long end"])
    return [f"__attribute__((noinline)) static void {name}({parameters}) {{"]


def _dispatcher(entry: Entry, kernels: Mapping[str, Kernel], abilities: Abilities) -> list[str]:
    # Intel's compiler would otherwise try to vectorise across work-items too, for minutes.
    hint = "__attribute__((vec_type_hint(float8))) "
    lines = [_header(entry, hint), *_OWN_TASKS, "  switch (choice) {"]
    for choice, (name, kernel) in enumerate(kernels.items()):
        operands = _operands(_own_entry(name, kernel, abilities), is_typed=False)
        call = f"{name}({', '.join([*operands, 'first', 'end'])});"
        lines += [f"  case {choice}:", *_own_scratch(kernel, abilities), f"  {call} break;"]
    return [*lines, "  }", "}"]
