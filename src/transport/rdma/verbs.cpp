#include "transport/rdma/verbs.hpp"

#include <dlfcn.h>

#include "base/fail.hpp"

namespace farspan::transport::rdma {
namespace {

template <class Pointer>
void bind_verb(Pointer& function, void* library, const char* symbol) {
  // As the linker would, so that a preloaded library can stand in between.
  void* found = dlsym(RTLD_DEFAULT, symbol);
  function = reinterpret_cast<Pointer>(found != nullptr ? found : dlsym(library, symbol));
  if (function == nullptr) {
    fail(ErrorCode::unsupported, "libibverbs lacks {}; install rdma-core 34 or later", symbol);
  }
}

Verbs load_verbs() {
  // Never closed: its providers stay loaded.
  void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::unsupported,
         "libibverbs.so.1 cannot be loaded; install libibverbs1 and ibverbs-providers");
  }
  Verbs all;
#define FARSPAN_VERBS_BIND(name, symbol) bind_verb(all.name, library, #symbol);
  FARSPAN_VERBS_FUNCTIONS(FARSPAN_VERBS_BIND)
#undef FARSPAN_VERBS_BIND
  return all;
}

}  // namespace

const Verbs& verbs() {
  static const Verbs all = load_verbs();
  return all;
}

}  // namespace farspan::transport::rdma
