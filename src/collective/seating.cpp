#include "collective/seating.hpp"

#include <map>
#include <numeric>
#include <set>

namespace farspan::collective {
namespace {

/// A message stays in the second cache from its making to its use. TCP's are larger, since each
/// takes system calls, but less so where shared memory must hold them too.
constexpr std::size_t kMessageBytes = 64_KiB;
constexpr std::size_t kMixedMessageBytes = 256_KiB;
constexpr std::size_t kTcpMessageBytes = 1_MiB;

}  // namespace

Seating::Seating(std::vector<protocol::RankCard> cards)
    : cards_(std::move(cards)), ranks_(size()), positions_(size()), message_bytes_(kMessageBytes) {
  std::size_t depth = 0;
  for (const auto& each : cards_) depth = std::max(depth, each.place.size());
  // A place is known by its lowest rank, so ranks that are lined up already keep their order.
  std::map<std::pair<unsigned, std::string>, unsigned> numbers;
  std::vector<std::vector<unsigned>> paths(size());
  for (unsigned rank = 0; rank < size(); ++rank) {
    cards_[rank].place.resize(depth);
    unsigned number = 0;
    for (const std::string& name : cards_[rank].place) {
      number = numbers.try_emplace({number, name}, numbers.size() + 1).first->second;
      paths[rank].push_back(number);
    }
  }
  std::iota(ranks_.begin(), ranks_.end(), 0U);
  std::stable_sort(ranks_.begin(), ranks_.end(),
                   [&](unsigned a, unsigned b) { return paths[a] < paths[b]; });
  for (unsigned position = 0; position < size(); ++position)
    positions_[ranks_[position]] = position;

  for (std::size_t at = 0; at < depth; ++at) {
    Level level{0};
    for (unsigned position = 1; position < size(); ++position) {
      if (paths[ranks_[position]][at] != paths[ranks_[position - 1]][at]) level.push_back(position);
    }
    level.push_back(size());
    const std::size_t before = levels_.empty() ? 2 : levels_.back().size();
    if (level.size() > before && level.size() <= size()) levels_.push_back(std::move(level));
  }

  std::set<std::uint64_t> machines;
  unsigned with_rdma = 0;
  for (unsigned rank = 0; rank < size(); ++rank) {
    if (transport(0, rank) == Transport::tcp) message_bytes_ = kMixedMessageBytes;
    machines.insert(cards_[rank].machine);
    with_rdma += cards_[rank].rdma_mbit_per_s != 0 ? 1 : 0;
  }
  const bool has_others =
      cards_[0].transport != Transport::tcp && (machines.size() < size() || with_rdma > 1);
  if (message_bytes_ == kMixedMessageBytes && !has_others) message_bytes_ = kTcpMessageBytes;
}

Transport Seating::transport(unsigned a, unsigned b) const {
  // The referee has seen to it that all ask for the same.
  if (cards_[0].transport != Transport::automatic) return cards_[0].transport;
  if (cards_[a].machine == cards_[b].machine) return Transport::shm;
  const bool has_rdma = cards_[a].rdma_mbit_per_s != 0 && cards_[b].rdma_mbit_per_s != 0;
  return has_rdma ? Transport::rdma : Transport::tcp;
}

}  // namespace farspan::collective
