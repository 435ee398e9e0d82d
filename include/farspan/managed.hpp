#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "farspan/cache.hpp"

namespace farspan {

namespace paging {
class ManagedGuide;
}

struct ManagedOptions {
  Device device{"cuda:0"};
  /// The device memory that the pages which the guide has brought there may take. A page is 2 MiB.
  std::uint64_t budget = 256_MiB;
  /// Whether to fetch what the uses so far suggest.
  bool prefetch = true;
};

/// Moves are counted when they are queued.
struct ManagedStats {
  /// Pages that were used: those that were there or on their way, and those that were not.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  /// Pages fetched on a forecast or a hint, and how many of those were sent back unused.
  std::uint64_t prefetched = 0;
  std::uint64_t prefetched_in_vain = 0;
  std::uint64_t bytes_to_device = 0;
  std::uint64_t bytes_to_host = 0;
  /// What the guide has on the device. Never above the budget.
  std::uint64_t resident_bytes = 0;
};

/// Moves the pages of a buffer from cudaMallocManaged to a GPU ahead of the kernels that use them,
/// and back to the host within a budget. It needs no pool, and changes speed, never bytes: what it
/// is not told about, or gets wrong, the driver serves by page faults. One thread at a time.
///
///     farspan::ManagedGuide guide({data, size}, {.budget = 8_GiB});
///     guide.use(offset, length, queue);
///     kernel<<<grid, block, 0, queue>>>(data + offset, length);
class FARSPAN_API ManagedGuide {
 public:
  /// The buffer must outlive the guide. Throws invalid_argument if it is not managed memory, and
  /// unsupported if the device lacks concurrent managed access.
  explicit ManagedGuide(ConstBuffer buffer, const ManagedOptions& options = {});
  ManagedGuide(ManagedGuide&&) noexcept;
  ManagedGuide& operator=(ManagedGuide&&) noexcept;
  /// Waits for its moves, and so for the kernels that they follow. Pages stay where they are.
  ~ManagedGuide();

  /// Says that the work which is put in `queue` from now until the next `use` or Hint::done_with
  /// touches these ranges. The queue must last until then. That work waits for the pages, and they
  /// leave only after it; the caller waits for no kernel. Throws no_space if they exceed the
  /// budget.
  void use(std::span<const Range> ranges, Queue queue = nullptr);
  void use(std::uint64_t offset, std::uint64_t size, Queue queue = nullptr);

  /// `will_need` fetches as much as fits beside the latest use. `done_with` sends the pages that
  /// lie wholly in the range to the host, whoever brought them. `read_mostly` favours them, and
  /// leaves a copy with the host while they are on the device.
  void hint(Hint hint, std::uint64_t offset, std::uint64_t size);

  [[nodiscard]] ManagedStats stats() const;

 private:
  std::unique_ptr<paging::ManagedGuide> state_;
};

}  // namespace farspan
