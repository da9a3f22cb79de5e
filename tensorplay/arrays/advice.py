"""What to write in place of the names that other libraries have and `tp` does not."""

import numpy as np

_ON_RESULTS = "get the values with session.run, and call np.{} on those"
_AS_CONSTANT = "call np.{}, and pass its array to tp.constant or to any function of tp's"

# For names in NumPy's main namespace, and for the last part of any other.
_ADVICE = {
    "asanyarray asarray_chkfinite ascontiguousarray asfortranarray require": (
        "write tp.asarray(x), since a tensor has no layout in memory"
    ),
    "array2string array_repr array_str save savetxt savez savez_compressed ndenumerate nditer": (
        _ON_RESULTS
    ),
    "frombuffer fromfile fromiter fromregex fromstring genfromtxt load loadtxt": _AS_CONSTANT,
    "mgrid ogrid": "write tp.meshgrid(*vectors, indexing='ij'), or tp.indices(shape)",
    "asmatrix matrix": "write tp.atleast_2d(x), and multiply with @",
    "bmat": "write tp.block(rows)",
    "broadcast": "write tp.broadcast_arrays(a, b), or tp.broadcast_shapes(a.shape, b.shape)",
    "common_type min_scalar_type promote_types": "write tp.result_type(a, b)",
    "copyto putmask": "a tensor cannot be changed, so write x = tp.where(mask, values, x)",
    "einsum_path": "write tp.einsum(...), which chooses its own order",
    "emath": "convert with tp.astype(x, tp.complex128), and call tp's function of that name",
    "errstate geterr seterr": "nothing warns of NaN; tp.autograd.detect_anomaly() finds its cause",
    "fix": "write tp.trunc(x)",
    "half": "write tp.float16",
    "frompyfunc": "write tp.vectorize(function), or declare an op with tp.registry.declare_op",
    "in1d": "write tp.isin(a, b)",
    "isfortran may_share_memory shares_memory": "a tensor has no memory until it is run",
    "isscalar": "write tp.ndim(x) == 0",
    "ma": "pass the mask to a reduction as where=, or select with tp.where(mask, x, 0)",
    "ndarray": "write tp.Tensor",
    "poly1d polynomial": "write tp.polyval(coefficients, x), and fit with tp.polyfit",
    "real_if_close": "a type cannot depend on values, so write tp.real(x)",
    "row_stack": "write tp.vstack(arrays)",
    "sliding_window_view": "write x[tp.arange(n - width + 1)[:, None] + tp.arange(width)]",
    "trapz": "write tp.trapezoid(y, x)",
    "trim_zeros": "a shape cannot depend on values; tp.argmax(x != 0) gives the first non-zero",
    # The methods of ufuncs.
    "accumulate": "write tp.cumsum(x) or tp.cumprod(x), or loop with tp.scan",
    "at": "write x = x.at[i].add(v), or .multiply, .max or .min",
    "outer": "broadcast the operands, as in a[:, None] + b",
    "reduce": "write tp.sum, tp.prod, tp.max, tp.min, tp.any or tp.all, or loop with tp.scan",
    "reduceat": "write tp.segment_sum(x, ids, n), or use .at[ids]",
}
# Our names for functions at the top level of PyTorch or TensorFlow.
_OTHER_LIBRARIES = {
    "cast": "astype",
    "cat": "concat",
    "clamp": "clip",
    "clip_by_value": "clip",
    "convert_to_tensor": "asarray",
    "flatten": "ravel",
    "from_numpy": "asarray",
    "no_grad": "autograd.no_grad",
    "numel": "size",
    "permute": "permute_dims",
    "rand": "random.uniform",
    "randn": "random.normal",
    "relu": "nn.relu",
    "sigmoid": "nn.sigmoid",
    "softmax": "nn.softmax",
    "tensor": "constant",
    "topk": "top_k",
    "unsqueeze": "expand_dims",
} | {
    f"reduce_{name}": name
    for name in ("all", "any", "logsumexp", "max", "mean", "min", "prod", "sum")
}


def _advice(name: str) -> str | None:
    return next((text.format(name) for key, text in _ADVICE.items() if name in key.split()), None)


def what_to_write(function: str) -> str:
    """The advice for a function that was given a tensor, by its dotted name."""
    return _advice(function.rpartition(".")[2]) or "write it with tp's functions"


def hint_for_missing(name: str) -> str:
    """What follows the error for `tp.name`. It is empty unless another library has that name."""
    if name in _OTHER_LIBRARIES:
        return f"; write tp.{_OTHER_LIBRARIES[name]}"
    if name not in np.__all__:
        return ""
    return f"; {_advice(name) or f'it does not compute on tensors, so write np.{name}'}"
