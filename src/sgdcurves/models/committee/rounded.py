"""The erf committee's update with its activations in single precision, two units at a time.

Its settings are the noise's deviation and whether v is trained; then the first v and the teacher's.
"""

from sgdcurves.kernels.lanes import halves, joined, spread
from sgdcurves.kernels.memory import Pointer
from sgdcurves.kernels.rule import Context, signal
from sgdcurves.kernels.vector_math import single_erf_and_slope

# An activation is good to 5e-7. Label noise of this deviation, over the size of the second layers,
# hides that at any horizon that can be simulated.
LEAST_NOISE = 1e-3
_HEADER = 2


@signal
def rounded_erf(
    settings: Pointer,
    u: Pointer,
    teachers: int,
    t: Pointer,
    students: int,
    g: Pointer,
    context: Context,
) -> None:
    trained, miss = settings[1] > 0, settings[0] * u[teachers]
    for r in range(0, teachers, 2):
        other, own = min(r + 1, teachers - 1), _HEADER + students
        first, second = halves(single_erf_and_slope(joined(u[r], u[other]))[0])
        miss += settings[own + r] * first + settings[own + other] * (other - r) * second
    for j in range(0, students, 2):  # an odd last unit also fills the spare place
        values, slopes = single_erf_and_slope(joined(t[j], t[min(j + 1, students - 1)]))
        (t[j], t[j + 1]), (g[j], g[j + 1]) = halves(values), halves(slopes)
    for j in range(students):
        miss -= (context.scalars[j] if trained else spread(settings[_HEADER + j])) * t[j]
    for j in range(students):
        g[j] *= (context.scalars[j] if trained else spread(settings[_HEADER + j])) * miss
        if trained:
            context.scalar_out[j] = t[j] * miss
