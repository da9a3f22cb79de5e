"""The verifier of each stage. The tests and the fuzzer run them; a user's run does not."""

from collections.abc import Callable, Mapping

from tensorplay.compiler.codegen.parts import Kernels
from tensorplay.compiler.frontend.verifier import verify_program, verify_symbols
from tensorplay.compiler.fusion.verifier import verify_fusion
from tensorplay.compiler.kernel_ir.verifier import verify_kernel
from tensorplay.compiler.loop_ir.nests import LoopNest
from tensorplay.compiler.loop_ir.verifier import verify_nests
from tensorplay.compiler.plan.verifier import verify_plan
from tensorplay.compiler.tensor_ir.verifier import verify_block


def _verify_kernels(generated: Mapping[LoopNest, Kernels]) -> None:
    for own in generated.values():
        for kernel in own.kernels:
            verify_kernel(kernel)


_VERIFIERS: dict[str, Callable[..., None]] = {
    "program": verify_program,
    "symbols": verify_symbols,
    "tensor": verify_block,
    "fusion": verify_fusion,
    "loops": verify_nests,
    "kernels": _verify_kernels,
    "plan": verify_plan,
}


def verify(stage: str, result: object) -> None:
    """Raise `VerificationError` if a stage's result is not well formed. It is an observer."""
    _VERIFIERS[stage](result)
