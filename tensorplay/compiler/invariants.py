"""What the verifiers of all representations share: their error, and the rules for types."""

from collections.abc import Sequence

from tensorplay.compiler.traits import traits_of
from tensorplay.graph.dtypes import BOOL, FLOAT32, HALF_BITS, DType
from tensorplay.graph.text import printable


class VerificationError(AssertionError):
    """A pass broke an invariant. It is never the user's mistake, so it is no `TensorPlayError`."""

    def __init__(self, stage: str, item: object, problem: str) -> None:
        super().__init__(stage, printable(str(item)), printable(problem))

    def __str__(self) -> str:
        return "stage {!r}: {} {}".format(*self.args)


def is_well_typed(op: str, operands: Sequence[DType], result: DType) -> bool:
    """Whether an elementwise op takes and gives these types. Only conversions change one."""
    if op == "cast":
        return len(operands) == 1
    if traits_of(op).widens:
        return (*operands, result) == (HALF_BITS, FLOAT32)
    if traits_of(op).narrows:
        return len(operands) == 1 and result == HALF_BITS
    if op == "where":
        return list(operands) == [BOOL, result, result]
    if not operands or any(dtype != operands[0] for dtype in operands):
        return False
    return result == (BOOL if traits_of(op).is_predicate else operands[0])
