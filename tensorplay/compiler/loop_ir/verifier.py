"""The invariants of the loop IR: well-formed terms, and stores that tasks can make in any order."""

from collections.abc import Iterator, Mapping

from tensorplay.compiler.fusion.blocks import FusedBlock
from tensorplay.compiler.invariants import VerificationError, is_well_typed
from tensorplay.compiler.loop_ir.formula import Access, Formula, Term, dependencies
from tensorplay.compiler.loop_ir.nests import LoopNest, LoopNests
from tensorplay.compiler.loop_ir.polynomial import Monomial, Polynomial
from tensorplay.compiler.tensor_ir.values import Value, static_count
from tensorplay.compiler.traits import CALLS, CONTRACTIONS, CUMULATIVES, REDUCTIONS, TRAITS, Pattern
from tensorplay.graph.dtypes import BOOL, INT64, DType

_COMBINING = REDUCTIONS | CONTRACTIONS


def verify_nests(nests: LoopNests) -> None:
    """Check every formula, and that each block's formulas store what fusion decided."""
    if list(nests.checks.values()) != list(range(1, len(nests.checks) + 1)):
        raise VerificationError("loops", "the checks", "are not numbered from 1")
    for fused in (key for key in nests.of if isinstance(key, FusedBlock)):
        for group in (*fused.groups, *fused.commit):
            if group.anchor.op not in CALLS and not fused.is_in_place_copy(group):
                written = [value for value in fused.written(group) if value.op != "check"]
                _verify_stores(nests.of.get(group, []), written, fused.overwrites)
        _verify_stores(nests.of[fused], [state for _, state in fused.copies], {})


def _error(nest: LoopNest, problem: str) -> VerificationError:
    return VerificationError("loops", f"the nest of {nest.computed[0]}", problem)


def _verify_stores(
    nests: list[LoopNest], written: list[Value], overwrites: Mapping[Value, Value]
) -> None:
    stored = set()
    for nest in nests:
        _verify_formula(nest)
        _verify_addresses(nest, overwrites)
        stored |= {nest.bound.values[write.access.buffer] for write in nest.bound.formula.writes}
    for value in written:
        if value not in stored and 0 not in value.shape:
            raise VerificationError("loops", value, "is stored by no nest")


def _verify_formula(nest: LoopNest) -> None:
    formula, values, symbols = nest.bound
    terms = formula.terms
    if formula.buffers != tuple(x.dtype for x in values) or formula.size_count != len(symbols):
        raise _error(nest, "has arguments that do not fit its formula")
    serial = {axis.term for axis in formula.axes if axis.is_serial}
    # The terms that change along a serial axis, and those that are known only at its end.
    varying, combined = set(serial), set[int]()
    for number, term in enumerate(terms):
        needs = dependencies(term)
        if needs and not 0 <= min(needs) <= max(needs) < number:
            raise _error(nest, f"has a term t{number} that needs a later one")
        if not _is_well_formed(term, number, formula):
            raise _error(nest, f"has a term t{number} that is no well-typed {term.op!r}")
        if (term.op in _COMBINING or term.op in CUMULATIVES) and not serial:
            raise _error(nest, f"has a term t{number} that combines, but no serial axis")
        if term.op in _COMBINING or not combined.isdisjoint(needs):
            combined.add(number)
        if term.op not in _COMBINING and not varying.isdisjoint(needs):
            varying.add(number)
    for axis in formula.axes:
        if terms[axis.term].op != "axis" or any(terms[n].op != "size" for n in axis.extent.atoms):
            raise _error(nest, "has an axis without a coordinate, or whose extent is no size")
    for access, value, is_final in formula.writes:
        if not (0 <= value < len(terms) and _is_access(access, terms[value].dtype, formula)):
            raise _error(nest, f"has an ill-typed store to buffer {access.buffer}")
        atoms = access.address.atoms
        if not (varying if is_final else combined).isdisjoint([value, *atoms]):
            raise _error(nest, f"stores t{value} on the wrong side of its serial loops")
        if any(not axis.is_serial and axis.term not in atoms for axis in formula.axes):
            raise _error(nest, f"stores t{value} to one element from several parallel points")


def _is_well_formed(term: Term, number: int, formula: Formula) -> bool:
    op, dtype, detail = term.op, term.dtype, term.detail
    operands = [formula.terms[operand].dtype for operand in term.operands]
    if op == "load":
        return _is_access(detail, dtype, formula)
    if op == "literal":
        return isinstance(detail, bytes) and len(detail) == dtype.itemsize
    if op == "index":
        return dtype == INT64 and _is_integer(detail, formula)
    if op == "axis":
        return detail < len(formula.axes) and formula.axes[detail].term == number
    if op == "size":
        return dtype == INT64 and 0 <= detail < formula.size_count
    if op in ("quotient", "opaque"):
        return [dtype, *operands] == [INT64] * (3 if op == "quotient" else 2)
    is_elementwise = op in TRAITS and TRAITS[op].pattern is Pattern.ELEMENTWISE
    is_known = is_elementwise or op in _COMBINING or op in CUMULATIVES
    return is_known and is_well_typed(op, operands, dtype)


def _is_integer(index: Polynomial, formula: Formula) -> bool:
    return all(n < len(formula.terms) and formula.terms[n].dtype == INT64 for n in index.atoms)


def _is_access(access: Access, dtype: DType, formula: Formula) -> bool:
    return (
        0 <= access.buffer < len(formula.buffers)
        and formula.buffers[access.buffer] == dtype
        and _is_integer(access.address, formula)
        and (access.mask is None or formula.terms[access.mask].dtype == BOOL)
    )


def _verify_addresses(nest: LoopNest, overwrites: Mapping[Value, Value]) -> None:
    """Only an affine address over static extents can be judged here. The fuzzer guards the rest."""
    formula, values, _ = nest.bound
    extents: dict[Monomial, int] = {
        (axis.term,): extent for axis in formula.axes if (extent := axis.extent.constant)
    }
    loads = list(_affine([term.detail for term in formula.terms if term.op == "load"], extents))
    stores = list(_affine([write.access for write in formula.writes], extents))
    for buffer, address, _ in (*loads, *stores):
        offset = sum(factor for monomial, factor in address.terms if not monomial)
        spans = [factor * (extents[axis] - 1) for axis, factor in address.terms if axis]
        lowest = offset + sum(span for span in spans if span < 0)
        highest = offset + sum(span for span in spans if span > 0)
        count = static_count(values[buffer].shape)
        if lowest < 0 or (count is not None and highest >= count):
            raise _error(nest, f"reaches elements {lowest} to {highest} of {values[buffer]}")
    for store in stores:
        old = overwrites.get(values[store.buffer])
        if old and any(values[x.buffer] is old and x.address != store.address for x in loads):
            raise _error(nest, f"overwrites {old}, which it loads at another address")


def _affine(accesses: list[Access], extents: Mapping[Monomial, int]) -> Iterator[Access]:
    for access in accesses:
        if access.mask is None and all(not m or m in extents for m, _ in access.address.terms):
            yield access
