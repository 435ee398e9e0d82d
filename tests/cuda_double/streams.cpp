// Streams and events.

#include "cuda_double/streams.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <random>
#include <thread>

#include "cuda_double/platform.hpp"

namespace farspan::cuda_double {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kGreatestPriority = -5;

struct Queue;

/// The first `count` pieces of work of a queue.
struct Point {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;
};

struct Entry {
  Work work;
  std::vector<Point> after;
  Clock::time_point due;
};

struct Queue {
  Queue(int its_device, std::uint64_t seed) : device(its_device), random(seed) {}

  int device;
  std::mt19937_64 random;
  int priority = 0;  // Only reported.
  bool legacy = false;
  bool blocking = false;  // It and the legacy stream wait for each other.
  bool capturing = false;
  bool destroyed = false;
  bool running = false;  // A copy or kernel, that is.
  std::uint64_t finished = 0;
  std::deque<Entry> entries;  // The front one stays until it has finished.
  std::condition_variable fed;
};

struct EventState {
  int device = 0;
  Point point{};
};

/// Handles are numbers that are never used again, so a destroyed one is always noticed.
struct State {
  std::uintptr_t next_handle = 0x1000;
  std::uint64_t next_seed = setting("CUDA_DOUBLE_SEED", 1) << 20U;
  std::map<Stream, std::shared_ptr<Queue>> streams;
  std::map<Event, EventState> events;
  std::array<std::shared_ptr<Queue>, kMostDevices> legacy;
  std::vector<std::shared_ptr<Queue>> queues;  // Destroyed ones too, until they are empty.
  std::condition_variable progress;
};

State& state() { return global<State>(); }

template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(state().next_handle++);
}

bool reached(const Point& point) { return !point.queue || point.queue->finished >= point.count; }

Point tail(const std::shared_ptr<Queue>& queue) {
  return {queue, queue->finished + queue->entries.size()};
}

void run_front(Queue& queue, Lock& lock) {
  const Entry& entry = queue.entries.front();
  state().progress.wait(
      lock, [&] { return std::all_of(entry.after.begin(), entry.after.end(), reached); });
  lock.unlock();
  std::this_thread::sleep_until(entry.due);
  lock.lock();
  if (entry.work.kind == Work::Kind::copy) {
    state().progress.wait(lock, [] { return !platform().holds_copies; });
    count_copy(queue.device);
  }
  if (entry.work.body && !is_broken(queue.device)) {
    queue.running = entry.work.kind != Work::Kind::callback;
    lock.unlock();
    entry.work.body();
    lock.lock();
    queue.running = false;
  }
  queue.entries.pop_front();
  ++queue.finished;
  state().progress.notify_all();
}

std::shared_ptr<Queue> start_queue() {
  auto queue = std::make_shared<Queue>(current_device(), state().next_seed++);
  state().queues.push_back(queue);
  std::thread([queue] {
    become_device_thread(queue->device);
    Lock lock = lock_all();
    while (true) {
      queue->fed.wait(lock, [&] { return queue->destroyed || !queue->entries.empty(); });
      if (queue->entries.empty()) break;
      run_front(*queue, lock);
    }
    std::erase(state().queues, queue);
  }).detach();
  return queue;
}

Result create_stream(Stream* stream, unsigned flags, int priority) {
  if (flags > kStreamNonBlocking) return Result::invalid_value;
  *stream = new_handle<Stream>();
  const auto& queue = state().streams[*stream] = start_queue();
  queue->blocking = flags != kStreamNonBlocking;
  queue->priority = priority;
  return Result::success;
}

std::shared_ptr<Queue> find_queue(Stream handle) {
  constexpr std::uintptr_t kLegacyHandle = 1;
  if (reinterpret_cast<std::uintptr_t>(handle) <= kLegacyHandle) {
    auto& legacy = state().legacy.at(current_device());
    if (!legacy) {
      legacy = start_queue();
      legacy->legacy = true;
    }
    return legacy;
  }
  const auto found = state().streams.find(handle);
  require(found != state().streams.end(), "the stream has been destroyed, or never existed");
  return found->second;
}

EventState& find_event(Event handle) {
  const auto found = state().events.find(handle);
  require(found != state().events.end(), "the event has been destroyed, or never existed");
  return found->second;
}

/// The queues that new work in `queue` waits for, by the rule of the legacy stream.
std::vector<Point> implicit_waits(const Queue& queue) {
  std::vector<Point> points;
  for (const auto& other : state().queues) {
    if (other->device == queue.device &&
        ((queue.legacy && other->blocking) || (queue.blocking && other->legacy))) {
      points.push_back(tail(other));
    }
  }
  return points;
}

Point enqueue(const std::shared_ptr<Queue>& queue, Work work, const Point& after = {}) {
  require(!queue->capturing, "work in a stream that is being captured is not modelled");
  std::vector<Point> waits = implicit_waits(*queue);
  waits.push_back(after);
  // Mostly a little late, now and then very.
  const std::uint64_t limit = queue->random() % 16 == 0 ? 3000 : 200;
  const auto due = Clock::now() + std::chrono::microseconds(20 + queue->random() % limit);
  queue->entries.push_back({std::move(work), std::move(waits), due});
  queue->fed.notify_one();
  return tail(queue);
}

/// All that must finish for the stream to count as idle.
std::vector<Point> outstanding(const std::shared_ptr<Queue>& queue) {
  std::vector<Point> points = queue->legacy ? implicit_waits(*queue) : std::vector<Point>{};
  points.push_back(tail(queue));
  return points;
}

Result await(const std::vector<Point>& points, int device, Lock& lock) {
  state().progress.wait(lock, [&] { return std::all_of(points.begin(), points.end(), reached); });
  if (!is_broken(device)) return Result::success;
  await_running_work(device, lock);
  return Result::illegal_address;
}

template <class Predicate>
bool any_queue(Predicate predicate) {
  return std::any_of(state().queues.begin(), state().queues.end(),
                     [&](const auto& queue) { return predicate(*queue); });
}

}  // namespace

void submit(Stream handle, Work work) {
  const auto queue = find_queue(handle);
  require(queue->device == current_device(), "the stream belongs to another context");
  enqueue(queue, std::move(work));
}

void require_unused(Span span) {
  for (const auto& queue : state().queues) {
    for (const auto& entry : queue->entries) {
      for (const Span& use : entry.work.uses) {
        require(!meet(use, span), "queued work still uses the memory at {:#x}", use.start);
      }
    }
  }
}

void require_idle(int device) {
  const auto is_work = [](const Entry& entry) { return entry.work.kind != Work::Kind::marker; };
  require(!any_queue([&](const Queue& queue) {
    return queue.device == device &&
           std::any_of(queue.entries.begin(), queue.entries.end(), is_work);
  }),
          "device-wide synchronisation: this call waits for every stream, and one has work");
}

void require_no_capture() {
  require(capture_mode() == CaptureMode::relaxed ||
              !any_queue([](const Queue& queue) { return queue.capturing; }),
          "this call ruins the graph that is being captured");
}

void wake_streams() { state().progress.notify_all(); }

void await_running_work(int device, Lock& lock) {
  state().progress.wait(lock, [&] {
    return !any_queue([&](const Queue& queue) { return queue.device == device && queue.running; });
  });
}

void drain(int device, Lock& lock) {
  state().progress.wait(lock, [&] {
    return !any_queue(
        [&](const Queue& queue) { return queue.device == device && !queue.entries.empty(); });
  });
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  CUDA_DOUBLE_ENTER(context)
  return create_stream(stream, flags, 0);
}

Result cuStreamCreateWithPriority(Stream* stream, unsigned flags, int priority) {
  CUDA_DOUBLE_ENTER(context)
  return create_stream(stream, flags, std::clamp(priority, kGreatestPriority, 0));
}

Result cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  CUDA_DOUBLE_ENTER(context)
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = kGreatestPriority;
  return Result::success;
}

Result cuStreamGetPriority(Stream stream, int* priority) {
  CUDA_DOUBLE_ENTER(context)
  *priority = find_queue(stream)->priority;
  return Result::success;
}

Result cuStreamDestroy_v2(Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  const auto queue = find_queue(stream);
  if (queue->legacy) return Result::invalid_handle;
  queue->destroyed = true;
  queue->fed.notify_one();
  state().streams.erase(stream);
  return Result::success;
}

Result cuStreamQuery(Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  require_no_capture();
  const auto points = outstanding(find_queue(stream));
  return std::all_of(points.begin(), points.end(), reached) ? Result::success : Result::not_ready;
}

Result cuStreamSynchronize(Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  require_no_capture();
  const auto queue = find_queue(stream);
  return await(outstanding(queue), queue->device, lock);
}

Result cuStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  CUDA_DOUBLE_ENTER(context)
  if (flags != 0) return Result::invalid_value;
  enqueue(find_queue(stream), {}, find_event(event).point);
  return Result::success;
}

Result cuLaunchHostFunc(Stream stream, HostFunction function, void* argument) {
  CUDA_DOUBLE_ENTER(context)
  submit(stream, {.kind = Work::Kind::callback, .body = [=] { function(argument); }});
  return Result::success;
}

Result cuStreamBeginCapture_v2(Stream stream, CaptureMode mode) {
  CUDA_DOUBLE_ENTER(context)
  const auto queue = find_queue(stream);
  require(mode == CaptureMode::global && !queue->legacy && !queue->capturing,
          "only a global capture of a created stream is modelled");
  queue->capturing = true;
  return Result::success;
}

Result cuStreamEndCapture(Stream stream, Graph* graph) {
  CUDA_DOUBLE_ENTER(context)
  require(std::exchange(find_queue(stream)->capturing, false), "the stream is not being captured");
  *graph = new_handle<Graph>();
  return Result::success;
}

Result cuGraphDestroy(Graph graph) {
  CUDA_DOUBLE_ENTER(init)
  return graph != nullptr ? Result::success : Result::invalid_value;
}

Result cuStreamIsCapturing(Stream stream, CaptureStatus* status) {
  CUDA_DOUBLE_ENTER(context)
  const auto queue = find_queue(stream);
  for (const Point& point : implicit_waits(*queue)) {
    if (point.queue->capturing) return Result::stream_capture_implicit;
  }
  *status = queue->capturing ? CaptureStatus::active : CaptureStatus::none;
  return Result::success;
}

Result cuEventCreate(Event* event, unsigned /*flags*/) {
  CUDA_DOUBLE_ENTER(context)
  *event = new_handle<Event>();
  state().events[*event] = {.device = current_device()};
  return Result::success;
}

Result cuEventDestroy_v2(Event event) {
  CUDA_DOUBLE_ENTER(context)
  find_event(event);
  state().events.erase(event);
  return Result::success;
}

Result cuEventRecord(Event event, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  EventState& recorded = find_event(event);
  const auto queue = find_queue(stream);
  if (queue->device != recorded.device) return Result::invalid_handle;
  recorded.point = enqueue(queue, {});
  return Result::success;
}

Result cuEventQuery(Event event) {
  CUDA_DOUBLE_ENTER(context)
  require_no_capture();
  return reached(find_event(event).point) ? Result::success : Result::not_ready;
}

Result cuEventSynchronize(Event event) {
  CUDA_DOUBLE_ENTER(context)
  require_no_capture();
  const EventState& recorded = find_event(event);
  return await({recorded.point}, recorded.device, lock);
}

}  // namespace farspan::cuda_double
