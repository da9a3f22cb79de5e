"""The array functions: NumPy's conventions on top of the registry's strict ops.

Each module says what it publishes: in its `__all__`, or if it only gives names, by giving them.
"""

import sys
import typing

from tensorplay.arrays.assembly import *
from tensorplay.arrays.builders import *
from tensorplay.arrays.control_flow import *
from tensorplay.arrays.creation import *
from tensorplay.arrays.curves import *
from tensorplay.arrays.diagonals import *
from tensorplay.arrays.einstein import *
from tensorplay.arrays.elementwise import *
from tensorplay.arrays.indexing import *
from tensorplay.arrays.log_sums import *
from tensorplay.arrays.manipulation import *
from tensorplay.arrays.masks import *
from tensorplay.arrays.namesakes import *
from tensorplay.arrays.padding import *
from tensorplay.arrays.printing import *
from tensorplay.arrays.products import *
from tensorplay.arrays.reductions import *
from tensorplay.arrays.segments import *
from tensorplay.arrays.sorting import *
from tensorplay.arrays.spellings import *
from tensorplay.arrays.standard import *
from tensorplay.arrays.variables import *

# A checker cannot evaluate this list, and without it follows the star imports to the same names.
if not typing.TYPE_CHECKING:
    __all__ = [
        name for name, value in globals().items() if callable(value) and not name.startswith("_")
    ]

# What only Tensor's methods and `builds_nodes` call comes after the list, and so stays private.
from tensorplay.arrays.dispatch import (  # noqa: F401
    apply_function,
    apply_ufunc,
    array_namespace,
    from_numpy_form,
)
from tensorplay.arrays.indexing import Updater, getitem  # noqa: F401
from tensorplay.graph.tensor import install_functions

install_functions(sys.modules[__name__])
