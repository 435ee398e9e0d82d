#include "transport/rdma/queue_pair.hpp"

#include <fcntl.h>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "transport/rdma/pairing.hpp"

namespace farspan::transport::rdma {
namespace {

/// A packet is sent again after 134 ms, and the hardware gives up after about a second. Some
/// drivers take a count of 7 for no limit.
constexpr std::uint8_t kAckTimeout = 15;
constexpr std::uint8_t kRetries = 6;
/// Credits keep a receiver ready, so this only covers a race with its posting: 0.64 ms.
constexpr std::uint8_t kNotReadyPause = 12;
constexpr std::uint8_t kHopLimit = 255;
constexpr std::uint32_t kSequenceMask = 0xFFFFFF;
/// Enough for a header. On a ConnectX, more would double the send queue.
constexpr std::uint32_t kWantedInlineBytes = 60;

/// In the id of a receive. The opcode of a completion that failed means nothing.
constexpr std::uint64_t kReceiveMark = std::uint64_t{1} << 63U;

/// After this many empty polls a queue pair is left to wake the loop by itself.
constexpr unsigned kWarmPolls = 4096;

constexpr std::uint32_t bytes_of_mtu(ibv_mtu code) { return 128U << static_cast<unsigned>(code); }

}  // namespace

struct Completions::Channel final : Loop::Watcher {
  explicit Channel(const Adapter& adapter)
      : handle(verbs().create_comp_channel(adapter.context.get())) {
    if (!handle || fcntl(handle->fd, F_SETFL, O_NONBLOCK) != 0) {
      fail_errno("make a completion channel on " + adapter.name);
    }
  }

  void on_ready(std::uint32_t /*events*/) override {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    while (verbs().get_cq_event(handle.get(), &queue, &context) == 0) {
      verbs().ack_cq_events(queue, 1);
      auto& pair = *static_cast<QueuePair*>(context);
      pair.is_armed_ = false;
      pair.completions_.warm(pair);
    }
  }

  Owned<ibv_comp_channel, &Verbs::destroy_comp_channel> handle;
};

Completions::Completions(Loop& loop, Fabric& fabric)
    : loop_(loop), fabric_(fabric), channels_(fabric.adapters().size()) {
  loop_.add_poller(*this);
}

Completions::~Completions() {
  loop_.remove_poller(*this);
  for (const auto& channel : channels_) {
    if (channel) loop_.unwatch(channel->handle->fd);
  }
}

std::shared_ptr<Completions::Channel> Completions::channel(const Adapter& adapter) {
  auto& known = channels_[adapter.index];
  if (!known) {
    auto fresh = std::make_shared<Channel>(adapter);
    loop_.watch(fresh->handle->fd, EPOLLIN, *fresh);
    known = std::move(fresh);
  }
  return known;
}

void Completions::warm(QueuePair& pair) {
  pair.empty_polls_ = 0;
  if (!std::exchange(pair.is_warm_, true)) warm_.push_back(pair.shared_from_this());
}

bool Completions::poll() { return !warm_.empty() && visit(kWarmPolls); }

/// Polls the warm ones. Those that have been quiet for longer than `patience` go cold.
bool Completions::visit(unsigned patience) {
  bool is_busy = false;
  visited_.swap(warm_);
  for (auto& pair : visited_) {
    const bool is_silent = pair->owner_ == nullptr || pair->owner_->is_idle();
    const bool cools = is_silent || ++pair->empty_polls_ > patience;
    if (cools && !is_silent && !std::exchange(pair->is_armed_, true)) {
      ibv_req_notify_cq(pair->queue_.get(), 0);
    }
    // After arming, since what had arrived before wakes nobody.
    const bool has_delivered = pair->deliver();
    is_busy |= has_delivered;
    if (has_delivered) pair->empty_polls_ = 0;
    pair->is_warm_ = has_delivered || !cools;
    if (pair->is_warm_) warm_.push_back(std::move(pair));
  }
  visited_.clear();
  if (patience == 0 && !warm_.empty()) stay_awake_.schedule();
  return is_busy;
}

QueuePair::QueuePair(Completions& completions, const Nic& nic, const std::string& gid, Owner& owner,
                     std::optional<std::uint16_t> partition, const Domain* domain)
    : completions_(completions),
      nic_(nic),
      owner_(&owner),
      gid_index_(nic.index_of(gid)),
      channel_(completions.channel(*nic.adapter)) {
  const Adapter& adapter = *nic.adapter;
  if (domain == nullptr) domain = &static_cast<const Domain&>(completions.fabric());
  const auto vector =
      static_cast<int>(random_id() % std::max(adapter.context->num_comp_vectors, 1));
  // When it breaks, all work completes, signalled or not.
  queue_.reset(verbs().create_cq(adapter.context.get(), kDepth + protocol::kRdmaCredits, this,
                                 channel_->handle.get(), vector));
  if (!queue_) fail_to_lock("make a completion queue on " + nic.name);
  ibv_qp_init_attr shape{};
  shape.send_cq = shape.recv_cq = queue_.get();
  shape.qp_type = IBV_QPT_RC;
  for (const std::uint32_t inline_bytes : {kWantedInlineBytes, 0U}) {
    shape.cap = {kDepth, protocol::kRdmaCredits, 1, 1, inline_bytes};
    pair_.reset(verbs().create_qp(domain->of(adapter), &shape));
    if (pair_) break;
  }
  if (!pair_) fail_to_lock("make a queue pair on " + nic.name);
  inline_bytes_ = shape.cap.max_inline_data;

  ibv_qp_attr start{};
  start.qp_state = IBV_QPS_INIT;
  start.port_num = nic.port;
  const Nic::Partition membership = nic.partition(partition);
  start.pkey_index = membership.index;
  start.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  if (const int failure =
          verbs().modify_qp(pair_.get(), &start,
                            IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)) {
    fail_errno("start a queue pair on " + nic.name, failure);
  }
  const ibv_port_attr port = nic.state();
  // bnxt_re holds the reads that it answers against the limit of those that it starts.
  const int reads = std::min(adapter.limits.max_qp_rd_atom, adapter.limits.max_qp_init_rd_atom);
  end_ = {.gid = gid,
          .lid = port.lid,
          .partition = membership.key,
          .number = pair_->qp_num,
          .first_sequence = static_cast<std::uint32_t>(random_id()) & kSequenceMask,
          .mtu = bytes_of_mtu(port.active_mtu),
          .reads = static_cast<std::uint8_t>(std::clamp(reads, 1, 128))};
}

void QueuePair::join(const protocol::RdmaEnd& other, std::function<void(const Error*)> done) {
  if (!std::has_single_bit(other.mtu) || other.mtu < bytes_of_mtu(IBV_MTU_256) ||
      other.reads == 0 || other.service_level > 15) {
    fail(ErrorCode::protocol, "the other end of a queue pair is malformed");
  }
  mtu_ = std::min(end_.mtu, other.mtu);
  completions_.fabric().in_background(
      [self = shared_from_this(), &loop = completions_.loop(), other, done = std::move(done)] {
        std::optional<Error> error;
        try {
          self->connect(other);
        } catch (const std::exception&) {
          error = current_error();
        }
        loop.post([self, error, done] {
          self->is_joining_ = false;
          if (self->owner_ == nullptr) return self->close();
          self->completions_.warm(*self);
          done(error ? &*error : nullptr);
        });
      });
  is_joining_ = true;
}

/// On another thread.
void QueuePair::connect(const protocol::RdmaEnd& other) {
  const ibv_port_attr port = nic_.state();
  ibv_qp_attr next{};
  next.qp_state = IBV_QPS_RTR;
  next.path_mtu = static_cast<ibv_mtu>(std::countr_zero(mtu_ / bytes_of_mtu(ibv_mtu{})));
  next.dest_qp_num = other.number;
  next.rq_psn = other.first_sequence & kSequenceMask;
  next.max_dest_rd_atomic = end_.reads;
  next.min_rnr_timer = kNotReadyPause;
  next.ah_attr.dlid = other.lid;
  next.ah_attr.sl = other.service_level;
  next.ah_attr.port_num = nic_.port;
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET || (port.flags & IBV_QPF_GRH_REQUIRED) != 0) {
    next.ah_attr.is_global = 1;
    next.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(parse_gid(other.gid));
    next.ah_attr.grh.sgid_index = gid_index_;
    next.ah_attr.grh.hop_limit = kHopLimit;
    next.ah_attr.grh.traffic_class = other.traffic_class;
  }
  if (const int failure =
          verbs().modify_qp(pair_.get(), &next,
                            IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)) {
    fail(ErrorCode::unavailable,
         "{} cannot route from {} to {}: {}; add a route, or give them addresses in one subnet",
         nic_.name, plain_gid(end_.gid), plain_gid(other.gid), errno_text(failure));
  }
  next.qp_state = IBV_QPS_RTS;
  next.sq_psn = end_.first_sequence;
  next.timeout = kAckTimeout;
  next.retry_cnt = next.rnr_retry = kRetries;
  next.max_rd_atomic = std::clamp<int>(nic_.adapter->limits.max_qp_init_rd_atom, 1, other.reads);
  if (const int failure =
          verbs().modify_qp(pair_.get(), &next,
                            IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)) {
    fail_errno("connect a queue pair on " + nic_.name, failure);
  }
}

void QueuePair::close() {
  owner_ = nullptr;
  collected_.clear();
  // One that is still being joined has no work, and its peer does not know that it is there.
  if (is_joining_) return;
  pair_.reset();
  queue_.reset();
}

ibv_send_wr& QueuePair::add(ibv_wr_opcode opcode, Place local, std::size_t bytes) {
  parts_.push_back({local.address, static_cast<std::uint32_t>(bytes), local.key});
  ibv_send_wr& work = chain_.emplace_back();
  work.wr_id = ++added_;
  work.opcode = opcode;
  work.num_sge = 1;
  return work;
}

void QueuePair::read(Place to, Place from, std::size_t bytes, std::size_t to_stride,
                     std::size_t from_stride) {
  to_stride = std::max(to_stride, codec::kRunBytes);
  from_stride = std::max(from_stride, codec::kRunBytes);
  const std::size_t most =
      std::max(to_stride, from_stride) == codec::kRunBytes ? bytes : codec::kRunBytes;
  for (std::size_t at = 0; at < bytes; at += most) {
    add(IBV_WR_RDMA_READ, to, std::min(most, bytes - at)).wr.rdma = {from.address, from.key};
    to.address += to_stride;
    from.address += from_stride;
  }
}

void QueuePair::send(Place from, std::size_t bytes) {
  add(IBV_WR_SEND, from, bytes).send_flags = bytes <= inline_bytes_ ? IBV_SEND_INLINE : 0;
}

void QueuePair::post() {
  if (chain_.empty()) return;
  signal();
  for (std::size_t i = 0; i < chain_.size(); ++i) {
    chain_[i].sg_list = &parts_[i];
    chain_[i].next = i + 1 < chain_.size() ? &chain_[i + 1] : nullptr;
  }
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(pair_.get(), chain_.data(), &refused) != 0) note_refusal();
  chain_.clear();
  parts_.clear();
  completions_.warm(*this);
}

void QueuePair::offer_room(std::size_t slot, Place room, std::size_t bytes) {
  ibv_sge part{room.address, static_cast<std::uint32_t>(bytes), room.key};
  ibv_recv_wr work{kReceiveMark | slot, nullptr, &part, 1};
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(pair_.get(), &work, &refused) != 0) note_refusal();
}

/// Behind any completion that says why.
void QueuePair::note_refusal() {
  while (collect()) {
  }
  collected_.emplace_back().status = IBV_WC_GENERAL_ERR;
  completions_.warm(*this);
}

bool QueuePair::collect() {
  std::array<ibv_wc, 32> found;
  const int count = ibv_poll_cq(queue_.get(), found.size(), found.data());
  if (count < 0) collected_.emplace_back().status = IBV_WC_FATAL_ERR;
  if (count <= 0) return false;
  collected_.insert(collected_.end(), found.begin(), found.begin() + count);
  return true;
}

bool QueuePair::deliver() {
  if (owner_ == nullptr || (collected_.empty() && !collect() && collected_.empty())) return false;
  while (!collected_.empty()) {
    const ibv_wc next = collected_.front();
    collected_.pop_front();
    const bool is_message = (next.wr_id & kReceiveMark) != 0;
    if (next.status != IBV_WC_SUCCESS) {
      report_failure(next);
    } else if (is_message) {
      owner_->on_message(next.wr_id & ~kReceiveMark, next.byte_len);
    } else {
      owner_->on_done(done_ = next.wr_id);
    }
  }
  if (owner_ != nullptr) owner_->on_lull();
  return true;
}

/// Work that was merely flushed may come ahead of the work that failed.
void QueuePair::report_failure(ibv_wc first) {
  while (collect()) {
  }
  for (const ibv_wc& other : collected_) {
    if (first.status == IBV_WC_WR_FLUSH_ERR && other.status != IBV_WC_SUCCESS) first = other;
  }
  owner_->on_broken(first.status, (first.wr_id & kReceiveMark) != 0 ? 0 : first.wr_id);
}

template <class Test>
bool QueuePair::await_completion(Test test, Clock::time_point limit) {
  completions_.warm(*this);
  for (std::size_t seen = 0;; collect()) {
    for (; seen < collected_.size(); ++seen) {
      if (collected_[seen].status != IBV_WC_SUCCESS) return false;
      if (test(collected_[seen].wr_id)) return true;
    }
    if (Clock::now() >= limit) return false;
  }
}

bool QueuePair::await(std::uint64_t number, Clock::time_point limit) {
  return done_ >= number ||
         await_completion([&](std::uint64_t id) { return id >= number && id < kReceiveMark; },
                          limit);
}

bool QueuePair::await(const std::function<bool(std::size_t)>& is_wanted, Clock::time_point limit) {
  return await_completion(
      [&](std::uint64_t id) { return id >= kReceiveMark && is_wanted(id - kReceiveMark); }, limit);
}

}  // namespace farspan::transport::rdma
