#pragma once

#include "client/enrolment.hpp"
#include "paging/prefetcher.hpp"
#include "paging/residents.hpp"

namespace farspan::paging {

/// Serves the faults of one mapping. Every call but `run` needs the mutex that `run` is given.
///
/// What is fetched ahead waits in the landing until the program faults on it. That one fault for
/// each batch tells the prefetcher how far the program has come, and what was fetched in vain.
class FaultServer {
 public:
  FaultServer(const std::shared_ptr<client::Region>& region, const MapOptions& options,
              std::uint64_t bytes, bool is_anonymous, MapStats& stats);
  FaultServer(const FaultServer&) = delete;
  FaultServer& operator=(const FaultServer&) = delete;
  ~FaultServer();

  /// Until `stop`.
  void run(std::mutex& mutex);
  void stop();

  [[nodiscard]] const AddressSpace& space() const { return space_; }
  [[nodiscard]] bool writes() const { return writes_; }
  [[nodiscard]] bool serves_system_calls() const { return userfault_.serves_system_calls(); }

  void hint(Hint hint, Range range);
  void discard(Extent extent);
  void drop_clean();
  /// Returns the failure that keeps a write from even starting, if any.
  std::optional<Error> start_write_backs(Extent extent);

 private:
  /// How a budget is spent.
  struct Shares {
    Reach reach{};
    bool moves = false;
    std::uint64_t demand_bytes = 0, ahead_bytes = 0;
    /// For all pages, in the landing or in place.
    std::uint64_t paged_bytes = 0;
  };
  struct Waiter {
    Userfault::Fault fault;
    Clock::time_point since;
  };
  struct Batch {
    enum class Cause { demand, forecast, hint };
    Cause cause = Cause::demand;
    /// As forecast, with the pages that were there already, and the first that was not.
    std::vector<Page> order{};
    Page lead = 0;
    Extents extents{};
    Landing::Room room{};
    Backing::Transfer transfer{};
    std::uint64_t bytes_read = 0;
    /// The count of faults when it began.
    std::uint64_t born_at = 0;
    bool is_awaited = false;
    bool is_notifying = false;
  };
  using Batches = std::list<Batch>;
  using Wish = std::vector<Page>;
  static constexpr std::size_t kMostWishes = 256;
  /// After this many misses with nothing fetched ahead, resident pages get the landing's memory.
  static constexpr std::uint64_t kMissesBeforeRest = 256;

  [[nodiscard]] Shares divide(const MapOptions& options, std::size_t lanes) const;

  // fault_server.cpp
  void take_turn();
  [[nodiscard]] Backing::Transfer choose_transfer_to_help(Clock::time_point now);
  bool try_serve(const Waiter& waiter);
  bool try_serve_write(Page page);
  bool try_serve_absent(const Waiter& waiter, Page page);
  bool try_install(Batches::iterator batch, bool is_dirty);
  void refuse(Page page, const Error& cause);
  void tidy();

  // fault_server_fetching.cpp
  bool start(Batch::Cause cause, const Wish& pages);
  [[nodiscard]] Batches::iterator batch_of(Page page);
  void end(Batches::iterator batch, bool is_bare);
  void abandon(Batches::iterator batch);
  void abandon_within(Extent extent);
  void notice(Batch& batch, Page page);
  void fetch_ahead();
  void fetch_hinted();

  const std::string name_;
  const std::uint64_t bytes_;
  const bool writes_;
  const bool is_anonymous_;
  MapStats& stats_;
  Userfault userfault_;
  const Shares shares_;
  AddressSpace space_;
  Landing landing_;
  std::optional<client::Enrolment> enrolment_;
  Backing backing_;
  /// Wakes the thread.
  const std::shared_ptr<client::Mailbox> mailbox_ = std::make_shared<client::Mailbox>();
  Watch watch_;
  Residents residents_;
  std::optional<Prefetcher> prefetcher_;

  std::vector<Waiter> waiters_;
  /// While there are any. It begins and ends on the thread.
  std::optional<Watch::Wait> wait_;
  Batches batches_;  // Oldest first.
  std::deque<Wish> wishes_;
  std::deque<Extent> hinted_;
  PageSet favoured_;
  /// What a long scan has left behind.
  Extent passed_;
  /// Dirty pages are written in sweeps. This is where the present one is, and when the next begins.
  std::optional<Page> sweep_;
  Clock::time_point sweep_at_{};
  /// The count of misses at which the landing may rest.
  std::uint64_t rest_at_ = 0;
  bool has_hinted_batches_ = false;
  bool has_complained_ = false;
  bool is_stopping_ = false;
};

}  // namespace farspan::paging
