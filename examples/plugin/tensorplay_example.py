"""A TensorPlay plugin with one of each thing that a plugin can add.

After `pip install .` in this folder, `tp.registry.get_op("softsign")` gives an op's builder, and
`tensorplay check --provider tensorplay-example-plugin` checks them all.
"""

import functools

import numpy as np
import scipy.special

import tensorplay as tp
from tensorplay.registry import (
    declare_op,
    register_aggregation,
    register_gradient,
    register_kernel,
    register_non_differentiable,
    sample,
)


def register():
    """The entry point. TensorPlay calls it once, when it first needs its plugins."""
    # An expansion fuses with its neighbours on every device, and has its gradient for nothing.
    declare_op("softsign", expand=lambda x: x / (1 + tp.abs(x)), elementwise=True)

    # NumPy alone runs on the host. A rule in terms of the op itself gives every order.
    bessel_j = declare_op(
        "bessel_j",
        compute=lambda x, order: scipy.special.jv(order, x).astype(x.dtype),
        elementwise=True,
        samples=lambda draw: [sample(draw(2, 3), order=1), sample(draw(), order=0)],
    )

    @register_gradient("bessel_j")
    def _(node, grad):
        (x,), order = node.inputs, node.attrs["order"]
        return [grad * (bessel_j(x, order=order - 1) - bessel_j(x, order=order + 1)) / 2]

    declare_op(
        "bucket",
        compute=lambda x, edges: np.digitize(x, edges).astype("int64"),
        infer=lambda x, edges: tp.TensorSpec(x.shape, "int64"),
        elementwise=True,
        samples=lambda draw: [sample(draw(2, 3), edges=(-1, 0, 1))],
    )
    register_non_differentiable("bucket", reason="it gives the number of an interval")

    # Each step needs the one before, so this is a loop. With kernels it stays off the host.
    smooth = declare_op(
        "smooth",
        compute=smooth_in_numpy,
        infer=smooth_type,
        samples=lambda draw: [sample(draw(7)), sample(draw(3, 5), decay=0.9), sample(draw(0, 2))],
    )
    register_kernel("smooth", device="cpu")(smooth_on_cpu)
    register_kernel("smooth", device="opencl")(smooth_on_opencl)

    @register_gradient("smooth")
    def _(node, grad):
        # The attributes include `decay` even if the call left it out.
        return [smooth(grad[..., ::-1], **node.attrs)[..., ::-1]]

    @register_aggregation("balanced_tree")
    def balanced_tree(terms):
        half = len(terms) // 2
        return balanced_tree(terms[:half]) + balanced_tree(terms[half:]) if half else terms[0]


def smooth_in_numpy(x, *, decay=0.5):
    """`y[i] = x[i] + decay * y[i - 1]` along the last axis."""
    y = x.copy()
    for i in range(1, x.shape[-1]):
        y[..., i] += decay * y[..., i - 1]
    return y


def smooth_type(x, **_):
    if x.ndim == 0 or x.dtype.kind != "f":
        raise TypeError(f"expected floats with an axis to smooth along, not {x}")
    return x


def smooth_on_cpu(x, *, decay):
    """A factory is asked again for each new shape, so what it compiles is cached."""
    return _c_function(x.dtype, x.ndim, decay)


@functools.cache
def _c_function(dtype, ndim, decay):
    import numba  # It is slow to import, and a program may never need this kernel.

    pointer, decay = numba.types.CPointer, dtype.type(decay)

    @numba.cfunc(numba.int32(pointer(pointer(numba.from_dtype(dtype))), pointer(numba.int64)))
    def smooth(buffers, sizes):
        x, y, length, rows = buffers[0], buffers[1], sizes[ndim - 1], 1
        for axis in range(ndim - 1):
            rows *= sizes[axis]
        for row in range(rows):
            start = row * length
            for i in range(start, start + length):
                y[i] = x[i] if i == start else x[i] + decay * y[i - 1]
        return 0

    return smooth


_OPENCL_SOURCE = """
__kernel void smooth(__global const float *x, long x_start, __global float *y, long y_start,
                     long length, float decay) {
    long start = get_global_id(0) * length;
    float total = 0;
    for (long i = start; i < start + length; i++)
        y[y_start + i] = total = x[x_start + i] + decay * total;
}
"""


def smooth_on_opencl(x, *, decay):
    """Not every device has float64, so this declines it, and `compute` takes over."""
    if x.dtype != np.float32 or 0 in x.shape:
        return None

    def enqueue(queue, x, y):
        import pyopencl as cl

        # A kernel object holds its arguments, so calls that may be concurrent cannot share one.
        kernel, length = cl.Kernel(_program(queue.context), "smooth"), x.shape[-1]
        # An array may lie at an offset, in bytes, in a buffer that it shares.
        places = [item for a in (x, y) for item in (a.base_data, np.int64(a.offset // 4))]
        kernel(queue, (x.size // length,), None, *places, np.int64(length), np.float32(decay))

    return enqueue


@functools.cache
def _program(context):
    import pyopencl as cl

    return cl.Program(context, _OPENCL_SOURCE).build()
