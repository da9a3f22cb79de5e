"""NumPy's names for functions that the array API standard calls otherwise."""

from tensorplay.arrays import creation, elementwise, manipulation, reductions
from tensorplay.registry import ops

absolute = ops.abs
amax, amin = reductions.max, reductions.min
arccos, arcsin, arctan, arctan2 = ops.acos, ops.asin, ops.atan, ops.atan2
arccosh, arcsinh, arctanh = ops.acosh, ops.asinh, ops.atanh
around = elementwise.round
array = creation.asarray
concatenate = manipulation.concat
conjugate = elementwise.conj
invert = bitwise_not = ops.bitwise_invert
left_shift, right_shift = ops.bitwise_left_shift, ops.bitwise_right_shift
mod = ops.remainder
power = elementwise.pow
true_divide = ops.divide
