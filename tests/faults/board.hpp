#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/pages.hpp"
#include "farspan/error.hpp"
#include "faults/journal.hpp"
#include "faults/scenario.hpp"
#include "faults/spell.hpp"

namespace farspan::faults {

enum class Call { read, write, refresh, open, close, status, drain, other };
inline constexpr std::array<std::string_view, 8> kCallNames{"read",  "write",  "refresh", "open",
                                                            "close", "status", "drain",   "other"};

enum class Verdict { wrong_bytes, lost_write, hang, leak, crash, error };
inline constexpr std::array<std::string_view, 6> kVerdictNames{
    "wrong bytes", "lost write", "hang", "leaked slab", "crash", "forbidden error"};

/// What the harness tells the writers of one region.
struct Orders {
  /// Writers up to this number close the region and exit.
  std::atomic<unsigned> retired;
  /// This writer waits.
  std::atomic<unsigned> held;
  /// Writers do not pause, so that a fault meets a write.
  std::atomic<bool> hurries;
  /// They cancel some writes, and give others tiny deadlines.
  std::atomic<bool> is_reckless;
  /// Unless 0, writes begin in this quarter of the region, so that the rest keeps its evidence.
  std::atomic<unsigned> quarter;
  /// Stays set until one write has covered the whole region.
  std::atomic<bool> wants_rewrite;

  // Their answers.
  std::atomic<unsigned> acknowledged, failed_on_purpose, tried_when_replaced;
};

/// All that the harness and its workers share. Like a Journal, it starts as zeros and has no lock.
class Board {
 public:
  /// Shows a call to the watchdog while it lasts.
  class Watch {
   public:
    Watch(Board& board, Call call);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    [[nodiscard]] Clock::time_point started() const { return started_; }
    /// Keeps it out of the statistics, as its process may have been frozen.
    void discount() { counts_ = false; }

   private:
    Board& board_;
    Call call_;
    Clock::time_point started_ = Clock::now();
    std::size_t slot_ = 0;
    bool counts_ = true;
  };

  struct Pending {
    pid_t pid = 0;
    Call call = Call::other;
    Clock::time_point started;
  };

  /// The call that has been under way for longest, of one kind or of any.
  [[nodiscard]] std::optional<Pending> oldest_call(std::optional<Call> kind = {}) const;
  /// Drops the calls of a process that has ended.
  void forget(pid_t pid);

  /// Counts an error, and fails the run unless `is_allowed`.
  void count_error(Call call, const Error& error, bool is_allowed, std::string_view context);

  /// Fails the run.
  void convict(Verdict verdict, std::string_view evidence);
  [[nodiscard]] bool has_failed() const;
  /// Calls, errors, verdicts and their evidence, to standard output.
  void print() const;

  // Set before workers start.
  std::uint32_t seed;
  Timing timing;

  /// etcd has lost its leader.
  Spell election;
  /// A node that may hold the region without redundancy is silent.
  Spell steady_silence;
  /// By region: it has lost its writer and a node at once, so torn stripes may be unreadable.
  std::array<Spell, kRegions.size()> exposures;

  std::atomic<bool> readers_retire;
  std::atomic<std::uint64_t> bytes_checked;
  std::array<Orders, kRegions.size()> orders;

 private:
  struct Slot {
    std::atomic<pid_t> pid;  // 0 if free.
    std::atomic<Call> call;
    std::atomic<Clock::rep> started;  // 0 until it is filled.
  };
  struct Tally {
    std::atomic<std::uint64_t> calls;
    std::atomic<Clock::rep> longest;
    std::array<std::atomic<std::uint64_t>, 32> errors;  // By code.
  };

  struct Evidence {
    std::atomic<std::size_t> size;  // 0 until it is filled.
    std::array<char, 2000> text;
  };

  std::array<Slot, 128> slots_;
  std::array<Tally, kCallNames.size()> tallies_;
  std::array<std::atomic<unsigned>, kVerdictNames.size()> verdicts_;
  /// Only the first, since one cause can fail thousands of calls.
  std::array<Evidence, 12> evidence_;
  std::atomic<unsigned> convictions_;

 public:
  std::array<Journal, kRegions.size()> journals;
};

/// Whether the error is what silence causes, in a call made at `since` that the spell may have met.
bool is_due_to(const Spell& spell, const Error& error, Clock::time_point since);

/// The memory that a Board lies in.
class SharedBoard {
 public:
  /// A new one, or the one whose `path` is given.
  explicit SharedBoard(const std::string& path = {});

  [[nodiscard]] std::string path() const;
  Board& operator*() const { return *reinterpret_cast<Board*>(memory_.data()); }

 private:
  Descriptor file_;
  Pages memory_;
};

}  // namespace farspan::faults
