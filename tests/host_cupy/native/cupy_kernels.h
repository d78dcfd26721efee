// Comes before CuPy's kernels, precompiled, in place of the headers that they include.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "intrinsics.h"

// Kernels for real numbers mention these types in overloads that they never call.
template <class T> struct complex {
  T real() const;
  T imag() const;
};

class float16 {
 public:
  float16() = default;
  float16(float);
  operator float() const;
};

#include <cupy/carray.cuh>
#include <cupy/math_constants.h>
