// Modules and kernel launches. A module's "image" is the path of a library made by kernels.py.
#include <dlfcn.h>
#include <string.h>

#include <string>
#include <vector>

#include "host.h"

constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10, MOST_ARGUMENT_BYTES = 4096;
constexpr unsigned MOST_BLOCKS_ACROSS = 0x7FFFFFFF, MOST_BLOCKS_DOWN = 65535;

struct Module {
  void* library;
  int card;
};

struct Function {
  const Entry* entry;
  int card;
  unsigned most_shared_bytes;
};

// A launch keeps a copy of its arguments, as words: any one of them may be a pointer.
using Arguments = std::vector<std::vector<void*>>;

static Arguments copy_arguments(const Entry& entry, void** given) {
  Arguments copies;
  for (const unsigned* bytes = entry.argument_bytes; *bytes; ++bytes, ++given) {
    auto& words = copies.emplace_back((*bytes + sizeof(void*) - 1) / sizeof(void*));
    memcpy(words.data(), *given, *bytes);
  }
  return copies;
}

// CuPy's kernels may reach other cards. Its arrays' first word is their address.
static Status check_pointers(const Function& function, const Arguments& arguments) {
  for (const auto& words : arguments) {
    if (function.entry->own) {
      for (void* word : words) TRY(check_word(word, function.card));
    } else {
      TRY(check_word(words.front(), ANY_CARD));
    }
  }
  return SUCCESS;
}

static Status check_limits(const Function& function, Position grid, Position block,
                           unsigned shared_bytes) {
  if (grid.z != 1 || block.y != 1 || block.z != 1)
    return refuse(INVALID_VALUE, "grids of three axes and blocks of two are not implemented");
  if (!grid.x || grid.x > MOST_BLOCKS_ACROSS || !grid.y || grid.y > MOST_BLOCKS_DOWN)
    return refuse(INVALID_VALUE, "too many thread blocks, or none");
  if (!block.x || block.x > function.entry->most_threads)
    return refuse(INVALID_VALUE, "too many threads in a block, or none");
  if (shared_bytes > function.most_shared_bytes)
    return refuse(INVALID_VALUE, "more shared memory than the kernel has asked for");
  unsigned total = 0;
  for (unsigned bytes : function.entry->argument_bytes) total += bytes;
  if (total > MOST_ARGUMENT_BYTES) return refuse(INVALID_VALUE, "too many bytes of arguments");
  return SUCCESS;
}

extern "C" {

Status cuModuleLoadData(Module** module, const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (!library) return refuse(INVALID_IMAGE, strdup(dlerror()));
  *module = new Module{library, current_card};
  return SUCCESS;
}

Status cuModuleUnload(Module*) { return SUCCESS; }

Status cuModuleGetFunction(Function** function, Module* module, const char* name) {
  const void* entry = dlsym(module->library, (std::string("entry_") + name).c_str());
  if (!entry) return refuse(NOT_FOUND, "the module has no kernel of that name");
  *function = new Function{(const Entry*)entry, module->card, DEFAULT_SHARED_BYTES};
  return SUCCESS;
}

Status cuFuncSetAttribute(Function* function, int attribute, unsigned value) {
  constexpr int MOST_DYNAMIC_SHARED_BYTES = 8;
  if (attribute != MOST_DYNAMIC_SHARED_BYTES)
    return refuse(INVALID_VALUE, "that attribute is not implemented");
  if (value > MOST_SHARED_BYTES)
    return refuse(INVALID_VALUE, "more shared memory than the card has");
  function->most_shared_bytes = value;
  return SUCCESS;
}

Status cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream* stream, void** given) {
  const Position grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
  if (function->card != current_card) return refuse(INVALID_HANDLE, "a module of another card");
  TRY(check_card_of(stream));
  TRY(check_limits(*function, grid, block, shared_bytes));
  return queue(stream, KERNELS, [=, arguments = copy_arguments(*function->entry, given)] {
    TRY(check_pointers(*function, arguments));
    if (host_dry) return SUCCESS;
    void* addresses[MOST_ARGUMENTS];
    for (size_t i = 0; i < arguments.size(); ++i) addresses[i] = (void*)arguments[i].data();
    return run_grid(*function->entry, addresses, grid, block.x, shared_bytes);
  });
}

}
