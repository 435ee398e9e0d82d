#include "collective/program.hpp"

#include <bit>
#include <map>
#include <optional>

namespace farspan::collective {
namespace {

/// What has happened so far to one part in one place.
struct History {
  std::optional<unsigned> first_writer;
  std::optional<unsigned> writer;
  /// Since then.
  std::vector<unsigned> readers;
  unsigned slot = 0;
};

class Histories {
 public:
  explicit Histories(Program& program) : program_(program) {}

  /// Each of these returns the place's scratch slot.
  unsigned read(unsigned step, Place place) {
    History* const history = find(step, place);
    if (history == nullptr) return 0;
    if (history->writer) need(step, *history->writer);
    history->readers.push_back(step);
    return history->slot;
  }

  unsigned write(unsigned step, Place place) {
    History* const history = find(step, place);
    if (history == nullptr) return 0;
    follow(step, *history, 0);
    history->readers.clear();
    history->writer = step;
    if (!history->first_writer) history->first_writer = step;
    return history->slot;
  }

  /// A slot is written for a new slice once an old one has left it. The window is so wide that this
  /// is always in the past by the schedule's time.
  void close_window() {
    const Schedule& schedule = program_.schedule;
    for (const History* history : scratch_) {
      const unsigned last = history->readers.empty() ? *history->writer : history->readers.back();
      const unsigned span =
          schedule.steps[last].round - schedule.steps[*history->first_writer].round;
      program_.window = std::max(program_.window, span / schedule.stride + 2);
    }
    for (const History* history : scratch_)
      follow(*history->first_writer, *history, program_.window);
    program_.slot_count = scratch_.size();
  }

  void mark_final_writes() {
    for (const auto& [key, history] : all_) {
      if (key.second == Place::Kind::input && history.writer && history.readers.empty())
        program_.slots[*history.writer].is_final = true;
    }
  }

 private:
  History* find(unsigned step, Place place) {
    if (place.is_peer() || place.kind == Place::Kind::none) return nullptr;
    const auto kind = place.kind == Place::Kind::output ? Place::Kind::input : place.kind;
    const auto [entry, is_new] = all_.try_emplace({program_.schedule.steps[step].part, kind});
    if (is_new && place.is_scratch()) {
      entry->second.slot = scratch_.size();
      scratch_.push_back(&entry->second);
    }
    return &entry->second;
  }

  void need(unsigned step, unsigned other, unsigned lag = 0) {
    if (other != step) program_.needs[step].push_back({other, lag});
  }

  void follow(unsigned step, const History& history, unsigned lag) {
    if (history.writer) need(step, *history.writer, lag);
    for (const unsigned reader : history.readers) need(step, reader, lag);
  }

  Program& program_;
  std::map<std::pair<unsigned, Place::Kind>, History> all_;
  std::vector<const History*> scratch_;
};

}  // namespace

Program::Program(Schedule made) : schedule(std::move(made)), needs(schedule.steps.size()) {
  Histories histories(*this);
  std::map<unsigned, unsigned> lines;
  std::map<std::pair<Queue::Kind, unsigned>, std::vector<unsigned>> lists;
  std::vector<Need> arrivals;
  for (unsigned index = 0; index < schedule.steps.size(); ++index) {
    const Step& step = schedule.steps[index];
    if (step.awaits_all) needs[index] = arrivals;
    if (step.from.is_peer()) arrivals.push_back({index, 0});
    const unsigned from = histories.read(index, step.from);
    const unsigned with = histories.read(index, step.with);
    slots.push_back({from, histories.write(index, step.to), with});

    std::pair key{Queue::Kind::local, 0U};
    if (step.from.is_peer() || step.to.is_peer()) {
      const unsigned peer = step.to.is_peer() ? step.to.peer : step.from.peer;
      const auto [line, is_new] = lines.try_emplace(peer, peers.size());
      if (is_new) peers.push_back(peer);
      key = {step.to.is_peer() ? Queue::Kind::sends : Queue::Kind::receives, line->second};
    }
    slots.back().line = key.second;
    lists[key].push_back(index);
  }
  histories.close_window();
  histories.mark_final_writes();
  for (auto& [key, steps] : lists) queues.push_back({key.first, key.second, std::move(steps)});
}

std::size_t slice_bytes(const Schedule& schedule, std::size_t message_bytes) {
  const std::size_t most = schedule.is_pipeline ? 256_KiB : 8_MiB / std::bit_ceil(schedule.parts);
  return std::min(message_bytes, std::max<std::size_t>(most, 16_KiB));
}

}  // namespace farspan::collective
