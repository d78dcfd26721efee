// Enough of CUDA C++ for the generated kernels to compile on the host. See cuda_host.cpp.
#pragma once
#define __global__
#define __shared__
#define __align__(bytes)
#define __launch_bounds__(threads, blocks)

struct Position { unsigned x, y; };
extern thread_local Position threadIdx;
extern Position blockIdx, gridDim;
extern char shared[];

void __syncthreads();
double shuffle(double value, int distance);

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
  return shuffle(value, distance);
}

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

#define MATHS(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
MATHS(fabs) MATHS(sqrt) MATHS(exp) MATHS(expm1) MATHS(log) MATHS(log1p) MATHS(tanh) MATHS(sin)
MATHS(cos) MATHS(tan) MATHS(atan) MATHS(sinh) MATHS(cosh) MATHS(floor) MATHS(ceil)
extern "C" double pow(double, double) noexcept, fmod(double, double) noexcept;
extern "C" float powf(float, float) noexcept, fmodf(float, float) noexcept;
