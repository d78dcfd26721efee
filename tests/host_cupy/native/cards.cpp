// The cards' properties, and errors. Each host_cudaName takes the place of the runtime's cudaName.
#include <stdio.h>

#include "host.h"

constexpr int CUDA_VERSION = 13000;

thread_local int current_card;
std::recursive_mutex one_at_a_time;
static thread_local const char* last_reason = "";

Status refuse(Status status, const char* reason) {
  fprintf(stderr, "host_cupy: %s\n", reason);
  last_reason = reason;
  return status;
}

// The body of every library function that the stand-in does not serve.
int missing(const char* name) {
  fprintf(stderr, "host_cupy: %s is not implemented\n", name);
  return 1;  // "not initialised", to cuBLAS, cuSOLVER and cuSPARSE
}

static int attribute_value(int attribute) {
  enum {
    THREADS_IN_BLOCK = 1,
    WARP_SIZE = 10,
    PROCESSORS = 16,
    CAPABILITY_MAJOR = 75,
    SHARED_BYTES_OPT_IN = 97,
  };
  switch (attribute) {
    case THREADS_IN_BLOCK: return MOST_THREADS;
    case WARP_SIZE: return WARP;
    case PROCESSORS: return 132;
    case CAPABILITY_MAJOR: return 9;
    case SHARED_BYTES_OPT_IN: return MOST_SHARED_BYTES;
    default: return 0;
  }
}

static Status check_card(int card) {
  return 0 <= card && card < CARDS ? SUCCESS : refuse(INVALID_DEVICE, "invalid device ordinal");
}

template <class T> static Status answer(T* out, T value) {
  *out = value;
  return SUCCESS;
}

// The first fields of cudaDeviceProp, of which CuPy itself reads the last.
struct Properties {
  char name[256], uuid[16], luid[8];
  unsigned luid_mask;
  size_t memory_bytes, shared_bytes;
  int registers, warp_size;
};

extern "C" {

Status host_cudaGetDeviceCount(int* count) { return answer(count, CARDS); }
Status host_cudaGetDevice(int* card) { return answer(card, current_card); }

Status host_cudaSetDevice(int card) {
  TRY(check_card(card));
  current_card = card;
  return SUCCESS;
}

Status host_cudaDeviceGetAttribute(int* value, int attribute, int card) {
  TRY(check_card(card));
  return answer(value, attribute_value(attribute));
}

Status host_cudaGetDeviceProperties(Properties* properties, int card) {
  TRY(check_card(card));
  *properties = {"The host, standing in for a GPU"};
  properties->memory_bytes = CARD_BYTES;
  properties->warp_size = WARP;
  return SUCCESS;
}

// CuPy's kernels may read another card's memory, with a warning.
Status host_cudaDeviceCanAccessPeer(int* can) { return answer(can, 1); }
Status host_cudaDeviceEnablePeerAccess() { return SUCCESS; }

Status host_cudaDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
Status host_cudaRuntimeGetVersion(int* version) { return answer(version, CUDA_VERSION); }
Status cuDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
Status cuCtxGetCurrent(void** context) { return answer<void*>(context, &current_card); }

Status host_cudaGetLastError() { return SUCCESS; }
const char* host_cudaGetErrorString() { return last_reason; }
Status cuGetErrorName(int, const char** name) { return answer(name, "CUDA_ERROR"); }
Status cuGetErrorString(int, const char** text) { return answer(text, last_reason); }

}
