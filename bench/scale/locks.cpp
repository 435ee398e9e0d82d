// Stands between this program and the C library's mutexes.

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <bit>

#include "base/fail.hpp"
#include "scale/scale.hpp"

namespace farspan::bench {
namespace {

/// But for its key, only the mutex's holder touches it.
struct Watched {
  std::atomic<const void*> mutex{nullptr};
  std::uint64_t takings = 0;
  std::uint64_t threads = 0;
  Duration held{};
  Duration since{};
};

std::array<Watched, std::size_t{1} << 18U> watched;
std::atomic<bool> is_watching{false};
std::atomic<bool> has_overflowed{false};

Watched* entry_for(const void* mutex) {
  if (!is_watching.load(std::memory_order_relaxed)) return nullptr;
  const std::size_t first = reinterpret_cast<std::uintptr_t>(mutex) * 0x9e3779b97f4a7c15U >> 46U;
  for (std::size_t step = 0; step < 1000; ++step) {
    Watched& entry = watched.at((first + step) % watched.size());
    const void* known = nullptr;
    if (entry.mutex.compare_exchange_strong(known, mutex) || known == mutex) return &entry;
  }
  has_overflowed = true;
  return nullptr;
}

int note_taken(const void* mutex, int status) {
  static std::atomic<unsigned> threads{0};
  thread_local const unsigned thread = threads++ % 64;
  if (Watched* entry = status == 0 ? entry_for(mutex) : nullptr) {
    entry->threads |= std::uint64_t{1} << thread;
    entry->since = processor_time();
  }
  return status;
}

/// What two readings of the clock in a row differ by.
Duration cost_of_reading() {
  std::vector<double> gaps;
  for (int i = 0; i < 1001; ++i) {
    const Duration before = processor_time();
    gaps.push_back(static_cast<double>((processor_time() - before).count()));
  }
  return Duration(static_cast<Duration::rep>(median(gaps)));
}

int (*library_function(const char* name))(pthread_mutex_t*) {
  return reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, name));
}

}  // namespace

Duration processor_time(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::map<const void*, LockUse> watch_locks(const std::function<void()>& work) {
  for (Watched& entry : watched) std::construct_at(&entry);
  is_watching = true;
  work();
  is_watching = false;
  if (has_overflowed) fail(ErrorCode::no_space, "there are too many mutexes to watch");
  const Duration reading = cost_of_reading();
  std::map<const void*, LockUse> uses;
  for (const Watched& entry : watched) {
    if (entry.takings == 0) continue;
    const Duration added = reading * static_cast<Duration::rep>(entry.takings);
    uses[entry.mutex] = {entry.takings, std::max(entry.held - added, Duration()),
                         static_cast<unsigned>(std::popcount(entry.threads))};
  }
  return uses;
}

extern "C" {

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto real = library_function("pthread_mutex_lock");
  return note_taken(mutex, real(mutex));
}

int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
  static const auto real = library_function("pthread_mutex_trylock");
  return note_taken(mutex, real(mutex));
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  static const auto real = library_function("pthread_mutex_unlock");
  // A wait on a condition lets go of its mutex unseen, and another thread may have taken it since.
  if (Watched* entry = entry_for(mutex); entry != nullptr && entry->since != Duration()) {
    entry->held += processor_time() - std::exchange(entry->since, {});
    ++entry->takings;
  }
  return real(mutex);
}
}

}  // namespace farspan::bench
