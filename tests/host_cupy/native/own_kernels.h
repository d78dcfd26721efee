// Comes before bpxp's kernels. Reading <math.h> would take longer than compiling many of them.
#include "intrinsics.h"

#define UNARY(name) double name(double) noexcept; float name##f(float) noexcept;
#define BINARY(name) double name(double, double) noexcept; float name##f(float, float) noexcept;

extern "C" {
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(erf)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
BINARY(pow) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(copysign)
}
