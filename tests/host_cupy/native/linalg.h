// What cuBLAS and cuSOLVER share: handles, matrices, and calls of SciPy's BLAS and LAPACK.
#pragma once
#include <type_traits>
#include <vector>

#include "host.h"

// The two libraries number their statuses differently, but both know these as failures.
enum Outcome { DONE = 0, BAD_VALUE = 7, NOT_EXECUTED = 13 };

struct Handle {
  int card;
  Stream* stream;
  void* workspace;
  size_t workspace_bytes;
};

// A routine in single and in double precision, which hook.py fills in.
using Routine = void* [2];

template <class T> static void* by_reference(T& value) {
  if constexpr (std::is_pointer_v<T>)
    return (void*)value;
  else
    return &value;
}

// Fortran takes every argument by reference.
template <class T, class... Argument> void fortran(Routine routine, Argument... arguments) {
  auto function = (void (*)(decltype(by_reference(arguments))...))routine[sizeof(T) == 8];
  function(by_reference(arguments)...);
}

inline const char* triangle(bool upper) { return upper ? "U" : "L"; }
inline const char* operation(bool transposed) { return transposed ? "T" : "N"; }

// Matrices of one shape, stored by columns: a fixed `stride` apart, or listed in a `table`.
template <class T> struct Matrices {
  T* first;
  T** table;
  int rows, columns, leading;
  long stride;

  T* operator[](long i) const { return table ? table[i] : first + i * stride; }
  Matrices transposed_if(bool so) const {
    return so ? Matrices{first, table, columns, rows, leading, stride} : *this;
  }

  Status check_memory(int count, int card) const {
    if (table) TRY(check_range(table, count * sizeof(T*), card));
    if (!rows || !columns || (table && host_dry)) return SUCCESS;  // a kernel fills the table
    const size_t items = size_t(columns - 1) * leading + rows;
    for (int i = 0; i < count; ++i) TRY(check_range((*this)[i], items * sizeof(T), card));
    return SUCCESS;
  }
};

template <class T>
Matrices<T> matrices(T* first, int rows, int columns, int leading, long stride = 0) {
  return {first, nullptr, rows, columns, leading, stride};
}

template <class T> Matrices<T> matrices(T** table, int rows, int columns, int leading) {
  return {nullptr, table, rows, columns, leading, 0};
}

inline Outcome bad_value(const char* reason) {
  refuse(INVALID_VALUE, reason);
  return BAD_VALUE;
}

// Check a call, and queue `compute(i)` for each of `count` sets of operands.
template <class T>
Outcome submit(Handle* given, std::vector<Matrices<T>> operands, int count,
               std::function<void(int)> compute) {
  const Handle handle = *given;
  if (handle.card != current_card) return bad_value("a handle of another card");
  if (check_card_of(handle.stream)) return NOT_EXECUTED;
  for (const auto& operand : operands) {
    if (count < 0 || operand.rows < 0 || operand.columns < 0) return bad_value("a negative size");
    if (operand.leading < std::max(1, operand.rows))
      return bad_value("a leading dimension below the number of rows");
    if ((size_t)operand.first % sizeof(T)) return bad_value("a misaligned matrix");
  }
  const Status status = queue(handle.stream, BLAS, [=] {
    TRY(check_range(handle.workspace, handle.workspace_bytes, handle.card));
    for (const auto& operand : operands) TRY(operand.check_memory(count, handle.card));
    for (int i = 0; i < count && !host_dry; ++i) compute(i);
    return SUCCESS;
  });
  return status ? NOT_EXECUTED : DONE;
}
