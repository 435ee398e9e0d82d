// Runs the measuring loop for a store whose only client is a blocking one in Python, which loads
// this by ctypes. Each slot has a Python thread that takes its batches and carries them out.

#include <array>
#include <condition_variable>
#include <mutex>

#include "loop/driver.hpp"
#include "loop/memory.hpp"
#include "stores/loop.hpp"

namespace farspan::bench {
namespace {

/// As `_Job` in mooncake_store.py.
struct Job {
  int verb = 0;
  /// With a space after each.
  const char* keys = nullptr;
  std::byte* values = nullptr;
  std::size_t value_bytes = 0;
};

class Bridge final : public StoreClient {
 public:
  explicit Bridge(std::string version) : version_(std::move(version)) {}

  std::string version() override { return version_; }

  void start(unsigned index, const Request& request) override {
    Slot& slot = slots_[index];
    slot.keys.clear();
    for (const std::string_view key : request.keys) slot.keys.append(key).append(" ");
    slot.job = {static_cast<int>(request.verb), slot.keys.c_str(), request.values,
                request.value_bytes};
    slot.set(State::started);
  }

  void wait(unsigned index, const Request& /*request*/) override {
    slots_[index].await(State::idle);
  }

  const Job* next(unsigned index, bool finished_one) {
    Slot& slot = slots_.at(index);
    if (finished_one) slot.set(State::idle);
    slot.await(State::started);
    return &slot.job;
  }

  [[nodiscard]] std::span<std::byte> arena() const { return {arena_.data(), arena_.size()}; }

 private:
  enum class State { idle, started };

  struct Slot {
    void set(State next) {
      {
        const std::scoped_lock lock(mutex);
        state = next;
      }
      changed.notify_all();
    }

    void await(State wanted) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return state == wanted; });
    }

    std::mutex mutex;
    std::condition_variable changed;
    /// Guarded by `mutex`. The rest belongs to the loop while idle, and otherwise to Python.
    State state = State::idle;
    std::string keys;
    Job job;
  };

  std::string version_;
  Pages arena_ = huge_private(kArenaBytes);
  std::array<Slot, kMaxDepth> slots_;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Returns a bridge that lasts as long as the process, and says how to serve it.
void* bridge_open(const char* version, std::byte** arena, std::size_t* arena_bytes,
                  unsigned* slots) {
  auto* bridge = new Bridge(version);
  *arena = bridge->arena().data();
  *arena_bytes = bridge->arena().size();
  *slots = kMaxDepth;
  return bridge;
}

/// Reports the slot's last job as a success, if it has had one, and waits for its next.
const void* bridge_next(void* bridge, unsigned slot, bool finished_one) {
  return static_cast<Bridge*>(bridge)->next(slot, finished_one);
}

/// Answers the runner's commands, and returns an exit status.
int bridge_take_turns(void* handle) {
  auto& bridge = *static_cast<Bridge*>(handle);
  std::string name = "bench-store-bridge";
  char* arguments = name.data();
  return run_program(1, &arguments, [&](Words&) { take_turns(bridge, bridge.arena()); });
}
}
#pragma GCC visibility pop

}  // namespace farspan::bench
