"""Running in IEEE 754's default mode, whatever mode the calling thread is in.

Some libraries make their thread flush subnormals to zero. Our other threads would not, so a
result's bits would depend on which thread computed it; and a constant that was flushed while a
kernel was compiled would stay so in the cache.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SUBNORMAL = 5e-324
_QUARTER_ULP, _THREE_QUARTERS_ULP = 2.0**-54, 3 * 2.0**-54
# Larger than any system's `fenv_t`.
_ENVIRONMENT_BYTES = 128


def is_default_float_mode() -> bool:
    """Whether this thread keeps subnormals, and rounds to the nearest."""
    return _SUBNORMAL + _SUBNORMAL > 0.0 and 1.0 + _QUARTER_ULP < 1.0 + _THREE_QUARTERS_ULP


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Set the default mode for a block, and so for the threads that it starts. Not on Windows."""
    if is_default_float_mode() or sys.platform == "win32":
        yield
        return
    libc, callers = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    libc.fegetenv(callers)
    try:
        libc.fesetenv(_default_environment(libc))
        yield
    finally:
        libc.fesetenv(callers)


def _default_environment(libc: ctypes.CDLL) -> ctypes.c_void_p:
    """C's macro `FE_DFL_ENV`."""
    if sys.platform == "darwin":
        return ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(libc, "_FE_DFL_ENV")))
    return ctypes.c_void_p(-1)
