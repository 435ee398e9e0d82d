#include "client/atlas.hpp"

#include "base/fail.hpp"
#include "client/pool.hpp"
#include "protocol/encoding.hpp"

namespace farspan::client {
namespace {

using protocol::RegionRecord;
using protocol::SlabRecord;

/// What fits in one request. The rest is doubted again.
constexpr std::size_t kMaxDoubts = 512;

}  // namespace

Atlas::Atlas(Pool& pool, const protocol::RegionReply& opened, std::uint64_t lease)
    : pool_(pool),
      region_(opened.region.id),
      lease_(lease),
      redundancy_(opened.region.redundancy),
      seen_layouts_(opened.layouts) {}

void Atlas::adopt(const RegionRecord& record, Clock::time_point limit,
                  Clock::time_point long_limit) {
  Mappings mappings = adopt_holders(record);
  {
    Layout layout{redundancy_, {}};
    std::uint64_t first_block = 0;
    for (const protocol::ExtentRecord& extent : record.extents) {
      layout.extents.push_back({first_block, extent.striping, {}});
      first_block += extent.striping.blocks;
    }
    const std::lock_guard lock(mutex_);
    for (const protocol::Column& column : record.columns()) {
      layout.extents[column.extent].columns.push_back(&columns_.at(column.place).column);
    }
    if (layouts_.empty() || layouts_.back() != layout) layouts_.push_back(std::move(layout));
    layout_ = &layouts_.back();
  }
  if (!mappings.empty()) await(std::move(mappings), limit, long_limit);
}

/// Until a slow node has answered, its slabs are read through its socket.
void Atlas::await(Mappings mappings, Clock::time_point limit, Clock::time_point long_limit) {
  std::list<transport::Loop::Demand> demands;
  for (std::size_t i = 0; i < (has_rails_ ? pool_.lane_count() : 1); ++i) {
    demands.emplace_back(pool_.lane(i).loop());
  }
  std::set<Peer*> alive;
  for (auto& [peer, mapping] : mappings) {
    if (mapping.wait_until(limit) != std::future_status::ready) continue;
    const std::optional<Error> error = mapping.get();
    // A node that is gone fails the transfers that need it, and leaves the rest readable.
    if (error && error->code() != ErrorCode::unavailable && error->code() != ErrorCode::lost) {
      throw Error(*error);
    }
    if (!error && peer->transport() == Transport::rdma) alive.insert(peer);
  }
  for (Peer* peer : alive) peer->connect_rails(pool_).wait_until(long_limit);
}

void Atlas::pin_windows(device::Backend& backend) const {
  for (const Layout::Extent& extent : layout().extents) {
    for (const Column* column : extent.columns) {
      for (Slab* slab : column->holders().current) {
        if (slab != nullptr) slab->pin(backend);
      }
    }
  }
}

Atlas::Mappings Atlas::adopt_holders(const RegionRecord& record) {
  check_layout(record);
  if (record.id != region_ || record.redundancy != redundancy_) {
    fail(ErrorCode::protocol, "a node answered with the record of another region");
  }
  // Meeting a node can take a name lookup, which must not hold up the lanes.
  std::map<std::uint64_t, Peer*> peers;
  const std::vector<protocol::Column> columns = record.columns();
  for (const protocol::Column& column : columns) {
    for (const SlabRecord& slab : column.slabs) {
      if (slab.state == SlabRecord::State::planned || peers.contains(slab.node.id)) continue;
      peers[slab.node.id] = &pool_.peer(slab.node, record.is_protected() || !slab.is_current());
    }
  }
  Mappings mappings;
  const std::lock_guard lock(mutex_);
  if (lease_ != 0 && record.lease != lease_) is_replaced_ = true;
  for (const protocol::Column& column : columns) {
    adopt_column(column, record.epoch, peers);
    for (Slab* slab : columns_.at(column.place).column.holders().current) {
      if (slab == nullptr) continue;
      auto mapping = slab->peer->map(pool_.lane(0), *slab);
      if (mapping.valid()) mappings.emplace_back(slab->peer, std::move(mapping));
    }
  }
  for (const auto& [id, peer] : peers) {
    if (peer->transport() != Transport::rdma) continue;
    peer->connect_rails(pool_);
    has_rails_ = true;
  }
  // Under its successor's epoch, a writer that has been replaced would pass the fence.
  if (!is_replaced_ && record.epoch > epoch_) epoch_ = record.epoch;
  return mappings;
}

void Atlas::adopt_column(const protocol::Column& described, std::uint32_t epoch,
                         const std::map<std::uint64_t, Peer*>& peers) {
  auto& [column, known_epoch, history] = columns_[described.place];
  if (epoch < known_epoch) return;
  known_epoch = epoch;
  Holders holders;
  holders.current.resize(redundancy_.pieces());
  for (const SlabRecord& record : described.slabs) {
    if (record.state == SlabRecord::State::planned) continue;
    auto& slab = slabs_[record.id];
    if (!slab) slab = std::make_shared<Slab>(record.id, peers.at(record.node.id), record.piece);
    holders.has_rails |= slab->peer->transport() == Transport::rdma;
    holders.is_near |= slab->peer->transport() == Transport::shm;
    (record.is_current() ? holders.current[record.piece] : holders.filling.emplace_back()) =
        slab.get();
  }
  if (history.empty()) {
    column.place = {region_, described.place, 0};
  } else if (history.back() == holders) {
    return;
  } else {
    for (const Slab* old : history.back().current) {
      if (old != nullptr && described.find(old->id) == nullptr) old->close();
    }
  }
  column.latest = &history.emplace_back(std::move(holders));
}

std::uint64_t Atlas::ask(std::span<const std::uint64_t> doubted) {
  std::unique_lock lock(mutex_);
  doubted_.insert(doubted.begin(), doubted.end());
  const std::uint64_t question = ++asked_;
  lock.unlock();
  pool_.reviser().wake();
  return question;
}

Atlas::Answer Atlas::answer(std::uint64_t question) const {
  if (given_ >= question) return Answer::given;
  return failed_ >= question ? Answer::failed : Answer::awaited;
}

std::string Atlas::problem() const {
  const std::lock_guard lock(mutex_);
  return problem_;
}

void Atlas::note_torn() {
  if (redundancy_.extra() == 0) return;
  ++tears_;
  static_cast<void>(ask({}));
}

void Atlas::revise() {
  protocol::RegionRequest request{.region = region_, .lease = lease_};
  std::unique_lock lock(mutex_);
  const std::uint64_t question = asked_;
  const std::uint64_t tears = tears_;
  request.torn = tears != told_tears_;
  std::copy_n(doubted_.begin(), std::min(doubted_.size(), kMaxDoubts),
              std::back_inserter(request.doubted));
  doubted_.clear();
  lock.unlock();
  try {
    const auto reply = protocol::decode<protocol::RegionReply>(
        pool_.session().call(protocol::Type::revise, request, {}));
    adopt_holders(reply.region);
    seen_layouts_ = reply.layouts;
  } catch (const std::exception&) {
    const Error error = current_error();
    if (error.code() != ErrorCode::not_found) {
      lock.lock();
      problem_ = error.what();
      failed_ = question;
      return;
    }
    is_removed_ = true;
    // If it is only shared no longer, its windows would go on showing it.
    lock.lock();
    for (const auto& [id, slab] : slabs_) slab->close();
  }
  told_tears_ = tears;
  given_ = question;
}

void Atlas::collect_heat(std::map<Peer*, std::vector<protocol::Heat>>& heat) {
  const std::lock_guard lock(mutex_);
  for (auto& [place, known] : columns_) {
    if (!known.column.was_used.exchange(false)) continue;
    for (const Slab* slab : known.column.holders().current) {
      if (slab != nullptr) heat[slab->peer].push_back({slab->id, 1});
    }
  }
}

}  // namespace farspan::client
