// The far heap of one process under `farspan run`.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "farspan/pool.hpp"
#include "tools/run/heap.hpp"
#include "tools/run/terms.hpp"

namespace farspan::run {
namespace {

/// Only addresses. Fewer are taken where a process may not have so many.
constexpr std::uint64_t kHeapBytes = 8_TiB;
constexpr Duration kReportPeriod = 100ms;

const char* const* variables = nullptr;

std::optional<std::string> variable(std::string_view name) {
  for (const char* const* each = variables; *each != nullptr; ++each) {
    const std::string_view text = *each;
    if (text.starts_with(name) && text[name.size()] == '=')
      return std::string(text.substr(name.size() + 1));
  }
  return std::nullopt;
}

/// Whether the main thread has called pthread_exit, and the program's others have ended too.
bool is_deserted() {
  const auto first_line = [](const std::filesystem::path& path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
  };
  const auto is_gone_or_ours = [&](const std::filesystem::path& task) {
    const std::string line = first_line(task / "stat");
    const std::size_t end = line.rfind(')');
    return end != std::string::npos &&
           (line.substr(end, 3) == ") Z" || line.find("(farspan-") < end);
  };
  if (!is_gone_or_ours("/proc/self")) return false;
  std::error_code error;
  const std::filesystem::directory_iterator tasks("/proc/self/task", error);
  return !error && std::all_of(begin(tasks), end(tasks), is_gone_or_ours);
}

Mapping map_heap() {
  const MapOptions options{.budget = parse_size(variable(kBudgetVariable).value_or("0")),
                           .prefetch = !variable(kNoPrefetchVariable),
                           .needs_system_calls = true};
  const CreateOptions placement{.redundancy = variable(kRedundancyVariable).value_or("none"),
                                .label = variable(kLabelVariable).value_or(""),
                                .ignore_domains = variable(kIgnoreDomainsVariable).has_value()};
  ClientSettings settings;
  for (const auto& setting : client_settings()) {
    const auto text = variable(variable_name(setting.name));
    if (text && !text->empty()) setting.assign(settings, *text);
  }
  settings = resolve(settings);
  Pool pool = connect(settings.pool.value_or(""), settings);
  for (std::uint64_t size = kHeapBytes;; size /= 4) {
    try {
      return pool.map(size, options, placement);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_space || size < 8 * options.budget) throw;
    }
  }
}

/// Null if the run has ended, or this process may not look at it.
Tally* find_tally() {
  const std::string text = variable(kTallyVariable).value_or(":");
  const Descriptor file(
      open(text.substr(text.find(':') + 1).c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  std::uint64_t id = 0;
  if (fcntl(file.get(), F_GET_SEALS) < 0 || pread(file.get(), &id, sizeof id, 0) != sizeof id ||
      !text.starts_with(fmt::format("{}:", id))) {
    return nullptr;
  }
  void* tally = mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  return tally == MAP_FAILED ? nullptr : static_cast<Tally*>(tally);
}

/// All use of the pool is on its thread and on those that this starts, which have descriptors of
/// their own. A program that closed the userfaultfd would otherwise read zeros. It is never
/// destroyed.
class Runtime {
 public:
  Runtime() {
    const auto started = std::make_shared<std::promise<void>>();
    start_thread("farspan-heap", [this, started] {
      try {
        take_descriptors_apart();
        mapping_ = map_heap();
        tally_ = find_tally();
        heap_.emplace(memory(), [this](Range range) { discard(range); });
      } catch (const std::exception&) {
        return started->set_exception(std::current_exception());
      }
      if (tally_ != nullptr) ++tally_->processes;
      started->set_value();
      serve();
    }).detach();
    started->get_future().get();
    // The last thread to end would call exit, with the program's descriptors, but ours never end.
    start_thread("farspan-exit", [this] {
      is_deserted_.wait(false);
      std::exit(0);  // NOLINT(concurrency-mt-unsafe)
    }).detach();
  }

  [[nodiscard]] Heap& heap() { return *heap_; }
  [[nodiscard]] Buffer memory() const { return {mapping_->data(), mapping_->size()}; }

  /// Also brings the tally up to date, if the range is empty.
  void discard(Range range) {
    std::unique_lock lock(mutex_);
    asked_.push_back(range);
    const std::uint64_t ticket = ++latest_;
    has_work_.notify_one();
    has_served_.wait(lock, [&] { return served_ >= ticket; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_work_.wait_for(lock, kReportPeriod, [this] { return !asked_.empty(); });
      const std::vector<Range> ranges = std::exchange(asked_, {});
      lock.unlock();
      try {
        for (const Range& range : ranges) mapping_->discard(range.offset, range.size);
      } catch (const Error& error) {
        // The next allocation there would not be zeros.
        log::say(error.what());
        std::abort();
      }
      report();
      // Twice, since a list of threads can miss one that starts as another ends.
      if (ranges.empty() && is_deserted() && is_deserted()) {
        is_deserted_ = true;
        is_deserted_.notify_one();
      }
      lock.lock();
      served_ += ranges.size();
      has_served_.notify_all();
    }
  }

  void report() {
    if (tally_ == nullptr) return;
    const MapStats stats = mapping_->stats();
    const MapStats before = std::exchange(reported_, stats);
    tally_->faults += stats.faults - before.faults;
    tally_->bytes_read += stats.bytes_read - before.bytes_read;
    tally_->bytes_written += stats.bytes_written - before.bytes_written;
    const std::uint64_t allocations = heap_->allocations();
    tally_->allocations += allocations - std::exchange(reported_allocations_, allocations);
    const std::uint64_t peak = heap_->peak_bytes();
    for (std::uint64_t known = tally_->peak_bytes;
         known < peak && !tally_->peak_bytes.compare_exchange_weak(known, peak);) {
    }
  }

  std::optional<Mapping> mapping_;
  std::optional<Heap> heap_;
  Tally* tally_ = nullptr;
  std::atomic<bool> is_deserted_{false};
  MapStats reported_;
  std::uint64_t reported_allocations_ = 0;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable has_work_, has_served_;
  std::vector<Range> asked_;
  std::uint64_t latest_ = 0, served_ = 0;
};

Runtime* runtime = nullptr;

/// The allocator's functions are no points of cancellation, and have no way to fail.
template <class Body>
auto or_abort(Body body) noexcept {
  struct Uncancellable {
    int before = 0;
    Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before); }
    ~Uncancellable() { pthread_setcancelstate(before, nullptr); }
  } const uncancellable;
  try {
    return body();
  } catch (const std::exception& error) {
    log::say(error.what());
    std::abort();
  }
}

bool start(HeapCalls& calls) {
  try {
    runtime = new Runtime;
  } catch (const std::exception& error) {
    log::say(fmt::format("large allocations will fail: {}", error.what()));
    return false;
  }
  calls = {runtime->memory().data(),
           runtime->memory().size(),
           [](std::size_t size, std::size_t alignment) {
             return or_abort([&] { return runtime->heap().allocate(size, alignment); });
           },
           [](void* data) { or_abort([&] { runtime->heap().free(data); }); },
           [](void* data) { return or_abort([&] { return runtime->heap().size_of(data); }); },
           [](void* data, std::size_t size) {
             return or_abort([&] { return runtime->heap().resize_in_place(data, size); });
           },
           [](void* data, std::size_t size) {
             const std::uint64_t offset = static_cast<std::byte*>(data) - runtime->memory().data();
             or_abort([&] { runtime->discard({offset, size}); });
           },
           [] { or_abort([] { runtime->discard({}); }); }};
  return true;
}

}  // namespace
}  // namespace farspan::run

extern "C" [[gnu::visibility("default")]] bool farspan_start_heap(const char* const* variables,
                                                                  farspan::run::HeapCalls* calls) {
  farspan::run::variables = variables;
  return farspan::run::or_abort([calls] { return farspan::run::start(*calls); });
}
