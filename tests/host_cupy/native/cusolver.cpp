// cuSOLVER's Cholesky factorisation and solution.
#include "linalg.h"

extern "C" {
Routine scipy_potrf, scipy_potrs;
}

constexpr int CUSOLVER_MAJOR_VERSION = 12, WORKSPACE_ITEMS = 8;

// Only `info` tells of a failure: nothing is promised of the pivots, so they are left positive.
template <class T> static void factorise(bool upper, int n, T* a, int leading, int* info) {
  fortran<T>(scipy_potrf, triangle(upper), n, a, leading, info);
  for (long i = 0; i < n; ++i) {
    T& pivot = a[i * leading + i];
    if (pivot > 0) continue;
    if (!*info || i < *info) *info = i + 1;  // OpenBLAS lets a NaN pass
    pivot = 1;
  }
}

template <class T>
static Outcome potrf(Handle* handle, int upper, Matrices<T> a, int* info, int count) {
  if (check_range(info, count * sizeof(int), handle->card)) return NOT_EXECUTED;
  return submit<T>(handle, {a}, count,
                   [=](int i) { factorise(upper, a.rows, a[i], a.leading, &info[i]); });
}

template <class T>
static Outcome potrs(Handle* handle, int upper, Matrices<T> a, Matrices<T> b, int* info,
                     int count) {
  if (check_range(info, sizeof(int), handle->card)) return NOT_EXECUTED;
  return submit<T>(handle, {a, b}, count, [=](int i) {
    fortran<T>(scipy_potrs, triangle(upper), b.rows, b.columns, a[i], a.leading, b[i], b.leading,
               info);
  });
}

extern "C" {

Outcome cusolverDnCreate(Handle** handle) {
  *handle = new Handle{current_card};
  return DONE;
}

Outcome cusolverDnDestroy(Handle* handle) {
  delete handle;
  return DONE;
}

Outcome cusolverDnSetStream(Handle* handle, Stream* stream) {
  handle->stream = stream;
  return DONE;
}

Outcome cusolverGetProperty(int property, int* value) {
  constexpr int MAJOR_VERSION = 0;
  *value = property == MAJOR_VERSION ? CUSOLVER_MAJOR_VERSION : 0;
  return DONE;
}

#define CUSOLVER_ROUTINES(T, LETTER)                                                              \
  Outcome cusolverDn##LETTER##potrf_bufferSize(Handle*, int, int, T*, int, int* items) {          \
    *items = WORKSPACE_ITEMS;                                                                     \
    return DONE;                                                                                  \
  }                                                                                               \
  Outcome cusolverDn##LETTER##potrf(Handle* handle, int upper, int n, T* a, int lda,              \
                                    T* workspace, int items, int* info) {                         \
    if (items < WORKSPACE_ITEMS) return bad_value("too small a workspace");                       \
    if (check_range(workspace, items * sizeof(T), handle->card)) return NOT_EXECUTED;             \
    return potrf(handle, upper, matrices(a, n, n, lda), info, 1);                                 \
  }                                                                                               \
  Outcome cusolverDn##LETTER##potrfBatched(Handle* handle, int upper, int n, T** a, int lda,      \
                                           int* info, int count) {                                \
    return potrf(handle, upper, matrices(a, n, n, lda), info, count);                             \
  }                                                                                               \
  Outcome cusolverDn##LETTER##potrs(Handle* handle, int upper, int n, int columns, T* a, int lda, \
                                    T* b, int ldb, int* info) {                                   \
    return potrs(handle, upper, matrices(a, n, n, lda), matrices(b, n, columns, ldb), info, 1);   \
  }                                                                                               \
  Outcome cusolverDn##LETTER##potrsBatched(Handle* handle, int upper, int n, int columns, T** a,  \
                                           int lda, T** b, int ldb, int* info, int count) {       \
    if (columns != 1) return bad_value("potrsBatched takes one right-hand side");                 \
    return potrs(handle, upper, matrices(a, n, n, lda), matrices(b, n, 1, ldb), info, count);     \
  }

CUSOLVER_ROUTINES(float, S)
CUSOLVER_ROUTINES(double, D)

}
