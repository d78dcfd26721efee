// The keywords and built-in functions of CUDA C++ that kernels use.
#pragma once
#include "entry.h"

#define __global__ inline __attribute__((always_inline))  // into its `Caller`
#define __device__
#define __host__
#define __shared__ static  // thread blocks run one after another
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

constexpr int warpSize = WARP;

template <class T> T __shfl_sync(unsigned, T value, unsigned lane, unsigned = WARP) {
  unsigned long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = exchange_in_warp(bits, lane < WARP ? lane : threadIdx.x % WARP);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned distance, unsigned = WARP) {
  return __shfl_sync(mask, value, threadIdx.x % WARP ^ distance);
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned distance, unsigned = WARP) {
  return __shfl_sync(mask, value, threadIdx.x % WARP - distance);
}

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned distance, unsigned = WARP) {
  return __shfl_sync(mask, value, threadIdx.x % WARP + distance);
}

template <class T, class Addend> T atomicAdd(T* address, Addend addend) {
  T before, after;
  __atomic_load(address, &before, __ATOMIC_RELAXED);
  do after = before + addend;
  while (!__atomic_compare_exchange(address, &before, &after, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED));
  return before;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

// As in CUDA, a NaN loses to a number.
template <class A, class B> auto min(A a, B b) { return a < b || b != b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b || b != b ? a : b; }
