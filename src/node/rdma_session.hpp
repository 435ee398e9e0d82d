#pragma once

#include <future>
#include <list>

#include "node/store/service.hpp"
#include "node/watch/traffic.hpp"
#include "transport/byte_queue.hpp"
#include "transport/rdma/queue_pair.hpp"

namespace farspan::node {

/// The node's end of one queue pair. The NIC answers reads by itself; this carries out writes and
/// puts. It never waits for a slab, since it may be the one that a slab is waiting for. All calls
/// are made on its loop.
class RdmaSession final : transport::rdma::QueuePair::Owner {
 public:
  /// `bounce`, `stores` and `tally` are the tenant's.
  RdmaSession(transport::rdma::Completions& completions, transport::rdma::Bounce& bounce,
              SlabTable& slabs, std::string tenant, const StoreService& stores, Tally& tally,
              const protocol::RdmaConnect& request);
  ~RdmaSession() { close(); }

  [[nodiscard]] transport::rdma::QueuePair& pair() const { return *pair_; }

 private:
  struct Write {
    std::size_t slot = 0;
    /// From Tally::start.
    Clock::time_point started;
    protocol::Header header;
    /// Trailers, and for a `write` the blocks.
    transport::Bytes payload;
    protocol::PullSource source;
    std::shared_ptr<Slab> slab;
    /// The blocks are being read into one of these two, until this work is done.
    std::uint64_t last_work = 0;
    std::unique_ptr<Slab::Landing> landing;
    transport::rdma::Bounce::Loan buffer;
    /// Valid once a copy of it has been handed to the disk's threads.
    std::future<void> on_disk;
    /// Set for the put of a value, and shared with those threads.
    std::shared_ptr<protocol::ValueFacts> facts;
  };

  void close();
  [[nodiscard]] std::byte* room(std::size_t slot) const;
  void offer_room(std::size_t slot) const;
  void parse(Write& write, std::size_t bytes);
  /// Returns whether it has been carried out.
  bool advance(Write& write);
  bool advance_put(Write& write);
  bool pull(Write& write);
  void read_source(Write& write, transport::rdma::QueuePair::Place target, std::size_t bytes);
  [[nodiscard]] transport::rdma::QueuePair::Place take_buffer(Write& write, std::size_t bytes);
  void hand_to_disk(Write& write, const std::byte* in);
  [[nodiscard]] std::size_t bytes_for_disk() const;
  void count(const Write& write);
  void reply(const Write& write, const Error* error);
  void watch();

  void on_done(std::uint64_t number) override;
  void on_message(std::size_t slot, std::size_t bytes) override;
  void on_broken(ibv_wc_status status, std::uint64_t number) override;
  void on_lull() override;
  [[nodiscard]] bool is_idle() const override { return false; }

  transport::Loop& loop_;
  const std::string tenant_;
  const transport::rdma::Domain& domain_;
  transport::rdma::Bounce& bounce_;
  SlabTable& slabs_;
  StoreService stores_;
  Tally& tally_;
  const transport::rdma::NicSet nic_;
  /// A ring of replies and the first slot, then the other slots.
  std::optional<transport::rdma::Pinned> first_rooms_;
  std::optional<transport::rdma::Pinned> more_rooms_;
  std::shared_ptr<transport::rdma::QueuePair> pair_;
  std::list<Write> writes_;
  std::uint64_t done_ = 0;
  std::uint64_t replies_ = 0;
  std::uint64_t done_when_watched_ = UINT64_MAX;
  transport::Loop::Timer retry_{loop_, [this] { on_lull(); }};
  transport::Loop::Timer watchdog_{loop_, [this] { watch(); }};
};

}  // namespace farspan::node
