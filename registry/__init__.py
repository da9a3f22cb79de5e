"""What ops are: declare one, give it a gradient or a reason for none, and override gradients."""

from tensorplay.registry import ops as _built_in_ops  # noqa: F401 (importing declares them)
from tensorplay.registry.aggregations import register_aggregation
from tensorplay.registry.declare import declare_op
from tensorplay.registry.table import (
    override_gradient,
    register_gradient,
    register_non_differentiable,
)

__all__ = [
    "declare_op",
    "override_gradient",
    "register_aggregation",
    "register_gradient",
    "register_non_differentiable",
]
