"""An upper bound on the loop trips that one work-item of a launch makes, whatever its data are.

Each int64 register is a linear form in unknowns: the task, the item, loop counters, loaded numbers,
and the results of other operations than sums and multiples. An unknown has bounds, which are forms
in older ones. A form is bounded by replacing its unknowns with their bounds, the newest first.
"""

import math
from fractions import Fraction

import numpy as np

from tensorplay.compiler.kernel_ir.instructions import Compute, Load, Loop

# A form is a dict from unknowns' numbers to their coefficients. This one's is the constant term.
ONE = -1


def longest_path(kernel, sizes):
    """The bound for a launch with these sizes. Nested loops count by their innermost trips."""
    if not kernel.task_count(sizes):
        return 0
    analysis = _Analysis()
    for register, size in zip(kernel.sizes, sizes, strict=True):
        analysis.forms[register] = {ONE: size}
    for register, count in (
        (kernel.task, kernel.task_count(sizes)),
        (kernel.item, kernel.work_group),
    ):
        analysis.forms[register] = analysis.unknown([{}], [{ONE: count - 1}])
    return analysis.path(kernel.body)


def _plus(a, b, factor=1):
    total = {key: a.get(key, 0) + factor * b.get(key, 0) for key in {*a, *b}}
    return {key: coefficient for key, coefficient in total.items() if coefficient}


def _constant(form):
    return form.get(ONE, 0) if set(form) <= {ONE} else None


class _Analysis:
    def __init__(self):
        self.forms, self._bounds, self._comparisons = {}, [], {}

    def unknown(self, lower=(), upper=()):
        self._bounds.append((lower, upper))
        return {len(self._bounds) - 1: 1}

    def most(self, form):
        if (constant := _constant(form)) is not None:
            return constant
        newest = max(form)
        rest = {key: coefficient for key, coefficient in form.items() if key != newest}
        bounds = self._bounds[newest][form[newest] > 0]
        return min((self.most(_plus(rest, b, form[newest])) for b in bounds), default=math.inf)

    def least(self, form):
        return -self.most(_plus({}, form, -1))

    def path(self, statements):
        trips = 0
        for each in statements:
            if isinstance(each, Loop):
                trips += self._loop(each)
            elif isinstance(each, Load):
                self.forms[each.result] = self._any(each.result.dtype)
            elif isinstance(each, Compute):
                self.forms[each.result] = self._compute(each)
        return max(trips, 1)

    def _loop(self, loop):
        start, stop = self.forms[loop.start], self.forms[loop.stop]
        self.forms[loop.counter] = self.unknown([start], [_plus(stop, {ONE: -1})])
        for carried in loop.carried:
            self.forms[carried.register] = self._any(carried.register.dtype)
        length, inner = self.most(_plus(stop, start, -1)), self.path(loop.body)
        return length if length == math.inf else max(-(-int(length) // loop.step), 0) * inner

    def _any(self, dtype):
        if dtype.kind == "b":
            return self._between(0, 1)
        return self._between(0, np.iinfo(dtype).max) if dtype.kind == "u" else self.unknown()

    def _between(self, low, high):
        return self.unknown(*([{ONE: end}] * math.isfinite(end) for end in (low, high)))

    def _compute(self, compute):
        result, op, registers, detail = compute
        if op == "less":
            self._comparisons[result] = registers
        if result.dtype != "int64":
            return self._any(result.dtype)
        operands = [self.forms[register] for register in registers]
        constants = list(map(_constant, operands))
        if op == "literal":
            return {ONE: int(np.frombuffer(detail, "int64")[0])}
        if op == "convert" and registers[0].dtype.kind != "f":
            return operands[0]
        if op in ("add", "subtract"):
            return _plus(*operands, 1 if op == "add" else -1)
        if op == "multiply" and constants != [None, None]:
            factor = constants[0] is None
            return _plus({}, operands[not factor], constants[factor])
        if op == "divide" and None not in constants:
            return {ONE: constants[0] // constants[1]}
        if op == "divide" and constants[1]:
            exact = _plus({}, operands[0], Fraction(1, constants[1]))
            return self.unknown([_plus(exact, {ONE: Fraction(1, constants[1]) - 1})], [exact])
        if op == "and" and (constants[1] or 0) > 0:
            return self._between(0, constants[1])
        if op == "select":
            return self._select(registers, *operands[1:])
        return self.unknown()

    def _select(self, registers, a, b):
        low = min(self.least(a), self.least(b))
        if self._comparisons.get(registers[0]) != registers[1:]:
            return self._between(low, max(self.most(a), self.most(b)))
        # It is the smaller of the two.
        if (gap := _constant(_plus(a, b, -1))) is not None:
            return a if gap < 0 else b
        return self.unknown([{ONE: low}] * math.isfinite(low), [a, b])
