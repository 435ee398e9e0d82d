#pragma once

#include "client/operation.hpp"
#include "client/store/visit.hpp"
#include "device/backend.hpp"
#include "farspan/store.hpp"

namespace farspan::client {

class Shift;

/// One kind of request for many keys. A small one is a single Shift on the calling thread's lane,
/// and a large one has several. The pool must outlive it until it is done. Thread-safe once
/// started.
class Batch : public Completion, public std::enable_shared_from_this<Batch> {
 public:
  /// `pattern` has the kind, and the query and pin if it asks.
  Batch(std::shared_ptr<Directory> directory, const Task& pattern, Terms terms, std::size_t keys);

  /// `spans` are by offset in the value. If they `are_whole`, they lie end to end. A key that is
  /// not valid fails at once.
  void add(std::string_view key, std::span<const Item> spans = {}, bool are_whole = true);
  /// Adds a key that fails with this.
  void refuse(std::string_view key, const Error& cause);
  void start();

  /// Whether it was done by `limit`.
  bool wait_until(Clock::time_point limit = Clock::time_point::max());
  /// Stops it and waits.
  void cancel();
  /// Once it is done.
  [[nodiscard]] const std::vector<KeyResult>& results() const { return results_; }

  // For shifts and their quests.
  [[nodiscard]] std::size_t size() const { return keys_.size(); }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t shift_count() const { return shifts_.size(); }
  /// Null unless it is running. On its lane only.
  [[nodiscard]] Shift*& shift(std::size_t index) { return shifts_[index]; }
  [[nodiscard]] const Terms& terms() const { return terms_; }
  [[nodiscard]] Clock::time_point started() const { return started_; }
  [[nodiscard]] Directory& directory() const { return *directory_; }
  [[nodiscard]] const Roll& roll() const { return *roll_; }
  [[nodiscard]] bool is_cancelled() const { return is_cancelled_; }
  /// Whether the work that the buffers wait for has ended. Throws if it has taken too long.
  [[nodiscard]] bool is_queue_done() const;
  [[nodiscard]] bool is_refused(std::size_t item) const { return results_[item].error.has_value(); }
  [[nodiscard]] Task task(std::size_t item) const;
  void settle(std::size_t item, const Verdict& verdict);
  void on_shift_ended();

 private:
  struct Key {
    /// In `text_` and `spans_`.
    std::size_t text_at = 0, text_size = 0, first_span = 0, span_count = 0;
    /// Of the value, or 0 if only ranges are wanted.
    std::uint64_t size = 0;
  };

  [[nodiscard]] std::string_view text_of(std::size_t item) const {
    return std::string_view(text_).substr(keys_[item].text_at, keys_[item].text_size);
  }
  [[nodiscard]] std::uint64_t stamp_of(std::size_t item) const {
    return pattern_.request.stamp + 2 * item;
  }
  void check(std::string_view key, std::span<const Item> spans, bool are_whole);
  void fail_key(std::size_t item, const Error& cause);
  [[nodiscard]] Lane& lane(std::size_t shift) const;

  const std::shared_ptr<Directory> directory_;
  const std::shared_ptr<const Roll> roll_;
  Task pattern_;
  Terms terms_;
  const Clock::time_point started_ = Clock::now();
  const std::size_t home_;

  std::vector<Key> keys_;
  std::string text_;
  std::vector<Item> spans_;
  std::uint64_t bytes_ = 0;
  device::BufferChecker checker_;
  std::vector<KeyResult> results_;

  std::vector<Shift*> shifts_;
  std::atomic<std::size_t> running_{0};
  std::atomic<bool> is_cancelled_{false};
};

/// An open store.
class Store {
 public:
  Store(std::shared_ptr<Pool> own_pool, const protocol::StoreRequest& request,
        const OptionalKey& key, Deadline deadline);

  const std::shared_ptr<Pool> pool;
  const std::shared_ptr<Directory> directory;

  [[nodiscard]] bool is_inherited() const;
};

}  // namespace farspan::client
