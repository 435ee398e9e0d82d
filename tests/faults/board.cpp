#include "faults/board.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "faults/history.hpp"

namespace farspan::faults {
namespace {

Clock::rep ticks(Clock::time_point time) { return time.time_since_epoch().count(); }

}  // namespace

Board::Watch::Watch(Board& board, Call call) : board_(board), call_(call) {
  const pid_t self = getpid();
  for (pid_t free = 0; !board.slots_.at(slot_).pid.compare_exchange_strong(free, self); free = 0) {
    ++slot_;
  }
  board.slots_[slot_].call = call;
  board.slots_[slot_].started = ticks(started_);
}

Board::Watch::~Watch() {
  Tally& tally = board_.tallies_[static_cast<std::size_t>(call_)];
  ++tally.calls;
  const Clock::rep took = counts_ ? (Clock::now() - started_).count() : 0;
  for (Clock::rep known = tally.longest;
       known < took && !tally.longest.compare_exchange_weak(known, took);) {
  }
  board_.slots_[slot_].started = 0;
  board_.slots_[slot_].pid = 0;
}

std::optional<Board::Pending> Board::oldest_call(std::optional<Call> kind) const {
  std::optional<Pending> oldest;
  for (const Slot& slot : slots_) {
    const Clock::time_point started{Duration(slot.started)};
    if (ticks(started) == 0 || (kind && slot.call != *kind)) continue;
    if (!oldest || started < oldest->started) oldest = {slot.pid, slot.call, started};
  }
  return oldest;
}

void Board::forget(pid_t pid) {
  for (Slot& slot : slots_) {
    if (slot.pid != pid) continue;
    slot.started = 0;
    slot.pid = 0;
  }
}

void Board::count_error(Call call, const Error& error, bool is_allowed, std::string_view context) {
  const auto kind = static_cast<std::size_t>(call);
  ++tallies_[kind].errors.at(static_cast<std::size_t>(error.code()));
  if (is_allowed) return;
  convict(Verdict::error, fmt::format("{}: {} failed with {}: {}", context, kCallNames[kind],
                                      to_string(error.code()), error.what()));
}

void Board::convict(Verdict verdict, std::string_view evidence) {
  const auto kind = static_cast<std::size_t>(verdict);
  ++verdicts_[kind];
  const unsigned place = convictions_++;
  if (place >= evidence_.size()) return;
  const std::string text = with_time(fmt::format("FAILED, {}: {}", kVerdictNames[kind], evidence));
  Evidence& kept = evidence_[place];
  kept.size = text.copy(kept.text.data(), kept.text.size());
}

bool Board::has_failed() const { return convictions_ != 0; }

void Board::print() const {
  fmt::print("\n{:<22}{:>9}{:>11}  errors\n", "call", "count", "longest");
  for (std::size_t kind = 0; kind < tallies_.size(); ++kind) {
    const Tally& tally = tallies_[kind];
    fmt::print("{:<22}{:>9}{:>9.2f} s", kCallNames[kind], tally.calls.load(),
               to_seconds(Duration(tally.longest)));
    for (std::size_t code = 0; code < tally.errors.size(); ++code) {
      if (tally.errors[code] == 0) continue;
      fmt::print("  {} {}", tally.errors[code].load(), to_string(static_cast<ErrorCode>(code)));
    }
    fmt::print("\n");
  }
  fmt::print("{} checked\n\n", format_size(bytes_checked));
  for (std::size_t kind = 0; kind < verdicts_.size(); ++kind) {
    fmt::print("{:<22}{:>9}\n", kVerdictNames[kind], verdicts_[kind].load());
  }
  for (const Evidence& kept : evidence_) {
    if (kept.size != 0) fmt::print("\n{}\n", std::string_view(kept.text.data(), kept.size));
  }
}

bool is_due_to(const Spell& spell, const Error& error, Clock::time_point since) {
  return (error.code() == ErrorCode::unavailable || error.code() == ErrorCode::timed_out) &&
         spell.lasted_past(since);
}

SharedBoard::SharedBoard(const std::string& path)
    : file_("open the board", [&] {
        return path.empty() ? memfd_create("board", MFD_CLOEXEC)
                            : open(path.c_str(), O_RDWR | O_CLOEXEC);
      }) {
  if (ftruncate(file_.get(), sizeof(Board)) != 0) fail_errno("size the board");
  memory_ = Pages::shared(file_.get(), sizeof(Board), true);
}

std::string SharedBoard::path() const {
  return fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
}

}  // namespace farspan::faults
