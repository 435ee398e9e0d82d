#include "device/nccl.hpp"

#include <dlfcn.h>

#include "base/fail.hpp"

namespace farspan::nccl {
namespace {

/// If PyTorch has loaded its own, this is that one.
Library load_nccl() {
  void* const handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail(ErrorCode::unsupported,
         "buffers on a GPU need NCCL: {}; install it, or add its folder to LD_LIBRARY_PATH",
         dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
  }
  Library loaded;
  const auto find = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(handle, symbol));
    if (function == nullptr)
      fail(ErrorCode::unsupported, "this NCCL lacks {}; install 2.14 or later", symbol);
  };
#define FARSPAN_NCCL_FIND(name, symbol, parameters) find(loaded.name, #symbol);
  FARSPAN_NCCL_FUNCTIONS(FARSPAN_NCCL_FIND)
#undef FARSPAN_NCCL_FIND
  find(loaded.error_text, "ncclGetErrorString");
  find(loaded.last_error, "ncclGetLastError");
  return loaded;
}

}  // namespace

const Library& library() {
  static const Library loaded = load_nccl();
  return loaded;
}

void check(Result result, std::string_view action) {
  if (result == Result::success || result == Result::in_progress) return;
  const std::string_view detail = library().last_error(nullptr);
  fail(ErrorCode::device, "cannot {}: {}{}{}", action, library().error_text(result),
       detail.empty() ? "" : ": ", detail);
}

std::optional<Type> type_of(Scalar type) {
  switch (type) {
    case Scalar::float32: return Type::float32;
    case Scalar::float16: return Type::float16;
    case Scalar::bfloat16: return Type::bfloat16;
    case Scalar::float64: return Type::float64;
    case Scalar::int8: return Type::int8;
    case Scalar::uint8: return Type::uint8;
    case Scalar::int32: return Type::int32;
    case Scalar::uint32: return Type::uint32;
    case Scalar::int64: return Type::int64;
    case Scalar::uint64: return Type::uint64;
    default: return std::nullopt;
  }
}

Operator operator_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::product: return Operator::product;
    case Reduction::min: return Operator::min;
    case Reduction::max: return Operator::max;
    case Reduction::average: return Operator::average;
    default: return Operator::sum;
  }
}

}  // namespace farspan::nccl
