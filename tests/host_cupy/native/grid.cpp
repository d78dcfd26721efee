// Runs a grid of thread blocks, one block after another.
//
// Threads that meet at barriers are coroutines, each of which runs on until a barrier stops it.
// That is quick, and as far from lock step as threads can be. Launches of bpxp's kernels alternate
// between the first and the last thread and block going first, so a missing barrier changes the
// result. Under a sanitizer the threads are real ones.
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <xmmintrin.h>

#include "host.h"

constexpr unsigned MOST_WARPS = MOST_THREADS / WARP;
constexpr unsigned FLUSH_SUBNORMALS = 0x8040;  // in SSE's control register; CuPy passes -ftz=true

__thread Position threadIdx __attribute__((tls_model("initial-exec")));
Position blockIdx, blockDim, gridDim;
alignas(16) char dynamic_shared[MOST_SHARED_BYTES];

static const Entry* kernel;
static void** kernel_arguments;
static bool backwards;

static unsigned in_order(unsigned i, unsigned count) { return backwards ? count - 1 - i : i; }
static unsigned threads_in_warp(unsigned warp) { return std::min(WARP, blockDim.x - warp * WARP); }

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)

static pthread_barrier_t block_barrier, warp_barriers[MOST_WARPS];

static void wait_for_block() { pthread_barrier_wait(&block_barrier); }
void __syncwarp(unsigned) { pthread_barrier_wait(&warp_barriers[threadIdx.x / WARP]); }

static void* run_thread(void* index) {
  threadIdx.x = (size_t)index;
  kernel->run(kernel_arguments);
  return nullptr;
}

static Status run_together() {
  pthread_barrier_init(&block_barrier, nullptr, blockDim.x);
  for (unsigned warp = 0; warp * WARP < blockDim.x; ++warp)
    pthread_barrier_init(&warp_barriers[warp], nullptr, threads_in_warp(warp));
  pthread_t threads[MOST_THREADS];
  for (size_t i = 0; i < blockDim.x; ++i)
    if (pthread_create(&threads[i], nullptr, run_thread, (void*)i)) abort();
  for (size_t i = 0; i < blockDim.x; ++i) pthread_join(threads[i], nullptr);
  return SUCCESS;
}

#else

// Push the registers that a callee must keep, note the stack in `from`, and pop those of `to`.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void*** from, void** to);
asm(R"(
  .pushsection .text
switch_stack:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
  .popsection
)");

constexpr unsigned KEPT_REGISTERS = 6;
constexpr unsigned STACK_WORDS = 8192 + 40;  // a power of two would crowd them into one cache set

struct Barrier { unsigned arrived, round; };

static Barrier block_barrier, warp_barriers[MOST_WARPS];
alignas(16) static void* stacks[MOST_THREADS][STACK_WORDS];
static void **paused[MOST_THREADS], **launcher;
static unsigned unfinished, idle_turns;

// Go on with the next thread, or end the block if none can.
static void yield() {
  const unsigned self = threadIdx.x, last = blockDim.x - 1;
  if (!unfinished || ++idle_turns > 2 * blockDim.x) return switch_stack(&paused[self], launcher);
  if (backwards)
    threadIdx.x = self == 0 ? last : self - 1;
  else
    threadIdx.x = self == last ? 0 : self + 1;
  if (threadIdx.x != self) switch_stack(&paused[self], paused[threadIdx.x]);
}

static void wait_at(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  if (++barrier.arrived == threads) barrier = {0, round + 1};
  idle_turns = 0;
  do yield();
  while (barrier.round == round);
}

static void wait_for_block() { wait_at(block_barrier, blockDim.x); }

void __syncwarp(unsigned) {
  const unsigned warp = threadIdx.x / WARP;
  wait_at(warp_barriers[warp], threads_in_warp(warp));
}

static void run_thread() {
  kernel->run(kernel_arguments);
  --unfinished;
  idle_turns = 0;
  for (;;) yield();
}

static Status run_together() {
  block_barrier = {};
  memset(warp_barriers, 0, sizeof warp_barriers);
  for (unsigned i = 0; i < blockDim.x; ++i) {
    void** return_address = &stacks[i][STACK_WORDS - 2];  // aligned as after a call
    *return_address = (void*)run_thread;
    paused[i] = return_address - KEPT_REGISTERS;
  }
  unfinished = blockDim.x;
  idle_turns = 0;
  threadIdx.x = in_order(0, blockDim.x);
  switch_stack(&launcher, paused[threadIdx.x]);
  return unfinished ? refuse(LAUNCH_FAILED, "some threads never reach a barrier") : SUCCESS;
}

#endif

void __syncthreads() {
  if (kernel->schedule == Schedule::together) wait_for_block();
}

static unsigned char exchanges_made[MOST_THREADS];

// Two sets of offers are used in turn, so that none is overwritten before it has been read.
unsigned long exchange_in_warp(unsigned long bits, unsigned lane) {
  static unsigned long offers[2][MOST_THREADS];
  unsigned long* offered = offers[exchanges_made[threadIdx.x]++ % 2];
  offered[threadIdx.x] = bits;
  __syncwarp();
  return offered[threadIdx.x / WARP * WARP + lane];
}

static Status run_block(unsigned shared_bytes) {
  memset(dynamic_shared, NAN_BYTE, shared_bytes);
  if (kernel->schedule == Schedule::together) {
    memset(exchanges_made, 0, sizeof exchanges_made);
    return run_together();
  }
  for (unsigned i = 0; i < blockDim.x; ++i) {
    threadIdx.x = in_order(i, blockDim.x);
    kernel->run(kernel_arguments);
  }
  return SUCCESS;
}

static Status run_blocks(unsigned shared_bytes) {
  for (unsigned y = 0; y < gridDim.y; ++y) {
    for (unsigned x = 0; x < gridDim.x; ++x) {
      blockIdx = {in_order(x, gridDim.x), in_order(y, gridDim.y), 0};
      TRY(run_block(shared_bytes));
    }
  }
  return SUCCESS;
}

Status run_grid(const Entry& entry, void** arguments, Position grid, unsigned threads,
                unsigned shared_bytes) {
  static unsigned own_launches;
  backwards = entry.own ? own_launches++ % 2 : entry.schedule == Schedule::last_first;
  kernel = &entry;
  kernel_arguments = arguments;
  gridDim = grid;
  blockDim = {threads, 1, 1};
  if (entry.schedule == Schedule::one_thread) gridDim = blockDim = {1, 1, 1};

  const unsigned control = _mm_getcsr();
  _mm_setcsr(control | FLUSH_SUBNORMALS);
  ASAN_POISON_MEMORY_REGION(dynamic_shared + shared_bytes, MOST_SHARED_BYTES - shared_bytes);
  const Status status = run_blocks(shared_bytes);
  ASAN_UNPOISON_MEMORY_REGION(dynamic_shared, MOST_SHARED_BYTES);
  _mm_setcsr(control);
  return status;
}
