"""A TensorPlay plugin with one of each thing that a plugin can add.

After `pip install .` in this folder, `tp.registry.get_op("softsign")` gives an op's builder, and
`tensorplay check --provider tensorplay-example-plugin` checks them all.
"""

import numpy as np
import scipy.special

import tensorplay as tp
from tensorplay.registry import (
    declare_op,
    register_aggregation,
    register_gradient,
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

    @register_aggregation("balanced_tree")
    def balanced_tree(terms):
        half = len(terms) // 2
        return balanced_tree(terms[:half]) + balanced_tree(terms[half:]) if half else terms[0]
