"""Differentiation: graph-to-graph transformations that add gradient nodes."""

from tensorplay.autograd import loops as _loop_rules  # noqa: F401 (importing registers them)

__all__: list[str] = []
