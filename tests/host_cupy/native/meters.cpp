// The counts, the clock and the log that meters.py reads.
#include <chrono>
#include <vector>

#include "host.h"

extern "C" {
long host_counts[KINDS_OF_COUNT];
bool host_dry;
double host_arithmetic_seconds;
}

Status timed_as_arithmetic(const Work& work) {
  LOCKED;
  using Clock = std::chrono::steady_clock;
  const auto began = Clock::now();
  const Status status = work();
  host_arithmetic_seconds += std::chrono::duration<double>(Clock::now() - began).count();
  return status;
}

struct LoggedProduct {
  int compute_type;
  bool aligned;
};

static std::vector<LoggedProduct> products;

void log_product(int compute_type, bool aligned) {
  LOCKED;
  products.push_back({compute_type, aligned});
}

extern "C" {

int host_products_logged() {
  LOCKED;
  return products.size();
}

void host_read_product(int index, int* compute_type, bool* aligned) {
  LOCKED;
  *compute_type = products.at(index).compute_type;
  *aligned = products.at(index).aligned;
}

void host_clear_products() {
  LOCKED;
  products.clear();
}

}
