"""From a graph to a plan of kernels. Internal; docs/architecture.md walks through the stages."""

__all__: list[str] = []
