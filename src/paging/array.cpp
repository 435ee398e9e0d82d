#include "paging/array.hpp"

#include <bit>
#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "paging/uses.hpp"

namespace farspan::paging {
namespace {

using kernel::Word;

constexpr std::uint64_t kSmallestLine = 256, kLargestLine = 1_MiB;
constexpr std::uint64_t kDefaultDocks = 4096, kDefaultDockBytes = 64_MiB;
/// Two faults and the ring's tickets, each in a cache line of its own.
constexpr std::uint64_t kLoneWordBytes = 128, kLoneBytes = 3 * kLoneWordBytes;
/// What each frame costs beside its line, at most: its state, a hand and a dock's holder.
constexpr std::uint64_t kFrameWords = 3;

void check(const ArrayOptions& options) {
  const std::uint64_t line = options.line_bytes;
  if (!std::has_single_bit(line) || line < kSmallestLine || line > kLargestLine) {
    fail(ErrorCode::invalid_argument, "line_bytes is {}, and not a power of two from {} to {}",
         line, kSmallestLine, kLargestLine);
  }
  if (options.depth > kernel::Request::kMostDocks) {
    fail(ErrorCode::invalid_argument, "depth is {}, and can be {} at most", options.depth,
         kernel::Request::kMostDocks);
  }
  if (options.patience <= Duration::zero()) {
    fail(ErrorCode::invalid_argument, "patience must be more than 0");
  }
  check_queue(options.device, options.queue);
}

/// Hands out the parts of one allocation in turn.
struct Carver {
  std::byte* next;

  template <class T>
  T* take(std::uint64_t bytes) {
    return reinterpret_cast<T*>(std::exchange(next, next + bytes));
  }
};

}  // namespace

Array::Array(std::shared_ptr<client::Region> region, const ArrayOptions& options)
    : region_(std::move(region)), options_(options), backend_(device::backend(options.device)) {
  check(options_);
  region_->check_access(options_.mode == Mode::write);
  shape();
  static_cast<void>(backend_.record(options_.queue));  // Refuses a bad one.
  backend_.check_can_sweep();
  allocate();
  region_->move_in(*this, false);
}

void Array::shape() {
  const std::uint64_t line = options_.line_bytes;
  lines_.size = region_->size();
  lines_.patience = std::chrono::nanoseconds(options_.patience).count();
  lines_.line_shift = std::countr_zero(line);
  const std::uint64_t count = divide_up(lines_.size, line);
  if (count > UINT32_MAX) {
    fail(ErrorCode::invalid_argument,
         "it has {} lines of {} bytes, and {} are the most; raise line_bytes", count, line,
         UINT32_MAX);
  }
  const std::uint64_t each = line + kFrameWords * sizeof(Word);
  if (options_.budget < kLoneBytes + each) {
    fail(ErrorCode::invalid_argument, "a budget of {} bytes holds no line; one needs {}",
         options_.budget, kLoneBytes + each);
  }
  constexpr std::uint64_t kWays = kernel::Lines::kMostWays;
  const std::uint64_t frames =
      std::min({(options_.budget - kLoneBytes) / each,
                round_up(std::max<std::uint64_t>(count, 1), kWays), std::uint64_t{INT32_MAX}});
  lines_.ways = std::min(frames, kWays);
  // Smaller sets, where whole ones would leave much of a small budget unused.
  for (std::uint32_t ways = lines_.ways; ways > kWays / 2; --ways) {
    if (8 * (frames - frames % ways) > 9 * (frames - frames % lines_.ways)) lines_.ways = ways;
  }
  lines_.sets = frames / lines_.ways;
  const std::uint64_t depth =
      options_.depth != 0 ? options_.depth : std::min(kDefaultDocks, kDefaultDockBytes / line);
  lines_.ring.docks = std::bit_floor(std::min(depth, std::uint64_t{lines_.sets} * lines_.ways));
}

void Array::allocate() {
  const std::uint64_t frames = std::uint64_t{lines_.sets} * lines_.ways;
  const std::uint64_t docks = lines_.ring.docks;
  const std::uint64_t frame_bytes = frames * options_.line_bytes;
  near_bytes_ = frame_bytes + kLoneBytes + (frames + lines_.sets + docks) * sizeof(Word);
  near_ = backend_.allocate(near_bytes_);
  Carver near{near_->data()};
  lines_.frames = near.take<std::byte>(frame_bytes);
  backend_.clear({near.next, near_bytes_ - frame_bytes});
  lines_.fault = accesses_.fault = near.take<kernel::NearWord>(kLoneWordBytes);
  sweeps_.fault = near.take<kernel::NearWord>(kLoneWordBytes);
  lines_.ring.tickets = near.take<kernel::NearWord>(kLoneWordBytes);
  lines_.states = near.take<kernel::NearWord>(frames * sizeof(Word));
  lines_.hands = near.take<kernel::NearWord>(lines_.sets * sizeof(Word));
  lines_.ring.holders = near.take<kernel::NearWord>(docks * sizeof(Word));

  const std::uint64_t dock_bytes = docks * options_.line_bytes;
  const std::uint64_t ring_bytes = round_up(docks * sizeof(Word), kLoneWordBytes);
  const std::uint64_t word_bytes = 2 * ring_bytes + 2 * sizeof(Word);
  shared_ = backend_.allocate_staging(dock_bytes + word_bytes);
  std::memset(shared_->data() + dock_bytes, 0, word_bytes);
  const auto place = [&](kernel::Lines& lines, std::byte* start) {
    Carver shared{start};
    lines.docks = shared.take<std::byte>(dock_bytes);
    lines.ring.slots = shared.take<kernel::SharedWord>(ring_bytes);
    lines.ring.answers = shared.take<kernel::SharedWord>(ring_bytes);
    return shared.take<kernel::SharedWord>(2 * sizeof(Word));
  };
  place(lines_, backend_.address_of_staging(shared_->data()));
  kernel::Lines on_host = lines_;
  accesses_.report = place(on_host, shared_->data());
  sweeps_.report = accesses_.report + 1;

  if (region_->atlas().has_rails()) {
    enrolment_.emplace(region_->shared_pool(), Buffer(shared_->data(), dock_bytes), Device());
  }
  proxy_.emplace(*region_, on_host);
}

Array::~Array() {
  try {
    close();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

void Array::check_is_open() const {
  if (is_closed_) {
    fail(ErrorCode::invalid_argument, "the array over {} is closed", region_->describe());
  }
}

const kernel::Lines& Array::lines(bool writes) const {
  check_is_open();
  if (writes && options_.mode != Mode::write) {
    fail(ErrorCode::invalid_argument,
         "the array over {} is for reading; take a view of const elements, or set its mode",
         region_->describe());
  }
  return lines_;
}

void Array::launch(Task task, const Channel& channel) {
  // Refuses a queue that is being captured, where a launch would succeed.
  static_cast<void>(backend_.record(options_.queue));
  auto* const report = reinterpret_cast<kernel::SharedWord*>(
      lines_.docks + (reinterpret_cast<std::byte*>(channel.report) - shared_->data()));
  const unsigned threads = task == Task::save_dirty   ? lines_.ring.docks
                           : task == Task::drop_clean ? lines_.sets
                                                      : 1;
  backend_.sweep({lines_, task, channel.fault, report}, threads, options_.queue);
}

void Array::collect(Task report, Channel& channel, Deadline deadline) {
  // One that was given up on takes a fault away all the same, so it is read first.
  for (bool is_fresh = false; !is_fresh;) {
    if ((is_fresh = !channel.reporting)) {
      launch(report, channel);
      channel.reporting = backend_.record(options_.queue);
    }
    if (channel.reporting && deadline.time()) {
      await(*channel.reporting, *deadline.time());
    } else if (channel.reporting) {
      await_progress(*channel.reporting, *region_->pool().settings().queue_timeout, [&] {
        const ArrayStats seen = proxy_->stats();
        return seen.lines_fetched + seen.lines_written;
      });
    }
    channel.reporting.reset();
    if (const Word fault = channel.report->load(); fault != 0) raise(fault);
  }
}

void Array::raise(Word fault) const {
  // With its sign, so that an index of -1 looks like one.
  const std::int64_t detail = static_cast<std::int64_t>(fault << 4U) >> 4;
  const std::uint64_t offset = static_cast<std::uint64_t>(detail) << lines_.line_shift;
  const std::string patience = format_duration(options_.patience);
  switch (static_cast<kernel::Fault>(fault >> 60U)) {
    case kernel::Fault::out_of_range: {
      const std::int64_t index = detail >> 8;
      const std::uint64_t element_bytes = (detail & 0xFF) + 1;
      fail(ErrorCode::out_of_range, "index {}{} is outside its {} elements of {} bytes", index,
           std::abs(index) == kernel::kFarthestIndex ? " or beyond" : "",
           lines_.size / element_bytes, element_bytes);
    }
    case kernel::Fault::transfer:
      if (const auto failure = proxy_->failure()) throw Error(*failure);
      break;
    case kernel::Fault::no_answer:
      fail(ErrorCode::timed_out, "the line at offset {} was not served within the patience of {}",
           offset, patience);
    case kernel::Fault::crowded:
      fail(
          ErrorCode::no_space,
          "the line at offset {} got no frame in {}, since other threads kept all {} of its set in "
          "use; raise the budget or the patience",
          offset, patience, lines_.ways);
    default: break;
  }
  fail(ErrorCode::protocol, "a kernel has overwritten its bookkeeping");
}

void Array::wait(Deadline deadline) {
  const std::lock_guard lock(accesses_.mutex);
  check_is_open();
  with_context([&] { return "cannot use the array over " + region_->describe(); },
               [&] {
                 collect(Task::report, accesses_, deadline);
                 if (options_.mode == Mode::write) region_->check_access(true);
               });
}

void Array::sweep(Task task, Task report, Deadline deadline) {
  const std::lock_guard lock(sweeps_.mutex);
  launch(task, sweeps_);
  collect(report, sweeps_, deadline);
}

void Array::start_write_backs(Deadline deadline) {
  if (options_.mode != Mode::write) return;
  try {
    with_context([&] { return "cannot flush the array over " + region_->describe(); },
                 [&] { sweep(Task::save_dirty, Task::report_either, deadline); });
  } catch (const std::exception&) {
    region_->writes().note_failure(current_error());
  }
}

void Array::drop_clean() {
  with_context([&] { return "cannot refresh the array over " + region_->describe(); },
               [&] { sweep(Task::drop_clean, Task::report, {}); });
}

void Array::close() {
  const std::lock_guard lock(accesses_.mutex);
  if (is_closed_.exchange(true)) return;
  std::optional<Error> failure;
  const auto attempt = [&](auto step) {
    try {
      with_context([&] { return "closing the array over " + region_->describe(); }, step);
      return true;
    } catch (const std::exception&) {
      if (!failure) failure = current_error();
      return false;
    }
  };
  if (options_.mode == Mode::write &&
      !attempt([&] { sweep(Task::save_dirty, Task::report, {}); })) {
    // Nobody knows which lines are lost.
    client::WriteOrder& order = region_->writes();
    const client::Item all{0, nullptr, lines_.size};
    order.note_failure(*failure);
    order.note_outcome({&all, all.size == 0 ? 0U : 1U}, order.latest(), true);
  }
  attempt([&] { collect(Task::report, accesses_, {}); });
  region_->move_out(*this);
  free_memory();
  if (failure) throw Error(*failure);
}

void Array::free_memory() noexcept {
  const bool is_unused = await_queue(backend_, options_.queue, *region_->pool().settings().timeout);
  proxy_->stop();
  enrolment_.reset();
  for (std::unique_ptr<device::Memory>* memory : {&near_, &shared_}) {
    is_unused ? memory->reset() : static_cast<void>(memory->release());
  }
}

ArrayStats Array::stats() const {
  ArrayStats stats = proxy_->stats();
  stats.frames = std::uint64_t{lines_.sets} * lines_.ways;
  stats.frame_bytes = is_closed_ ? 0 : near_bytes_;
  return stats;
}

}  // namespace farspan::paging
