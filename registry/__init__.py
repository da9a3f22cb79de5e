"""What ops are: declare one, give it a gradient or a reason for none, and list them all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorplay.registry import ops as _built_in_ops  # noqa: F401 (importing declares them)
from tensorplay.registry.aggregations import register_aggregation
from tensorplay.registry.declare import declare_op
from tensorplay.registry.kernels import register_kernel
from tensorplay.registry.lookup import get_op
from tensorplay.registry.op import sample
from tensorplay.registry.table import (
    override_gradient,
    register_gradient,
    register_non_differentiable,
)

if TYPE_CHECKING:
    from tensorplay.inspect.catalogue import Entry

__all__ = [
    "catalogue",
    "declare_op",
    "get_op",
    "override_gradient",
    "register_aggregation",
    "register_gradient",
    "register_kernel",
    "register_non_differentiable",
    "sample",
]


def catalogue(*, status: str | None = None, provider: str | None = None) -> list[Entry]:
    """Every op, with formulas that are printed from its own gradient rule.

    Parameters
    ----------
    status
        "differentiable", "non-differentiable" or "missing", to list only those ops.
    provider
        "tensorplay", a plugin's distribution, or the package that called `declare_op`, to list only
        its ops.

    Returns
    -------
    list of Entry
        In the order of their names. Each has `name`, `status`, `signature`, `forward`, `backward`,
        `kinks` and more.
    """
    from tensorplay.inspect.catalogue import entries

    return entries(status, provider)
