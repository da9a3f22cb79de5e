"""The Fourier transform of an odd number of points that is too large to write out, as loops."""

from collections.abc import Callable, Sequence

from tensorplay.compiler.codegen.library.butterflies import Butterflies, Complex
from tensorplay.compiler.codegen.library.signals import Signals
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, polynomial


def transform_in_loops(
    maths: Butterflies,
    count: int,
    roots: Signals,
    work: Signals,
    get: Callable[[Polynomial], Complex],
    put: Callable[[Polynomial, Complex], None],
) -> None:
    """`put` each result. `roots` are those of order `count`, and `work` has room for the points.

    Points j and -j share their cosines and sines, and so do results k and -k.
    """
    code, end, first = work.code, polynomial(count // 2 + 1), get(ZERO)
    start = [part.splat(work.lanes) for part in (first.real, first.imag)]

    def fold(j: Polynomial, total: Sequence[Number]) -> list[Number]:
        near, far = get(j), get(polynomial(count) - j)
        work.put(j, near + far)
        work.put(polynomial(count) - j, near - far)
        following = Complex(*total) + (near + far)
        return [following.real, following.imag]

    def results(k: Polynomial, _: Sequence[Number]) -> None:
        def add(j: Polynomial, now: Sequence[Number]) -> list[Number]:
            root, power = roots.get(now[4].index), now[4] + code.evaluate(k)
            even = maths.weighted_sum(Complex(*now[:2]), [work.get(j)], [root.real])
            difference = work.get(polynomial(count) - j)
            odd = maths.weighted_sum(Complex(*now[2:4]), [difference], [-root.imag])
            wrapped = (power < count).select(power, power - count)
            return [even.real, even.imag, odd.real, odd.imag, wrapped]

        zero = first.real.like(0).splat(work.lanes)
        sums = code.loop(ONE, end, 1, [*start, zero, zero, code.evaluate(k)], add)
        low, high = Complex(*sums[:2]).minus_and_plus_i(Complex(*sums[2:4]))
        put(k, low)
        put(polynomial(count) - k, high)

    put(ZERO, Complex(*code.loop(ONE, end, 1, start, fold)))
    code.loop(ONE, end, 1, (), results)
