"""The compiler's passes, in order. docs/architecture.md follows one program through them."""

from collections.abc import Mapping
from functools import partial

from tensorplay.compiler.codegen.implementations import Placement, library_call, scatter_method
from tensorplay.compiler.codegen.schedules import generate_kernels
from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.frontend.sized_program import SizedProgram
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.frontend.symbols import Symbols
from tensorplay.compiler.fusion.blocks import fuse
from tensorplay.compiler.loop_ir.nests import to_loop_nests
from tensorplay.compiler.observers import stage
from tensorplay.compiler.plan.loop_fusion import fuse_loops
from tensorplay.compiler.plan.planner import make_plan
from tensorplay.compiler.plan.steps import ExecutionPlan
from tensorplay.compiler.tensor_ir.blocks import Context
from tensorplay.compiler.tensor_ir.lowering import lower
from tensorplay.compiler.tensor_ir.packed_weights import WeightPacker


def compile_program(
    program: Program,
    sizes: Sizes,
    placement: Placement,
    save_memory_at: Mapping[str, int] | None = None,
) -> ExecutionPlan:
    """The plan for every run that has the pattern of `sizes`, and this placement.

    With `save_memory_at`, the kernels' order is searched for little memory at those values of the
    symbols, and no weights are kept packed. The results have the same bits either way.
    """
    stage("program", program)
    symbols = stage("symbols", SizedProgram(program, sizes, Symbols(program, sizes))).symbols
    library = partial(library_call, placement, symbols)
    scatters = partial(scatter_method, placement, symbols)
    # After a run with gradients the weights usually change, and their packed copies would be lost.
    packs = save_memory_at is None and not program.has_gradients
    packer = WeightPacker(program, placement.target_of) if packs else None
    device_of, with_kernels = placement.device_of, placement.nodes_with_kernels
    context = Context(program, symbols, device_of, with_kernels, library, scatters, packer)
    block = stage("tensor", lower(context))
    fused = stage("fusion", fuse(block, save_memory_at))
    nests = stage("loops", to_loop_nests(fused))
    kernels = stage("kernels", generate_kernels(nests, placement.target_of))
    plan = make_plan(program, symbols, fused, nests, kernels)
    return stage("plan", fuse_loops(plan, placement.target_of))
