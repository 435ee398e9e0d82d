// The spellings of the public enumerations and of devices.

#include <array>
#include <charconv>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "farspan/device.hpp"
#include "farspan/group.hpp"
#include "farspan/status.hpp"

namespace farspan {
namespace {

/// `names` are those of the enumerators from `first` on.
template <class Enum, std::size_t kCount>
std::string_view name_in(const std::array<const char*, kCount>& names, Enum first, Enum value) {
  const std::size_t index = static_cast<std::size_t>(value) - static_cast<std::size_t>(first);
  return index < kCount ? names[index] : "unknown";
}

}  // namespace

std::string_view to_string(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::invalid_argument: return "invalid_argument";
    case ErrorCode::not_found: return "not_found";
    case ErrorCode::already_exists: return "already_exists";
    case ErrorCode::out_of_range: return "out_of_range";
    case ErrorCode::no_space: return "no_space";
    case ErrorCode::busy: return "busy";
    case ErrorCode::fenced: return "fenced";
    case ErrorCode::timed_out: return "timed_out";
    case ErrorCode::cancelled: return "cancelled";
    case ErrorCode::unavailable: return "unavailable";
    case ErrorCode::lost: return "lost";
    case ErrorCode::corrupt: return "corrupt";
    case ErrorCode::device: return "device";
    case ErrorCode::protocol: return "protocol";
    case ErrorCode::unsupported: return "unsupported";
    case ErrorCode::system: return "system";
    case ErrorCode::denied: return "denied";
    case ErrorCode::mismatch: return "mismatch";
  }
  return "unknown";  // A newer node may send a code that this release lacks.
}

std::string_view to_string(Transport transport) noexcept {
  switch (transport) {
    case Transport::automatic: return "auto";
    case Transport::shm: return "shm";
    case Transport::tcp: return "tcp";
    case Transport::rdma: return "rdma";
    case Transport::dpdk: return "dpdk";
  }
  return "unknown";
}

std::string_view to_string(Scalar type) noexcept {
  return name_in(std::array{"float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16",
                            "uint16", "int32", "uint32", "int64", "uint64"},
                 Scalar::float32, type);
}

std::string_view to_string(Reduction reduction) noexcept {
  return name_in(std::array{"sum", "product", "min", "max", "average"}, Reduction::sum, reduction);
}

std::string_view to_string(Collective collective) noexcept {
  return name_in(std::array{"all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter",
                            "all_to_all", "gather", "scatter", "send", "receive", "barrier"},
                 Collective::all_reduce, collective);
}

std::string_view to_string(Algorithm algorithm) noexcept {
  return name_in(std::array{"auto", "direct", "ring", "tree", "pat", "hierarchical"},
                 Algorithm::automatic, algorithm);
}

std::string_view to_string(Method method) noexcept {
  switch (method) {
    case Method::staging: return "staging";
    case Method::pinned: return "pinned";
    case Method::dma_buf: return "dma-buf";
    case Method::peermem: return "peermem";
    case Method::gpudev: return "gpudev";
  }
  return "unknown";
}

std::string_view to_string(Health health) noexcept {
  switch (health) {
    case Health::healthy: return "healthy";
    case Health::degraded: return "degraded";
    case Health::lost: return "lost";
  }
  return "unknown";
}

Device::Device(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "host" || name == "cpu") return;
  if (name == "cuda") {
    ordinal_ = 0;
    return;
  }
  if (name.starts_with(kPrefix)) {
    const char* end = name.data() + name.size();
    const auto result = std::from_chars(name.data() + kPrefix.size(), end, ordinal_);
    if (result.ec == std::errc() && result.ptr == end && ordinal_ >= 0) return;
  }
  fail(ErrorCode::invalid_argument, "{} is not a device; use host or cuda:N", quote(name));
}

std::string Device::name() const { return is_host() ? "host" : fmt::format("cuda:{}", ordinal_); }

}  // namespace farspan
