// Streams, events and graphs, with the rules of "Creating a Graph Using Stream Capture" in the
// CUDA C++ Programming Guide.
#include <pthread.h>

#include <map>
#include <vector>

#include "host.h"

enum CaptureMode { GLOBAL, THREAD_LOCAL, RELAXED };  // CuPy's default is the last
enum StreamFlags { BLOCKING, NON_BLOCKING };

struct Stream {
  int card;
  bool blocking;  // whether it waits for the default stream, and that for it
};

struct Event {
  int card;
  bool captured;
};

struct Graph {
  int card;
  std::vector<Work> nodes;
};

struct Capture {
  Graph graph;
  CaptureMode mode;
  pthread_t thread;
  bool invalidated;
};

static auto& captures = *new std::map<Stream*, Capture>;

// The default streams have small numbers for handles, and belong to the current card.
static bool is_default(Stream* stream) {
  constexpr size_t PER_THREAD_STREAM = 2;
  return (size_t)stream <= PER_THREAD_STREAM;
}

static int card_of(Stream* stream) { return is_default(stream) ? current_card : stream->card; }

static Status invalidate(Capture& capture, Status status, const char* reason) {
  capture.invalidated = true;
  return refuse(status, reason);
}

static Status check_not_capturing(Stream* stream, const char* reason) {
  if (!is_capturing(stream)) return SUCCESS;
  return invalidate(captures[stream], CAPTURE_UNSUPPORTED, reason);
}

static Status check_default_stream(Stream* stream) {
  if (!is_default(stream)) return SUCCESS;
  for (auto& [other, capture] : captures)
    if (other->blocking && other->card == current_card)
      return invalidate(capture, CAPTURE_IMPLICIT,
                        "the default stream was used while a blocking stream is capturing");
  return SUCCESS;
}

bool is_capturing(Stream* stream) {
  LOCKED;
  return captures.count(stream);
}

Status check_card_of(Stream* stream) {
  if (card_of(stream) == current_card) return SUCCESS;
  return refuse(INVALID_HANDLE, "a stream of another card");
}

Status check_unsafe_call() {
  LOCKED;
  for (auto& [stream, capture] : captures) {
    const bool here = pthread_equal(capture.thread, pthread_self());
    if (capture.mode == GLOBAL || (capture.mode == THREAD_LOCAL && here))
      return invalidate(capture, CAPTURE_UNSUPPORTED,
                        "memory was allocated or freed in a capture that is not relaxed");
  }
  return SUCCESS;
}

Status queue(Stream* stream, Count kind, Work work) {
  LOCKED;
  TRY(check_default_stream(stream));
  if (is_capturing(stream)) {
    Capture& capture = captures[stream];
    if (capture.invalidated) return refuse(CAPTURE_INVALIDATED, "the capture has already failed");
    capture.graph.nodes.push_back(std::move(work));
    ++host_counts[GRAPH_NODES];
    return SUCCESS;
  }
  ++host_counts[kind];
  const bool arithmetic = kind == KERNELS || kind == BLAS || kind == GRAPH_LAUNCHES;
  return arithmetic ? timed_as_arithmetic(work) : work();
}

extern "C" {

Status host_cudaStreamCreateWithFlags(Stream** stream, StreamFlags flags) {
  *stream = new Stream{current_card, flags == BLOCKING};
  return SUCCESS;
}

Status host_cudaStreamCreateWithPriority(Stream** stream, StreamFlags flags) {
  return host_cudaStreamCreateWithFlags(stream, flags);
}

Status host_cudaStreamCreate(Stream** stream) {
  return host_cudaStreamCreateWithFlags(stream, BLOCKING);
}

// Its few bytes are kept, as a cuBLAS handle may still refer to them.
Status host_cudaStreamDestroy(Stream* stream) {
  LOCKED;
  captures.erase(stream);
  return SUCCESS;
}

Status host_cudaStreamQuery(Stream* stream) {
  LOCKED;
  TRY(check_default_stream(stream));
  return check_not_capturing(stream, "a capturing stream was synchronised or queried");
}

Status host_cudaStreamSynchronize(Stream* stream) {
  LOCKED;
  ++host_counts[SYNCS];
  return host_cudaStreamQuery(stream);
}

Status host_cudaDeviceSynchronize() {
  LOCKED;
  ++host_counts[SYNCS];
  for (auto& [stream, capture] : captures)
    if (stream->card == current_card)
      return invalidate(capture, CAPTURE_UNSUPPORTED, "a capturing card was synchronised");
  return SUCCESS;
}

Status host_cudaEventCreateWithFlags(Event** event) {
  *event = new Event{current_card, false};
  return SUCCESS;
}

Status host_cudaEventDestroy(Event* event) {
  delete event;
  return SUCCESS;
}

Status host_cudaEventRecord(Event* event, Stream* stream) {
  if (event->card != card_of(stream)) return refuse(INVALID_HANDLE, "an event of another card");
  event->captured = is_capturing(stream);
  return SUCCESS;
}

Status host_cudaEventQuery(Event* event) {
  if (!event->captured) return SUCCESS;
  return refuse(CAPTURE_UNSUPPORTED, "a captured event was synchronised or queried");
}

Status host_cudaEventSynchronize(Event* event) {
  LOCKED;
  ++host_counts[SYNCS];
  return host_cudaEventQuery(event);
}

Status host_cudaStreamWaitEvent(Stream* stream, Event* event) {
  LOCKED;
  if (event->captured && !is_capturing(stream))
    return refuse(CAPTURE_UNSUPPORTED, "a capture across streams is not implemented");
  if (event->captured) return SUCCESS;
  return check_not_capturing(stream, "a capture waited for an event from outside it");
}

Status host_cudaStreamIsCapturing(Stream* stream, int* state) {
  enum { NONE, ACTIVE, INVALIDATED };
  LOCKED;
  if (!is_capturing(stream))
    *state = NONE;
  else
    *state = captures[stream].invalidated ? INVALIDATED : ACTIVE;
  return SUCCESS;
}

Status host_cudaStreamBeginCapture(Stream* stream, CaptureMode mode) {
  LOCKED;
  if (is_default(stream))
    return refuse(CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  if (is_capturing(stream)) return refuse(ILLEGAL_STATE, "the stream is already capturing");
  ++host_counts[CAPTURES];
  captures[stream] = {{stream->card, {}}, mode, pthread_self(), false};
  return SUCCESS;
}

Status host_cudaStreamEndCapture(Stream* stream, Graph** graph) {
  LOCKED;
  if (!is_capturing(stream)) return refuse(ILLEGAL_STATE, "the stream is not capturing");
  Capture capture = std::move(captures[stream]);
  captures.erase(stream);
  if (capture.invalidated) return refuse(CAPTURE_INVALIDATED, "the capture has already failed");
  *graph = new Graph(std::move(capture.graph));
  return SUCCESS;
}

Status host_cudaGraphInstantiate(Graph** executable, Graph* graph) {
  *executable = new Graph(*graph);
  return SUCCESS;
}

Status host_cudaGraphDestroy(Graph* graph) {
  delete graph;
  return SUCCESS;
}

Status host_cudaGraphExecDestroy(Graph* graph) { return host_cudaGraphDestroy(graph); }
Status host_cudaGraphUpload() { return SUCCESS; }

Status host_cudaGraphLaunch(Graph* graph, Stream* stream) {
  LOCKED;
  TRY(check_not_capturing(stream, "a graph was launched into a capturing stream"));
  if (graph->card != card_of(stream)) return refuse(INVALID_HANDLE, "a graph of another card");
  return queue(stream, GRAPH_LAUNCHES, [graph] {
    for (const Work& node : graph->nodes) TRY(node());
    return SUCCESS;
  });
}

}
