#include "node/slab_table.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "control/placement.hpp"

namespace farspan::node {
namespace {

using control::slab_cost;

template <class Map>
std::vector<std::uint64_t> keys_of(const Map& map) {
  std::vector<std::uint64_t> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

}  // namespace

void check_lendable(std::uint64_t memory) {
  const MemoryLimits limits = memory_limits();
  const std::uint64_t ceiling = limits.cgroup_bytes.value_or(limits.machine_bytes);
  if (memory > ceiling || memory + overhead(memory) > ceiling) {
    fail(ErrorCode::no_space,
         "cannot lend {}: {} {}, and the node needs {} for itself; lower --memory{}",
         format_size(memory),
         limits.cgroup_bytes ? "the cgroup limits this process to" : "this machine has",
         format_size(ceiling), format_size(overhead(std::min(memory, ceiling))),
         limits.cgroup_bytes ? " or raise the limit" : "");
  }
  if (memory > limits.available_bytes) {
    log::warning("lending {} with only {} available now; what does not fit will be refused",
                 format_size(memory), format_size(limits.available_bytes));
  }
}

SlabTable::~SlabTable() {
  for (const auto& [id, slab] : slabs_) slab->shrink(0);
}

void SlabTable::reserve(const protocol::SlabOrder& order, Slab::Start start) {
  if (order.blocks == 0 || order.blocks > protocol::kMaxSlabBlocks) {
    fail(ErrorCode::protocol, "a slab cannot have {} blocks", order.blocks);
  }
  const std::uint64_t cost = slab_cost(order.blocks);
  {
    const std::lock_guard lock(mutex_);
    if (cost > memory_ - used_) {
      fail(ErrorCode::no_space, "it has {} of {} free, too little for a slab of {}",
           format_size(memory_ - used_), format_size(memory_), format_size(cost));
    }
    used_ += cost;
  }
  try {
    const auto slab = std::make_shared<Slab>(order, start, site_, [&](std::uint64_t to_come) {
      if (is_stopping_) fail(ErrorCode::unavailable, "it is stopping");
      // Other processes may have taken the memory since the node started, or since the last step.
      const std::uint64_t available = memory_limits().available_bytes;
      if (available < to_come + overhead(to_come) / 2) {
        fail(ErrorCode::no_space,
             "its machine or cgroup has only {} available, too little for {} more",
             format_size(available), format_size(to_come));
      }
    });
    const std::lock_guard lock(mutex_);
    if (!slabs_.emplace(order.slab, slab).second)
      fail(ErrorCode::protocol, "the slab exists already");
    regions_[order.region].emplace(order.slab, slab);
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    used_ -= cost;
    throw;
  }
}

std::shared_ptr<Slab> SlabTable::find(std::uint64_t slab) const {
  const std::shared_lock lock(mutex_);
  const auto found = slabs_.find(slab);
  return found == slabs_.end() ? nullptr : found->second;
}

std::map<std::uint64_t, std::shared_ptr<Slab>> SlabTable::of_region(std::uint64_t region) const {
  const std::shared_lock lock(mutex_);
  const auto found = regions_.find(region);
  if (found == regions_.end()) return {};
  return found->second;
}

std::vector<std::uint64_t> SlabTable::ids() const {
  const std::shared_lock lock(mutex_);
  return keys_of(slabs_);
}

std::vector<std::uint64_t> SlabTable::regions() const {
  const std::shared_lock lock(mutex_);
  return keys_of(regions_);
}

std::uint64_t SlabTable::used() const {
  const std::shared_lock lock(mutex_);
  return used_;
}

void SlabTable::shrink(std::uint64_t id, std::uint64_t blocks) {
  const std::lock_guard one_at_a_time(shrink_mutex_);
  const auto slab = find(id);
  if (!slab || blocks >= slab->blocks()) return;
  const std::uint64_t freed = slab_cost(slab->blocks()) - slab_cost(blocks);
  slab->shrink(blocks);
  const std::lock_guard lock(mutex_);
  used_ -= freed;
  if (blocks != 0) return;
  slabs_.erase(id);
  auto& siblings = regions_.at(slab->region());
  siblings.erase(id);
  if (siblings.empty()) regions_.erase(slab->region());
}

void SlabTable::describe(protocol::NodeRecord& record) const {
  const std::shared_lock lock(mutex_);
  record.memory_bytes = memory_;
  record.used_bytes = used_;
  record.slabs = slabs_.size();
  record.corrupt_reads = corrupt_reads_;
}

}  // namespace farspan::node
