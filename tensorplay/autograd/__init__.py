"""Differentiation: graph-to-graph transformations that add gradient nodes."""

from tensorplay.autograd import control_flow as _rules  # noqa: F401 (importing registers them)

__all__: list[str] = []
