"""Special functions of real numbers, with the names and values of `scipy.special`."""

from tensorplay.arrays import logsumexp
from tensorplay.registry import ops
from tensorplay.registry.ops import (
    digamma,
    erf,
    erfc,
    erfinv,
    gammaln,
    log_ndtr,
    logit,
    softplus,
    xlogy,
)
from tensorplay.special.bessel import i0, i0e, i1, i1e, j0, j1, k0, k0e, k1, k1e, y0, y1
from tensorplay.special.bessel_orders import iv, ive, kv, kve
from tensorplay.special.entropy import entr, exprel, kl_div, log_expit, rel_entr, xlog1py
from tensorplay.special.error_functions import erfcinv, erfcx, ndtr, ndtri
from tensorplay.special.gamma_functions import (
    beta,
    betaln,
    gamma,
    gammasgn,
    multigammaln,
    polygamma,
    rgamma,
)
from tensorplay.special.incomplete import betainc, betaincc, gammainc, gammaincc

__all__ = [
    "beta", "betainc", "betaincc", "betaln", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx",
    "erfinv", "expit", "exprel", "gamma", "gammainc", "gammaincc", "gammaln", "gammasgn", "i0",
    "i0e", "i1", "i1e", "iv", "ive", "j0", "j1", "k0", "k0e", "k1", "k1e", "kl_div", "kv", "kve",
    "log_expit", "log_ndtr", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma",
    "rel_entr", "rgamma", "softplus", "xlog1py", "xlogy", "y0", "y1",
]  # fmt: skip

expit = ops.sigmoid
