"""The devices that run programs. Internal."""

__all__: list[str] = []
