#pragma once

// The host's side of what kernels use. They include farspan/kernel.hpp, as must whoever calls
// `view`.

#include <cstdint>
#include <memory>
#include <type_traits>

#include "farspan/stream.hpp"

namespace farspan {

template <class T>
class ArrayView;
class FeedView;

namespace kernel {
struct Belt;
struct Lines;
}  // namespace kernel

namespace paging {
class Array;
class Feed;
}  // namespace paging

struct ArrayOptions {
  Device device{};
  /// The device memory that the lines and their bookkeeping may take.
  std::uint64_t budget = 256_MiB;
  /// The CUDA stream whose kernels use the array. It must outlive the array.
  Queue queue = nullptr;
  /// What is fetched, kept and written back as one: a power of two from 256 bytes to 1 MiB. Below
  /// 4 KiB more lines fit, but each still costs the transfer of a whole block.
  std::uint64_t line_bytes = 4_KiB;
  Mode mode = Mode::read;
  /// How many lines may be on their way at once, up to 65,536. Each takes a line's worth of pinned
  /// host memory. 0 picks 4,096, or as many as fit in 64 MiB.
  std::uint32_t depth = 0;
  /// How long one access waits for the host, or for a frame that no other thread is using.
  Duration patience = std::chrono::seconds(30);
};

struct ArrayStats {
  std::uint64_t lines_fetched = 0;
  std::uint64_t lines_written = 0;
  /// The transfers that carried them.
  std::uint64_t batches = 0;
  /// The most lines that were on their way at once.
  std::uint64_t most_in_flight = 0;
  /// The lines that the cache holds, and the device memory that it takes: never above the budget.
  std::uint64_t frames = 0;
  std::uint64_t frame_bytes = 0;
};

/// Lets kernels index a region that is larger than the device. Hits are served from a cache in
/// device memory, and misses by a thread on the host. Thread-safe.
///
///     auto array = region.array({.device = "cuda:0", .budget = 8_GiB, .queue = queue});
///     walk<<<grid, block, 0, queue>>>(array.view<const float>());
///     array.wait();
class FARSPAN_API DeviceArray {
 public:
  DeviceArray(DeviceArray&&) noexcept = default;
  DeviceArray& operator=(DeviceArray&&) noexcept = default;
  /// Like `close`, but a failure is logged, and a lost write left for the region's next `flush`.
  ~DeviceArray() = default;

  /// Valid until the array is closed. T must be const unless the array is for writing.
  template <class T>
  [[nodiscard]] ArrayView<T> view() const {
    return ArrayView<T>(lines(ArrayView<T>::kProtocol, !std::is_const_v<T>));
  }

  /// Waits for the work that is in the queue, and throws the cause if an access has failed since
  /// the last call. The array then works again. Use no kernel's results before this has returned.
  /// On the host, call it once your threads are done. Changes are stored by Region::flush.
  /// With no deadline it gives up once no line has moved for the setting queue-timeout.
  void wait(Deadline deadline = {});

  /// Waits likewise, writes back all changes and frees the memory.
  void close();

  [[nodiscard]] ArrayStats stats() const;

 private:
  friend class Region;
  explicit DeviceArray(std::shared_ptr<paging::Array> state);
  [[nodiscard]] const kernel::Lines& lines(unsigned protocol, bool writes) const;

  std::shared_ptr<paging::Array> state_;
};

/// A stream that one kernel consumes from start to end, with no launch for each chunk. A thread on
/// the host keeps the frames filled. One thread at a time.
///
///     auto feed = region.feed({.device = "cuda:0", .queue = queue, .chunk_bytes = 1_MiB});
///     score<<<blocks, threads, 0, queue>>>(feed.view());
///     feed.wait();
class FARSPAN_API Feed {
 public:
  Feed(Feed&&) noexcept = default;
  Feed& operator=(Feed&&) noexcept = default;
  /// Tells the kernel to stop, and waits for it and for the write-backs.
  ~Feed() = default;

  template <class View = FeedView>
  [[nodiscard]] View view() const {
    return View(belt(View::kProtocol));
  }

  /// Call it after the launch, or on the host once your threads are done. Waits for the work that
  /// is in the queue and for the write-backs. Throws unless every chunk has been used.
  void wait();

  [[nodiscard]] StreamStats stats() const;

 private:
  friend class Region;
  explicit Feed(std::shared_ptr<paging::Feed> state);
  [[nodiscard]] const kernel::Belt& belt(unsigned protocol) const;

  std::shared_ptr<paging::Feed> state_;
};

}  // namespace farspan
