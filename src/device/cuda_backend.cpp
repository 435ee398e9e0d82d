#include "device/cuda_backend.hpp"

#include <deque>

#include "device/cuda_driver.hpp"
#include "device/cuda_exposure.hpp"
#include "device/cuda_memory.hpp"
#include "device/cuda_ordering.hpp"
#include "device/cuda_shown.hpp"
#include "device/cuda_sum.hpp"
#include "device/place_kernel.hpp"
#include "device/sweep_kernel.hpp"
#include "topology/numa.hpp"

namespace farspan::device {

/// Of place_kernel.cu and sweep_kernel.cu, like sum_image.
const void* place_image();
const void* sweep_image();

namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal)
      : ordinal_(ordinal),
        bus_id_(cuda::device_bus_id(ordinal)),
        numa_node_(topology::numa_node_of_device(bus_id_)),
        events_(ordinal),
        sum_kernel_(ordinal),
        sweep_kernel_(ordinal, sweep_image(), sweep_kernel::kName, "device array"),
        place_kernel_(ordinal, place_image(), place_kernel::kName, "packet"),
        exposer_(ordinal) {}

  [[nodiscard]] std::optional<unsigned> numa_node() const override { return numa_node_; }
  std::unique_ptr<Memory> allocate(std::size_t size) override {
    return allocate_cuda_frames(ordinal_, size, ordinal_);
  }
  std::unique_ptr<Memory> allocate_staging(std::size_t size) override {
    return allocate_cuda_staging(ordinal_, size, numa_node_);
  }
  std::unique_ptr<Memory> allocate_pinned(std::size_t size, std::optional<unsigned> node) override {
    return allocate_cuda_pinned(ordinal_, size, node);
  }
  std::size_t granularity() override { return cuda_granularity(ordinal_); }
  std::unique_ptr<ShownMemory> allocate_shown(std::size_t frames, std::size_t frame_bytes,
                                              std::uint64_t range_bytes) override {
    return allocate_cuda_shown(ordinal_, frames, frame_bytes, range_bytes);
  }
  std::unique_ptr<Memory> allocate_on_peer(Device peer, std::size_t size) override {
    return allocate_cuda_frames(peer.ordinal(), size, ordinal_);
  }
  std::unique_ptr<Mover> make_mover() override { return make_cuda_mover(ordinal_); }
  std::unique_ptr<Copier> make_copier(Direction direction) override {
    return make_cuda_copier(ordinal_, direction, events_);
  }
  std::unique_ptr<Event> record(Queue queue) override { return events_.record(queue); }
  ConstBuffer check(ConstBuffer buffer) override { return check_cuda_buffer(ordinal_, buffer); }

  std::byte* address_of_staging(std::byte* staging) override {
    return cuda_address_of_staging(ordinal_, staging);
  }
  void clear(Buffer memory) override {
    const cuda::ContextScope scope(ordinal_);
    const cuda::OwnedStream stream(ordinal_);
    cuda::check(
        cuda::driver().memset_async(cuda::address(memory.data()), 0, memory.size(), stream.get()),
        "clear device memory");
    stream.synchronize();
  }
  std::shared_ptr<void> make_queue() override {
    const auto stream = std::make_shared<cuda::OwnedStream>(ordinal_);
    return {stream, stream->get()};
  }
  void check_can_sweep() override { sweep_kernel_.load(); }
  void sweep(const sweep_kernel::Job& job, unsigned threads, Queue queue) override {
    sweep_kernel::Job argument = job;
    sweep_kernel_.launch(static_cast<cuda::Stream>(queue),
                         1 + (threads - 1) / sweep_kernel::kThreads, sweep_kernel::kThreads,
                         &argument);
  }

  [[nodiscard]] std::string bus_id() const override { return bus_id_; }
  void check_can_sum() override { sum_kernel_.load(); }
  void check_can_place() override { place_kernel_.load(); }
  void place(const place_kernel::Job& job, Queue queue) override {
    place_kernel::Job argument = job;
    place_kernel_.launch(static_cast<cuda::Stream>(queue), 1, place_kernel::kThreads, &argument);
  }
  std::unique_ptr<Summer> make_summer() override {
    check_can_sum();
    return make_cuda_summer(ordinal_, sum_kernel_, events_);
  }
  Exposure expose(Buffer buffer) override { return exposer_.expose(buffer); }
  std::uint64_t allocation_id(const void* address) override {
    return cuda_allocation_id(ordinal_, address);
  }
  void flush_remote_writes() override { exposer_.flush_remote_writes(); }
  std::unique_ptr<Memory> pin_read_only(ConstBuffer mapping) override {
    return pin_cuda_read_only(ordinal_, mapping);
  }

 private:
  int ordinal_;
  std::string bus_id_;
  std::optional<unsigned> numa_node_;
  CudaEvents events_;
  CudaSumKernel sum_kernel_;
  CudaKernel sweep_kernel_;
  CudaKernel place_kernel_;
  CudaExposer exposer_;
};

}  // namespace

Backend& cuda_backend(int ordinal) {
  const cuda::ContextScope scope(ordinal);  // Throws unless the device can be used.
  // Never destroyed, since transfer threads may outlive the static destructors.
  static auto& backends = *[count = cuda::device_count()] {
    auto* all = new std::deque<CudaBackend>;
    for (int each = 0; each < count; ++each) all->emplace_back(each);
    return all;
  }();
  return backends[ordinal];
}

}  // namespace farspan::device
