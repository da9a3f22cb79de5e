"""The checks that the library's own ops pass, for anyone's op."""

from tensorplay.testing.conformance import ConformanceError, check_op

__all__ = ["ConformanceError", "check_op"]
