#include "node/rdma_session.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace farspan::node {
namespace {

using protocol::kRdmaCredits;
using protocol::kRdmaReplyBytes;
using protocol::kRdmaRequestBytes;
using transport::rdma::QueuePair;

/// The reads of a pull with the most runs, and the replies that may be owed.
constexpr std::size_t kWorkToReserve = protocol::kMaxPullBlocks / codec::kRunBlocks + kRdmaCredits;
/// For all queue pairs of one thread together.
constexpr std::size_t kMostBufferedBytes = 3_MiB;
/// Of one queue pair's writes to spilled slabs.
constexpr std::size_t kMostBytesForDisk = 4_MiB;
constexpr Duration kBusyPause = 100us;
/// For hardware that does not say that it has failed. Others wait for the blocks meanwhile.
constexpr Duration kLongestStandstill = 3s;

}  // namespace

RdmaSession::RdmaSession(transport::rdma::Completions& completions, transport::rdma::Bounce& bounce,
                         SlabTable& slabs, std::string tenant, const StoreService& stores,
                         Tally& tally, const protocol::RdmaConnect& request)
    : loop_(completions.loop()),
      tenant_(std::move(tenant)),
      domain_(completions.fabric().domain(tenant_)),
      bounce_(bounce),
      slabs_(slabs),
      stores_(stores),
      tally_(tally),
      nic_(1U << request.nic),
      first_rooms_(std::in_place, domain_, kRdmaCredits * kRdmaReplyBytes + kRdmaRequestBytes,
                   nic_),
      pair_(std::make_shared<QueuePair>(completions, domain_.fabric.nics()[request.nic],
                                        request.gid, static_cast<Owner&>(*this),
                                        request.client.partition, &domain_)) {
  offer_room(0);
}

/// The queue pair goes first, so that nothing lands any more.
void RdmaSession::close() {
  pair_->close();
  writes_.clear();
  first_rooms_.reset();
  more_rooms_.reset();
  retry_.cancel();
  watchdog_.cancel();
}

std::byte* RdmaSession::room(std::size_t slot) const {
  return slot == 0 ? first_rooms_->data() + kRdmaCredits * kRdmaReplyBytes
                   : more_rooms_->data() + (slot - 1) * kRdmaRequestBytes;
}

void RdmaSession::offer_room(std::size_t slot) const {
  const auto& keys = (slot == 0 ? first_rooms_ : more_rooms_)->keys();
  pair_->offer_room(slot, pair_->local(room(slot), keys), kRdmaRequestBytes);
}

void RdmaSession::on_message(std::size_t slot, std::size_t bytes) {
  try {
    if (!more_rooms_) {
      more_rooms_.emplace(domain_, (kRdmaCredits - 1) * kRdmaRequestBytes, nic_);
      for (std::size_t other = 1; other < kRdmaCredits; ++other) offer_room(other);
    }
    Write& write = writes_.emplace_back();
    write.slot = slot;
    write.started = tally_.start();
    parse(write, bytes);
  } catch (const std::exception& error) {
    log::warning("closing a queue pair: {}", error.what());
    close();
  }
  loop_.expect_more();
}

void RdmaSession::parse(Write& write, std::size_t bytes) {
  protocol::Header& header = write.header;
  std::memcpy(&header, room(write.slot), sizeof header);
  using protocol::Type;
  const bool is_pull = header.type == Type::pull || header.type == Type::value_pull;
  const bool is_put = header.type == Type::value_put || header.type == Type::value_pull;
  const std::size_t lead = sizeof header + (is_pull ? sizeof write.source : 0);
  const std::size_t unit = is_pull ? sizeof(codec::Trailer) : codec::kStoredBlockBytes;
  if (is_put) write.facts = std::make_shared<protocol::ValueFacts>();
  if (header.magic != protocol::kMagic || (!is_pull && !is_put && header.type != Type::write) ||
      header.blocks == 0 || header.blocks > protocol::kMaxPullBlocks ||
      (is_put ? bytes < lead : bytes != lead + header.blocks * unit)) {
    fail(ErrorCode::protocol, "a message of {} bytes is not a write", bytes);
  }
  if (is_pull) std::memcpy(&write.source, room(write.slot) + sizeof header, sizeof write.source);
  write.payload = {room(write.slot) + lead, bytes - lead};
}

void RdmaSession::on_done(std::uint64_t number) { done_ = number; }

void RdmaSession::on_lull() {
  for (auto write = writes_.begin(); write != writes_.end() && pair_->has_room(1);) {
    try {
      if (!advance(*write)) {
        ++write;
        continue;
      }
      count(*write);
      reply(*write, nullptr);
    } catch (const std::exception&) {
      const Error error = current_error();
      reply(*write, &error);
    }
    write = writes_.erase(write);
    // The client can send the next while the rest are being verified.
    if (write != writes_.end() && write->header.blocks > protocol::kMaxInlineBlocks) pair_->post();
  }
  pair_->post();
  if (!writes_.empty()) watchdog_.fire_by(Clock::now() + kLongestStandstill / 2);
}

bool RdmaSession::advance(Write& write) {
  const protocol::Header& header = write.header;
  if (!write.slab && !write.facts) {
    write.slab = slabs_.find(header.slab);
    if (!write.slab || write.slab->owner() != tenant_) fail_gone();
    write.slab->note_use();
  }
  if (write.on_disk.valid()) {
    if (write.on_disk.wait_for(0s) == std::future_status::ready) {
      write.on_disk.get();
      return true;
    }
    retry_.fire_by(Clock::now() + kBusyPause);
    return false;
  }
  if (write.facts) return advance_put(write);
  if (header.type == protocol::Type::pull && write.last_work == 0) {
    if (!pull(write)) retry_.fire_by(Clock::now() + kBusyPause);
    return false;
  }
  if (write.last_work > done_) return false;
  if (write.landing) {
    write.landing->finish();
    return true;
  }
  const std::byte* in = write.last_work != 0 ? write.buffer.data() : write.payload.data();
  if (write.slab->try_write(header.epoch, header.block, header.blocks, in)) return true;
  if (write.slab->is_spilled()) hand_to_disk(write, in);
  retry_.fire_by(Clock::now() + kBusyPause);
  return false;
}

bool RdmaSession::advance_put(Write& write) {
  transport::Bytes whole = write.payload;
  if (write.header.type == protocol::Type::value_pull) {
    const std::size_t bytes = protocol::parse_request(write.payload).bytes;
    if (bytes == 0 || bytes > protocol::kMaxPutBytes)
      fail(ErrorCode::protocol, "a part cannot have {} bytes", bytes);
    if (write.last_work == 0) {
      const bool is_crowded = bytes_for_disk() != 0 && (slabs_.disk()->is_crowded() ||
                                                        bytes_for_disk() >= kMostBytesForDisk);
      if (is_crowded || !pair_->has_room(kWorkToReserve) ||
          bounce_.lent_bytes() >= kMostBufferedBytes) {
        retry_.fire_by(Clock::now() + kBusyPause);
      } else {
        read_source(write, take_buffer(write, bytes), bytes);
      }
      return false;
    }
    if (write.last_work > done_) return false;
    whole = {write.buffer.data(), write.payload.size() + bytes};
  }
  if (const auto facts = stores_.try_put(whole)) {
    *write.facts = *facts;
    return true;
  }
  const auto outcome = std::make_shared<std::promise<void>>();
  write.on_disk = outcome->get_future();
  stores_.put_later(
      whole, [outcome, own = write.facts](const protocol::ValueFacts* facts, const Error* error) {
        if (error != nullptr) return outcome->set_exception(std::make_exception_ptr(*error));
        *own = *facts;
        outcome->set_value();
      });
  write.buffer.give_back();
  retry_.fire_by(Clock::now() + kBusyPause);
  return false;
}

/// A copy, because the session may end first, and others need the buffer.
void RdmaSession::hand_to_disk(Write& write, const std::byte* in) {
  const protocol::Header& header = write.header;
  write.slab->note_demand(header.block, header.blocks);
  const std::size_t bytes = header.blocks * codec::kStoredBlockBytes;
  const auto outcome = std::make_shared<std::promise<void>>();
  write.on_disk = outcome->get_future();
  slabs_.disk()->submit(
      bytes,
      [slab = write.slab, header, outcome,
       copy = std::vector(in, in + bytes)]() -> SpillDisk::Finish {
        slab->write(header.epoch, header.block, header.blocks, copy.data());
        return [outcome] { outcome->set_value(); };
      },
      [outcome](const Error& error) { outcome->set_exception(std::make_exception_ptr(error)); });
  write.buffer.give_back();
}

std::size_t RdmaSession::bytes_for_disk() const {
  std::size_t blocks = 0;
  for (const Write& write : writes_) blocks += write.on_disk.valid() ? write.header.blocks : 0;
  return blocks * codec::kBlockBytes;
}

/// Returns whether it has begun. Where a packet is a whole block, a pull that breaks off leaves
/// each block old or new, so it may land in place. Smaller packets would tear one.
bool RdmaSession::pull(Write& write) {
  if (!pair_->has_room(kWorkToReserve)) return false;
  const protocol::Header& header = write.header;
  const std::size_t bytes = header.blocks * codec::kBlockBytes;
  QueuePair::Place target;
  if (pair_->mtu() >= codec::kBlockBytes && write.slab->is_registered()) {
    write.landing = write.slab->admit(header.epoch, header.block, write.payload);
    if (!write.landing) return false;
    target = pair_->local(write.landing->data(), write.landing->keys());
  } else {
    if (bounce_.lent_bytes() >= kMostBufferedBytes) return false;
    if (write.slab->is_spilled() &&
        bytes_for_disk() >= (slabs_.disk()->is_crowded() ? 1 : kMostBytesForDisk))
      return false;
    target = take_buffer(write, bytes);
  }
  read_source(write, target, bytes);
  return true;
}

/// Returns where the bytes go: after a copy of the payload.
QueuePair::Place RdmaSession::take_buffer(Write& write, std::size_t bytes) {
  std::byte* room = write.buffer.take(bounce_, write.payload.size() + bytes);
  return pair_->local(std::copy(write.payload.begin(), write.payload.end(), room),
                      write.buffer.keys());
}

void RdmaSession::read_source(Write& write, QueuePair::Place target, std::size_t bytes) {
  pair_->read(target, {write.source.address, write.source.key}, bytes, 0, write.source.stride);
  pair_->signal();
  write.last_work = pair_->added();
}

void RdmaSession::count(const Write& write) {
  tally_.finish(write.started);
  if (write.facts)
    return tally_.count(Tally::Kind::put, protocol::parse_request(write.payload).bytes);
  tally_.count(Tally::Kind::write, write.header.blocks * codec::kBlockBytes);
}

/// An entry of the ring is free again in time, because the client must have had its reply before it
/// could ask so often.
void RdmaSession::reply(const Write& write, const Error* error) {
  protocol::Header header = write.header;
  std::string_view message = std::string_view(error != nullptr ? error->what() : "")
                                 .substr(0, kRdmaReplyBytes - sizeof header);
  if (error == nullptr && write.facts)
    message = {reinterpret_cast<const char*>(write.facts.get()), sizeof *write.facts};
  header.status = error != nullptr ? static_cast<std::uint8_t>(error->code()) : 0;
  header.payload_bytes = message.size();
  std::byte* out = first_rooms_->data() + replies_++ % kRdmaCredits * kRdmaReplyBytes;
  std::memcpy(out, &header, sizeof header);
  std::memcpy(out + sizeof header, message.data(), message.size());
  offer_room(write.slot);
  pair_->send(pair_->local(out, first_rooms_->keys()), sizeof header + message.size());
}

void RdmaSession::on_broken(ibv_wc_status status, std::uint64_t /*number*/) {
  log::debug("a queue pair has ended: {}", transport::rdma::verbs().wc_status_str(status));
  close();
}

void RdmaSession::watch() {
  const std::uint64_t before = std::exchange(done_when_watched_, UINT64_MAX);
  if (!pair_->is_working()) return;
  if (before == done_) return on_broken(IBV_WC_RESP_TIMEOUT_ERR, 0);
  done_when_watched_ = done_;
  watchdog_.fire_by(Clock::now() + kLongestStandstill);
}

}  // namespace farspan::node
