#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "farspan/device.hpp"
#include "farspan/units.hpp"

namespace farspan {

namespace paging {
class Stream;
}

/// How a region or a stream is opened. `write` includes reading.
enum class Mode { read, write };

struct StreamOptions {
  Device device{};
  /// The device memory that all frames together may take. It must hold the largest chunk, and at
  /// least two for anything to be fetched ahead. Each frame is rounded up to 256 bytes.
  std::uint64_t budget = 256_MiB;
  /// The CUDA stream whose kernels use the chunks. A frame is reused or written back only after
  /// the work that was in this queue when its chunk was let go. It must outlive the stream and
  /// its chunks.
  Queue queue = nullptr;
  /// The ranges to deliver, one chunk each. They may repeat, overlap and differ in size.
  /// If there is no order, the whole region is delivered from its start, cut by `chunk_bytes`.
  std::optional<std::vector<Range>> order{};
  /// The size of the chunks when there is no `order`; the last may be shorter. 0 picks a power
  /// of two that suits the budget.
  std::uint64_t chunk_bytes = 0;
  /// With Mode::write each chunk is written back when it is let go, and a later chunk that
  /// overlaps it sees the change.
  Mode mode = Mode::read;
};

struct StreamStats {
  std::uint64_t chunks = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// The device memory that the stream holds for frames. Never above the budget.
  std::uint64_t frame_bytes = 0;
  /// How long the computation stood still for want of data. On a CUDA device, time during which
  /// the queue still had work does not count.
  Duration waited{};
};

/// One range of a stream, in a frame on the stream's device. Copies share the frame, which stays
/// pinned until the last of them is destroyed, even beyond the end of the stream.
class FARSPAN_API Chunk {
 public:
  /// Aligned to 256 bytes. A device pointer if the stream is on a CUDA device.
  [[nodiscard]] std::byte* data() const { return frame_.get(); }
  [[nodiscard]] std::uint64_t size() const { return range_.size; }
  /// Where in the region the bytes come from.
  [[nodiscard]] std::uint64_t offset() const { return range_.offset; }
  /// Its position in the stream's order.
  [[nodiscard]] std::uint64_t index() const { return index_; }

  /// The whole elements of type T that the chunk holds.
  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }

  /// Says that `queue` uses the chunk too, beside the stream's own. The frame then also waits for
  /// the work that is in `queue` when the chunk is let go, so the queue must last until then.
  void use_in(Queue queue) const;

 private:
  friend class Stream;
  Chunk(std::shared_ptr<std::byte> frame, paging::Stream& stream, Range range, std::uint64_t index)
      : frame_(std::move(frame)), stream_(&stream), range_(range), index_(index) {}

  std::shared_ptr<std::byte> frame_;
  paging::Stream* stream_;  // Kept by `frame_`.
  Range range_;
  std::uint64_t index_;
};

/// Delivers ranges of a region in a known order, fetched ahead of use. It is read once, by one
/// thread at a time; chunks may be let go on any thread.
///
///     for (auto& chunk : region.stream({.budget = 1_GiB})) use(chunk.as<float>());
class FARSPAN_API Stream {
 public:
  class Iterator {
   public:
    using value_type = Chunk;
    using difference_type = std::ptrdiff_t;

    Chunk& operator*() const { return *chunk_; }
    Chunk* operator->() const { return &*chunk_; }
    Iterator& operator++() {
      chunk_.reset();
      chunk_ = stream_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !chunk_; }

   private:
    friend class Stream;
    explicit Iterator(Stream& stream) : stream_(&stream), chunk_(stream.next()) {}

    Stream* stream_;
    mutable std::optional<Chunk> chunk_;
  };

  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  /// Like `close`, but a chunk that is still kept is written back when it is let go, and a failed
  /// write-back is left for the region's next `flush` to report.
  ~Stream();

  /// Waits for the next chunk. At the end it waits for the write-backs and returns nothing.
  /// Throws ErrorCode::no_space if kept chunks leave no room; let some go and call again.
  /// After a failed transfer, every call throws that failure.
  [[nodiscard]] std::optional<Chunk> next();

  /// Whether `next` has stopped having to wait within `limit`.
  [[nodiscard]] bool wait_for(Duration limit);

  /// Stops fetching, writes back all chunks, those that are still kept too, and throws their
  /// errors. Such chunks stay readable, and later changes to them are not stored.
  void close();

  [[nodiscard]] StreamStats stats() const;

  [[nodiscard]] Iterator begin() { return Iterator(*this); }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

 private:
  friend class Region;
  explicit Stream(std::shared_ptr<paging::Stream> state);

  std::shared_ptr<paging::Stream> state_;
};

}  // namespace farspan
