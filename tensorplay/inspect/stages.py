"""Each stage of the compiler as text, for one run of a graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from tensorplay.backends.discovery import open_devices
from tensorplay.compiler.codegen.implementations import place
from tensorplay.compiler.frontend.printer import format_program, format_symbols
from tensorplay.compiler.frontend.program import make_program
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.fusion.printer import format_fusion
from tensorplay.compiler.kernel_ir.printer import format_kernel
from tensorplay.compiler.loop_ir.printer import format_nests
from tensorplay.compiler.observers import observing
from tensorplay.compiler.pipeline import compile_program
from tensorplay.compiler.plan.printer import format_plan
from tensorplay.compiler.tensor_ir.printer import format_block
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.graph import Graph
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.text import printable
from tensorplay.inspect.figures import sample_run
from tensorplay.runtime.float_mode import default_float_mode
from tensorplay.runtime.implicit_feeds import ImplicitFeeds
from tensorplay.runtime.reports import kernel_names

STAGES = ("program", "symbols", "tensor", "fusion", "loops", "kernels", "plan", "source")

# A size of 0 or 1 is compiled as that number. This is the smallest that gets a symbol.
_DEFAULT_SIZE = 2

_PRINTERS: dict[str, Callable[..., str]] = {
    "program": format_program,
    "symbols": format_symbols,
    "tensor": format_block,
    "fusion": format_fusion,
    "loops": format_nests,
}


def stage_listing(
    graph: Graph,
    stage: str,
    fetches: Sequence[str] | None,
    sizes: Mapping[str | None, int],
    device: str,
) -> str:
    """One of `STAGES` for the run that `summary` would plan, under a comment that describes it."""
    if device == "reference":
        raise ArgumentError("the reference device compiles nothing; use cpu or opencl")
    run, note = sample_run(graph, fetches, {None: _DEFAULT_SIZE, **sizes}, device)
    if run is None:
        raise ArgumentError(note)
    if stage == "source":  # It has no comment, so that it stays valid LLVM IR or OpenCL C.
        return run.plan.source
    return f"# {printable(note)}\n{format_stage(stage, run.fetches, run.feeds, device)}".rstrip()


def format_stage(
    stage: str, fetches: Sequence[Tensor], feeds: Mapping[Tensor, Array], device: str
) -> str:
    """A stage of the pipeline. It compiles afresh, since a cached plan would skip the passes."""
    devices, results = open_devices(device), dict[str, object]()
    with default_float_mode(), observing(results.__setitem__):
        program = make_program(
            fetches,
            list(feeds),
            lambda _: True,
            uses_kernels=True,
            lacks_float64=devices.lacks_float64,
        )
        sizes = Sizes(program, [*feeds.values(), *ImplicitFeeds(seed=0).feeds(program)])
        placement = place(program, sizes, cache(devices.name_for), devices.target_of)
        plan = compile_program(program, sizes, placement)
    names = kernel_names(plan)
    if stage == "kernels":  # Only the plan has the library's kernels as well as the generated ones.
        return "\n\n".join(format_kernel(name, kernel) for kernel, name in names.items())
    if stage == "plan":
        return format_plan(plan, program, names)
    return _PRINTERS[stage](results[stage])
