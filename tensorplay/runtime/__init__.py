"""Running execution plans on any compiled device: memory, linking and caches. Internal."""

import time

__all__: list[str] = []

# The compiler's modules are loaded from about this moment on.
IMPORTED_AT_NS = time.time_ns()
