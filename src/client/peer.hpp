#pragma once

#include <array>
#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <mutex>

#include "base/settings.hpp"
#include "client/slab.hpp"
#include "client/trace/tracer.hpp"
#include "farspan/status.hpp"
#include "transport/rdma/link.hpp"

namespace farspan::client {

class Lane;
class Pool;

/// A total that many threads add to without a locked instruction, which would cost a 4 KiB read
/// from shared memory a tenth of its speed.
class Tally {
 public:
  void add(std::uint64_t amount) {
    static std::atomic<std::size_t> threads{0};
    thread_local const std::size_t thread = threads++;
    if (thread >= own_.size()) {
      shared_.fetch_add(amount, std::memory_order_relaxed);
      return;
    }
    auto& sum = own_[thread].sum;
    sum.store(sum.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint64_t total() const;

 private:
  struct alignas(64) Share {
    std::atomic<std::uint64_t> sum{0};
  };
  std::array<Share, 32> own_;
  std::atomic<std::uint64_t> shared_{0};
};

/// One node, the transport chosen for it, and a link to it on each lane. Thread-safe unless noted.
/// It is destroyed after the lanes have stopped.
class Peer {
 public:
  /// `fabric` is set for the transport rdma, and `tracer` if there is a trace.
  Peer(transport::Endpoint endpoint, Transport transport, std::string reason,
       const ClientSettings& settings, const transport::Access& access,
       const transport::rdma::Fabric* fabric, trace::Tracer* tracer);
  ~Peer();

  [[nodiscard]] const std::string& name() const { return endpoint_.name; }
  [[nodiscard]] Transport transport() const { return transport_; }
  /// Whether that was not the choice of `auto`.
  [[nodiscard]] bool is_asked_for() const { return settings_.transport != Transport::automatic; }
  /// Whether RDMA is in use, and has not been found to fail.
  [[nodiscard]] bool has_rails() const { return board_ && !board_->has_outage(); }
  /// Why it has no address, or else empty.
  [[nodiscard]] const std::string& problem() const { return endpoint_.problem; }
  [[nodiscard]] Path path() const;

  /// Throws timed_out if the node has been silent for the timeout, counted from no earlier than
  /// `since`. For waits that have no request of their own with it.
  void check_silence(Clock::time_point since) const;

  /// On that lane only.
  transport::Link& link(Lane& lane);

  /// Has the lanes connect their rails, once; those for faults do so on first use. The future is
  /// ready when each has one, or has failed.
  std::shared_future<void> connect_rails(Pool& pool);

  /// Asks for a window or grant, unless the slab has one or is spilled, or its transport has none.
  /// The future, if it is valid, gives an error if that cannot be had.
  std::future<std::optional<Error>> map(Lane& first_lane, Slab& slab);

  /// Sends a copy of a request, and ignores what becomes of it. On that lane only.
  void send_copy(Lane& lane, const protocol::Header& header,
                 const std::array<transport::Bytes, 2>& payload);
  void report_heat(Lane& lane, std::vector<protocol::Heat> slabs);

  Tally bytes_read;
  Tally bytes_written;

 private:
  class MapRequest;
  class Parcel;

  struct alignas(64) Way {
    std::atomic<Clock::time_point> socket_silent_since{Clock::time_point::max()};
    std::atomic<Clock::time_point> rails_silent_since{Clock::time_point::max()};
    std::unique_ptr<transport::Link> socket;
    std::unique_ptr<transport::rdma::RdmaLink> rails;
    /// If there is a trace, it stands before those.
    std::unique_ptr<transport::Link> traced;
    std::list<Parcel> parcels;
  };

  Way& way(Lane& lane);
  void open(Way& way, Lane& lane);
  void close_windows();

  const transport::Endpoint endpoint_;
  const Transport transport_;
  const std::string reason_;
  const ClientSettings& settings_;
  const transport::Access& access_;
  trace::Tracer* const tracer_;
  std::optional<transport::rdma::Board> board_;
  std::once_flag connects_;
  std::shared_future<void> connected_;
  std::vector<Way> ways_;  // By lane, those for faults too.
  // On the first lane only.
  std::list<MapRequest> map_requests_;
  std::vector<std::weak_ptr<transport::Window>> windows_;
};

}  // namespace farspan::client
