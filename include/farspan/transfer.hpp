#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "farspan/buffer.hpp"
#include "farspan/device.hpp"
#include "farspan/units.hpp"

namespace farspan {

class Notifier;

namespace client {
class Mailbox;
class Operation;
class Region;
const std::shared_ptr<Mailbox>& mailbox_of(const Notifier& notifier);
}  // namespace client

/// Tells an event loop which transfers have finished. Thread-safe.
class FARSPAN_API Notifier {
 public:
  Notifier();

  /// Readable while `take` has something to return. Poll it; do not read or close it.
  [[nodiscard]] int fd() const;
  /// The tags of the transfers that have finished since the last call, failed ones included.
  /// Never blocks.
  [[nodiscard]] std::vector<std::uint64_t> take();

 private:
  friend const std::shared_ptr<client::Mailbox>& client::mailbox_of(const Notifier& notifier);
  std::shared_ptr<client::Mailbox> mailbox_;
};

/// Of reads that are waiting to start, those that somebody needs now go first.
enum class Priority { demand, prefetch };

struct TransferOptions {
  /// Where the buffers are.
  Device device{};
  /// On a CUDA device the transfer starts after the work that is in this queue at the call.
  /// Work that is launched after the transfer has finished sees its bytes, in any queue.
  Queue queue = nullptr;
  Deadline deadline{};
  /// Receives `tag` when the transfer has finished.
  const Notifier* notifier = nullptr;
  std::uint64_t tag = 0;
  /// Leaves all the work to the transfer threads, for a caller whose core has better things to do.
  /// Otherwise the threads that start it and wait for it take part, which is sooner done.
  bool background = false;
  Priority priority = Priority::demand;
};

/// When a transfer moved bytes: from the end of its wait for a queue or an earlier write.
struct TransferTimes {
  Clock::time_point started{};
  Clock::time_point finished{};
};

/// One item of a gather: the bytes at `offset` fill `buffer`.
struct ReadItem {
  std::uint64_t offset = 0;
  Buffer buffer{};
};

/// One item of a scatter: `buffer` goes to `offset`.
struct WriteItem {
  std::uint64_t offset = 0;
  ConstBuffer buffer{};
};

/// A read or write under way. It makes progress whether or not anyone waits.
///
/// Once it has finished, in success or failure, nothing touches its buffers again. After a failed
/// read their contents are unknown. Destroying an unfinished transfer cancels it and waits.
/// Its const members may be called from several threads at once.
class FARSPAN_API Transfer {
 public:
  /// A transfer that has succeeded.
  Transfer() = default;
  Transfer(Transfer&&) noexcept = default;
  Transfer& operator=(Transfer&& other) noexcept;
  ~Transfer();

  /// Blocks until it has finished. Throws Error if it failed, on every call.
  void wait() const;
  /// Whether it finished within `limit`. If not, it goes on. `wait` gives the outcome.
  [[nodiscard]] bool wait_for(Duration limit) const;
  /// Whether it has finished, without blocking.
  [[nodiscard]] bool ready() const;
  /// Stops it and returns once it has finished, without waiting for any node. `wait` then throws
  /// ErrorCode::cancelled, unless it had finished first.
  void cancel() const noexcept;
  /// Gives `tag` to `notifier` when it has finished, or now if it has.
  void notify(const Notifier& notifier, std::uint64_t tag) const;
  /// Nothing unless it has succeeded, and took longer than the call that started it.
  [[nodiscard]] std::optional<TransferTimes> times() const;

 private:
  friend class Region;
  Transfer(std::shared_ptr<client::Region> region, std::shared_ptr<client::Operation> operation);

  std::shared_ptr<client::Region> region_;
  std::shared_ptr<client::Operation> operation_;
};

}  // namespace farspan
