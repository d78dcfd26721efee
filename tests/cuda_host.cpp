// Runs a CUDA grid on the host, one thread block after another.
//
// A block's threads are coroutines, each of which runs on until a barrier stops it. That is quick,
// and as far from lock step as threads can be. Launches alternate between the first and the last
// thread and block going first, so a missing barrier changes the result. Under a sanitizer the
// threads are real ones.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "cuda_host.h"

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK = 1 << 16, SHARED = 1 << 18;

thread_local Position threadIdx;
Position blockIdx, gridDim;
alignas(16) char shared[SHARED];

static void (*kernel)(const void*);
static const void* argument;
static unsigned threads, backwards;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)

static pthread_barrier_t whole, warps[MOST_THREADS / WARP];

void __syncthreads() { pthread_barrier_wait(&whole); }
static void sync_warp() { pthread_barrier_wait(&warps[threadIdx.x / WARP]); }

static void* run_thread(void* index) {
  threadIdx.x = (size_t)index;
  kernel(argument);
  return nullptr;
}

static void run_block() {
  pthread_t running[MOST_THREADS];
  pthread_barrier_init(&whole, nullptr, threads);
  for (auto& warp : warps) pthread_barrier_init(&warp, nullptr, WARP);
  for (size_t i = 0; i < threads; ++i)
    if (pthread_create(&running[i], nullptr, run_thread, (void*)i)) abort();
  for (size_t i = 0; i < threads; ++i) pthread_join(running[i], nullptr);
}

#else

struct Barrier { unsigned arrived, round; };

static Barrier whole, warps[MOST_THREADS / WARP];
static jmp_buf scheduler, paused[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static bool started[MOST_THREADS], finished[MOST_THREADS], progress;

static void pause_thread() {
  if (!_setjmp(paused[threadIdx.x])) _longjmp(scheduler, 1);
}

static void wait(Barrier& barrier, unsigned all) {
  const unsigned round = barrier.round;
  if (++barrier.arrived == all) barrier = {0, round + 1};
  progress = true;
  do pause_thread(); while (barrier.round == round);
}

void __syncthreads() { wait(whole, threads); }
static void sync_warp() { wait(warps[threadIdx.x / WARP], WARP); }

static void run_thread() {
  for (;; pause_thread()) {
    kernel(argument);
    progress = finished[threadIdx.x] = true;
  }
}

static void resume_thread() {
  static ucontext_t fresh;
  const unsigned i = threadIdx.x;
  if (_setjmp(scheduler)) return;
  if (started[i]) _longjmp(paused[i], 1);
  started[i] = true;
  getcontext(&fresh);
  fresh.uc_stack = {stacks[i], 0, STACK};
  makecontext(&fresh, run_thread, 0);
  setcontext(&fresh);
}

static void run_block() {
  memset(finished, 0, sizeof finished);
  while (memchr(finished, 0, threads)) {
    progress = false;
    for (unsigned i = 0; i < threads; ++i) {
      threadIdx.x = backwards ? threads - 1 - i : i;
      if (!finished[threadIdx.x]) resume_thread();
    }
    if (!progress) fputs("Some threads never reach a barrier.\n", stderr), abort();
  }
}

#endif

double shuffle(double value, int distance) {
  static double lanes[MOST_THREADS];
  lanes[threadIdx.x] = value;
  sync_warp();
  value = lanes[threadIdx.x ^ distance];
  sync_warp();
  return value;
}

extern "C" void launch(void (*entry)(const void*), const void* call, unsigned x, unsigned y,
                       unsigned block_threads, unsigned shared_bytes) {
  kernel = entry, argument = call, gridDim = {x, y}, threads = block_threads, backwards ^= 1;
#ifdef __SSE__  // CuPy compiles with subnormal numbers flushed to zero
  const unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
  ASAN_POISON_MEMORY_REGION(shared + shared_bytes, SHARED - shared_bytes);
  for (unsigned i = 0; i < x * y; ++i) {
    const unsigned block = backwards ? x * y - 1 - i : i;
    blockIdx = {block % x, block / x};
    memset(shared, 0xFF, shared_bytes);  // as floats, NaN
    run_block();
  }
  ASAN_UNPOISON_MEMORY_REGION(shared, SHARED);
#ifdef __SSE__
  __builtin_ia32_ldmxcsr(mode);
#endif
}
