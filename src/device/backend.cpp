#include "device/backend.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/mapping.hpp"
#include "device/cuda_backend.hpp"

namespace farspan::device {
namespace {

class HostMemory final : public Memory {
 public:
  explicit HostMemory(std::size_t size)
      : mapping_(Mapping::anonymous(std::max<std::size_t>(size, 1))) {}

  [[nodiscard]] std::byte* data() const override { return mapping_.data(); }

 private:
  Mapping mapping_;
};

/// Its copies have finished when `copy` returns.
class HostCopier final : public Copier {
 public:
  void copy(void* destination, const void* source, std::size_t size) override {
    if (size != 0) std::memcpy(destination, source, size);
  }
  std::uint64_t mark() override { return ++marks_; }
  std::uint64_t reached() override { return marks_; }

 private:
  std::uint64_t marks_ = 0;
};

class HostBackend final : public Backend {
 public:
  std::unique_ptr<Memory> allocate(std::size_t size) override {
    return std::make_unique<HostMemory>(size);
  }
  std::unique_ptr<Memory> allocate_staging(std::size_t size) override { return allocate(size); }
  std::unique_ptr<Copier> make_copier(Direction /*direction*/) override {
    return std::make_unique<HostCopier>();
  }
  std::unique_ptr<Event> record(Queue /*queue*/) override { return nullptr; }

  // Nothing cheap tells a good host pointer from a bad one, null aside.
  ConstBuffer check(ConstBuffer buffer) override {
    if (buffer.data() == nullptr && buffer.size() != 0) {
      fail(ErrorCode::invalid_argument, "the buffer of {} bytes is a null pointer", buffer.size());
    }
    return buffer;
  }
};

[[noreturn]] void fail_for_lack_of_kernel() {
  fail(ErrorCode::unsupported, "the host has no checksum kernel; use codec::sum");
}

}  // namespace

void Backend::check_can_sum() { fail_for_lack_of_kernel(); }

std::unique_ptr<Summer> Backend::make_summer() { fail_for_lack_of_kernel(); }

Exposure Backend::expose(Buffer /*buffer*/) {
  fail(ErrorCode::unsupported, "host memory needs no exposing; register it as it is");
}

std::unique_ptr<Memory> Backend::pin_read_only(ConstBuffer /*mapping*/) {
  fail(ErrorCode::unsupported, "the host needs no pinning; copy from the mapping as it is");
}

Backend& backend(Device device) {
  if (!device.is_host()) return cuda_backend(device.ordinal());
  // Never destroyed, since transfer threads may outlive the static destructors.
  static auto& host = *new HostBackend;
  return host;
}

}  // namespace farspan::device
