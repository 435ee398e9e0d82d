// The coordinator's dealings with writers: taking a lease, dropping slabs, and giving it back.

#include "control/coordinator.hpp"
#include "control/fence.hpp"
#include "control/keys.hpp"

namespace farspan::control {
namespace {

using protocol::Column;
using protocol::SlabRecord;
using Record = Coordinator::Record;

/// How long a node may take to confirm a slab, if the region can do without it.
constexpr Duration kConfirmWait = 1s;

template <class Predicate>
std::vector<SlabRecord> slabs_where(const Record& record, Predicate predicate) {
  std::vector<SlabRecord> slabs;
  for (const Column& column : record.columns()) {
    for (const SlabRecord& slab : column.slabs) {
      if (slab.state != SlabRecord::State::planned && predicate(column, slab))
        slabs.push_back(slab);
    }
  }
  return slabs;
}

/// Drops those of `unwanted` that their columns can do without, and returns whether that was all.
bool drop(Record& record, const std::set<std::uint64_t>& unwanted, const Fenced& confirmed) {
  bool has_dropped_all = true;
  for (const Column& column : record.columns()) {
    for (const SlabRecord& slab : column.slabs) {
      if (!unwanted.contains(slab.id)) continue;
      if (slab.is_current() && confirmed.count(column) < record.redundancy.data()) {
        has_dropped_all = false;
        continue;
      }
      record.drop(slab.id);
      record.shun(slab.node.id);
    }
  }
  return has_dropped_all;
}

}  // namespace

void Coordinator::grant_lease(const Request& request, Record& record, Transaction& change) {
  const std::string key = key::lease(request.lease);
  if (catalog_.get(key)) fail(ErrorCode::cancelled, "the client has given up on this request");
  change.conditions.push_back({key, 0});
  change.puts.push_back({key, key::id(request.session) + key::id(record.id)});
  record.writer = request.session;
  record.lease = request.lease;
  record.writer_is_idle = false;
}

Record Coordinator::open(const Request& request) {
  const std::uint64_t region = find(request);
  if (request.lease == 0) return view_for(ledger_.get(region), request);
  const Record record = ledger_.update(region, [&](Record& current, Transaction& change) {
    check_owner(current, request);
    if (current.name.empty()) fail_missing();
    if (current.writer != 0) {
      if (catalog_.get(key::writer(current.writer))) {
        fail(ErrorCode::busy, "{} is writing it; close that handle first",
             current.writer == request.session ? "this client" : "another client");
      }
      change.conditions.push_back({key::writer(current.writer), 0});
      if (!current.writer_is_idle) current.unsettle();
    }
    grant_lease(request, current, change);
    current.reopened = true;
    current.raise_epoch();
    return true;
  });
  try {
    return shut_out_old_writers(record);
  } catch (const Error&) {
    release({.lease = request.lease, .tenant = request.tenant});
    throw;
  }
}

/// Afterwards each slab of the record admits only the new writer.
Record Coordinator::shut_out_old_writers(const Record& record) {
  const auto all = slabs_where(record, [](auto&, auto&) { return true; });
  const auto has_enough = [&](const Fenced& fenced) {
    const std::vector<Column> columns = record.columns();
    return std::all_of(columns.begin(), columns.end(), [&](const Column& column) {
      return fenced.count(column) >= record.redundancy.data();
    });
  };
  Fenced fenced;
  // Torn stripes may need every piece, so then a slow node is waited for.
  if (record.is_protected() && record.unsettled == 0)
    fenced = fence(ledger_.fleet(), record, all, kConfirmWait);
  if (!has_enough(fenced)) fenced = fence(ledger_.fleet(), record, all, Fleet::kAllowance);
  std::set<std::uint64_t> silent;
  for (const SlabRecord& slab : all) {
    if (!fenced.slabs.contains(slab.id)) silent.insert(slab.id);
  }
  if (silent.empty()) return record;
  const auto amended = ledger_.amend(record.id, [&](Record& current) {
    if (current.lease != record.lease) fail(ErrorCode::fenced, "another writer has taken over");
    if (drop(current, silent, fenced)) return;
    if (fenced.error) throw Error(*fenced.error);
    fail(ErrorCode::lost, "a node no longer has its slab");
  });
  if (!amended) fail_missing();
  return *amended;
}

Record Coordinator::revise(const Request& request) {
  Record record = view_for(ledger_.get(request.region), request);
  const bool has_news = request.torn || !request.doubted.empty() || record.writer_is_idle;
  if (request.lease == 0 || record.lease != request.lease || !has_news) return record;

  // The slabs that are to remain must be known to be there, or this could drop the last ones.
  const std::set<std::uint64_t> doubted(request.doubted.begin(), request.doubted.end());
  const auto witnesses = slabs_where(record, [&](const Column& column, const SlabRecord& slab) {
    return slab.is_current() && !doubted.contains(slab.id) &&
           std::any_of(column.slabs.begin(), column.slabs.end(), [&](const SlabRecord& other) {
             return other.is_current() && doubted.contains(other.id);
           });
  });
  const Fenced confirmed = fence(ledger_.fleet(), record, witnesses, kConfirmWait);
  const auto amended = ledger_.amend(record.id, [&](Record& current) {
    if (current.lease != request.lease) return;
    current.writer_is_idle = false;
    drop(current, doubted, confirmed);
    if (request.torn) current.unsettle();
  });
  if (!amended) fail_missing();
  return *amended;
}

void Coordinator::release(const Request& request) {
  const std::string key = key::lease(request.lease);
  // The request to be undone may still be on its way, or with a node that is frozen.
  if (request.undo) {
    Transaction bar{.conditions = {{key, 0}}};
    bar.puts.push_back({key, key::id(0) + key::id(0), 24h / 1ms});
    if (catalog_.commit(bar)) return;
  }
  const auto entry = catalog_.get(key);
  if (!entry) return;
  try {
    ledger_.update(key::parse_lease(entry->value).second, [&](Record& record, Transaction&) {
      if (record.lease != request.lease || record.tenant != request.tenant) return true;
      record.writer = record.lease = 0;
      record.writer_is_idle = false;
      const bool undoes_creation = request.undo && !record.reopened;
      if (record.name.empty() || undoes_creation) return false;
      if (request.torn) record.unsettle();
      return true;
    });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
  }
}

}  // namespace farspan::control
