#include "advice/call_matching.hpp"

#include <fmt/core.h>

#include <tuple>

#include "topology/words.hpp"

namespace farspan::advice {
namespace {

using Weight = Discord::Weight;

constexpr std::size_t kMaxCamps = 8;

/// One rank's calls of those that are numbered together.
struct CallSeries {
  const CallLog* log = nullptr;
  /// With consecutive numbers. The earliest may be gone.
  std::vector<const CallRecord*> calls{};
  /// Nothing if that is lost with them.
  std::optional<std::uint64_t> made{};

  void add(const CallRecord& call) {
    if (!calls.empty() && calls.back()->number + 1 != call.number) calls.clear();
    calls.push_back(&call);
    made = call.number;
  }
  [[nodiscard]] const CallRecord* find(std::uint64_t number) const {
    if (calls.empty() || number < calls.front()->number || number > *made) return nullptr;
    return calls[number - calls.front()->number];
  }
  [[nodiscard]] const CallRecord* first_running() const {
    const auto found =
        std::find_if(calls.begin(), calls.end(), [](auto* call) { return call->is_running(); });
    return found == calls.end() ? nullptr : *found;
  }
  /// A small message can be sent before it is expected, and a captured call does not run.
  [[nodiscard]] bool waits_beyond(std::uint64_t number) const {
    return std::any_of(calls.begin(), calls.end(), [&](const CallRecord* call) {
      return call->number > number && !call->has_finished() && call->origin != CallOrigin::captured;
    });
  }
};

bool has_root(CallFunction function) {
  using enum CallFunction;
  return function == broadcast || function == reduce || function == scatter || function == gather;
}

std::uint64_t bytes_of(const CallRecord& call) { return call.count * kCallTypes[call.type].bytes; }

/// Equal for calls that fit together. Where bytes are only moved, their type does not matter.
auto signature_of(const CallRecord& call) {
  using enum CallFunction;
  const bool reduces =
      call.function == reduce || call.function == reduce_scatter || call.function == all_reduce;
  return std::tuple(call.function, bytes_of(call), reduces ? call.type : 0,
                    has_root(call.function) ? call.other : 0);
}

std::string name_number(const CallRecord& call) {
  if (!call.is_to_peer()) {
    return fmt::format("{}collective {}", call.origin == CallOrigin::replayed ? "replayed " : "",
                       call.number);
  }
  const bool sends = call.function == CallFunction::send;
  return fmt::format("{} {} {} rank {}", sends ? "Send" : "Recv", call.number,
                     sends ? "to" : "from", call.other);
}

std::string name_arguments(const CallRecord& call) {
  std::string data = fmt::format("of {} {}", call.count, kCallTypes[call.type].name);
  if (call.is_to_peer()) return data;
  return fmt::format("{} {}{}", kCallFunctions[static_cast<std::size_t>(call.function)], data,
                     has_root(call.function) ? fmt::format(" with root {}", call.other) : "");
}

std::string name_logs(const CallLogs& logs) {
  std::vector<unsigned> ranks;
  for (const CallLog* log : logs) ranks.push_back(log->header.rank);
  return name_ranks(ranks);
}

bool is_any_closed(const CallLogs& logs) {
  return std::any_of(logs.begin(), logs.end(), [](auto* log) { return log->header.is_closed; });
}

std::optional<Discord> compare_at(const std::vector<CallSeries>& ranks, std::uint64_t number) {
  struct Camp {
    const CallRecord* call;
    CallLogs logs{};
  };
  std::map<decltype(signature_of({})), Camp> by_signature;
  bool may_be_older = false;
  for (const CallSeries& series : ranks) {
    const CallRecord* call = series.find(number);
    if (call == nullptr) continue;
    by_signature.try_emplace(signature_of(*call), Camp{call})
        .first->second.logs.push_back(series.log);
    may_be_older = may_be_older || (number > 1 && series.find(number - 1) == nullptr);
  }
  if (by_signature.size() < 2) return std::nullopt;
  std::vector<Camp> camps;
  camps.reserve(by_signature.size());
  for (auto& [signature, camp] : by_signature) camps.push_back(std::move(camp));
  std::stable_sort(camps.begin(), camps.end(),
                   [](const Camp& a, const Camp& b) { return a.logs.size() > b.logs.size(); });
  const bool has_majority = camps[0].logs.size() > camps[1].logs.size();
  CallLogs odd;
  std::vector<std::string> sayings;
  for (const Camp& camp : camps) {
    if (!has_majority || &camp != camps.data())
      odd.insert(odd.end(), camp.logs.begin(), camp.logs.end());
    if (sayings.size() < kMaxCamps)
      sayings.push_back(name_logs(camp.logs) + " called " + name_arguments(*camp.call));
  }
  return Discord{
      {"call-mismatch", Severity::error,
       fmt::format("At {}, {} diverged from {}.", name_number(*camps[0].call), name_logs(odd),
                   has_majority ? "the others" : "each other"),
       topology::join(sayings, "; ") +
           (may_be_older ? "; earlier calls are overwritten, and may differ too" : ""),
       "Every rank must make the same collectives in the same order, with the same count, type "
       "and root. Look for a branch, a shape or a caught exception that depends on the rank or "
       "its data."},
      Weight::certain,
      {},
      odd};
}

std::optional<Discord> find_mismatch(const std::vector<CallSeries>& ranks) {
  std::map<std::uint64_t, const CallRecord*> first_seen;
  std::uint64_t lowest = 0;
  for (const CallSeries& series : ranks) {
    for (const CallRecord* call : series.calls) {
      const CallRecord* other = first_seen.try_emplace(call->number, call).first->second;
      if (signature_of(*other) != signature_of(*call) && (lowest == 0 || call->number < lowest))
        lowest = call->number;
    }
  }
  return lowest == 0 ? std::nullopt : compare_at(ranks, lowest);
}

/// For a call whose kernel runs on some ranks, and whose counterparts have all been made.
Discord stuck_in(const CallRecord& call, CallLogs running, CallLogs unstarted) {
  const std::string evidence =
      fmt::format("{}, runs on {}", describe_call(call), name_logs(running));
  if (unstarted.empty()) {
    return {{"stuck-call", Severity::error,
             fmt::format("The calls agree, but {} does not finish on {}.", name_number(call),
                         name_logs(running)),
             evidence,
             "Look for a process that died, a failed GPU or link, or another reduction operator on "
             "one rank, which NCCL does not show. Add the log of NCCL_DEBUG=INFO."},
            Weight::waiting,
            std::move(running)};
  }
  return {{"stuck-call", Severity::error,
           fmt::format("The GPU of {} has not started its side of {}, in which {} wait{}.",
                       name_logs(unstarted), name_number(call), name_logs(running),
                       running.size() == 1 ? "s" : ""),
           evidence,
           "Earlier work holds up that GPU's stream. Use communicators in the same order on every "
           "rank, and put sends and receives that depend on each other in one group."},
          Weight::waiting,
          std::move(running),
          std::move(unstarted)};
}

std::optional<Discord> find_stuck(const std::vector<CallSeries>& ranks, std::uint64_t made_by_all) {
  const CallRecord* first = nullptr;
  for (const CallSeries& series : ranks) {
    const CallRecord* call = series.first_running();
    if (call != nullptr && (first == nullptr || call->number < first->number)) first = call;
  }
  if (first == nullptr || first->number > made_by_all) return std::nullopt;
  CallLogs running;
  CallLogs unstarted;
  for (const CallSeries& series : ranks) {
    const CallRecord* call = series.find(first->number);
    if (call != nullptr && !call->has_finished())
      (call->is_running() ? running : unstarted).push_back(series.log);
  }
  return stuck_in(*first, std::move(running), std::move(unstarted));
}

std::optional<Discord> find_laggards(const std::vector<CallSeries>& ranks, std::uint64_t fewest,
                                     std::string_view noun) {
  CallLogs behind;
  CallLogs ahead;
  const CallRecord* next = nullptr;
  bool waits = false;
  for (const CallSeries& series : ranks) {
    (series.made == fewest ? behind : ahead).push_back(series.log);
    if (next == nullptr) next = series.find(fewest + 1);
    waits = waits || series.waits_beyond(fewest);
  }
  if (ahead.empty()) return std::nullopt;
  const std::string name = fmt::format("{} {}", noun, fewest + 1);
  return Discord{
      {"missing-call", Severity::error,
       fmt::format("No call from {} has come for {}.", name_logs(behind), name),
       fmt::format("{} made {}; {} made only {}", name_logs(ahead),
                   next == nullptr ? name : describe_call(*next), name_logs(behind), fewest),
       "Find what that process does instead, with `py-spy dump` or `gdb -p`, or in its log if it "
       "died. Look for a loop that ends sooner there, as with fewer batches, or a skipped call."},
      is_any_closed(behind) ? Weight::certain
      : waits               ? Weight::waiting
                            : Weight::harmless,
      ahead,
      behind};
}

std::optional<Discord> match_collectives(const Communicator& communicator, bool replayed) {
  std::vector<CallSeries> ranks;
  std::uint64_t fewest = UINT64_MAX;
  for (const auto& [rank, log] : communicator.logs) {
    CallSeries series{log, {}, replayed ? log->header.replays : log->header.collectives};
    for (const CallRecord& call : log->calls) {
      if (!call.is_to_peer() && (call.origin == CallOrigin::replayed) == replayed) series.add(call);
    }
    fewest = std::min(fewest, *series.made);
    ranks.push_back(std::move(series));
  }
  if (auto mismatch = find_mismatch(ranks)) return mismatch;
  // A program runs ahead of its GPU, so the call that is waited in may be an earlier one.
  auto stuck = find_stuck(ranks, fewest);
  auto laggards = find_laggards(ranks, fewest, replayed ? "replayed collective" : "collective");
  if (!stuck || !laggards) return stuck ? stuck : laggards;
  return laggards->weight == Weight::certain && stuck->suspects.empty() ? laggards : stuck;
}

/// `mine` are one rank's sends to a peer, and `theirs` that peer's receives, or the reverse.
std::optional<Discord> match_pair(const CallSeries& mine, const CallSeries& theirs) {
  const unsigned rank = mine.log->header.rank;
  const unsigned peer = theirs.log->header.rank;
  const bool sends = mine.calls.front()->function == CallFunction::send;
  for (const CallRecord* call : mine.calls) {
    const CallRecord* other = theirs.find(call->number);
    if (other == nullptr || bytes_of(*other) == bytes_of(*call)) continue;
    if (!sends) return std::nullopt;  // It is reported from the sender's side.
    return Discord{{"unmatched-send-recv", Severity::error,
                    fmt::format("Message {} from rank {} to rank {} is received with another size "
                                "than it is sent with.",
                                call->number, rank, peer),
                    fmt::format("rank {} made {}; rank {} made {}", rank, describe_call(*call),
                                peer, describe_call(*other)),
                    "Give both the same count and type. Messages between two ranks match by their "
                    "order alone."},
                   Weight::certain,
                   {},
                   {mine.log, theirs.log}};
  }
  const CallRecord* running = mine.first_running();
  if (running != nullptr && running->number <= theirs.made.value_or(UINT64_MAX)) {
    const CallRecord* other = theirs.find(running->number);
    const bool is_unstarted = other != nullptr && other->started == 0;
    return stuck_in(*running, {mine.log}, is_unstarted ? CallLogs{theirs.log} : CallLogs{});
  }
  if (!theirs.made || *theirs.made >= *mine.made) return std::nullopt;
  const CallRecord* next = mine.find(*theirs.made + 1);
  if (next == nullptr) next = mine.calls.front();
  const char* wanted = sends ? "Recv" : "Send";
  return Discord{{"unmatched-send-recv", Severity::error,
                  fmt::format("No {} on rank {} matches rank {}'s {}.", wanted, peer, rank,
                              name_number(*next)),
                  fmt::format("rank {} made {}; rank {} launched {} for it", rank,
                              describe_call(*next), peer, topology::count_of(*theirs.made, wanted)),
                  "Check the peers' numbers on both sides, and that both loops run equally often."},
                 is_any_closed({theirs.log})       ? Weight::certain
                 : mine.waits_beyond(*theirs.made) ? Weight::waiting
                                                   : Weight::harmless,
                 {mine.log},
                 {theirs.log}};
}

void match_peers(const Communicator& communicator, std::vector<Discord>& found) {
  // By rank, peer and whether they are sends.
  std::map<std::tuple<unsigned, unsigned, bool>, CallSeries> all;
  for (const auto& [rank, log] : communicator.logs) {
    for (const CallRecord& call : log->calls) {
      if (!call.is_to_peer() || call.other == rank) continue;
      all.try_emplace({rank, call.other, call.function == CallFunction::send}, CallSeries{log})
          .first->second.add(call);
    }
  }
  for (const auto& [key, mine] : all) {
    const auto [rank, peer, sends] = key;
    const auto log = communicator.logs.find(peer);
    if (log == communicator.logs.end()) {
      if (const CallRecord* call = mine.first_running())
        found.push_back(stuck_in(*call, {mine.log}, {}));
      continue;
    }
    CallSeries none{log->second};
    if (log->second->has_every_call()) none.made = 0;
    const auto theirs = all.find({peer, rank, !sends});
    if (auto discord = match_pair(mine, theirs == all.end() ? none : theirs->second))
      found.push_back(std::move(*discord));
  }
}

std::optional<Discord> find_unlaunched(const CallLog& log) {
  const CallHeader& header = log.header;
  if (header.ranks == 1 || (header.unlaunched_sends == 0 && header.unlaunched_receives == 0))
    return std::nullopt;
  return Discord{
      {"unmatched-send-recv", Severity::error,
       fmt::format("A first send or receive on rank {} waits for its peer to connect.",
                   header.rank),
       fmt::format("rank {} called {} and {} that NCCL has not launched", header.rank,
                   topology::count_of(header.unlaunched_sends, "Send"),
                   topology::count_of(header.unlaunched_receives, "Recv")),
       "NCCL connects two ranks once both have made their call, and names the peer only then. "
       "Check the peer's number, and that it makes the matching call first or in the same group."},
      Weight::waiting,
      {&log}};
}

}  // namespace

std::vector<Discord> match_calls(const Communicator& communicator) {
  std::vector<Discord> found;
  for (const bool replayed : {false, true}) {
    if (auto discord = match_collectives(communicator, replayed))
      found.push_back(std::move(*discord));
  }
  match_peers(communicator, found);
  for (const auto& [rank, log] : communicator.logs) {
    if (auto discord = find_unlaunched(*log)) found.push_back(std::move(*discord));
  }
  return found;
}

std::string name_ranks(const std::vector<unsigned>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + topology::format_ranges(ranks);
}

std::string describe_call(const CallRecord& call) {
  return name_number(call) + ", " + name_arguments(call);
}

}  // namespace farspan::advice
