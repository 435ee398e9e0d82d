#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "farspan/stream.hpp"
#include "farspan/transfer.hpp"

namespace farspan {

namespace paging {
class Cache;
}

/// What a program knows about a range. A hint changes speed, never bytes.
enum class Hint {
  will_need,    ///< Start fetching it.
  done_with,    ///< Write it back, and evict it first.
  read_mostly,  ///< It will be read again and again: keep it, and its copies in lower tiers.
};

/// Memory near the device that takes the pages that a cache evicts.
struct Tier {
  /// "cuda:N" for a peer GPU, "host", "numa:N", or "cxl" for the nearest node without CPUs.
  std::string where{};
  std::uint64_t budget = 0;
};

struct CacheOptions {
  Device device{};
  /// The device memory that all frames together may take.
  std::uint64_t budget = 256_MiB;
  /// What is fetched, kept and evicted as one: a power of two from 4 KiB. 0 picks one that suits
  /// the budget and the device.
  std::uint64_t page_bytes = 0;
  /// Mode::write allows pins for writing.
  Mode mode = Mode::read;
  /// In any order. The cache sorts them by the machine graph.
  std::vector<Tier> tiers{};
  /// Whether to fetch what the accesses so far suggest.
  bool prefetch = true;
  /// Every pin then lies at Cache::address plus its offset.
  bool stable_addresses = false;
};

struct PinOptions {
  Mode mode = Mode::read;
  /// The CUDA stream whose kernels use the pin. Its frames are reused or written back only after
  /// the work that is in this queue when the pin is let go, so the queue must last until then.
  Queue queue = nullptr;
  Deadline deadline{};
};

struct TierStats {
  /// As it was found: "cuda:1", "host" or "numa:2".
  std::string where{};
  /// Why it has its place in the order.
  std::string reason{};
  std::uint64_t budget = 0;
  std::uint64_t used_bytes = 0;
  /// Pages that it has given back.
  std::uint64_t hits = 0;
};

struct CacheStats {
  /// Pages that were asked for: those that were there or on their way, and those that were not.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  /// Pages fetched on a forecast, and how many of those were dropped unused.
  std::uint64_t prefetched = 0;
  std::uint64_t prefetched_in_vain = 0;
  /// Between the pool and the frames.
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// From the pool straight to the buffers of small reads.
  std::uint64_t bytes_direct = 0;
  /// The device memory that it holds. Never above the budget.
  std::uint64_t frame_bytes = 0;
  /// How long callers waited for data or for frames, summed over threads.
  Duration waited{};
  /// Nearest first.
  std::vector<TierStats> tiers{};
};

/// A range of a region, in one piece on the cache's device. Copies share it, and it stays there
/// until the last of them is destroyed, even beyond the end of the cache.
class FARSPAN_API Pin {
 public:
  [[nodiscard]] std::byte* data() const { return bytes_.get(); }
  [[nodiscard]] std::uint64_t size() const { return range_.size; }
  [[nodiscard]] std::uint64_t offset() const { return range_.offset; }

  /// The whole elements of type T that it holds.
  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }

  /// Says that `queue` uses it too, as Chunk::use_in does.
  void use_in(Queue queue) const;
  /// Lets what has been written through it so far count as a write, though it is still kept.
  void commit() const;

 private:
  friend class Cache;
  struct State;
  Pin(const std::shared_ptr<State>& state, Range range);

  std::shared_ptr<std::byte> bytes_;
  State* state_;  // Kept by `bytes_`.
  Range range_;
};

/// Keeps the much-used pages of a region on a device, and learns what to fetch next. Thread-safe.
///
///     auto cache = region.cache({.device = "cuda:0", .budget = 8_GiB});
///     kernel<<<grid, block, 0, queue>>>(cache.pin(offset, size, {.queue = queue}).data());
///
/// It covers the bytes that the region has when it is made. It sees what others write to them, on
/// this handle too, only after Region::refresh. Region::flush stores its changes.
class FARSPAN_API Cache {
 public:
  Cache(Cache&&) noexcept = default;
  Cache& operator=(Cache&& other) noexcept;
  /// Like `close`, but a failed write-back is left for the region's next `flush` to report.
  ~Cache();

  /// Waits until the range is on the device. What is written through a pin for writing is stored
  /// after the pin is let go. Throws ErrorCode::no_space, at once, if all pins together would
  /// exceed the budget.
  [[nodiscard]] Pin pin(std::uint64_t offset, std::uint64_t size, const PinOptions& options = {});

  /// Fills buffers on the cache's device, after the work that is in `queue`, and waits. Small
  /// items of pages that are not there go around the cache, until their page proves hot.
  void gather(std::span<const ReadItem> items, Queue queue = nullptr, Deadline deadline = {});
  void read(std::uint64_t offset, Buffer destination, Queue queue = nullptr,
            Deadline deadline = {});

  void hint(Hint hint, std::uint64_t offset, std::uint64_t size);

  /// With `stable_addresses`, where the region's first byte is whenever it is pinned. Otherwise
  /// null. Only pinned bytes may be touched.
  [[nodiscard]] std::byte* address() const;
  [[nodiscard]] std::uint64_t page_bytes() const;
  [[nodiscard]] CacheStats stats() const;

  /// Writes back all changes, those in pins that are still kept too, and throws their errors.
  /// Such pins stay readable, and later changes to them are not stored.
  void close();

 private:
  friend class Region;
  explicit Cache(std::shared_ptr<paging::Cache> state);

  std::shared_ptr<paging::Cache> state_;
};

}  // namespace farspan
