"""One step of a differential equation, with an estimate of its error.

Both methods are plain arithmetic and linear solves, so a step can be differentiated like any
function. A step of length 0 changes nothing, and has the right derivative in its length.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tensorplay.arrays.control_flow import scan
from tensorplay.autograd.jacobians import dense_jacobian
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.solvers.closures import Closure, Function, closure_of, linearised, pushed
from tensorplay.solvers.failures import Reporter
from tensorplay.solvers.rules import linear_solution
from tensorplay.solvers.systems import LinearSolver, Method, identity_matrix
from tensorplay.solvers.vectors import finite_part, halves, joined


@dataclass(frozen=True)
class DormandPrince:
    """Dormand and Prince's explicit Runge-Kutta pair, of orders 5 and 4."""

    # The power of the step's length that the estimate goes with.
    ERROR_ORDER: ClassVar[int] = 5

    _NODES = (0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
    # The last stage is taken at the result.
    _WEIGHTS = (
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
    )
    _ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)

    def __call__(self, field: Closure, t: Tensor, y: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        slopes = [field(t, y)]
        for node, weights in zip(self._NODES[1:], self._WEIGHTS, strict=True):
            point = y + h * _combined(weights, slopes)
            slopes.append(field(t + node * h, point))
        return point, h * _combined(self._ERROR, slopes)


@dataclass(frozen=True)
class Rodas:
    """Hairer and Wanner's RODAS: a linearly implicit (Rosenbrock) pair of orders 4 and 3.

    Both are L-stable. With J the Jacobian at the start, stage i solves

        (I / gamma - h J) k[i] = f(t + nodes[i] h, y + h weights[i] @ k)
                                 + couplings[i] @ k + drifts[i] h df/dt.
    """

    solver: LinearSolver
    reporter: Reporter
    # Whether the second half of y is a tangent of the first.
    has_tangent: bool = False

    ERROR_ORDER: ClassVar[int] = 4

    _GAMMA = 0.25
    _NODES = (0, 0.386, 0.21, 0.63, 1, 1)
    _DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0, 0)
    _FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
    _WEIGHTS = (
        (),
        (1.544,),
        (0.9466785280815826, 0.2557011698983284),
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        _FIFTH,
        (*_FIFTH, 1),
    )
    _COUPLINGS = (
        (),
        (-5.6688,),
        (-2.430093356833875, -0.2063599157091915),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
        (
            *(8.083246795921522, -7.981132988064893, -31.52159432874371),
            *(16.31930543123136, -6.058818238834054),
        ),
    )

    def __call__(self, field: Closure, t: Tensor, y: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        # An infinite slope, as of a square root at 0, is left out, and the step is then short.
        _, in_time = pushed(lambda t: field.quiet(t, y), [t], [ops.filled_like(t, 1)])
        drift = h * finite_part(in_time)
        stages = self._unrolled if self.solver.method is Method.LU else self._looped
        slopes = stages(field, t, y, h, drift)
        return y + h * _combined((*self._FIFTH, 1, 1), slopes), h * slopes[-1]

    def _unrolled(
        self, field: Closure, t: Tensor, y: Tensor, h: Tensor, drift: Tensor
    ) -> Sequence[Tensor]:
        """The stages side by side, where they share one factorisation."""
        factorised = self._by_blocks if self.has_tangent else self._whole
        right, solve = factorised(lambda y: field(t, y), y, h)
        slopes: list[Tensor] = []
        for node, weights, couplings, share in zip(
            self._NODES, self._WEIGHTS, self._COUPLINGS, self._DRIFTS, strict=True
        ):
            if slopes:
                right = field(t + node * h, y + h * _combined(weights, slopes))
                right = right + _combined(couplings, slopes)
            slopes.append(solve(right + share * drift if share else right))
        return slopes

    def _whole(self, f: Function, y: Tensor, h: Tensor) -> tuple[Tensor, Function]:
        """f(y), and a function that solves with the step's matrix."""
        point = ops.identity(y)
        slope = f(point)
        return slope, self._solving(finite_part(dense_jacobian(slope, point)), y, h)

    def _by_blocks(self, f: Function, pair: Tensor, h: Tensor) -> tuple[Tensor, Function]:
        """`_whole` for y and its tangent, whose Jacobian is [[J, 0], [K, J]]. It factors only J."""
        y, tangent = halves(pair)
        slope = f(joined(y, tangent, pair))
        own, coupling = halves(finite_part(dense_jacobian(slope, y)))
        solve = self._solving(own, y, h)

        def solve_both(right: Tensor) -> Tensor:
            upper, lower = halves(right)
            first = solve(upper)
            return joined(first, solve(lower + h * (coupling @ first)), pair)

        return slope, solve_both

    def _solving(self, jacobian: Tensor, y: Tensor, h: Tensor) -> Function:
        matrix = identity_matrix(y) / self._GAMMA - h * jacobian
        return lambda right: ops.solve(matrix, right[:, None], on_error="nan")[:, 0]

    def _looped(
        self, field: Closure, t: Tensor, y: Tensor, h: Tensor, drift: Tensor
    ) -> Sequence[Tensor]:
        """The stages in a loop, where they share the code of one iterative solve."""
        product: Function = linearised(lambda y: field.quiet(t, y), y)
        matvec = closure_of(lambda v: v / self._GAMMA - h * product(v), y)

        def stage(slopes: Tensor, row: Sequence[Tensor]) -> tuple[Tensor, None]:
            i, node, weights, couplings, share = row
            right = field(t + node * h, y + h * (weights @ slopes))
            right = right + couplings @ slopes + share * drift
            slope = linear_solution(matvec, right, self.solver, self.reporter, "step's matrix")
            return ops.scatter_set(slopes, slope, i), None

        count = len(self._NODES)
        tables = (self._NODES, _square(self._WEIGHTS), _square(self._COUPLINGS), self._DRIFTS)
        rows = [np.arange(count), *(np.array(table, y.dtype) for table in tables)]
        slopes, _ = scan(stage, ops.filled((count, ops.size_of(y, 0)), 0, y.dtype), rows)
        return [slopes[i] for i in range(count)]


Stepper = DormandPrince | Rodas


def _combined(weights: Sequence[float], slopes: Sequence[Tensor]) -> Tensor:
    terms = (w * slope for w, slope in zip(weights, slopes, strict=True) if w)
    add: Callable[[Tensor, Tensor], Tensor] = operator.add
    return functools.reduce(add, terms)


def _square(rows: Sequence[Sequence[float]]) -> list[list[float]]:
    return [[*row, *[0] * (len(rows) - len(row))] for row in rows]
