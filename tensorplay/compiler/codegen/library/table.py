"""The ops that have kernels in the library. What a row declines is expanded or runs on the host."""

from tensorplay.compiler.codegen.library.attention import ATTENTION, ATTENTION_GRADIENTS
from tensorplay.compiler.codegen.library.banded import SOLVE_BANDED
from tensorplay.compiler.codegen.library.calls import LibraryOp
from tensorplay.compiler.codegen.library.cholesky import CHOLESKY
from tensorplay.compiler.codegen.library.compaction import TRUE_POSITIONS
from tensorplay.compiler.codegen.library.determinants import COFACTORS, DET, SLOGDET
from tensorplay.compiler.codegen.library.eigh import EIGH
from tensorplay.compiler.codegen.library.fourier import FFT, HFFT, RFFT
from tensorplay.compiler.codegen.library.pivots import LU_FACTOR, PIVOT_ORDER
from tensorplay.compiler.codegen.library.qr import QR
from tensorplay.compiler.codegen.library.selection import POSITION_OF_RANK
from tensorplay.compiler.codegen.library.solve import INV, SOLVE
from tensorplay.compiler.codegen.library.sorting import FIRST_IN_ORDER
from tensorplay.compiler.codegen.library.sparse import SPARSE_MATMUL
from tensorplay.compiler.codegen.library.svd import SVD
from tensorplay.compiler.codegen.library.triangular import SOLVE_TRIANGULAR

LIBRARY: dict[str, LibraryOp] = {
    "tensorplay.attention": ATTENTION,
    "tensorplay.attention_gradients": ATTENTION_GRADIENTS,
    "cholesky": CHOLESKY,
    "fft": FFT,
    "tensorplay.rfft": RFFT,
    "tensorplay.hfft": HFFT,
    "tensorplay.first_in_order": FIRST_IN_ORDER,
    "tensorplay.position_of_rank": POSITION_OF_RANK,
    "tensorplay.true_positions": TRUE_POSITIONS,
    "tensorplay.sparse_matmul": SPARSE_MATMUL,
    "tensorplay.lu_factor": LU_FACTOR,
    "tensorplay.pivot_order": PIVOT_ORDER,
    "tensorplay.solve_banded": SOLVE_BANDED,
    "cofactors": COFACTORS,
    "det": DET,
    "eigh": EIGH,
    "inv": INV,
    "qr": QR,
    "slogdet": SLOGDET,
    "solve": SOLVE,
    "solve_triangular": SOLVE_TRIANGULAR,
    "svd": SVD,
}
