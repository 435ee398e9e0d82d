#pragma once

#include <deque>
#include <map>

#include "client/enrolment.hpp"
#include "client/region.hpp"
#include "farspan/stream.hpp"
#include "paging/frame_pool.hpp"
#include "paging/watch.hpp"

namespace farspan::paging {

/// The state behind a public Stream and its chunks. It has no thread: each chunk that lands, is
/// taken or is let go starts the transfers that have become possible, and the lanes carry them out.
class Stream {
 public:
  struct Piece {
    std::uint64_t index = 0;
    Range range;
    Frame frame;
    std::shared_ptr<client::Operation> transfer;
  };

  Stream(std::shared_ptr<client::Region> region, const StreamOptions& options,
         bool feeds_kernel = false);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { abandon(); }

  [[nodiscard]] bool is_inherited() const { return region_->is_inherited(); }

  [[nodiscard]] std::uint64_t chunk_count() const { return count_; }
  /// Whether `next`, once it need not wait, would refuse until a piece is let go.
  [[nodiscard]] bool is_out_of_frames() const;

  /// One thread at a time. Each piece must be handed to `let_go`.
  std::optional<Piece> next();
  /// Whether `next` would no longer wait.
  bool wait_until(Clock::time_point limit);
  /// These name a piece by its index. Any thread.
  void let_go(std::uint64_t index) noexcept;
  /// Without writing it back.
  void discard(std::uint64_t index) noexcept;
  void use_in(std::uint64_t index, Queue queue);
  /// Stops fetching, and starts to write back the pieces that have not been let go.
  void write_back_kept();
  void close();
  /// Closes without throwing.
  void abandon() noexcept;
  [[nodiscard]] StreamStats stats() const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Kept {
    Piece piece;
    std::vector<Queue> other_queues{};
    bool is_written = false;
  };

  [[nodiscard]] Range range_at(std::uint64_t index) const;
  [[nodiscard]] std::uint64_t largest_chunk() const;
  [[nodiscard]] std::uint64_t frame_bytes() const;
  [[nodiscard]] bool overlaps_live(Range range) const;
  bool await_next(Lock& lock, Clock::time_point limit);
  void fetch_ahead();
  void start(Piece& piece, bool writes);
  void on_fetched(std::uint64_t size) noexcept;
  bool await(Lock& lock, std::shared_ptr<client::Operation> transfer, Clock::time_point limit);
  void hand_on(const Kept& kept) noexcept;
  void reap_write_backs();
  void note_failure(const Error& error, bool of_write_back);
  void free(const Piece& piece);
  void free_frames();
  [[noreturn]] void refuse_to_wait() const;

  const std::shared_ptr<client::Region> region_;
  StreamOptions options_;
  device::Backend& backend_;
  const std::uint64_t region_size_;
  const bool feeds_kernel_;
  std::uint64_t count_ = 0;
  std::optional<Watch> watch_;
  std::atomic<std::size_t> flying_chunks_{0};
  std::atomic<std::uint64_t> flying_bytes_{0};

  mutable std::mutex mutex_;  // Guards the rest.
  std::optional<FramePool> frames_;
  std::optional<client::Enrolment> enrolment_;  // It ends before the frames are freed.
  std::uint64_t fetched_ = 0;
  std::deque<Piece> ahead_;
  std::deque<Piece> behind_;
  std::map<std::uint64_t, Kept> kept_;           // By index.
  std::map<std::uint64_t, std::uint64_t> live_;  // If writing: start and end of what is in frames.
  std::optional<Error> failure_;
  std::optional<Error> write_failure_;
  bool is_closed_ = false;
  StreamStats stats_;
};

}  // namespace farspan::paging
