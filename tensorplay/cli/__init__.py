"""The `tensorplay` command."""

__all__: list[str] = []
