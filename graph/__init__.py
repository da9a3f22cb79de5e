"""What a graph is: types, shapes, nodes, scopes and traversal. Internal; knows no arithmetic."""

__all__: list[str] = []
