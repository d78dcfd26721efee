// What compiled kernels and the driver know of each other.
#pragma once

struct Position { unsigned x, y, z; };

#pragma GCC visibility push(default)
extern __thread Position threadIdx __attribute__((tls_model("initial-exec")));
extern Position blockIdx, blockDim, gridDim;
alignas(16) extern char dynamic_shared[];

void __syncthreads();
void __syncwarp(unsigned mask = ~0u);
// Every thread of a warp offers some bits, and gets those that the thread in `lane` offered.
unsigned long exchange_in_warp(unsigned long bits, unsigned lane);
#pragma GCC visibility pop

constexpr unsigned WARP = 32, MOST_ARGUMENTS = 64;

enum class Schedule {
  one_thread,  // a loop that strides over the grid needs no more
  in_turn,     // with no barriers, each thread can run to its end
  last_first,  // so can those of CuPy's reductions, which wait only for later threads' results
  together,    // each thread has a stack, and waits at barriers
};

struct Entry {
  void (*run)(void** arguments);
  Schedule schedule;
  bool own;  // bpxp's, and not CuPy's
  unsigned most_threads;
  unsigned argument_bytes[MOST_ARGUMENTS + 1];  // ending in 0
};

template <auto kernel, class Signature = decltype(kernel)> struct Caller;

template <auto kernel, class... Argument> struct Caller<kernel, void (*)(Argument...)> {
  template <int... i> static void unpack(void** arguments) { kernel(*(Argument*)arguments[i]...); }

  static constexpr Entry entry(Schedule schedule, bool own, unsigned most_threads) {
    auto run = unpack<__integer_pack(int(sizeof...(Argument)))...>;
    return {run, schedule, own, most_threads, {sizeof(Argument)...}};
  }
};

#define ENTRY(name, ...)                                                         \
  extern "C" __attribute__((visibility("default"))) const Entry entry_##name = \
      Caller<name>::entry(__VA_ARGS__);
