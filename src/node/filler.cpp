#include "node/filler.hpp"

#include "base/log.hpp"
#include "control/keys.hpp"
#include "control/placement.hpp"

namespace farspan::node {
namespace {

using codec::PieceSet;
using control::Batch;
using control::Sources;
using protocol::SlabRecord;
using protocol::Type;
namespace key = control::key;

/// How long one slab is worked on before the catalog, and more urgent slabs, are looked at again.
constexpr Duration kSlice = 1s;
constexpr Duration kPause = 200ms;
constexpr Duration kPatience = 10s;
/// Blocks lack mostly because a write was passing through, which the next try finds finished.
constexpr unsigned kRetries = 3;

/// What to read for a piece: its old slab, or else as few others as will do. Empty if none will.
PieceSet fewest_sources(const Sources& sources, std::uint32_t piece) {
  PieceSet set = sources.answering();
  if ((set >> piece & 1U) != 0) return 1U << piece;
  const auto needed = static_cast<int>(sources.redundancy().data());
  while (std::popcount(set) > needed) set ^= std::bit_floor(set);
  return std::popcount(set) == needed ? set : 0;
}

}  // namespace

void Filler::start() {
  routine_.start([this] { return round(); });
}

void Filler::add(std::uint64_t region, std::uint64_t slab, std::uint32_t priority) {
  const std::lock_guard lock(mutex_);
  orders_[slab] = {region, priority};
  routine_.wake();
}

std::size_t Filler::waiting() const {
  const std::lock_guard lock(mutex_);
  return orders_.size();
}

Duration Filler::round() {
  Task* next = nullptr;
  std::pair<std::uint32_t, bool> best;
  std::unique_lock lock(mutex_);
  for (const auto& [slab, order] : orders_) {
    Task& task = tasks_.try_emplace(slab, Task{order.first, slab}).first->second;
    const std::pair rank(order.second, task.next_group == 0);
    if (task.due > Clock::now() || (next != nullptr && rank >= best)) continue;
    next = &task;
    best = rank;
  }
  lock.unlock();
  if (next == nullptr) {
    batches_.reset();
    return tasks_.empty() ? Duration(1h) : kPause / 4;
  }
  next->due = Clock::now() + kPause;  // In case it throws.
  if (const auto pause = work(*next)) {
    next->due = Clock::now() + *pause;
    return 0s;
  }
  const std::uint64_t slab = next->slab;
  tasks_.erase(slab);
  lock.lock();
  orders_.erase(slab);
  return 0s;
}

std::optional<Filler::Target> Filler::locate(std::optional<Record> record, std::uint64_t slab) {
  if (!record) return std::nullopt;
  for (const protocol::Column& column : record->columns()) {
    if (const SlabRecord* found = column.find(slab))
      return Target{std::move(*record), column, *found};
  }
  return std::nullopt;
}

std::optional<Duration> Filler::work(Task& task) {
  auto target = locate(ledger_.find(task.region), task.slab);
  if (target && target->slab.state == SlabRecord::State::planned && reserve(*target)) {
    task.started = task.advanced = Clock::now();
    const auto enter_as_filling = [&](Record& record) {
      for (protocol::ExtentRecord& extent : record.extents) {
        for (SlabRecord& slab : extent.slabs) {
          if (slab.id != task.slab || slab.state != SlabRecord::State::planned) continue;
          slab.state = SlabRecord::State::filling;
          record.raise_epoch();
        }
      }
    };
    target = locate(ledger_.amend(task.region, enter_as_filling), task.slab);
  }
  const auto slab = slabs_.find(task.slab);
  if (!target || !slab) {
    slabs_.shrink(task.slab, 0);
    heartbeat_.report();
    return std::nullopt;
  }
  slab->share(target->record.sharing);
  if (target->slab.is_current()) {
    slab->mark_filled();
    return std::nullopt;
  }
  try {
    return fill(task, *target, *slab);
  } catch (const Error& error) {
    if (!slab->is_spilled() || slabs_.disk()->problem().empty()) throw;
    give_up(*target, error.what());
    return 0s;
  }
}

Duration Filler::fill(Task& task, const Target& target, Slab& slab) {
  slab.fence(target.record.epoch);
  if (!batches_) batches_.emplace();
  Sources sources(ledger_, bulk_, target.record, target.column);
  if (!copy_on(task, target, slab, sources)) return wait_for_sources(task, target);
  if (task.next_group < sources.groups()) return 0s;
  if (!try_lacking_again(task, target, slab, sources)) return wait_for_sources(task, target);
  task.advanced = Clock::now();
  if (!task.lacking.empty() && ++task.retries < kRetries) return kPause;
  if (!task.lacking.empty() && awaits_old_slab(target, sources)) return kSlice;
  return make_current(task, target) ? 0s : kPause;
}

/// The sources may be out of this node's reach alone, so in the end another gets its turn.
Duration Filler::wait_for_sources(const Task& task, const Target& target) {
  if (Clock::now() - task.advanced < kPatience) return kPause;
  give_up(target, "its other pieces do not answer");
  return 0s;
}

void Filler::give_up(const Target& target, std::string_view cause) {
  log::warning("cannot take a slab of {}: {}", protocol::describe_region(target.record.name),
               cause);
  ledger_.amend(target.record.id, [&](Record& current) {
    const auto latest = locate(current, target.slab.id);
    if (!latest || latest->slab.is_current()) return;
    current.drop(target.slab.id);
    current.shun(target.slab.node.id);
  });
}

/// If it cannot, the plan is taken out of the record.
bool Filler::reserve(const Target& target) {
  const auto& [record, column, slab] = target;
  if (slabs_.find(slab.id)) return true;
  const codec::Place place =
      codec::place_of(record.redundancy, {record.id, column.place}, slab.piece);
  try {
    slabs_.reserve({record.id, record.epoch, slab.id, place.piece, column.blocks, record.tenant},
                   Slab::Start::blank);
  } catch (const Error& error) {
    give_up(target, error.what());
    return false;
  }
  heartbeat_.report();
  return true;
}

/// Copies for one slice. Returns false if the sources have failed.
bool Filler::copy_on(Task& task, const Target& target, Slab& slab, Sources& sources) {
  const PieceSet from = fewest_sources(sources, target.slab.piece);
  if (from == 0) return false;
  const SlabRecord* old = target.column.current(target.slab.piece);
  const auto mark =
      old == nullptr ? std::nullopt : ledger_.catalog().get(key::draining(old->node.id));
  const bool is_hurried = mark && mark->value == key::kLeaving;

  const auto request = [&](std::uint32_t group) {
    if (group < sources.groups()) sources.request(batches_->at(group % 2), group, from, Type::read);
  };
  request(task.next_group);
  for (const auto limit = Clock::now() + kSlice;
       task.next_group < sources.groups() && Clock::now() < limit;) {
    request(task.next_group + 1);
    Batch& batch = batches_->at(task.next_group % 2);
    if (!sources.collect(batch)) return false;
    if (!install(batch, target, slab)) task.lacking.push_back(task.next_group);
    ++task.next_group;
    filled_bytes_ += batch.blocks() * codec::kBlockBytes;
    task.advanced = Clock::now();
    const Clock::time_point next =
        is_hurried ? Clock::time_point{} : throttle_.spend(batch.blocks() * codec::kBlockBytes);
    if (!routine_.sleep_until(next)) return false;
  }
  return true;
}

/// Returns false if the sources have failed.
bool Filler::try_lacking_again(Task& task, const Target& target, Slab& slab, Sources& sources) {
  std::vector<std::uint32_t> still;
  Batch& batch = batches_->front();
  for (const std::uint32_t group : task.lacking) {
    sources.request(batch, group, sources.answering(), Type::reread);
    if (!sources.collect(batch)) return false;
    if (!install(batch, target, slab)) still.push_back(group);
    if (!routine_.sleep_until(throttle_.spend(batch.blocks() * codec::kBlockBytes))) return false;
  }
  task.lacking = std::move(still);
  return true;
}

/// Returns whether the slab now has every block of the group.
bool Filler::install(Batch& batch, const Target& target, Slab& slab) {
  const Redundancy redundancy = target.record.redundancy;
  const codec::Piece& own = batch.include(target.slab.piece);
  const auto sources_of = [&](std::uint32_t stripe) {
    return own.has(stripe) ? 0 : codec::agreeing(redundancy, batch.pieces(), stripe);
  };
  for (std::uint32_t first = 0, end = 0; first < batch.blocks(); first = end) {
    const PieceSet sources = sources_of(first);
    for (end = first + 1; end < batch.blocks() && sources_of(end) == sources;) ++end;
    if (sources == 0) continue;
    // Stripes after one that does not fit stay missing, and are left to the mender.
    static_cast<void>(codec::rebuild(redundancy, batch.pieces(), sources, batch.pieces(),
                                     1U << target.slab.piece, first, end));
  }
  return slab.install(target.record.epoch, batch.first(), {own.trailers, batch.blocks()}, own.data);
}

/// The blocks that lack may be on the slab that this one replaces, whose node may yet come back.
bool Filler::awaits_old_slab(const Target& target, const Sources& sources) const {
  const SlabRecord* old = target.column.current(target.slab.piece);
  return old != nullptr && (sources.answering() >> old->piece & 1U) == 0 &&
         ledger_.catalog().get(key::node(old->node.id)) &&
         !ledger_.catalog().get(key::draining(old->node.id));
}

bool Filler::make_current(const Task& task, const Target& target) {
  bool is_current = false;
  ledger_.amend(task.region, [&](Record& record, control::Transaction& change) {
    // A node that is leaving may have had its last look at what it holds.
    const std::string mark = key::draining(target.slab.node.id);
    change.conditions.push_back({mark, 0});
    const auto latest = locate(record, task.slab);
    is_current = latest && !latest->slab.is_current() && !ledger_.catalog().get(mark);
    if (!is_current) return true;
    if (const SlabRecord* old = latest->column.current(latest->slab.piece)) record.drop(old->id);
    for (SlabRecord& slab : record.extents[latest->column.extent].slabs) {
      if (slab.id != task.slab) continue;
      slab.state = SlabRecord::State::current;
      slab.priority = 0;
    }
    if (!task.lacking.empty()) record.unsettle();
    return true;
  });
  if (!is_current) return false;
  log::info(
      "took over a slab of {} of {} in {}", format_size(control::slab_cost(target.column.blocks)),
      protocol::describe_region(target.record.name), format_duration(Clock::now() - task.started));
  return true;
}

}  // namespace farspan::node
