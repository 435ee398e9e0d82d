#include "node/slab_table.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "control/placement.hpp"

namespace farspan::node {
namespace {

using control::slab_cost;

/// What must be available before the node takes this much more RAM.
constexpr std::uint64_t needed_for(std::uint64_t bytes) { return bytes + overhead(bytes) / 2; }

template <class Map>
std::vector<std::uint64_t> keys_of(const Map& map) {
  std::vector<std::uint64_t> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

}  // namespace

void check_lendable(const NodeSettings& settings) {
  const std::uint64_t memory = *settings.memory;
  const MemoryLimits limits = memory_limits();
  const std::uint64_t ceiling = limits.cgroup_bytes.value_or(limits.machine_bytes);
  if (memory > ceiling || memory + overhead(memory) + spill_overhead(settings) > ceiling) {
    fail(ErrorCode::no_space,
         "cannot lend {}: {} {}, and the node needs {} for itself; lower --memory{}",
         format_size(memory),
         limits.cgroup_bytes ? "the cgroup limits this process to" : "this machine has",
         format_size(ceiling),
         format_size(overhead(std::min(memory, ceiling)) + spill_overhead(settings)),
         limits.cgroup_bytes ? " or raise the limit" : "");
  }
  if (memory > limits.available_bytes) {
    log::warning("lending {} with only {} available now; what does not fit will be refused",
                 format_size(memory), format_size(limits.available_bytes));
  }
}

SlabTable::~SlabTable() {
  for (const auto& [id, entry] : slabs_) entry.slab->shrink(0);
}

void SlabTable::check_running() const {
  if (is_stopping_) fail(ErrorCode::unavailable, "it is stopping");
}

/// A slab lies whole in one place, so the disk also takes what the RAM's last gap was too small
/// for.
Slab::Tier SlabTable::charge(std::uint64_t cost) {
  const std::uint64_t total = memory_ + (disk() != nullptr ? disk()->size() : 0);
  const bool avoids_ram = cost <= free_disk() && memory_limits().available_bytes < needed_for(cost);
  const std::string problem = disk() != nullptr ? disk()->problem() : "";
  const std::lock_guard lock(mutex_);
  if (cost > total - used_) {
    fail(ErrorCode::no_space, "it has {} of {} free, too little for a slab of {}",
         format_size(total - used_), format_size(total), format_size(cost));
  }
  const bool goes_to_ram = cost <= memory_ - (used_ - spilled_) && !avoids_ram;
  if (!goes_to_ram && !problem.empty()) fail(ErrorCode::no_space, "{}", problem);
  used_ += cost;
  if (!goes_to_ram) spilled_ += cost;
  return goes_to_ram ? Slab::Tier::ram : Slab::Tier::disk;
}

void SlabTable::refund(Slab::Tier tier, std::uint64_t bytes) {
  used_ -= bytes;
  if (tier == Slab::Tier::disk) spilled_ -= bytes;
}

void SlabTable::reserve(const protocol::SlabOrder& order, Slab::Start start) {
  if (order.blocks == 0 || order.blocks > protocol::kMaxSlabBlocks) {
    fail(ErrorCode::protocol, "a slab cannot have {} blocks", order.blocks);
  }
  const std::uint64_t cost = slab_cost(order.blocks);
  const Slab::Tier tier = charge(cost);
  try {
    make_way_();
    const auto slab = std::make_shared<Slab>(order, start, tier, site_, [&](std::uint64_t to_come) {
      check_running();
      if (to_come == 0) return;
      // Other processes may have taken the memory since the node started, or since the last step.
      const std::uint64_t available = memory_limits().available_bytes;
      if (available < needed_for(to_come)) {
        fail(ErrorCode::no_space,
             "its machine or cgroup has only {} available, too little for {} more",
             format_size(available), format_size(to_come));
      }
    });
    const std::lock_guard lock(mutex_);
    if (!slabs_.emplace(order.slab, Entry{slab, cost, tier}).second)
      fail(ErrorCode::protocol, "the slab exists already");
    regions_[order.region].emplace(order.slab, slab);
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    refund(tier, cost);
    throw;
  }
}

std::shared_ptr<Slab> SlabTable::find(std::uint64_t slab) const {
  const std::shared_lock lock(mutex_);
  const auto found = slabs_.find(slab);
  return found == slabs_.end() ? nullptr : found->second.slab;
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

std::uint64_t SlabTable::used_ram() const {
  const std::shared_lock lock(mutex_);
  return used_ - spilled_;
}

std::uint64_t SlabTable::free_disk() const {
  if (disk() == nullptr || !disk()->problem().empty()) return 0;
  const std::shared_lock lock(mutex_);
  return disk()->size() - std::min(disk()->size(), spilled_);
}

void SlabTable::charge_to_disk(std::uint64_t id) {
  const auto found = slabs_.find(id);
  if (found == slabs_.end()) return;
  found->second.tier = Slab::Tier::disk;
  spilled_ += found->second.cost;
}

bool SlabTable::spill(std::uint64_t id) {
  const auto slab = find(id);
  if (!slab || !slab->spill([this] { check_running(); })) return false;
  {
    const std::lock_guard lock(mutex_);
    charge_to_disk(id);
  }
  make_way_();
  return true;
}

bool SlabTable::bring_back(std::uint64_t id) {
  std::unique_lock lock(mutex_);
  const auto found = slabs_.find(id);
  if (found == slabs_.end() || found->second.cost > memory_ - (used_ - spilled_)) return false;
  found->second.tier = Slab::Tier::ram;
  spilled_ -= found->second.cost;
  const std::shared_ptr<Slab> slab = found->second.slab;
  lock.unlock();
  try {
    make_way_();
    slab->bring_back([this] { check_running(); });
  } catch (const std::exception&) {
    lock.lock();
    charge_to_disk(id);
    throw;
  }
  return true;
}

void SlabTable::shrink(std::uint64_t id, std::uint64_t blocks) {
  std::shared_ptr<Slab> slab;
  const auto find_larger = [&]() -> Entry* {
    const auto found = slabs_.find(id);
    const bool is_larger = found != slabs_.end() && blocks < found->second.slab->capacity() &&
                           slab_cost(blocks) < found->second.cost;
    return is_larger ? &found->second : nullptr;
  };
  {
    const std::shared_lock lock(mutex_);
    const Entry* entry = find_larger();
    if (entry == nullptr) return;
    slab = entry->slab;
  }
  slab->shrink(blocks);
  const std::lock_guard lock(mutex_);
  Entry* entry = find_larger();
  if (entry == nullptr) return;
  refund(entry->tier, entry->cost - slab_cost(blocks));
  entry->cost = slab_cost(blocks);
  if (blocks != 0) return;
  slabs_.erase(id);
  auto& siblings = regions_.at(slab->region());
  siblings.erase(id);
  if (siblings.empty()) regions_.erase(slab->region());
}

void SlabTable::describe(protocol::NodeRecord& record) const {
  if (disk() != nullptr) record.spill_problem = disk()->problem();
  const std::shared_lock lock(mutex_);
  if (disk() != nullptr) {
    record.spill_bytes =
        record.spill_problem.empty() ? disk()->size() : std::min(disk()->size(), spilled_);
  }
  record.spilled_bytes = spilled_;
  record.memory_bytes = memory_ + record.spill_bytes;
  record.used_bytes = used_;
  record.slabs = slabs_.size();
  record.corrupt_reads = corrupt_reads_;
}

}  // namespace farspan::node
