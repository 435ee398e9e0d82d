#include "device/backend.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "device/cuda_backend.hpp"
#include "device/host_shown.hpp"
#include "device/sweep_kernel.hpp"
#include "topology/numa.hpp"

namespace farspan::device {
namespace {

class HostMemory final : public Memory {
 public:
  explicit HostMemory(std::size_t size)
      : mapping_(Pages::anonymous(std::max<std::size_t>(size, 1))) {}

  [[nodiscard]] std::byte* data() const override { return mapping_.data(); }

 private:
  Pages mapping_;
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

class HostMover final : public Mover {
 public:
  void move(Device /*to*/, void* destination, Device /*from*/, const void* source,
            std::size_t size) override {
    std::memcpy(destination, source, size);
  }
  void finish() override {}
};

class HostBackend final : public Backend {
 public:
  std::unique_ptr<Memory> allocate(std::size_t size) override {
    return std::make_unique<HostMemory>(size);
  }
  std::unique_ptr<Memory> allocate_staging(std::size_t size) override { return allocate(size); }
  std::unique_ptr<Memory> allocate_pinned(std::size_t size, std::optional<unsigned> node) override {
    auto memory = allocate(size);
    if (node && !topology::prefer_node(memory->data(), size, *node)) {
      fail(ErrorCode::unsupported,
           "cannot use NUMA node {}: mbind fails ({}); a container needs CAP_SYS_NICE, and that "
           "node in its cpuset",
           *node, errno_text());
    }
    return memory;
  }
  std::size_t granularity() override { return sysconf(_SC_PAGESIZE); }
  std::unique_ptr<ShownMemory> allocate_shown(std::size_t frames, std::size_t frame_bytes,
                                              std::uint64_t range_bytes) override {
    return allocate_host_shown(frames, frame_bytes, range_bytes);
  }
  std::unique_ptr<Memory> allocate_on_peer(Device peer, std::size_t /*size*/) override {
    fail(ErrorCode::unsupported, "only a GPU has peers, and {} is none of the host's", peer.name());
  }
  std::unique_ptr<Mover> make_mover() override { return std::make_unique<HostMover>(); }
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

  void clear(Buffer memory) override { std::memset(memory.data(), 0, memory.size()); }
  void sweep(const sweep_kernel::Job& job, unsigned threads, Queue /*queue*/) override {
    // Each has one write-back under way at a time.
    constexpr unsigned kMostThreads = 16;
    threads = job.task == sweep_kernel::Task::save_dirty ? std::min(threads, kMostThreads) : 1;
    std::vector<std::jthread> others;
    for (unsigned thread = 1; thread < threads; ++thread) {
      others.emplace_back([&, thread] { sweep_kernel::run(job, thread, threads); });
    }
    sweep_kernel::run(job, 0, threads);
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

void check_is_one_queue(Queue queue) {
  constexpr std::uintptr_t kPerThread = 2;
  if (reinterpret_cast<std::uintptr_t>(queue) != kPerThread) return;
  fail(ErrorCode::invalid_argument,
       "cudaStreamPerThread is another stream on each thread, so its kernels cannot be followed; "
       "pass a stream of your own, or null");
}

Backend& backend(Device device) {
  if (!device.is_host()) return cuda_backend(device.ordinal());
  // Never destroyed, since transfer threads may outlive the static destructors.
  static auto& host = *new HostBackend;
  return host;
}

}  // namespace farspan::device
