// Tells a hang from a job that is under way, by how long nothing has moved, and puts causes before
// their consequences.

#include <cstring>
#include <set>

#include "advice/call_matching.hpp"
#include "advice/checks.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::advice {
namespace {

using topology::count_of;

constexpr std::size_t kMaxCallProblems = 10;
constexpr std::size_t kMaxCallRemarks = 3;
constexpr std::size_t kMaxSuspectsShown = 3;

struct CallVerdict {
  Finding finding;
  /// Lower comes first.
  int order = 0;
};

template <std::size_t Size>
std::string text_in(const std::array<char, Size>& field) {
  return printable({field.data(), strnlen(field.data(), Size)});
}

std::string name_communicator(const CallHeader& header) {
  const std::string name = text_in(header.name);
  return fmt::format("communicator {:#x}{}", header.communicator,
                     name.empty() ? "" : " (" + name + ')');
}

std::string format_ms(std::int64_t ms) {
  return fmt::format("{:.{}f} s", static_cast<double>(ms) / 1000, ms < 10'000 ? 1 : 0);
}

std::int64_t last_seen(const CallLogs& logs) {
  std::int64_t seen = 0;
  for (const CallLog* log : logs) seen = std::max(seen, log->seen_unix_ms());
  return seen;
}

/// Before interface 4 NCCL does not tell the size, so only gaps and peers show a rank.
std::vector<unsigned> ranks_without_log(const Communicator& communicator) {
  unsigned size = 0;
  for (const auto& [rank, log] : communicator.logs) {
    size = std::max({size, rank + 1, log->header.ranks});
    for (const CallRecord& call : log->calls)
      size = std::max(size, call.is_to_peer() ? call.other + 1 : 0);
  }
  std::vector<unsigned> missing;
  for (unsigned rank = 0; rank < size; ++rank) {
    if (!communicator.logs.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

class CallJudge {
 public:
  CallJudge(const CallRuns& runs, const Communicator& communicator)
      : runs_(runs), communicator_(communicator), missing_(ranks_without_log(communicator)) {}

  void judge(std::vector<CallVerdict>& verdicts) const {
    const std::string name = name_communicator(communicator_.header());
    if (communicator_.is_ambiguous) {
      verdicts.push_back({{"need-more", Severity::info,
                           "Several communicators of one process have the same id, so their calls "
                           "cannot be compared.",
                           name, "Use NCCL 2.24 or later, and leave NCCL_COMM_ID unset."}});
      return;
    }
    bool blames_missing = false;
    for (Discord& discord : match_calls(communicator_)) {
      const std::int64_t still = still_ms(discord);
      const bool is_certain = discord.weight == Discord::Weight::certain;
      const bool is_hung =
          discord.weight == Discord::Weight::waiting && still >= communicator_.header().patience_ms;
      Finding& finding = discord.finding;
      finding.evidence = fmt::format("In {}, {}.", name, finding.evidence);
      if (!is_certain) finding.evidence += fmt::format(" Nothing moved for {}.", format_ms(still));
      finding.evidence += describe_suspects(discord);
      if (!is_certain && !is_hung) {
        finding = pending(finding, discord.weight);
      } else if (finding.code == "stuck-call" && discord.suspects.empty() && !missing_.empty()) {
        finding = missing_rank(Severity::error, finding.evidence);
        blames_missing = true;
      } else if (communicator_.header().interface < 3) {
        finding.fix +=
            " If the job uses CUDA graphs, confirm this with NCCL 2.26 or later: older ones show "
            "those calls on some ranks only.";
      }
      verdicts.push_back({std::move(finding), order_of(discord)});
    }
    if (!missing_.empty() && !blames_missing)
      verdicts.push_back({missing_rank(Severity::info, fmt::format("In {}.", name)), -1});
  }

 private:
  /// Until the waiters were last seen. A rank that is busy in another communicator may yet come.
  /// The waiters' own calls count too, so clocks that differ can only shorten it.
  [[nodiscard]] std::int64_t still_ms(const Discord& discord) const {
    std::int64_t active = 0;
    for (const CallLog* log : discord.suspects)
      active = std::max(active, runs_.active_unix_ms(*log));
    for (const auto& [rank, log] : communicator_.logs) {
      active = std::max(
          active, discord.suspects.empty() ? runs_.active_unix_ms(*log) : log->active_unix_ms());
    }
    return std::max<std::int64_t>(last_seen(discord.waiters) - active, 0);
  }

  /// What the process is waiting in, on any communicator, or nothing.
  [[nodiscard]] std::string held_in(const CallLog& suspect) const {
    for (const CallLog* log : runs_.beside(suspect)) {
      // Ranks that share a process do not hold each other up.
      if (log != &suspect && log->header.communicator == suspect.header.communicator) continue;
      const auto call = std::find_if(log->calls.begin(), log->calls.end(),
                                     [](const CallRecord& each) { return each.is_running(); });
      if (call != log->calls.end())
        return fmt::format("{}, of {}", describe_call(*call), name_communicator(log->header));
    }
    return "";
  }

  /// How long before `seen` the process fell silent, or 0 if that is within reason.
  [[nodiscard]] std::int64_t gone_ms(const CallLog& log, std::int64_t seen) const {
    const std::int64_t gone = seen - runs_.seen_unix_ms(log);
    const std::int64_t reason = std::max(log.header.patience_ms / 2, 2 * kCallBeatMs);
    return log.header.is_closed == 0 && gone > reason ? gone : 0;
  }

  /// With no suspects, of the ranks that are gone.
  [[nodiscard]] std::string describe_suspects(const Discord& discord) const {
    const std::int64_t seen = last_seen(discord.waiters);
    CallLogs suspects = discord.suspects;
    for (const auto& [rank, log] : communicator_.logs) {
      if (discord.suspects.empty() && gone_ms(*log, seen) > 0) suspects.push_back(log);
    }
    suspects.resize(std::min(suspects.size(), kMaxSuspectsShown));
    std::string text;
    for (const CallLog* log : suspects) {
      const CallHeader& header = log->header;
      text += fmt::format(" Rank {} is process {} on {}", header.rank, header.pid,
                          text_in(header.host));
      if (discord.waiters.empty()) {
        text += '.';
      } else if (const std::int64_t gone = gone_ms(*log, seen)) {
        text += fmt::format(", which died or was stopped {} before the others were last seen.",
                            format_ms(gone));
      } else if (header.is_closed != 0) {
        text += ", which destroyed or aborted the communicator.";
      } else {
        const std::string call = held_in(*log);
        text += call.empty() ? "." : ", which is in " + call + '.';
      }
    }
    return text;
  }

  /// One rank that is held up soon holds up all that wait for it.
  [[nodiscard]] int order_of(const Discord& discord) const {
    if (discord.weight == Discord::Weight::certain) return discord.waiters.empty() ? 0 : 1;
    if (discord.suspects.empty()) return 3;
    const bool is_consequence = std::all_of(discord.suspects.begin(), discord.suspects.end(),
                                            [&](auto* log) { return !held_in(*log).empty(); });
    return is_consequence ? 4 : 2;
  }

  [[nodiscard]] Finding pending(const Finding& finding, Discord::Weight weight) const {
    const std::string reason =
        weight == Discord::Weight::harmless
            ? "No rank is known to wait for it."
            : fmt::format("A job that is under way looks the same, until nothing has moved for {}.",
                          format_ms(communicator_.header().patience_ms));
    return {
        "call-pending", Severity::info, finding.cause + ' ' + reason, finding.evidence,
        "If the job still runs, ask again later. If it was ended because it hung, start here. " +
            finding.fix};
  }

  [[nodiscard]] Finding missing_rank(Severity severity, const std::string& evidence) const {
    return {"missing-rank", severity,
            fmt::format("There is no file from {}{}.", name_ranks(missing_),
                        severity == Severity::info ? ", so not all calls are compared"
                                                   : ", and the others wait in a call"),
            evidence,
            "Gather the folder from every machine. If the file is nowhere, that rank lacks "
            "NCCL_PROFILER_PLUGIN, could not write (NCCL_DEBUG=WARN says so), or did not get as "
            "far. Before NCCL 2.27 a rank has no file until its first call."};
  }

  const CallRuns& runs_;
  const Communicator& communicator_;
  const std::vector<unsigned> missing_;
};

/// Adds the first few of one severity, and returns how many there are.
std::size_t add_first(Findings& findings, std::vector<CallVerdict> verdicts, Severity severity,
                      std::size_t most) {
  std::erase_if(verdicts, [&](auto& verdict) { return verdict.finding.severity != severity; });
  std::stable_sort(verdicts.begin(), verdicts.end(),
                   [](const CallVerdict& a, const CallVerdict& b) { return a.order < b.order; });
  for (std::size_t i = 0; i < std::min(verdicts.size(), most); ++i)
    findings.push_back(std::move(verdicts[i].finding));
  return verdicts.size();
}

Finding earlier_runs(const CallLogs& logs, const std::vector<CallVerdict>& verdicts) {
  Findings first;
  add_first(first, verdicts, Severity::error, 1);
  return {
      "earlier-run", Severity::info,
      "Some files are of processes that were gone before the latest run began, and are left out.",
      fmt::format("{}, such as {}.{}", count_of(logs.size(), "file"), printable(logs[0]->file),
                  first.empty() ? "" : " They show a problem: " + first[0].cause),
      "To check that run, give only its files. Give each run a folder of its own, with "
      "FARSPAN_NCCL_CALLS."};
}

Finding summary_of(const CallLogs& logs, std::size_t communicators, std::size_t problems) {
  std::set<std::uint64_t> processes;
  std::uint64_t calls = 0;
  std::size_t closed = 0;
  bool shows_kernels = true;
  for (const CallLog* log : logs) {
    processes.insert(log->header.process);
    calls += log->header.records;
    closed += log->header.is_closed;
    shows_kernels = shows_kernels && log->header.interface >= 3;
  }
  std::string evidence =
      fmt::format("{} in {} from {}, of which {} closed.", count_of(calls, "call"),
                  count_of(logs.size(), "file"), count_of(processes.size(), "process"), closed);
  if (problems > kMaxCallProblems)
    evidence += fmt::format(" Of {} problems, the first {} are shown.", problems, kMaxCallProblems);
  return {"call-summary", Severity::info,
          fmt::format("The calls on {} were compared.", count_of(communicators, "communicator")),
          evidence,
          shows_kernels
              ? "If the job hangs and nothing is found, give the files of every rank, and "
                "look outside NCCL with `py-spy dump` or `gdb -p`."
              : "Use NCCL 2.26 or later to see whether calls finish, and 2.27 or later "
                "to see whether the last ranks have files."};
}

}  // namespace

void check_calls(Findings& findings, const std::vector<CallLog>& logs) {
  const CallRuns runs(logs);
  struct {
    std::vector<CallVerdict> verdicts;
    CallLogs logs;
    std::size_t communicators = 0;
  } latest, earlier;
  for (const Communicator& communicator : runs.communicators) {
    auto& run = communicator.is_earlier ? earlier : latest;
    CallJudge(runs, communicator).judge(run.verdicts);
    for (const auto& [rank, log] : communicator.logs) run.logs.push_back(log);
    ++run.communicators;
  }
  const std::size_t problems =
      add_first(findings, latest.verdicts, Severity::error, kMaxCallProblems);
  add_first(findings, latest.verdicts, Severity::info, kMaxCallRemarks);
  if (!earlier.logs.empty()) findings.push_back(earlier_runs(earlier.logs, earlier.verdicts));
  findings.push_back(summary_of(latest.logs, latest.communicators, problems));
}

}  // namespace farspan::advice
