#pragma once

#include "client/keyring.hpp"
#include "client/operation.hpp"
#include "client/pool.hpp"
#include "farspan/pool.hpp"

namespace farspan::client {

/// Holds pages of a region for a while, as a cache or a mapping does. Thread-safe.
class Lodger {
 public:
  /// Starts to write back all that has changed.
  virtual void start_write_backs(Deadline deadline) = 0;
  /// A write of these items is about to start. If it is going to wait for pages of this lodger, no
  /// write-back that makes room for those may come to wait for it.
  virtual void make_way(std::span<const Item> /*items*/) {}
  /// From now on, reads fetch afresh what has not been changed here.
  virtual void drop_clean() = 0;

 protected:
  ~Lodger() = default;
};

/// An open region: its layout, its lease if it has one, and its unfinished writes. Thread-safe.
/// Whoever starts an operation keeps the region alive until that is done.
class Region {
 public:
  /// An empty name makes a scratch region.
  static std::shared_ptr<Region> create(const std::shared_ptr<Pool>& pool, std::string_view name,
                                        std::uint64_t size, const CreateOptions& options);
  static std::shared_ptr<Region> open(const std::shared_ptr<Pool>& pool, std::string_view name,
                                      const OpenOptions& options);

  Region(std::shared_ptr<Pool> pool, const protocol::RegionReply& opened, std::uint64_t lease,
         std::unique_ptr<codec::Cipher> cipher);
  ~Region();

  [[nodiscard]] Pool& pool() const { return *pool_; }
  [[nodiscard]] const std::shared_ptr<Pool>& shared_pool() const { return pool_; }
  [[nodiscard]] bool is_inherited() const { return pool_->is_inherited(); }
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string describe() const { return protocol::describe_region(name()); }
  [[nodiscard]] std::uint64_t size() const { return size_.load(std::memory_order_acquire); }
  /// Its layout covers at least what `size` returned before.
  [[nodiscard]] Atlas& atlas() const { return *atlas_; }
  /// Null unless it is encrypted.
  [[nodiscard]] const codec::Cipher* cipher() const { return cipher_.get(); }
  [[nodiscard]] WriteOrder& writes() { return writes_; }

  /// Throws unless the handle is open, and for writing if `writes`.
  void check_access(bool writes) const {
    if (is_closed_.load(std::memory_order_relaxed) || (writes && lease_ == 0)) refuse_access();
  }
  /// For a write-back, which may go on while the handle closes, but not after that.
  void check_lease() const {
    if (is_released_) refuse_access();
  }
  void check_range(std::uint64_t offset, std::uint64_t size) const {
    if (const std::uint64_t end = this->size(); offset > end || size > end - offset) {
      refuse_range(offset, size);
    }
  }

  /// Throws timed_out if one of its nodes has been silent for the timeout since then.
  void check_silence(Clock::time_point since) const;

  /// Counts the chunks and pins that have been delivered for writing and not yet got back.
  void count_open_chunks(int change) { open_chunks_ += change; }

  /// It takes part in `flush` and `refresh` until it moves out. One that `keeps_open` also delays
  /// what `close` gives up until then.
  void move_in(Lodger& lodger, bool keeps_open);
  void move_out(Lodger& lodger) noexcept;
  void have_lodgers_make_way(std::span<const Item> items);
  [[nodiscard]] bool is_writable() const { return lease_ != 0; }

  /// Starts a transfer of items that have passed `check_range`; it may reorder them. Returns null
  /// if the transfer has succeeded already.
  std::shared_ptr<Operation> start(std::span<Item> items, Terms&& terms);

  void flush(Deadline deadline);
  void refresh(Deadline deadline);
  void grow(std::uint64_t size, Deadline deadline);
  void publish(std::string_view name, Deadline deadline);
  void close(Deadline deadline);

 private:
  static std::shared_ptr<Region> acquire(const std::shared_ptr<Pool>& pool, protocol::Type type,
                                         protocol::RegionRequest request, bool writes,
                                         const OptionalKey& key, Deadline deadline);
  [[noreturn]] void refuse_access() const;
  [[noreturn]] void refuse_range(std::uint64_t offset, std::uint64_t size) const;
  void check_no_open_chunks() const;
  Gateway& prepare_gpu(const Terms& terms) const;
  bool read_now(std::span<const Item> items) const;
  /// Sends a request about this region and takes over the record in the reply.
  void update(protocol::Type type, protocol::RegionRequest request, Deadline deadline);
  void adopt(const protocol::RegionRecord& record, Deadline deadline);
  void release(Deadline deadline);
  void release_quietly() noexcept;
  [[nodiscard]] bool is_kept_open() const;

  const std::shared_ptr<Pool> pool_;
  const std::uint64_t id_;
  const std::uint64_t lease_;  // 0 for a reader.
  const std::unique_ptr<codec::Cipher> cipher_;
  std::atomic<bool> is_closed_{false};
  std::atomic<bool> is_released_{false};
  std::atomic<std::uint64_t> size_{0};
  const std::shared_ptr<Atlas> atlas_;
  WriteOrder writes_;
  std::atomic<int> open_chunks_{0};

  std::mutex lodgers_mutex_;         // Held through calls to them.
  std::map<Lodger*, bool> lodgers_;  // Whether each keeps it open; guarded by `lodgers_mutex_`.
  std::atomic<bool> has_mappings_{false};
  bool owes_release_ = false;  // Guarded likewise.

  mutable std::mutex name_mutex_;
  std::string name_;  // Guarded by `name_mutex_`.

  std::timed_mutex control_mutex_;  // Held through a control request; guards the next.
  std::optional<Session::Presence> presence_;
};

}  // namespace farspan::client
