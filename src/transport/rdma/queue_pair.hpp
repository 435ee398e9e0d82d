#pragma once

#include <optional>
#include <span>

#include "farspan/error.hpp"
#include "transport/loop.hpp"
#include "transport/rdma/memory.hpp"

namespace farspan::transport::rdma {

class QueuePair;

/// Brings the completions of one loop's queue pairs to their owners. Those that were used lately
/// are polled; before the loop sleeps they are told to wake it. All calls are made on the loop.
class Completions final : Loop::Poller {
 public:
  Completions(Loop& loop, Fabric& fabric);
  /// Its queue pairs have been closed.
  ~Completions();

  [[nodiscard]] Loop& loop() const { return loop_; }
  [[nodiscard]] Fabric& fabric() const { return fabric_; }

 private:
  friend class QueuePair;
  struct Channel;

  bool poll() override;
  [[nodiscard]] bool is_expecting() const override { return !warm_.empty(); }
  void prepare_to_sleep() override { visit(0); }

  bool visit(unsigned patience);
  void warm(QueuePair& pair);
  std::shared_ptr<Channel> channel(const Adapter& adapter);

  Loop& loop_;
  Fabric& fabric_;
  std::vector<std::shared_ptr<Channel>> channels_;  // By adapter.
  std::vector<std::shared_ptr<QueuePair>> warm_;
  std::vector<std::shared_ptr<QueuePair>> visited_;
  Loop::Chore stay_awake_{loop_, [] {}};
};

/// One end of a reliable connection. Work is numbered from 1, gathered into a chain and posted with
/// one doorbell. Only some of it is signalled, and a completion stands for all work before it. All
/// calls are made on the loop.
class QueuePair : public std::enable_shared_from_this<QueuePair> {
 public:
  class Owner {
   public:
    /// All reads and sends up to this number are done.
    virtual void on_done(std::uint64_t number) = 0;
    /// A message has arrived in the room that was offered with `slot`.
    virtual void on_message(std::size_t slot, std::size_t bytes) = 0;
    /// It must be closed. `number` is the work that failed, or 0.
    virtual void on_broken(ibv_wc_status status, std::uint64_t number) = 0;
    /// Follows a round of the calls above.
    virtual void on_lull() {}
    /// Whether no completion can come.
    [[nodiscard]] virtual bool is_idle() const = 0;

   protected:
    ~Owner() = default;
  };

  /// Memory at this end, or at the other.
  struct Place {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
  };

  /// `gid` is one of the NIC's. Throws if that is down. The client's end chooses the partition, and
  /// the node's has its tenant's domain.
  QueuePair(Completions& completions, const Nic& nic, const std::string& gid, Owner& owner,
            std::optional<std::uint16_t> partition = {}, const Domain* domain = nullptr);

  [[nodiscard]] const protocol::RdmaEnd& end() const { return end_; }
  [[nodiscard]] Place local(const void* data, const Registered& memory) const {
    return {reinterpret_cast<std::uintptr_t>(data), memory.local_key(nic_)};
  }

  /// Connects in the background, with the traffic class and service level of `other`. Then it calls
  /// `done` on the loop, unless it has been closed.
  void join(const protocol::RdmaEnd& other, std::function<void(const Error*)> done);
  /// The size of a packet, once it has been joined.
  [[nodiscard]] std::uint32_t mtu() const { return mtu_; }

  /// Once this returns, its NIC touches no memory for it, and the owner is not called.
  void close();

  /// Whether that much more work can be added.
  [[nodiscard]] bool has_room(std::size_t work) const { return added_ - done_ + work <= kDepth; }
  [[nodiscard]] bool is_working() const { return added_ != done_; }
  /// The number of the latest work.
  [[nodiscard]] std::uint64_t added() const { return added_; }
  /// At `to` and `from`, runs start that stride apart, or side by side for 0.
  void read(Place to, Place from, std::size_t bytes, std::size_t to_stride = 0,
            std::size_t from_stride = 0);
  void send(Place from, std::size_t bytes);
  /// Has the latest work signalled. The last of a chain always is.
  void signal() { chain_.back().send_flags |= IBV_SEND_SIGNALED; }
  void post();
  void offer_room(std::size_t slot, Place room, std::size_t bytes);

  /// Whether work up to `number` is done, or a message that `is_wanted` has come, by `limit`. The
  /// owner hears of it later.
  bool await(std::uint64_t number, Clock::time_point limit);
  bool await(const std::function<bool(std::size_t slot)>& is_wanted, Clock::time_point limit);

 private:
  friend class Completions;
  static constexpr std::size_t kDepth = 512;

  void connect(const protocol::RdmaEnd& other);
  ibv_send_wr& add(ibv_wr_opcode opcode, Place local, std::size_t bytes);
  void note_refusal();
  bool collect();
  bool deliver();
  void report_failure(ibv_wc first);
  template <class Test>
  bool await_completion(Test test, Clock::time_point limit);

  Completions& completions_;
  const Nic& nic_;
  Owner* owner_;
  const std::uint8_t gid_index_;
  protocol::RdmaEnd end_;
  std::uint32_t mtu_ = 0;
  std::uint32_t inline_bytes_ = 0;
  std::shared_ptr<Completions::Channel> channel_;
  Owned<ibv_cq, &Verbs::destroy_cq> queue_;
  Owned<ibv_qp, &Verbs::destroy_qp> pair_;
  bool is_joining_ = false;

  std::vector<ibv_send_wr> chain_;
  std::vector<ibv_sge> parts_;
  std::uint64_t added_ = 0;
  std::uint64_t done_ = 0;
  std::deque<ibv_wc> collected_;
  bool is_warm_ = false;
  bool is_armed_ = false;
  unsigned empty_polls_ = 0;
};

}  // namespace farspan::transport::rdma
