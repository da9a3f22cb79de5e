"""The built-in ops, one file for each family.

These builders are strict: axes are counted from the front, and few attributes have defaults.
`tensorplay.arrays` puts NumPy's conveniences on top.
"""

from tensorplay.registry.ops.arithmetic import *
from tensorplay.registry.ops.calls import *
from tensorplay.registry.ops.collectives import *
from tensorplay.registry.ops.contraction import *
from tensorplay.registry.ops.control_flow import *
from tensorplay.registry.ops.conversion import *
from tensorplay.registry.ops.convolution import *
from tensorplay.registry.ops.cumulative import *
from tensorplay.registry.ops.dot_product_attention import *
from tensorplay.registry.ops.effects import *
from tensorplay.registry.ops.eigenvalues import *
from tensorplay.registry.ops.elimination import *
from tensorplay.registry.ops.factorisations import *
from tensorplay.registry.ops.fourier import *
from tensorplay.registry.ops.indexing import *
from tensorplay.registry.ops.logic import *
from tensorplay.registry.ops.matrices import *
from tensorplay.registry.ops.matrix_exponential import *
from tensorplay.registry.ops.matrix_roots import *
from tensorplay.registry.ops.movement import *
from tensorplay.registry.ops.neural import *
from tensorplay.registry.ops.polynomials import *
from tensorplay.registry.ops.printing import *
from tensorplay.registry.ops.randomness import *
from tensorplay.registry.ops.reduction import *
from tensorplay.registry.ops.scaling import *
from tensorplay.registry.ops.scatters import *
from tensorplay.registry.ops.signals import *
from tensorplay.registry.ops.solving import *
from tensorplay.registry.ops.sorting import *
from tensorplay.registry.ops.sources import *
from tensorplay.registry.ops.sparse import *
from tensorplay.registry.ops.special import *
from tensorplay.registry.ops.transcendental import *
from tensorplay.registry.ops.windows import *
