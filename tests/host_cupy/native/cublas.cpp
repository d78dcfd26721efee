// The routines of cuBLAS that CuPy and bpxp call for real numbers. TF32 is computed as float32.
#include "linalg.h"

extern "C" {
Routine scipy_gemm, scipy_syrk, scipy_trsm;
}

enum DataType { FLOAT32 = 0, FLOAT64 = 1, BFLOAT16 = 14 };
enum ComputeType { COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_TF32 = 77 };

constexpr int CUBLAS_VERSION = 130100;
constexpr size_t WORKSPACE_ALIGNMENT = 256, TENSOR_CORE_ALIGNMENT = 16;

// c = alpha op(a) op(b) + beta c, given the shapes of op(a) and op(b).
template <class T>
static Outcome gemm(Handle* handle, int flip_a, int flip_b, T alpha, Matrices<T> a, Matrices<T> b,
                    T beta, Matrices<T> c, int count) {
  if (is_capturing(handle->stream) && !handle->workspace)
    return bad_value("a captured product needs a workspace, set after the stream");
  const auto stored = {a.transposed_if(flip_a), b.transposed_if(flip_b), c};
  return submit<T>(handle, stored, count, [=](int i) {
    fortran<T>(scipy_gemm, operation(flip_a), operation(flip_b), c.rows, c.columns, a.columns,
               alpha, a[i], a.leading, b[i], b.leading, beta, c[i], c.leading);
  });
}

// Solve op(a) x = alpha b, or x op(a) = alpha b, into b.
template <class T>
static Outcome trsm(Handle* handle, int right, int upper, int flip, int unit, T alpha,
                    Matrices<T> a, Matrices<T> b, int count) {
  a.rows = a.columns = right ? b.columns : b.rows;
  return submit<T>(handle, {a, b}, count, [=](int i) {
    fortran<T>(scipy_trsm, right ? "R" : "L", triangle(upper), operation(flip), unit ? "U" : "N",
               b.rows, b.columns, alpha, a[i], a.leading, b[i], b.leading);
  });
}

// One triangle of c = alpha op(a) op(a)' + beta c.
template <class T>
static Outcome syrk(Handle* handle, int upper, int flip, T alpha, Matrices<T> a, T beta,
                    Matrices<T> c) {
  return submit<T>(handle, {a.transposed_if(flip), c}, 1, [=](int) {
    fortran<T>(scipy_syrk, triangle(upper), operation(flip), a.rows, a.columns, alpha, a[0],
               a.leading, beta, c[0], c.leading);
  });
}

// c = alpha op(a) + beta op(b), with which CuPy transposes.
template <class T>
static Outcome geam(Handle* handle, int flip_a, int flip_b, T alpha, Matrices<T> a, T beta,
                    Matrices<T> b, Matrices<T> c) {
  auto term = [](T factor, const Matrices<T>& x, bool flip, long row, long column) -> T {
    if (factor == 0) return 0;
    return factor * x[0][flip ? row * x.leading + column : column * x.leading + row];
  };
  return submit<T>(handle, {a.transposed_if(flip_a), b.transposed_if(flip_b), c}, 1, [=](int) {
    for (long j = 0; j < c.columns; ++j)
      for (long i = 0; i < c.rows; ++i)
        c[0][j * c.leading + i] = term(alpha, a, flip_a, i, j) + term(beta, b, flip_b, i, j);
  });
}

struct Untyped {
  void* address;
  DataType type;
  int leading;
  long stride;

  template <class T> Matrices<T> as(int rows, int columns) const {
    return matrices((T*)address, rows, columns, leading, stride);
  }

  bool aligned() const {
    const size_t column_bytes = leading * (type == FLOAT64 ? 8 : type == FLOAT32 ? 4 : 2);
    return ((size_t)address | column_bytes) % TENSOR_CORE_ALIGNMENT == 0;
  }
};

// c = op(a) op(b), in float32, for operands that are the upper halves of float32s.
static Outcome bfloat16_gemm(Handle* handle, int flip_a, int flip_b, Matrices<short> a,
                             Matrices<short> b, Matrices<float> c, int count) {
  if (is_capturing(handle->stream) && !handle->workspace)
    return bad_value("a captured product needs a workspace, set after the stream");
  auto widened = [](const Matrices<short>& x, int i) {
    std::vector<float> items;
    for (long column = 0; column < x.columns; ++column)
      for (long row = 0; row < x.rows; ++row)
        items.push_back(__builtin_bit_cast(float, x[i][column * x.leading + row] * 65536));
    return items;
  };
  const int depth = a.columns;
  a = a.transposed_if(flip_a), b = b.transposed_if(flip_b);
  const auto halves = matrices((short*)c.first, 2 * c.rows, c.columns, 2 * c.leading, 2 * c.stride);
  return submit<short>(handle, {a, b, halves}, count, [=](int i) {
    fortran<float>(scipy_gemm, operation(flip_a), operation(flip_b), c.rows, c.columns, depth, 1.f,
                   widened(a, i).data(), a.rows, widened(b, i).data(), b.rows, 0.f, c[i], c.leading);
  });
}

static Outcome untyped_gemm(Handle* handle, int flip_a, int flip_b, int m, int n, int k,
                            void* alpha, Untyped a, Untyped b, void* beta, Untyped c, int count,
                            ComputeType compute) {
  auto multiply = [&](auto number) {
    using T = decltype(number);
    return gemm(handle, flip_a, flip_b, *(T*)alpha, a.as<T>(m, k), b.as<T>(k, n), *(T*)beta,
                c.as<T>(m, n), count);
  };
  if (a.type == BFLOAT16 && b.type == BFLOAT16 && c.type == FLOAT32 && compute == COMPUTE_32F) {
    if (*(float*)alpha != 1 || *(float*)beta != 0) return bad_value("scaling is not implemented");
    return bfloat16_gemm(handle, flip_a, flip_b, a.as<short>(m, k), b.as<short>(k, n),
                         c.as<float>(m, n), count);
  }
  if (a.type != c.type || b.type != c.type) return bad_value("matrices of different types");
  // CuPy's own batched product gives the type of the data in place of the computation's.
  if (int(compute) == c.type) compute = c.type == FLOAT64 ? COMPUTE_64F : COMPUTE_32F;
  if (c.type == FLOAT64 && compute == COMPUTE_64F) return multiply(double());
  if (c.type == FLOAT32 && (compute == COMPUTE_32F || compute == COMPUTE_TF32))
    return multiply(float());
  return bad_value("a compute type that does not suit the matrices");
}

extern "C" {

Outcome cublasCreate_v2(Handle** handle) {
  *handle = new Handle{current_card};
  return DONE;
}

Outcome cublasDestroy_v2(Handle* handle) {
  delete handle;
  return DONE;
}

Outcome cublasGetVersion_v2(Handle*, int* version) {
  *version = CUBLAS_VERSION;
  return DONE;
}

// Only the default modes exist: ordinary arithmetic, with alpha and beta on the host.
Outcome cublasGetMathMode(Handle*, int* mode) {
  *mode = 0;
  return DONE;
}

Outcome cublasGetPointerMode_v2(Handle* handle, int* mode) {
  return cublasGetMathMode(handle, mode);
}

Outcome cublasSetPointerMode_v2(Handle*, int mode) {
  return mode ? bad_value("alpha and beta on the card are not implemented") : DONE;
}

Outcome cublasSetStream_v2(Handle* handle, Stream* stream) {
  *handle = {handle->card, stream};  // the workspace is dropped
  return DONE;
}

Outcome cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t bytes) {
  if ((size_t)workspace % WORKSPACE_ALIGNMENT) return bad_value("a misaligned workspace");
  handle->workspace = workspace;
  handle->workspace_bytes = bytes;
  return DONE;
}

Outcome cublasGemmEx(Handle* handle, int flip_a, int flip_b, int m, int n, int k, void* alpha,
                     void* a, DataType a_type, int lda, void* b, DataType b_type, int ldb,
                     void* beta, void* c, DataType c_type, int ldc, ComputeType compute) {
  return untyped_gemm(handle, flip_a, flip_b, m, n, k, alpha, {a, a_type, lda}, {b, b_type, ldb},
                      beta, {c, c_type, ldc}, 1, compute);
}

Outcome cublasGemmStridedBatchedEx(Handle* handle, int flip_a, int flip_b, int m, int n, int k,
                                   void* alpha, void* a, DataType a_type, int lda, long a_stride,
                                   void* b, DataType b_type, int ldb, long b_stride, void* beta,
                                   void* c, DataType c_type, int ldc, long c_stride, int count,
                                   ComputeType compute) {
  const Untyped left{a, a_type, lda, a_stride}, right{b, b_type, ldb, b_stride};
  const Untyped out{c, c_type, ldc, c_stride};
  log_product(compute, left.aligned() && right.aligned() && out.aligned());
  return untyped_gemm(handle, flip_a, flip_b, m, n, k, alpha, left, right, beta, out, count,
                      compute);
}

#define CUBLAS_ROUTINES(T, LETTER)                                                                \
  Outcome cublas##LETTER##gemmBatched(Handle* handle, int flip_a, int flip_b, int m, int n,       \
                                      int k, T* alpha, T** a, int lda, T** b, int ldb, T* beta,   \
                                      T** c, int ldc, int count) {                                \
    return gemm(handle, flip_a, flip_b, *alpha, matrices(a, m, k, lda), matrices(b, k, n, ldb),   \
                *beta, matrices(c, m, n, ldc), count);                                            \
  }                                                                                               \
  Outcome cublas##LETTER##trsm_v2(Handle* handle, int right, int upper, int flip, int unit,       \
                                  int m, int n, T* alpha, T* a, int lda, T* b, int ldb) {         \
    return trsm(handle, right, upper, flip, unit, *alpha, matrices(a, 0, 0, lda),                 \
                matrices(b, m, n, ldb), 1);                                                       \
  }                                                                                               \
  Outcome cublas##LETTER##trsmBatched(Handle* handle, int right, int upper, int flip, int unit,   \
                                      int m, int n, T* alpha, T** a, int lda, T** b, int ldb,     \
                                      int count) {                                                \
    return trsm(handle, right, upper, flip, unit, *alpha, matrices(a, 0, 0, lda),                 \
                matrices(b, m, n, ldb), count);                                                   \
  }                                                                                               \
  Outcome cublas##LETTER##syrk_v2(Handle* handle, int upper, int flip, int n, int k, T* alpha,    \
                                  T* a, int lda, T* beta, T* c, int ldc) {                        \
    return syrk(handle, upper, flip, *alpha, matrices(a, n, k, lda), *beta,                       \
                matrices(c, n, n, ldc));                                                          \
  }                                                                                               \
  Outcome cublas##LETTER##geam(Handle* handle, int flip_a, int flip_b, int m, int n, T* alpha,    \
                               T* a, int lda, T* beta, T* b, int ldb, T* c, int ldc) {            \
    return geam(handle, flip_a, flip_b, *alpha, matrices(a, m, n, lda), *beta,                    \
                matrices(b, m, n, ldb), matrices(c, m, n, ldc));                                  \
  }

CUBLAS_ROUTINES(float, S)
CUBLAS_ROUTINES(double, D)

}
