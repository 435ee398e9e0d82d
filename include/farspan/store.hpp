#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/encryption.hpp"
#include "farspan/error.hpp"
#include "farspan/transfer.hpp"

namespace farspan {

namespace client {
class Batch;
class Store;
}  // namespace client

/// A key has from 1 to this many bytes, of any kind, and a value from 1 to that many.
inline constexpr std::size_t kMaxKeyBytes = 1024;
inline constexpr std::uint64_t kMaxValueBytes = 4_GiB;

struct StoreOptions {
  /// Describes what the values mean: model, data type, shapes. A store keeps the one that it was
  /// made with, and refuses a client with another.
  std::string fingerprint{};
  /// How many nodes keep each value, from 1 to 3. Unset, it is what the store has, or 1.
  std::optional<unsigned> copies{};
  /// Confines the store to the nodes with this label, zone or address. Unset, likewise.
  std::optional<std::string> label{};
  /// Otherwise a store that is not there is ErrorCode::not_found.
  bool create = true;
  /// Encrypts a new store, so that nodes see neither its values nor its keys. For one that exists,
  /// anything but what it was made with is ErrorCode::denied.
  std::optional<EncryptionKey> key{};
  Deadline deadline{};
};

struct PutItem {
  std::string_view key{};
  /// End to end, they are the value.
  std::vector<ConstBuffer> buffers{};
};

/// Give one of `buffers` and `ranges`.
struct GetItem {
  std::string_view key{};
  /// End to end, they take the whole value, and must have exactly its size.
  std::vector<Buffer> buffers{};
  /// Parts of the value, in any order.
  std::vector<ReadItem> ranges{};
};

/// What became of one key.
struct KeyResult {
  enum class Status {
    hit,     ///< The store had it. A put has then changed nothing.
    miss,    ///< It had not. The buffers of a get are then unknown, as after a failure.
    stored,  ///< Of a put.
    failed,
  };

  Status status = Status::miss;
  /// Of the whole value, if it was found; also when it did not fit the buffers.
  std::uint64_t size = 0;
  /// Of a put, pin or remove: on how many nodes it took effect.
  unsigned copies = 0;
  /// Set if it has failed. It names the key, and the node if one is to blame.
  std::optional<Error> error{};

  [[nodiscard]] bool ok() const { return status == Status::hit || status == Status::stored; }
};

/// Requests to a store that are under way. They make progress whether or not anyone waits.
///
/// Once it has finished, nothing touches its buffers again. Destroying an unfinished batch cancels
/// it and waits. Its const members may be called from several threads at once.
class FARSPAN_API Batch {
 public:
  /// One with no keys.
  Batch() = default;
  Batch(Batch&&) noexcept = default;
  Batch& operator=(Batch&& other) noexcept;
  ~Batch();

  /// Blocks until it has finished, and returns a result for each key. No key's failure throws.
  std::vector<KeyResult> wait() const;
  /// Likewise, and returns how many keys from the first on were all ok.
  [[nodiscard]] std::size_t leading_hits() const;
  /// Whether it finished within `limit`. If not, it goes on.
  [[nodiscard]] bool wait_for(Duration limit) const;
  [[nodiscard]] bool ready() const { return wait_for({}); }
  /// Fails the keys that have not finished, and returns without waiting for any node.
  void cancel() const noexcept;
  /// Gives `tag` to `notifier` when it has finished, or now if it has.
  void notify(const Notifier& notifier, std::uint64_t tag) const;

 private:
  friend class Store;
  Batch(std::shared_ptr<client::Store> store, std::shared_ptr<client::Batch> state);

  std::shared_ptr<client::Store> store_;
  std::shared_ptr<client::Batch> state_;
};

/// A cache of values by key, spread over a pool's nodes in the memory that regions leave.
/// Thread-safe; copies share one handle.
///
/// A key names one value for good. That value is seen whole or not at all, and may be evicted at
/// any time unless it is pinned. Of one batch's keys, the earlier ones are evicted later.
///
/// Keys are copied by the call. Buffers must outlive the batch, and are all on `options.device`.
class FARSPAN_API Store {
 public:
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::string& fingerprint() const;
  [[nodiscard]] unsigned copies() const;

  [[nodiscard]] Batch put(std::span<const PutItem> items, const TransferOptions& options = {});
  [[nodiscard]] Batch get(std::span<const GetItem> items, const TransferOptions& options = {});
  [[nodiscard]] Batch exists(std::span<const std::string_view> keys,
                             const TransferOptions& options = {});
  /// Keeps the values that are there for at least `time`, an hour at most, unless a region or the
  /// node's machine needs the memory.
  [[nodiscard]] Batch pin(std::span<const std::string_view> keys, Duration time,
                          const TransferOptions& options = {});
  /// A node that cannot be reached keeps its copy, which may be a hit when it is back.
  [[nodiscard]] Batch remove(std::span<const std::string_view> keys,
                             const TransferOptions& options = {});

  // For one key. These wait, and throw its error.

  /// Returns false if the key was there already.
  bool put(std::string_view key, ConstBuffer value, const TransferOptions& options = {});
  /// Returns false for a miss. `buffer` has the value's size.
  [[nodiscard]] bool get(std::string_view key, Buffer buffer, const TransferOptions& options = {});
  /// Nothing for a miss.
  [[nodiscard]] std::optional<std::uint64_t> size_of(std::string_view key, Deadline deadline = {});

 private:
  friend class Pool;
  explicit Store(std::shared_ptr<client::Store> state);

  std::shared_ptr<client::Store> state_;
};

}  // namespace farspan
