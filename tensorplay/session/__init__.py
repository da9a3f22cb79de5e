"""Running a graph."""

from tensorplay.session.interface import Session

__all__ = ["Session"]
