#include "client/store/quest.hpp"

#include <climits>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/store/shift.hpp"

namespace farspan::client {
namespace {

using protocol::ValueFacts;
using protocol::ValueRequest;
using Query = ValueRequest::Query;
using Then = std::function<void(Verdict&)>;

Task asking(const Task& about, Query query, std::uint64_t stamp) {
  return {.request = {.store = about.request.store,
                      .digest = about.request.digest,
                      .stamp = stamp,
                      .seed = about.request.seed,
                      .pin_ms = about.request.pin_ms,
                      .query = query}};
}

void have_no_nodes(const Then& then) {
  Verdict verdict{.error =
                      Error(ErrorCode::unavailable, "none of its nodes is up and takes values")};
  then(verdict);
}

// One entry, over its copies.

/// Goes from node to node. It fails only if none that the entry belongs on could say that it lacks
/// it.
void try_in_turn(Shift& shift, const Task& task, const Keepers& keepers, std::size_t turn,
                 const std::optional<Error>& failure, bool is_denied, Then then) {
  Keeper& keeper = *keepers.nodes.at(turn);
  const bool is_last = turn + 1 == keepers.count;
  shift.visit(
      task, keeper, {!is_last || is_denied},
      [=, &shift, &keeper, then = std::move(then)](Verdict& verdict) mutable {
        if (!verdict.error && verdict.facts.is_there()) return then(verdict);
        const bool is_damaged = verdict.error && verdict.error->code() == ErrorCode::corrupt;
        if (is_damaged)
          shift.visit(asking(task, Query::discard, verdict.facts.stamp), keeper, {true},
                      [](Verdict& /*verdict*/) {});
        std::optional<Error> first = failure && !is_damaged ? failure : verdict.error;
        is_denied |= !verdict.error && turn >= keepers.leaving;
        if (!is_last)
          return try_in_turn(shift, task, keepers, turn + 1, first, is_denied, std::move(then));
        if (is_denied && first && first->code() != ErrorCode::corrupt) first.reset();
        Verdict miss{.error = std::move(first)};
        then(miss);
      });
}

void first_hit(Shift& shift, const Task& task, Then then) {
  const Keepers keepers = shift.batch().roll().holders(task.request.digest.route);
  keepers.count == 0 ? have_no_nodes(then)
                     : try_in_turn(shift, task, keepers, 0, {}, false, std::move(then));
}

/// It fails only if it has taken effect nowhere, and some node has failed.
void everywhere(Shift& shift, const Task& task, Then then) {
  const bool is_put = task.kind == Task::Kind::put;
  const Roll& roll = shift.batch().roll();
  const Keepers keepers =
      is_put ? roll.owners(task.request.digest.route) : roll.holders(task.request.digest.route);
  if (keepers.count == 0) return have_no_nodes(then);
  struct Tally {
    std::size_t left;
    Then then;
    Verdict all{};
    bool has_answered = false;
  };
  const auto tally = std::make_shared<Tally>(Tally{keepers.count, std::move(then)});
  for (std::size_t i = 0; i < keepers.count; ++i) {
    shift.visit(task, *keepers.nodes.at(i), {keepers.count > 1, &tally->has_answered},
                [tally, is_put, stamp = task.request.stamp](Verdict& verdict) {
                  Verdict& all = tally->all;
                  // Another put's entry outweighs this one's.
                  if (verdict.facts.is_there() &&
                      (!all.facts.is_there() || (is_put && all.facts.stamp == stamp)))
                    all.facts = verdict.facts;
                  all.copies += verdict.facts.is_there() ? 1 : 0;
                  tally->has_answered |= !verdict.error;
                  if (!all.error) all.error = verdict.error;
                  if (--tally->left != 0) return;
                  if (all.copies != 0) all.error.reset();
                  tally->then(all);
                });
  }
}

void carry_out(Shift& shift, const Task& task, Then then) {
  const bool wants_one = task.kind == Task::Kind::get ||
                         (task.kind == Task::Kind::ask && task.request.query == Query::look);
  wants_one ? first_hit(shift, task, std::move(then)) : everywhere(shift, task, std::move(then));
}

// A value that is split.

/// Carries `task` out on the segments of the put that `head` tells of. It is a hit if all are.
void for_segments(Shift& shift, const Task& task, ValueFacts head, Then then) {
  if (head.size > codec::kSealedFraming.stored(kMaxValueBytes)) {
    Verdict refusal;
    refusal.error = make_error(
        ErrorCode::protocol, "a node says that its value has {} bytes, which none can", head.size);
    return then(refusal);
  }
  struct Tally {
    std::size_t left = 0;
    Then then;
    Verdict all{};
    std::list<std::vector<Item>> spans{};
  };
  const auto tally = std::make_shared<Tally>(Tally{divide_up(head.size, protocol::kSegmentBytes),
                                                   std::move(then),
                                                   {.facts = head, .copies = UINT_MAX}});
  const auto note = [tally](Verdict& verdict) {
    Verdict& all = tally->all;
    if (!verdict.facts.is_there() || verdict.is_misfit) all.facts = {};
    if (!all.error) all.error = verdict.error;
    all.copies = std::min(all.copies, verdict.copies);
    if (--tally->left == 0) tally->then(all);
  };
  const codec::Framing framing = shift.batch().directory().framing();
  for (std::uint64_t first = 0; first < head.size; first += protocol::kSegmentBytes) {
    const std::uint64_t end = std::min(first + protocol::kSegmentBytes, head.size);
    std::vector<Item>& spans = tally->spans.emplace_back();
    for (const Item& span : task.spans) {
      const std::uint64_t start = framing.plain(first);
      const std::uint64_t from = std::max(start, span.offset);
      const std::uint64_t to = std::min(framing.plain(end), span.end());
      if (from < to) spans.push_back({from - start, span.data + (from - span.offset), to - from});
    }
    const codec::EntryName name =
        codec::name_segment({task.request.digest, task.request.seed}, head.stamp, head.size,
                            first / protocol::kSegmentBytes);
    // Those that a get does not need must be there too.
    Task own{spans.empty() ? Task::Kind::ask : task.kind, task.request, spans};
    own.request.digest = name.digest;
    own.request.seed = name.seed;
    own.request.stamp = head.stamp;
    own.request.size = end - first;
    carry_out(shift, own, note);
  }
}

void remove_split(Shift& shift, const Task& task, ValueFacts head, const Verdict& result,
                  Then then) {
  const Task removal = asking(task, Query::remove, head.stamp);
  everywhere(shift, removal,
             [&shift, removal, head, result, then = std::move(then)](Verdict& /*verdict*/) mutable {
               for_segments(shift, removal, head,
                            [result, then = std::move(then)](Verdict& /*verdict*/) mutable {
                              Verdict own = result;
                              then(own);
                            });
             });
}

/// What is left of a value that has lost a segment is removed, so that its key can be put again.
void follow_head(Shift& shift, const Task& task, ValueFacts head, Then then) {
  for_segments(
      shift, task, head, [&shift, task, head, then = std::move(then)](Verdict& verdict) mutable {
        const bool is_broken =
            verdict.error ? verdict.error->code() == ErrorCode::corrupt : !verdict.facts.is_there();
        is_broken ? remove_split(shift, task, head, verdict, std::move(then)) : then(verdict);
      });
}

// One key.

void ask(Shift& shift, const Task& task, Then then) {
  carry_out(shift, task, [&shift, task, then = std::move(then)](Verdict& verdict) mutable {
    if (verdict.error || !verdict.facts.is_head()) return then(verdict);
    if (task.request.query != Query::remove)
      return follow_head(shift, task, verdict.facts, std::move(then));
    remove_split(shift, task, verdict.facts, verdict, std::move(then));
  });
}

void get(Shift& shift, const Task& task, Then then) {
  std::uint64_t end = 0;
  for (const Item& span : task.spans) end = std::max(end, span.end());
  Task first = task;
  const codec::Framing framing = shift.batch().directory().framing();
  if (end > framing.plain(protocol::kMaxEntryBytes)) {
    first = asking(task, Query::look, 0);
    first.request.flags = ValueRequest::kCounts;
  }
  first_hit(
      shift, first, [&shift, task, end, framing, then = std::move(then)](Verdict& verdict) mutable {
        const std::uint64_t size = framing.plain(verdict.facts.size);
        if (verdict.error || !verdict.facts.is_there()) return then(verdict);
        if (task.request.size != 0 && task.request.size != verdict.facts.size) {
          verdict.error =
              make_error(ErrorCode::invalid_argument, "its value has {} bytes, and the buffer {}",
                         size, framing.plain(task.request.size));
        } else if (end > size) {
          verdict.error = make_error(ErrorCode::out_of_range,
                                     "its value has {} bytes, and a range ends at {}", size, end);
        } else if (verdict.facts.is_head()) {
          return follow_head(shift, task, verdict.facts, std::move(then));
        } else if (verdict.is_misfit) {
          verdict.error = Error(ErrorCode::protocol, "a node refused a part that its value has");
        }
        then(verdict);
      });
}

/// The head comes last, so the value is seen only once all its segments are there.
void put_split(Shift& shift, const Task& task, const Then& then) {
  const ValueFacts own{task.request.stamp, task.request.size};
  const auto settle = [&shift, task, own, then](Verdict& verdict) {
    if (!verdict.error && verdict.facts.stamp == own.stamp) return then(verdict);
    if (!verdict.error && !verdict.facts.is_there())
      verdict.error = make_error(ErrorCode::no_space, "the store has no room for all {} of it",
                                 format_size(own.size));
    remove_split(shift, task, own, verdict, then);
  };
  const auto put_head = [&shift, task, settle](Verdict& verdict) {
    if (verdict.error || !verdict.facts.is_there()) return settle(verdict);
    everywhere(shift, {Task::Kind::put, task.request}, settle);
  };
  const auto look_back = [&shift, task, own, put_head](Verdict& verdict) {
    verdict.error ? put_head(verdict)
                  : for_segments(shift, asking(task, Query::look, 0), own, put_head);
  };
  ask(shift, asking(task, Query::look, 0), [&shift, task, own, look_back, then](Verdict& verdict) {
    verdict.facts.is_there() && !verdict.error ? then(verdict)
                                               : for_segments(shift, task, own, look_back);
  });
}

}  // namespace

void start_quest(Shift& shift, std::size_t item) {
  Batch& batch = shift.batch();
  if (batch.is_refused(item)) return;
  const Task task = batch.task(item);
  Then then = [&batch, item](Verdict& verdict) { batch.settle(item, verdict); };
  if (task.kind == Task::Kind::ask) return ask(shift, task, std::move(then));
  if (task.kind == Task::Kind::get) return get(shift, task, std::move(then));
  task.request.size > protocol::kMaxEntryBytes ? put_split(shift, task, then)
                                               : everywhere(shift, task, std::move(then));
}

}  // namespace farspan::client
