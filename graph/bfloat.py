"""The type bfloat16, which NumPy lacks.

ml_dtypes can take longer to import than all of this library, so only a use of the type loads this.
"""

import ml_dtypes
import numpy as np

bfloat16 = np.dtype(ml_dtypes.bfloat16)
limits = ml_dtypes.finfo(bfloat16)  # type: ignore[no-untyped-call]
