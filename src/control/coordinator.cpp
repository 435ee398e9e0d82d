// The coordinator's dealings with regions: making, growing, naming and removing them.

#include "control/coordinator.hpp"

#include <map>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "codec/stripes.hpp"
#include "control/keys.hpp"
#include "control/membership.hpp"
#include "control/placement.hpp"
#include "control/tenants.hpp"
#include "protocol/encoding.hpp"

namespace farspan::control {
namespace {

using protocol::ExtentRecord;
using protocol::SlabOrder;
using protocol::Type;
using Record = Coordinator::Record;
using Request = Coordinator::Request;

/// The whole rows that hold `size` bytes.
std::uint64_t blocks_for(const Record& record, std::uint64_t size) {
  return round_up(divide_up(size, codec::kBlockBytes), codec::row_blocks(record.redundancy));
}

/// Drops what lies beyond the region's size.
void trim_extents(Record& record) {
  std::uint64_t blocks = blocks_for(record, record.size);
  for (ExtentRecord& extent : record.extents) {
    extent.striping.blocks = std::min(extent.striping.blocks, blocks);
    blocks -= extent.striping.blocks;
    std::erase_if(extent.slabs, [&](const auto& slab) {
      return extent.striping.column_blocks(slab.column) == 0;
    });
  }
  std::erase_if(record.extents, [](const ExtentRecord& extent) { return extent.slabs.empty(); });
  record.pending.clear();
}

[[noreturn]] void fail_full(const Record& region, const Roster& roster,
                            const std::map<std::uint64_t, Error>& refusals, std::uint64_t blocks) {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
  std::string notes;
  for (const Member& member : roster.members()) {
    const protocol::NodeRecord& node = member.record;
    if (!has_label(node, region.label)) continue;
    const auto refusal = refusals.find(node.node.id);
    total += node.memory_bytes;
    if (refusal != refusals.end()) {
      notes += fmt::format("; {}", refusal->second.what());
    } else if (!member.up) {
      notes += fmt::format("; node {} is down", node.node.address);
    } else if (!member.takes_slabs()) {
      notes += fmt::format("; node {} is {}", node.node.address,
                           member.is_draining ? "being drained" : "short of memory");
    } else {
      free += node.memory_bytes - std::min(node.memory_bytes, node.used_bytes);
      if (!node.spill_problem.empty())
        notes += fmt::format("; node {}: {}", node.node.address, node.spill_problem);
    }
  }
  const Redundancy redundancy = region.redundancy;
  const bool is_huge = blocks > UINT64_MAX / 2 / redundancy.pieces() / codec::kStoredBlockBytes;
  const std::uint64_t each = is_huge ? 0 : slab_cost(blocks / redundancy.data());
  fail(ErrorCode::no_space,
       "it needs {} with its checksums{}, and {} {} of {} free{}; remove a region or add a node",
       is_huge ? "more than 1 EiB" : format_size(each * redundancy.pieces()),
       redundancy.pieces() == 1 ? ""
                                : fmt::format(" and {}, as {} equal pieces on different nodes",
                                              redundancy.name(), redundancy.pieces()),
       region.label.empty() ? "the pool has" : "the nodes with its label have", format_size(free),
       format_size(total), notes);
}

}  // namespace

/// Throws unless the request may change this scratch region, and notes that it is the latest.
void Coordinator::claim_scratch(Record& record, const Request& request) {
  check_owner(record, request);
  if (request.lease == 0 || record.lease != request.lease) {
    fail(ErrorCode::fenced, "another writer has taken over");
  }
  if (!record.name.empty()) {
    fail(ErrorCode::invalid_argument, "{} has a name already, which fixed its size",
         protocol::describe_region(record.name));
  }
  if (request.step < record.step) fail(ErrorCode::cancelled, "a later request replaced this one");
  record.step = request.step;
  record.writer_is_idle = false;
}

std::uint64_t Coordinator::find(const Request& request) {
  if (request.region != 0) return request.region;
  protocol::check_name(request.name);
  const std::string& owner = request.other.empty() ? request.tenant : request.other;
  protocol::check_tenant_name(owner);
  const auto entry = catalog_.get(key::name(owner, request.name));
  if (!entry) fail_missing();
  return key::last_id(entry->value);
}

void Coordinator::check_name_is_free(const Request& request, Transaction* change) {
  protocol::check_name(request.name);
  const std::string name = key::name(request.tenant, request.name);
  if (catalog_.get(name)) {
    fail(ErrorCode::already_exists, "the name is taken; remove that region first");
  }
  if (change != nullptr) change->conditions.push_back({name, 0});
}

Record Coordinator::create(const Request& request) {
  if (!request.name.empty()) check_name_is_free(request, nullptr);
  protocol::check_key_check(request.key_check);
  Record record{.redundancy = request.redundancy,
                .label = request.label,
                .epoch = 1,
                .tenant = request.tenant,
                .key_check = request.key_check};
  if (record.redundancy != Redundancy() || !record.label.empty()) {
    const Roster roster(catalog_);
    const Placer placer(roster, 0);
    record.spans_domains = record.is_protected() && !request.ignore_domains &&
                           (placer.has_domains() || catalog_.get(key::kDomains));
    const std::string lack = placer.explain_shape(record);
    if (!lack.empty()) fail(ErrorCode::no_space, "{}", lack);
  }
  for (bool is_made = false; !is_made;) {
    record.id = random_id();
    Transaction change{.conditions = {{key::region(record.id), 0}},
                       .puts = {{key::scratch(record.id), key::id(request.session)}}};
    grant_lease(request, record, change);
    change.puts.push_back({key::region(record.id), encode(record)});
    is_made = catalog_.commit(change);
  }
  Request own = request;
  own.region = record.id;
  try {
    record = extend(own, false);
    return request.name.empty() ? record : publish(own);
  } catch (const Error&) {
    release({.lease = request.lease, .undo = true, .tenant = request.tenant});
    throw;
  }
}

Record Coordinator::grow(const Request& request) { return extend(request, true); }

Record Coordinator::extend(const Request& request, bool with_spare) {
  Record record = ledger_.get(request.region);
  claim_scratch(record, request);
  const std::uint64_t has = record.blocks();
  const std::uint64_t needs = blocks_for(record, request.size);
  if (needs > has) {
    // Spare room keeps a region that grows in many small steps to few slabs.
    const std::uint64_t spare = std::clamp<std::uint64_t>(has / 4, 1, 4 * protocol::kMaxSlabBlocks);
    const std::uint64_t wanted =
        round_up(std::max(needs - has, spare), protocol::kGroupBlocks * record.redundancy.data());
    const bool has_spare = with_spare && wanted <= blocks_within_quota(record) / 2;
    reserve(request, needs - has, has_spare ? wanted : needs - has);
  }
  return ledger_.update(request.region, [&](Record& current, Transaction&) {
    claim_scratch(current, request);
    if (needs > has) {
      current.extents.insert(current.extents.end(), current.pending.begin(), current.pending.end());
      current.pending.clear();
    }
    current.size = std::max(current.size, request.size);
    return true;
  });
}

void Coordinator::reserve(const Request& request, std::uint64_t blocks, std::uint64_t wanted) {
  std::map<std::uint64_t, Error> refusals;
  for (unsigned attempt = 0;; ++attempt) {
    const Roster roster(catalog_);
    Record record = ledger_.update(request.region, [&](Record& current, Transaction&) {
      claim_scratch(current, request);
      const ExtentRecord last =
          current.extents.empty() ? ExtentRecord{{0, 1, 0}} : current.extents.back();
      const std::uint32_t piece =
          last.first_piece + last.striping.columns * codec::column_places(current.redundancy);
      Placer placer(roster, random_id());
      for (const auto& [node, refusal] : refusals) placer.exclude(node);
      auto extents = placer.place(current, attempt == 0 ? wanted : blocks, piece);
      if (!extents) extents = placer.place(current, blocks, piece);
      if (!extents) {
        const std::string lack = placer.explain_shape(current);
        if (!lack.empty()) fail(ErrorCode::no_space, "{}", lack);
        fail_full(current, roster, refusals, blocks);
      }
      current.pending = std::move(*extents);
      return true;
    });

    have_stores_give_way(record.tenant);
    const Duration allowed = 20s * (1 + divide_up(wanted, protocol::kMaxSlabBlocks));
    std::vector<std::pair<std::uint64_t, std::future<std::string>>> replies;
    for (const protocol::Column& column : record.columns_of(record.pending)) {
      for (const auto& slab : column.slabs) {
        const codec::Place place =
            codec::place_of(record.redundancy, {record.id, column.place}, slab.piece);
        const SlabOrder order{record.id,   record.epoch,  slab.id,
                              place.piece, column.blocks, record.tenant};
        replies.emplace_back(
            slab.node.id, ledger_.fleet().send(slab.node, Type::reserve, encode(order), allowed));
      }
    }
    bool has_failed = false;
    for (auto& [node, reply] : replies) {
      try {
        reply.get();
      } catch (const Error& error) {
        has_failed = true;
        // A node that was full may only have lost a race, and its figures are fresh by now.
        if (error.code() != ErrorCode::no_space || attempt >= 2) refusals.emplace(node, error);
      }
    }
    if (!has_failed) return;
    ledger_.update(request.region, [&](Record& current, Transaction&) {
      claim_scratch(current, request);
      current.pending.clear();
      return true;
    });
  }
}

Record Coordinator::publish(const Request& request) {
  return ledger_.update(request.region, [&](Record& record, Transaction& change) {
    check_owner(record, request);
    // An earlier request may have timed out and yet succeeded.
    if (record.name == request.name && record.lease == request.lease && !record.name.empty()) {
      return true;
    }
    claim_scratch(record, request);
    check_name_is_free(request, &change);
    record.name = request.name;
    record.size = std::min(record.size, request.size);
    trim_extents(record);
    change.puts.push_back({key::name(record.tenant, record.name), key::id(record.id)});
    change.erases.push_back(key::scratch(record.id));
    return true;
  });
}

void Coordinator::remove(const Request& request) {
  ledger_.update(find(request), [&](Record& record, Transaction&) {
    check_owner(record, request);
    return false;
  });
}

void Coordinator::sweep() {
  std::map<std::uint64_t, bool> is_present;
  for (const Entry& entry : catalog_.list(key::kScratch)) {
    const std::uint64_t owner = key::last_id(entry.value);
    const auto [known, is_new] = is_present.try_emplace(owner);
    if (is_new) known->second = catalog_.get(key::session(owner)).has_value();
    if (known->second) continue;
    try {
      ledger_.update(key::last_id(entry.key), [&](Record& record, Transaction& change) {
        if (!record.name.empty() || catalog_.get(key::session(owner))) return true;
        change.conditions.push_back({key::session(owner), 0});
        log::info("freeing a scratch region of {}: its owner is gone", format_size(record.size));
        return false;
      });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found) throw;
    }
  }
}

}  // namespace farspan::control
