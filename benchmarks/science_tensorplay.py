"""What the scientific programs ask of a library, in TensorPlay."""

from functools import partial

import tensorplay as tp

solve_triangular, gammaln = tp.linalg.solve_triangular, tp.special.gammaln
softmax, log_softmax = tp.nn.softmax, tp.nn.log_softmax


def __getattr__(name):
    return getattr(tp, name)


def value_and_grad(function, at):
    y = function(x := tp.identity(at))
    return y, tp.gradients(y, [x])[0]


def jacobian(function, at):
    return tp.jacobian(function(x := tp.identity(at)), x, mode="forward")


def jvp(function, at):
    y = function(x := tp.identity(at))
    return y, tp.jvp(y, x, tp.ones_like(x))[0]


def compiled(function, arrays, device):
    xs = [tp.placeholder(array.dtype, array.shape) for array in arrays]
    return partial(tp.Session(device=device).compile(function(*xs), xs), *arrays)
