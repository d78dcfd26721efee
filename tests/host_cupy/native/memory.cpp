// The cards' memory. No address is used twice, so a pointer always tells whose memory it was.
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <map>

#include "host.h"

constexpr size_t LARGEST_ALLOCATION = 12ul << 30;  // which the host must be able to hold
constexpr size_t MOST_SPOILED = 4 << 20;           // so that a huge array's pages stay untouched
constexpr size_t MARGIN = 4096;                    // on each side of an allocation

struct Allocation {
  char* start;
  size_t bytes;
  int card;
  bool freed;
};

// Never destroyed, as CuPy frees memory while the process exits.
static auto& allocations = *new std::map<const char*, Allocation>;
static size_t bytes_used[CARDS];

// The allocation that an address lies in or just past, if there is one.
static Allocation* allocation_at(const void* address) {
  LOCKED;
  auto after = allocations.upper_bound((const char*)address);
  if (after == allocations.begin()) return nullptr;
  Allocation& found = std::prev(after)->second;
  return address <= found.start + found.bytes ? &found : nullptr;
}

Status check_word(const void* word, int card) {
  const Allocation* allocation = allocation_at(word);
  if (!allocation) return SUCCESS;
  if (allocation->freed) return refuse(ILLEGAL_ADDRESS, "a pointer into freed memory");
  if (card != ANY_CARD && card != allocation->card)
    return refuse(ILLEGAL_ADDRESS, "a pointer into another card's memory");
  return SUCCESS;
}

Status check_range(const void* start, size_t bytes, int card) {
  if (!bytes) return SUCCESS;
  TRY(check_word(start, card));
  const Allocation* allocation = allocation_at(start);
  if (!allocation || (const char*)start + bytes > allocation->start + allocation->bytes)
    return refuse(ILLEGAL_ADDRESS, "a range that is not within one allocation on a card");
  return SUCCESS;
}

static Count kind_of_copy(void* target, void* source) {
  if (!allocation_at(source)) return UPLOADS;
  return allocation_at(target) ? DEVICE_COPIES : DOWNLOADS;
}

extern "C" {

// Fill memory with NaN, so that reading it before writing it shows.
void host_spoil(void* start, size_t bytes) {
  if (host_dry || !bytes) return;
  timed_as_arithmetic([=] {
    memset(start, NAN_BYTE, std::min(bytes, MOST_SPOILED));
    return SUCCESS;
  });
}

Status host_cudaMalloc(char** start, size_t bytes) {
  LOCKED;
  TRY(check_unsafe_call());
  if (bytes > LARGEST_ALLOCATION) return OUT_OF_MEMORY;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* mapped = mmap(nullptr, bytes + 2 * MARGIN, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapped == MAP_FAILED) return OUT_OF_MEMORY;
  *start = (char*)mapped + MARGIN;
  ASAN_POISON_MEMORY_REGION(mapped, MARGIN);
  ASAN_POISON_MEMORY_REGION(*start + bytes, MARGIN);
  host_spoil(*start, bytes);
  allocations[*start] = {*start, bytes, current_card, false};
  bytes_used[current_card] += bytes;
  return SUCCESS;
}

Status host_cudaFree(char* start) {
  LOCKED;
  TRY(check_unsafe_call());
  if (!start) return SUCCESS;
  Allocation* allocation = allocation_at(start);
  if (!allocation || allocation->freed || allocation->start != start)
    return refuse(INVALID_VALUE, "cudaFree of what is not allocated");
  allocation->freed = true;
  bytes_used[allocation->card] -= allocation->bytes;
  // Give back the pages and keep their addresses.
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  mmap(start - MARGIN, allocation->bytes + 2 * MARGIN, PROT_NONE, flags, -1, 0);
  return SUCCESS;
}

Status host_cudaHostAlloc(void** start, size_t bytes) {
  LOCKED;
  TRY(check_unsafe_call());
  host_counts[PINNED_BYTES] += bytes;
  return posix_memalign(start, MARGIN, bytes) ? OUT_OF_MEMORY : SUCCESS;
}

Status host_cudaFreeHost(void* start) {
  TRY(check_unsafe_call());
  free(start);
  return SUCCESS;
}

Status host_cudaMemGetInfo(size_t* free, size_t* total) {
  LOCKED;
  *total = CARD_BYTES;
  *free = CARD_BYTES - std::min(CARD_BYTES, bytes_used[current_card]);
  return SUCCESS;
}

struct PointerAttributes {
  enum { UNREGISTERED = 0, DEVICE = 2 } type;
  int card;
  void *on_card, *on_host;
};

Status host_cudaPointerGetAttributes(PointerAttributes* attributes, void* address) {
  if (const Allocation* allocation = allocation_at(address))
    *attributes = {PointerAttributes::DEVICE, allocation->card, address, nullptr};
  else
    *attributes = {PointerAttributes::UNREGISTERED, 0, nullptr, address};
  return SUCCESS;
}

Status host_cudaMemcpyAsync(void* target, void* source, size_t bytes, int, Stream* stream) {
  const Count kind = kind_of_copy(target, source);
  return queue(stream, kind, [=] {
    if (kind != UPLOADS) TRY(check_range(source, bytes, ANY_CARD));
    if (kind != DOWNLOADS) TRY(check_range(target, bytes, ANY_CARD));
    memmove(target, source, bytes);
    return SUCCESS;
  });
}

Status host_cudaMemcpy(void* target, void* source, size_t bytes, int direction) {
  LOCKED;
  host_counts[SYNCS] += kind_of_copy(target, source) != DEVICE_COPIES;
  return host_cudaMemcpyAsync(target, source, bytes, direction, nullptr);
}

Status host_cudaMemcpyPeerAsync(void* target, int, void* source, int, size_t bytes,
                                Stream* stream) {
  return host_cudaMemcpyAsync(target, source, bytes, 0, stream);
}

Status host_cudaMemcpyPeer(void* target, int, void* source, int, size_t bytes) {
  return host_cudaMemcpyAsync(target, source, bytes, 0, nullptr);
}

Status host_cudaMemsetAsync(void* start, int value, size_t bytes, Stream* stream) {
  return queue(stream, MEMSETS, [=] {
    TRY(check_range(start, bytes, ANY_CARD));
    memset(start, value, bytes);
    return SUCCESS;
  });
}

Status host_cudaMemset(void* start, int value, size_t bytes) {
  return host_cudaMemsetAsync(start, value, bytes, nullptr);
}

}
