"""Text that reads the same at a prompt as it does printed."""


class Prose(str):
    """A string whose `repr` is the text itself."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)
