"""A program's plan: from the disk cache if it is there, and else from the compiler."""

from collections.abc import Mapping

from tensorplay.compiler.codegen.implementations import Placement
from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.observers import is_observed
from tensorplay.compiler.plan.encoding import decode_plan, encode_plan
from tensorplay.compiler.plan.keys import describe_inputs
from tensorplay.compiler.plan.steps import ExecutionPlan
from tensorplay.runtime import disk_cache
from tensorplay.runtime.source_version import source_version


def plan_for(
    program: Program,
    sizes: Sizes,
    placement: Placement,
    memory_limit: int | None,
    save_memory_at: Mapping[str, int] | None = None,
) -> ExecutionPlan:
    """What `compile_program` gives for these arguments."""
    key = None
    if disk_cache.is_enabled() and not is_observed() and (version := source_version()):
        inputs = describe_inputs(program, sizes, placement, save_memory_at)
        key = inputs and disk_cache.key_for(["plan", version, str(memory_limit), inputs])
    if key and (entry := disk_cache.load(key)):
        return decode_plan(entry.decode())
    # A process that finds all its plans never loads the compiler's passes.
    from tensorplay.compiler.pipeline import compile_program

    plan = compile_program(program, sizes, placement, save_memory_at)
    if key:
        disk_cache.store(key, encode_plan(plan).encode())
    return plan
