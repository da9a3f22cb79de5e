"""Running execution plans on any compiled device: memory, linking and caches. Internal."""

__all__: list[str] = []
