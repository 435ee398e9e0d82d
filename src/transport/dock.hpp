#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/descriptor.hpp"
#include "base/pages.hpp"
#include "codec/block.hpp"
#include "farspan/units.hpp"
#include "transport/loop.hpp"

namespace farspan::transport {

/// A file in memory from which the links of one loop send large payloads by `sendfile`.
///
/// One copy into it costs less than `send`, for which the kernel allocates pages, clears them and
/// copies too. The kernel goes on reading a berth after `sendfile` has returned, so it is used
/// again only once the node has answered. The caller's own buffer is never left with the kernel.
/// It has memory only while much is being sent. All calls are made on the loop.
class Dock {
  struct Quay;

 public:
  static constexpr std::size_t kBerthBytes = 256_KiB;
  static constexpr std::size_t kBerths = 16;

  /// Holds one payload. If it is destroyed before `leave`, nothing is ever put there again.
  class Berth {
   public:
    Berth() = default;
    Berth(Berth&&) noexcept = default;
    Berth& operator=(Berth&& other) noexcept {
      quay_.swap(other.quay_);
      std::swap(offset_, other.offset_);
      return *this;
    }
    ~Berth() {
      if (quay_) quay_->is_abandoned = true;
    }

    explicit operator bool() const { return quay_ != nullptr; }
    [[nodiscard]] int file() const { return quay_->file.get(); }
    [[nodiscard]] std::size_t offset() const { return offset_; }
    /// The node has received all of it.
    void leave() { std::exchange(quay_, nullptr)->free.push_back(offset_); }

   private:
    friend class Dock;
    std::shared_ptr<Quay> quay_;
    std::size_t offset_ = 0;
  };

  explicit Dock(Loop& loop) : closer_(loop, [this] { close_if_idle(); }) {}

  using Fill = std::function<void(std::byte* room, codec::Cache cache)>;

  /// Has `fill` put `size` bytes at most in a berth. Gives none, and does not call it, if that is
  /// too small or large, if all are taken, or if too little has been sent to be worth the memory.
  [[nodiscard]] Berth load(std::size_t size, const Fill& fill);
  [[nodiscard]] bool is_full() const {
    return quay_ && !quay_->is_abandoned && quay_->free.empty();
  }

 private:
  struct Quay {
    Descriptor file;
    Pages memory;
    /// Offsets. The last is the most likely to be cached.
    std::vector<std::size_t> free{};
    bool is_abandoned = false;
  };

  static std::shared_ptr<Quay> make_quay();
  void fill_the_quicker_way(std::byte* room, std::size_t size, const Fill& fill);
  void close_if_idle();

  Loop::Timer closer_;
  std::shared_ptr<Quay> quay_;
  std::size_t bytes_without_quay_ = 0;
  unsigned loads_ = 0;
  unsigned loads_at_last_look_ = 0;
  /// Nanoseconds a byte lately, by codec::Cache.
  std::array<double, 2> costs_{};
};

}  // namespace farspan::transport
