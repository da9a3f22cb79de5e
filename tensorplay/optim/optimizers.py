"""The update rules. They are PyTorch's, with its defaults."""

from typing import Any

import numpy as np

from tensorplay.arrays.elementwise import conj, real
from tensorplay.arrays.variables import Variable
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.base import Optimizer, checked_rate, in_precision_of
from tensorplay.registry import ops


class SGD(Optimizer):
    """Gradient descent: `v -= learning_rate * gradient`."""

    def _updates(self, variable: Variable, grad: Tensor) -> list[Tensor]:
        return [variable.assign_sub(in_precision_of(self.learning_rate, variable.dtype) * grad)]


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). `betas` are the decay rates of the two moments."""

    def __init__(
        self,
        learning_rate: Any = 1e-3,
        *,
        betas: tuple[Any, Any] = (0.9, 0.999),
        eps: Any = 1e-8,
    ) -> None:
        super().__init__(learning_rate)
        if not (isinstance(betas, tuple | list) and len(betas) == 2):
            raise ArgumentTypeError(f"betas must be two numbers, not {betas!r}")
        self.betas = tuple(checked_rate(beta, "a beta", below=1) for beta in betas)
        self.eps = checked_rate(eps, "eps")

    def _updates(self, variable: Variable, grad: Tensor) -> list[Tensor]:
        def scalar(rate: Any) -> Tensor:
            return in_precision_of(rate, variable.dtype)

        # The complements are taken first: 0.999 in float32 would leave 1 - beta four digits.
        first_rate, second_rate = (scalar(1 - beta) for beta in self.betas)
        count = self._slot(variable, "count", np.int64(0)).assign_add(1)
        first = self._slot(variable, "first")
        second = self._slot(variable, "second", variable.node.attrs["value"].real)
        new_first = first + first_rate * (grad - first)
        new_second = second + second_rate * (real(grad * conj(grad)) - second)

        def weight(rate: Tensor) -> Tensor:
            """`1 - beta**count`: how much of an average that started at 0 is gradients."""
            return -ops.expm1(scalar(count) * ops.log1p(-rate))

        step_size = scalar(self.learning_rate) / weight(first_rate)
        spread = ops.sqrt(new_second) * (1 / ops.sqrt(weight(second_rate))) + scalar(self.eps)
        new = variable.assign_sub(step_size * new_first / spread)
        return [new, first.assign(new_first), second.assign(new_second), count]
