#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "device/backend.hpp"
#include "device/cuda_api.hpp"
#include "device/cuda_sum.hpp"

/// The ordering half of the CUDA back end; see Backend for the contracts.
namespace farspan::device {

/// Recycles the events of one device. Thread-safe. It must outlive what it has made.
class CudaEvents {
 public:
  explicit CudaEvents(int ordinal) : ordinal_(ordinal) {}

  [[nodiscard]] std::unique_ptr<Event> record(Queue queue);
  /// The driver's own, for an event from `record`.
  static cuda::Event handle_of(const Event& event);

 private:
  class Recorded;

  cuda::Event take();
  void give_back(cuda::Event event);

  int ordinal_;
  std::mutex mutex_;
  std::vector<cuda::Event> spare_;  // Guarded by mutex_.
};

std::unique_ptr<Copier> make_cuda_copier(int ordinal, Direction direction, CudaEvents& events);
std::unique_ptr<Mover> make_cuda_mover(int ordinal);
/// `kernel` is loaded, and outlives the result.
std::unique_ptr<Summer> make_cuda_summer(int ordinal, const CudaSumKernel& kernel,
                                         CudaEvents& events);

}  // namespace farspan::device
