"""Sparse matrices of a fixed pattern, and sparse Jacobians and Hessians."""

from tensorplay.arrays.sparse import SparseTensor
from tensorplay.sparse.derivatives import hessian, jacobian
from tensorplay.sparse.matrices import matrix, solve

__all__ = ["SparseTensor", "hessian", "jacobian", "matrix", "solve"]
