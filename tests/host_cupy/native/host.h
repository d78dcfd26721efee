// What the parts of the stand-in share. Work is done as soon as it is queued, unless captured.
#pragma once
#include <functional>
#include <mutex>

#include "entry.h"

constexpr int CARDS = 2;
constexpr size_t CARD_BYTES = 80ul << 30;
constexpr unsigned MOST_THREADS = 1024, MOST_SHARED_BYTES = 227 << 10;
constexpr int NAN_BYTE = 0xFF;  // a float or a double made of these is NaN

// The driver and the runtime number these alike.
enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_HANDLE = 400,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_FAILED = 719,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
  CAPTURE_IMPLICIT = 906,
};

// meters.cpp

enum Count {
  KERNELS, BLAS, SYNCS, UPLOADS, DOWNLOADS, DEVICE_COPIES, MEMSETS,
  GRAPH_LAUNCHES, CAPTURES, GRAPH_NODES, PINNED_BYTES,
  KINDS_OF_COUNT,
};

extern "C" {
extern long host_counts[KINDS_OF_COUNT];
extern bool host_dry;
}

using Work = std::function<Status()>;

Status timed_as_arithmetic(const Work& work);
void log_product(int compute_type, bool aligned);

// cards.cpp

extern thread_local int current_card;
extern std::recursive_mutex one_at_a_time;
#define LOCKED std::lock_guard<std::recursive_mutex> lock(one_at_a_time)

// Say why on the standard error stream, and in the message of the error that CuPy raises.
Status refuse(Status status, const char* reason);

// memory.cpp

constexpr int ANY_CARD = -1;

// Refuse a word that points into freed memory, or into the memory of a card other than this one.
Status check_word(const void* word, int card);
// Refuse a range unless it lies within one allocation on this card.
Status check_range(const void* start, size_t bytes, int card);

// streams.cpp

struct Stream;

bool is_capturing(Stream* stream);
Status check_card_of(Stream* stream);
Status queue(Stream* stream, Count kind, Work work);
// Refuse a call such as cudaMalloc during a capture, unless that capture's mode is relaxed.
Status check_unsafe_call();

// grid.cpp

Status run_grid(const Entry& entry, void** arguments, Position grid, unsigned threads,
                unsigned shared_bytes);

#define TRY(call) \
  if (const auto status = (call)) return status
