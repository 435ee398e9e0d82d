#pragma once

#include <array>
#include <map>

#include "transport/loop.hpp"

/// How tenants share a server's link and threads. docs/architecture.md has the reasons.
namespace farspan::transport {

/// Whose traffic a connection carries. It outlives the server.
struct Sharer {
  std::atomic<std::uint32_t> weight{1};
  mutable std::atomic<Clock::time_point> seen_at{};
};

/// Start-time fair queueing of one resource: of those who wait for it, the next is the one that has
/// had the least for its weight. Thread-safe.
class Shares {
  struct Account {
    double spent = 0;
    unsigned waiting = 0;
  };

 public:
  /// One connection's place. One thread at a time.
  class Claim {
   public:
    Claim(Shares& shares, const Sharer& sharer);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { set_waiting(false); }

    /// Nothing if it may go now. Otherwise it is waiting, and this is when to ask again. A small
    /// transfer need not wait for the link to finish a large one.
    [[nodiscard]] std::optional<Clock::time_point> ask(bool is_small);
    void charge(std::size_t bytes);
    void set_waiting(bool is_waiting);
    /// Whether others have had much of what was its due.
    [[nodiscard]] bool is_behind() const;

   private:
    void note(bool is_waiting);

    Shares& shares_;
    const Sharer& sharer_;
    Account* account_ = nullptr;
    bool is_waiting_ = false;
    std::optional<Clock::time_point> seen_idle_since_;
  };

  /// With a rate, in bytes a second, all together keep to it.
  explicit Shares(std::uint64_t rate = 0) : rate_(static_cast<double>(rate)) {}

  /// What the resource carries in that time, within the bounds.
  [[nodiscard]] std::size_t bytes_in(Duration time, std::size_t least, std::size_t most) const;
  [[nodiscard]] double rate() const { return rate_; }
  [[nodiscard]] bool has_rate() const { return rate_ != 0; }

 private:
  const double rate_;
  std::mutex mutex_;  // Guards the rest.
  std::map<const Sharer*, Account> accounts_;
  std::vector<Account*> waiting_;
  /// What the one that went last had spent.
  double mark_ = 0;
  Clock::time_point free_at_{};
};

/// A server's link. While one sharer has it to itself, nothing is paced. Thread-safe.
class Uplink {
 public:
  enum class Way { out, in };

  /// In bytes a second on the wire, or 0 if that is unknown.
  explicit Uplink(std::uint64_t rate);

  [[nodiscard]] Shares& shares(Way way) { return way == Way::out ? out_ : in_; }
  /// Notes that `sharer` is at work, and returns whether another has been lately.
  [[nodiscard]] bool is_contested(const Sharer& sharer);

 private:
  Shares out_, in_;
  std::atomic<const Sharer*> last_{nullptr};
  std::atomic<Clock::time_point> contested_until_{};
};

/// Holds one connection to its shares of its thread and of the link. On its loop only.
class Pacer {
 public:
  using Way = Uplink::Way;

  /// `socket` is -1 for a connection that does not use the link.
  Pacer(Loop& loop, Uplink& uplink, int socket, Shares& thread, const Sharer& sharer,
        std::function<void()> resume);

  /// The connection has been given its thread.
  void begin_turn();
  /// How many of these bytes may move now. If none, it is paused until it calls `resume`.
  [[nodiscard]] std::size_t admit(Way way, std::size_t wanted) {
    return is_contested_ ? admit_in_turn(way, wanted) : wanted;
  }
  /// The same for room to receive into, of which little may be needed unless a frame `is_large`.
  [[nodiscard]] std::size_t admit_input(std::size_t room, bool is_large);
  void charge(Way way, std::size_t bytes);
  void charge_thread(std::size_t bytes);
  [[nodiscard]] bool is_paused() const { return is_paused_; }

 private:
  std::size_t admit_in_turn(Way way, std::size_t wanted);
  void keep_window();

  Uplink& uplink_;
  const int socket_;
  const bool uses_link_;
  const Sharer& sharer_;
  Shares::Claim thread_;
  std::array<Shares::Claim, 2> link_;  // By way.
  Loop::Chore next_turn_;
  Loop::Timer later_;
  bool is_contested_ = false;
  bool is_paused_ = false;
  std::size_t turn_bytes_ = 0;
  /// What has come in since the socket's window was last narrowed. Nothing while it is wide.
  std::optional<std::size_t> narrowed_for_;
};

}  // namespace farspan::transport
