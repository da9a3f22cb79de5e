"""The update rules. They are PyTorch's, with its defaults."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorplay.arrays.elementwise import conj, real
from tensorplay.arrays.variables import Variable
from tensorplay.autograd.patches import is_zeros
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.base import Changes, Optimizer, checks_options
from tensorplay.optim.rates import Rate, checked_rate, in_precision_of, is_zero
from tensorplay.optim.schedules import Schedule
from tensorplay.registry import ops


class SGD(Optimizer):
    """Gradient descent: each variable moves by `-learning_rate * gradient`.

    With none of the options, it writes only the rows of an embedding that were looked up.

    Parameters
    ----------
    learning_rate
        A number, a scalar tensor, or a schedule: a function of the number of updates so far.
    momentum
        If it is not 0, a velocity takes the gradient's place. Each step multiplies that by
        `momentum`, and adds the gradient.
    nesterov
        Whether to move by `gradient + momentum * velocity`. It needs a momentum.
    weight_decay
        This multiple of each variable is added to its gradient.
    clip_norm
        Gradients are scaled down together, if need be, to this global norm.
    accumulate
        Variables change once in this many runs, by the mean of the gradients of those runs.
    """

    @checks_options
    def __init__(
        self,
        learning_rate: Rate | Schedule,
        *,
        momentum: Rate = 0,
        nesterov: bool = False,
        weight_decay: Rate = 0,
        clip_norm: Rate | None = None,
        accumulate: int = 1,
    ) -> None:
        super().__init__(learning_rate, clip_norm=clip_norm, accumulate=accumulate)
        self.momentum, self.nesterov = checked_rate(momentum, "momentum"), nesterov
        self.weight_decay = checked_rate(weight_decay, "weight_decay")
        if nesterov and is_zero(self.momentum):
            raise ArgumentError("nesterov=True needs a momentum")

    def _changes(self, variable: Variable, grad: Tensor, rate: Tensor) -> Changes:
        grad = _decayed(grad, variable, self.weight_decay)
        if is_zero(self.momentum):
            return {variable: _descended(variable, grad, rate)}
        momentum = in_precision_of(self.momentum, grad.dtype)
        velocity = self._slot(variable, "velocity")
        new = momentum * velocity + grad
        return {
            variable: variable - rate * (grad + momentum * new if self.nesterov else new),
            velocity: new,
        }


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015).

    Each element moves by a running mean of its gradient, over the root of a running mean of the
    gradient's squared magnitude. Both are corrected for having started at 0.

    Parameters
    ----------
    learning_rate
        A number, a scalar tensor, or a schedule: a function of the number of updates so far.
    betas
        The decay rates of the two means, each below 1.
    eps
        It is added to the root.
    weight_decay
        This multiple of each variable is added to its gradient.
    clip_norm
        Gradients are scaled down together, if need be, to this global norm.
    accumulate
        Variables change once in this many runs, by the mean of the gradients of those runs.

    Examples
    --------
    >>> w = tp.Variable([1.0, -1.0])
    >>> step = tp.optim.Adam(0.1).minimize(tp.sum(w**2))
    >>> tp.Session().run(step[w]).round(6)
    array([ 0.9, -0.9])
    """

    @checks_options
    def __init__(
        self,
        learning_rate: Rate | Schedule = 1e-3,
        *,
        betas: Sequence[Rate] = (0.9, 0.999),
        eps: Rate = 1e-8,
        weight_decay: Rate = 0,
        clip_norm: Rate | None = None,
        accumulate: int = 1,
    ) -> None:
        super().__init__(learning_rate, clip_norm=clip_norm, accumulate=accumulate)
        if not (isinstance(betas, tuple | list) and len(betas) == 2):
            raise ArgumentTypeError(f"betas must be two numbers, not {betas!r}")
        self.betas = tuple(checked_rate(beta, "a beta", below=1) for beta in betas)
        self.eps = checked_rate(eps, "eps")
        self.weight_decay = checked_rate(weight_decay, "weight_decay")

    def _changes(self, variable: Variable, grad: Tensor, rate: Tensor) -> Changes:
        return self._moved(variable, variable, _decayed(grad, variable, self.weight_decay), rate)

    def _moved(self, variable: Variable, start: Tensor, grad: Tensor, rate: Tensor) -> Changes:
        def scalar(number: Rate) -> Tensor:
            return in_precision_of(number, variable.dtype)

        # The complements are taken first: 0.999 in float32 would leave 1 - beta four digits.
        first_rate, second_rate = (scalar(1 - beta) for beta in self.betas)
        count, first = self._slot(variable, "count", np.int64(0)), self._slot(variable, "first")
        second = self._slot(variable, "second", variable.node.attrs["value"].real)
        new_count, new_first = count + 1, first + first_rate * (grad - first)
        new_second = second + second_rate * (_squared(grad) - second)

        def weight(share: Tensor) -> Tensor:
            """`1 - beta**count`: how much of an average that started at 0 is gradients."""
            return -ops.expm1(scalar(new_count) * ops.log1p(-share))

        denominator = ops.sqrt(new_second) * (1 / ops.sqrt(weight(second_rate))) + scalar(self.eps)
        new = start - rate / weight(first_rate) * new_first / denominator
        return {variable: new, first: new_first, second: new_second, count: new_count}


class AdamW(Adam):
    """Adam with weight decay apart from the gradient (Loshchilov and Hutter, 2019).

    Parameters
    ----------
    learning_rate
        A number, a scalar tensor, or a schedule: a function of the number of updates so far.
    betas, eps
        As for `Adam`.
    weight_decay
        Each step first multiplies a variable by `1 - learning_rate * weight_decay`.
    clip_norm
        Gradients are scaled down together, if need be, to this global norm.
    accumulate
        Variables change once in this many runs, by the mean of the gradients of those runs.
    """

    @checks_options
    def __init__(
        self,
        learning_rate: Rate | Schedule = 1e-3,
        *,
        betas: Sequence[Rate] = (0.9, 0.999),
        eps: Rate = 1e-8,
        weight_decay: Rate = 1e-2,
        clip_norm: Rate | None = None,
        accumulate: int = 1,
    ) -> None:
        super().__init__(
            learning_rate,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            accumulate=accumulate,
        )

    def _changes(self, variable: Variable, grad: Tensor, rate: Tensor) -> Changes:
        shrunk = variable * (1 - rate * in_precision_of(self.weight_decay, variable.dtype))
        return self._moved(variable, shrunk, grad, rate)


class RMSprop(Optimizer):
    """RMSprop: each element moves by its gradient, over the root of a running mean square.

    Parameters
    ----------
    learning_rate
        A number, a scalar tensor, or a schedule: a function of the number of updates so far.
    alpha
        The decay rate of the mean square, below 1.
    eps
        It is added to the root.
    momentum
        As for `SGD`, of the gradient after that division.
    centered
        Whether to divide by the root of the gradient's variance, and not of its mean square.
    weight_decay
        This multiple of each variable is added to its gradient.
    clip_norm
        Gradients are scaled down together, if need be, to this global norm.
    accumulate
        Variables change once in this many runs, by the mean of the gradients of those runs.
    """

    @checks_options
    def __init__(
        self,
        learning_rate: Rate | Schedule = 1e-2,
        *,
        alpha: Rate = 0.99,
        eps: Rate = 1e-8,
        momentum: Rate = 0,
        centered: bool = False,
        weight_decay: Rate = 0,
        clip_norm: Rate | None = None,
        accumulate: int = 1,
    ) -> None:
        super().__init__(learning_rate, clip_norm=clip_norm, accumulate=accumulate)
        self.alpha, self.eps = checked_rate(alpha, "alpha", below=1), checked_rate(eps, "eps")
        self.momentum, self.centered = checked_rate(momentum, "momentum"), centered
        self.weight_decay = checked_rate(weight_decay, "weight_decay")

    def _changes(self, variable: Variable, grad: Tensor, rate: Tensor) -> Changes:
        grad = _decayed(grad, variable, self.weight_decay)
        share = in_precision_of(1 - self.alpha, grad.dtype)
        square = self._slot(variable, "square", variable.node.attrs["value"].real)
        changes = {square: square + share * (_squared(grad) - square)}
        variance = changes[square]
        if self.centered:
            mean = self._slot(variable, "mean")
            changes[mean] = mean + share * (grad - mean)
            variance = ops.maximum(variance - _squared(changes[mean]), 0)
        direction = grad / (ops.sqrt(variance) + in_precision_of(self.eps, grad.dtype))
        if not is_zero(self.momentum):
            velocity = self._slot(variable, "velocity")
            direction = changes[velocity] = (
                in_precision_of(self.momentum, grad.dtype) * velocity + direction
            )
        return changes | {variable: variable - rate * direction}


def _squared(x: Tensor) -> Tensor:
    return real(x * conj(x))


def _decayed(grad: Tensor, variable: Variable, decay: Rate) -> Tensor:
    return grad if is_zero(decay) else grad + in_precision_of(decay, grad.dtype) * variable


def _descended(variable: Variable, grad: Tensor, rate: Tensor) -> Tensor:
    """`variable - rate * grad`. A gradient that is rows scattered into zeros changes just those."""
    terms = grad.node.inputs if grad.node.op in ("add_n", "accumulate_n") else [grad]
    if not all(term.node.op == "scatter_add" and is_zeros(term.node.inputs[0]) for term in terms):
        return variable - rate * grad
    new: Tensor = variable
    for _, rows, *indices in (term.node.inputs for term in terms):
        # `accumulate` stores the rows, so that the scatter reads nothing else of the table.
        new = ops.scatter_add(new, ops.accumulate(-rate * rows), *indices)
    return new
