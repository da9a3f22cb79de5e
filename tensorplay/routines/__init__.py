"""NumPy's functions beyond the array API standard, built from the array functions.

They are published as `tp.name`. Each module loads when one of its names is first used, so the names
are listed here as well as in its `__all__`, which is what a type checker reads.
"""

import typing

if typing.TYPE_CHECKING:
    from tensorplay.routines.calculus import *
    from tensorplay.routines.floats import *
    from tensorplay.routines.grids import *
    from tensorplay.routines.histograms import *
    from tensorplay.routines.integers import *
    from tensorplay.routines.joining import *
    from tensorplay.routines.mapping import *
    from tensorplay.routines.maths import *
    from tensorplay.routines.nans import *
    from tensorplay.routines.ordering import *
    from tensorplay.routines.polynomials import *
    from tensorplay.routines.predicates import *
    from tensorplay.routines.products import *
    from tensorplay.routines.quantiles import *
    from tensorplay.routines.rearranging import *
    from tensorplay.routines.selection import *
    from tensorplay.routines.sets import *
    from tensorplay.routines.signals import *
    from tensorplay.routines.statistics import *
    from tensorplay.routines.triangles import *
    from tensorplay.routines.updates import *
    from tensorplay.routines.windows import *

_NAMES = {
    "calculus": "ediff1d gradient trapezoid unwrap",
    "floats": "frexp isneginf isposinf ldexp modf nan_to_num spacing",
    "grids": "fromfunction geomspace indices ix_ logspace ravel_multi_index unravel_index",
    "histograms": "bincount digitize histogram histogram2d histogram_bin_edges histogramdd",
    "integers": "bitwise_count gcd lcm packbits unpackbits",
    "joining": """append atleast_1d atleast_2d atleast_3d block c_ column_stack dsplit dstack hsplit
        r_ vsplit""",
    "mapping": "apply_along_axis apply_over_axes vectorize",
    "maths": """cbrt deg2rad degrees divmod exp2 fabs float_power fmax fmin fmod heaviside
        logaddexp2 rad2deg radians rint sinc""",
    "nans": """nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum
        nanvar""",
    "ordering": "argpartition lexsort partition sort_complex",
    "polynomials": "poly polyadd polyder polydiv polyfit polyint polymul polysub roots vander",
    "predicates": """allclose array_equal array_equiv isclose iscomplex iscomplexobj isreal
        isrealobj ndim size""",
    "products": "kron matvec vdot vecmat",
    "quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "rearranging": "delete diagflat fliplr flipud insert resize rollaxis rot90",
    "selection": "argwhere choose compress extract flatnonzero piecewise select",
    "sets": """intersect1d setdiff1d setxor1d union1d unique unique_all unique_counts unique_inverse
        unique_values""",
    "signals": "convolve correlate",
    "statistics": "average corrcoef cov ptp",
    "triangles": """diag_indices diag_indices_from mask_indices tri tril_indices tril_indices_from
        triu_indices triu_indices_from""",
    "updates": "fill_diagonal place put put_along_axis",
    "windows": "bartlett blackman hamming hanning i0 kaiser",
}
# With an underscore, so that a checker's star import leaves them out.
_BY_MODULE = {f"routines.{module}": names.split() for module, names in _NAMES.items()}
_ALL = [name for names in _BY_MODULE.values() for name in names]
