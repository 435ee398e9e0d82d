#include "advice/call_runs.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace farspan::advice {
namespace {

/// A process may have lived this long after its last beat.
constexpr std::int64_t kUnseenMs = 2 * kCallBeatMs;

/// Oldest first. Of two copies of one file, the later is kept.
CallLogs without_copies(const std::vector<CallLog>& logs) {
  std::map<std::tuple<std::int64_t, std::uint64_t, std::uint32_t>, const CallLog*> kept;
  for (const CallLog& log : logs) {
    const CallHeader& header = log.header;
    const CallLog*& copy = kept[{header.began_unix_ms, header.process, header.nonce}];
    if (copy == nullptr || std::tie(copy->header.clock_ms, copy->header.records) <
                               std::tie(header.clock_ms, header.records))
      copy = &log;
  }
  CallLogs sorted;
  for (const auto& [key, log] : kept) sorted.push_back(log);
  return sorted;
}

/// Ids are random, but repeat from run to run under NCCL_COMM_ID, and among splits before 2.24.
std::vector<Communicator> split_by_time(const CallLogs& of_one_id) {
  std::set<unsigned> ranks;
  for (const CallLog* log : of_one_id) ranks.insert(log->header.rank);
  const bool is_reused = ranks.size() < of_one_id.size();
  std::vector<Communicator> split(1);
  std::int64_t seen = of_one_id.front()->seen_unix_ms();
  bool is_ambiguous = false;
  for (const CallLog* log : of_one_id) {
    const CallHeader& header = log->header;
    const auto twin = split.back().logs.find(header.rank);
    if (twin != split.back().logs.end()) {
      const CallLog& other = *twin->second;
      is_ambiguous |= other.header.process == header.process &&
                      (other.header.is_closed == 0 || other.seen_unix_ms() > header.began_unix_ms);
      split.emplace_back();
    } else if (is_reused && header.began_unix_ms > seen + kUnseenMs) {
      split.emplace_back();
    }
    split.back().logs[header.rank] = log;
    seen = std::max(seen, log->seen_unix_ms());
  }
  for (Communicator& communicator : split) communicator.is_ambiguous = is_ambiguous;
  return split;
}

}  // namespace

CallRuns::CallRuns(const std::vector<CallLog>& logs) {
  const CallLogs sorted = without_copies(logs);
  std::map<std::uint64_t, CallLogs> by_id;
  for (const CallLog* log : sorted) {
    by_id[log->header.communicator].push_back(log);
    processes[log->header.process].push_back(log);
  }
  for (const auto& [id, of_one_id] : by_id) {
    for (Communicator& each : split_by_time(of_one_id)) communicators.push_back(std::move(each));
  }
  // By its first rank to begin, so that one machine's fast clock does not age the others.
  std::int64_t newest = 0;
  for (const Communicator& communicator : communicators) {
    std::int64_t began = communicator.header().began_unix_ms;
    for (const auto& [rank, log] : communicator.logs)
      began = std::min(began, log->header.began_unix_ms);
    newest = std::max(newest, began);
  }
  for (Communicator& each : communicators) {
    each.is_earlier = std::all_of(each.logs.begin(), each.logs.end(), [&](const auto& entry) {
      return seen_unix_ms(*entry.second) + kUnseenMs < newest;
    });
  }
}

std::int64_t CallRuns::seen_unix_ms(const CallLog& log) const {
  std::int64_t latest = 0;
  for (const CallLog* each : beside(log)) latest = std::max(latest, each->seen_unix_ms());
  return latest;
}

std::int64_t CallRuns::active_unix_ms(const CallLog& log) const {
  std::int64_t latest = 0;
  for (const CallLog* each : beside(log)) latest = std::max(latest, each->active_unix_ms());
  return latest;
}

}  // namespace farspan::advice
