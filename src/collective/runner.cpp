#include "collective/runner.hpp"

#include <bit>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "codec/block.hpp"

namespace farspan::collective {
namespace {

/// A result that would sweep the cache clean gains nothing from passing through it.
constexpr std::uint64_t kLeastUncachedBytes = 16_MiB;

[[gnu::noinline]] void combine_past_cache(const codec::Reducer& reducer, std::byte* to,
                                          const std::byte* a, const std::byte* b,
                                          std::size_t bytes) {
  alignas(64) std::array<std::byte, 16_KiB> piece;
  for (std::size_t at = 0; at < bytes; at += piece.size()) {
    const std::size_t size = std::min(piece.size(), bytes - at);
    reducer.combine(piece.data(), a + at, b + at, size);
    codec::copy_past_cache(to + at, piece.data(), size);
  }
}

}  // namespace

using transport::Envelope;
using transport::Line;

void Runner::load(const Program& program) {
  program_ = &program;
  whole_slice_bytes_ = slice_bytes(program.schedule, message_bytes_);
  open_.assign(program.peers.size(), nullptr);
  if (turns_.size() < program.queues.size()) turns_.resize(program.queues.size());
  progress_.resize(program.schedule.steps.size());
}

inline void Runner::take(const Order& order, bool is_dry) {
  order_ = &order;
  digest_ = digest_of(order.call);
  if (reduces(order.call.collective))
    reducer_ = codec::reducer(order.call.type, order.call.reduction);
  slice_bytes_ = is_dry ? 0 : whole_slice_bytes_;
  if (program_->slot_count == 0) return;
  slot_bytes_ = std::min<std::size_t>(slice_bytes_, round_up(order.input_parts[0].size, 64));
  const std::size_t wanted = std::size_t{program_->slot_count} * program_->window * slot_bytes_;
  if (wanted > scratch_.size()) scratch_ = Pages::anonymous(std::bit_ceil(wanted));
}

inline std::uint64_t Runner::bytes_of(const Step& step) const {
  const Cut& parts =
      step.to.kind == Place::Kind::output ? order_->output_parts : order_->input_parts;
  return step.is_word() ? 0 : parts[step.part].size;
}

[[gnu::flatten]] std::size_t Runner::dash(const Order& order) {
  // Some microseconds. A rank that is late once is often late again, or needs this very core.
  const unsigned most_looks = has_dashed_ ? 8000 : 500;
  const std::vector<Step>& steps = program_->schedule.steps;
  unsigned looks = 0;
  std::uint32_t index = 0;
  try {
    take(order, false);
    for (; index < steps.size(); ++index) {
      const Step& step = steps[index];
      const Program::Slots& slots = program_->slots[index];
      const Turn turn{0, 0, index};
      const auto bytes = static_cast<std::uint32_t>(bytes_of(step));
      if (!step.from.is_peer() && !step.to.is_peer()) {
        compute(turn, address(turn, step.from, slots.from), bytes);
        continue;
      }
      Line*& line = open_[slots.line];
      if (line == nullptr && (line = lines_.line_to(program_->peers[slots.line])) == nullptr) break;
      if (step.to.is_peer()) {
        if (!line->send({digest_, bytes, bytes}, address(turn, step.from, slots.from))) break;
        continue;
      }
      const Envelope* envelope = line->peek();
      while (envelope == nullptr && ++looks < most_looks) envelope = line->peek();
      if (envelope == nullptr || envelope->digest != digest_ || envelope->total != bytes) break;
      compute(turn, line->receive(nullptr), bytes);
      line->pop();
    }
    for (Line* line : open_) {
      if (line != nullptr) line->flush();
    }
  } catch (const Error&) {  // The run that follows meets it again.
  }
  has_dashed_ = index == steps.size();
  return index;
}

void Runner::start(const Order& order, bool is_dry, std::size_t steps_taken) {
  take(order, is_dry);
  const std::vector<Step>& steps = program_->schedule.steps;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const std::uint64_t bytes = bytes_of(steps[index]);
    const auto later = bytes == 0 || is_dry ? 0 : (bytes - 1) >> std::countr_zero(slice_bytes_);
    progress_[index] = {bytes, static_cast<std::uint32_t>(later + 1),
                        index < steps_taken ? 1U : 0U};
  }
  for (std::size_t queue = 0; queue < program_->queues.size(); ++queue) {
    turns_[queue].clear();
    for (const unsigned step : program_->queues[queue].steps) {
      if (step >= steps_taken) turns_[queue].push_back({steps[step].round, 0, step});
    }
  }
  steps_left_ = steps.size() - steps_taken;
  next_queue_ = 0;
  is_flushed_ = false;
}

bool Runner::advance() {
  if (trouble_) return false;
  const std::vector<Program::Queue>& queues = program_->queues;
  bool is_busy = false;
  unsigned line = 0;
  moved_ = 0;
  try {
    // One slice for each queue in turn, so that what was just written is still cached when read.
    for (std::size_t idle = 0; idle < queues.size() && steps_left_ != 0 && !trouble_;) {
      const std::size_t queue = next_queue_;
      next_queue_ = queue + 1 == queues.size() ? 0 : queue + 1;
      line = queues[queue].line;
      const bool has_served = serve(queue);
      idle = has_served ? 0 : idle + 1;
      is_busy |= has_served;
      if (moved_ >= transport::kTurnBytes) break;
    }
    is_flushed_ = true;
    for (line = 0; line < open_.size(); ++line)
      is_flushed_ &= open_[line] == nullptr || open_[line]->flush();
  } catch (const std::exception&) {
    const Error error = current_error();
    trouble_ = {error.code(), program_->peers[line], error.what()};
    is_flushed_ = false;
  }
  return is_busy;
}

bool Runner::serve(std::size_t index) {
  using Kind = Program::Queue::Kind;
  std::vector<Turn>& turns = turns_[index];
  if (turns.empty()) return false;
  const Program::Queue& queue = program_->queues[index];
  const Turn turn = turns.front();
  if (queue.kind == Kind::local) {
    if (!is_ready(turn)) return false;
    compute(
        turn,
        address(turn, program_->schedule.steps[turn.step].from, program_->slots[turn.step].from),
        bytes_of(turn));
  } else {
    Line*& line = open_[queue.line];
    if (line == nullptr && (line = lines_.line_to(program_->peers[queue.line])) == nullptr)
      return false;
    if (!(queue.kind == Kind::sends ? send(*line, turn) : receive(*line, turn))) return false;
    // Its answer may wait for this.
    if (queue.kind == Kind::sends && turns.size() == 1 && bytes_of(turn) < slice_bytes_)
      line->flush();
  }
  moved_ += bytes_of(turn) + sizeof(Envelope);
  std::pop_heap(turns.begin(), turns.end(), std::greater());
  Progress& progress = progress_[turn.step];
  if (++progress.done == progress.slices) {
    turns.pop_back();
    --steps_left_;
  } else {
    turns.back() = {turn.time + program_->schedule.stride, progress.done, turn.step};
    std::push_heap(turns.begin(), turns.end(), std::greater());
  }
  return true;
}

bool Runner::is_ready(const Turn& turn) const {
  const auto& needs = program_->needs[turn.step];
  return std::all_of(needs.begin(), needs.end(), [&](Program::Need need) {
    const Progress& other = progress_[need.step];
    return other.done + need.lag > turn.slice || other.done == other.slices;
  });
}

bool Runner::send(Line& line, const Turn& turn) {
  if (!is_ready(turn)) return false;
  const Place from = program_->schedule.steps[turn.step].from;
  return line.send({digest_, progress_[turn.step].bytes, bytes_of(turn)},
                   address(turn, from, program_->slots[turn.step].from));
}

bool Runner::receive(Line& line, const Turn& turn) {
  const Envelope* const envelope = line.peek();
  if (envelope == nullptr) return false;
  if (envelope->digest != digest_ || envelope->total != progress_[turn.step].bytes ||
      envelope->bytes != bytes_of(turn)) {
    // The line would know if it is damage and no mismatch.
    if (line.receive(nullptr) != nullptr) note_mismatch(turn, *envelope);
    return false;
  }
  const Step& step = program_->schedule.steps[turn.step];
  const bool may_go = is_ready(turn);
  const bool lands = may_go && step.with.kind == Place::Kind::none;
  const std::byte* const payload =
      line.receive(lands ? address(turn, step.to, program_->slots[turn.step].to) : nullptr);
  if (payload == nullptr || !may_go) return false;
  compute(turn, payload, envelope->bytes);
  line.pop();
  return true;
}

void Runner::compute(const Turn& turn, const std::byte* from, std::size_t bytes) {
  if (bytes == 0) return;
  const Step& step = program_->schedule.steps[turn.step];
  const Program::Slots& slots = program_->slots[turn.step];
  std::byte* const to = address(turn, step.to, slots.to);
  const bool bypasses = slots.is_final && order_->bytes >= kLeastUncachedBytes;
  if (step.with.kind == Place::Kind::none && !step.divides) {
    if (to == from) return;
    bypasses ? codec::copy_past_cache(to, from, bytes) : void(std::memcpy(to, from, bytes));
    return;
  }
  const codec::StandardArithmetic arithmetic;
  if (step.divides) return reducer_.divide(to, from, size_, bytes);
  const std::byte* const with = address(turn, step.with, slots.with);
  bypasses&& to != with ? combine_past_cache(reducer_, to, from, with, bytes)
                        : reducer_.combine(to, from, with, bytes);
}

void Runner::note_mismatch(const Turn& turn, const Envelope& envelope) {
  const Signature& call = order_->call;
  const std::size_t element = std::max<std::size_t>(size_of(call.type), 1);
  trouble_ = {ErrorCode::mismatch, program_->schedule.steps[turn.step].from.peer,
              envelope.digest != digest_
                  ? "has made another call"
                  : fmt::format("sends it {} elements where it expects {}",
                                envelope.total / element, progress_[turn.step].bytes / element)};
}

std::uint32_t Runner::bytes_of(const Turn& turn) const {
  return std::min(slice_bytes_, progress_[turn.step].bytes - turn.slice * slice_bytes_);
}

std::byte* Runner::address(const Turn& turn, Place place, unsigned slot) const {
  if (place.kind == Place::Kind::word) return nullptr;
  if (place.is_scratch())
    return scratch_.data() +
           (slot * program_->window + turn.slice % program_->window) * slot_bytes_;
  const unsigned part = program_->schedule.steps[turn.step].part;
  const std::byte* const start =
      place.kind == Place::Kind::input ? order_->input_at(part) : order_->output_at(part);
  return const_cast<std::byte*>(start) + turn.slice * slice_bytes_;  // No step writes to an input.
}

void Runner::arm() {
  for (Line* line : open_) {
    if (line != nullptr && !trouble_) line->arm();
  }
}

std::vector<unsigned> Runner::awaited() const {
  std::vector<unsigned> ranks;
  for (std::size_t index = 0; const Program::Queue& queue : program_->queues) {
    const std::vector<Turn>& turns = turns_[index++];
    if (queue.kind != Program::Queue::Kind::local && !turns.empty() && is_ready(turns.front()))
      ranks.push_back(program_->peers[queue.line]);
  }
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

}  // namespace farspan::collective
