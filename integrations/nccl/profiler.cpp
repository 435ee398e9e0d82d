// The profiler, as each version of NCCL's interface calls it. It reports success whatever happens:
// a job should not fail for want of its log.

#include <algorithm>

#include "recorder.hpp"

namespace farspan::nccl {
namespace {

using advice::CallFunction;
using advice::CallOrigin;
using advice::CallRecord;
using advice::kCallFunctions;
using advice::kCallTypes;

constexpr const char* kProfilerName = "farspan";
constexpr std::uint8_t kOtherType = kCallTypes.size() - 1;

CallFunction to_function(std::uint8_t number) {
  return std::min(static_cast<CallFunction>(number), CallFunction::other);
}

CallFunction to_function(const char* name) {
  if (name == nullptr) return CallFunction::other;
  const auto* found = std::find(kCallFunctions.begin(), kCallFunctions.end(), name);
  return to_function(static_cast<std::uint8_t>(found - kCallFunctions.begin()));
}

std::uint8_t to_type(std::uint8_t number) { return std::min(number, kOtherType); }

std::uint8_t to_type(const char* name) {
  if (name == nullptr) return kOtherType;
  // That is the one type for which NCCL has no name.
  const std::string_view wanted = std::string_view(name) == "Unknown" ? "ncclUint8" : name;
  const auto* found = std::find_if(kCallTypes.begin(), kCallTypes.end(),
                                   [&](const auto& type) { return type.name == wanted; });
  return to_type(static_cast<std::uint8_t>(found - kCallTypes.begin()));
}

template <class Details>
CallRecord to_record(const Details& details, int other) {
  return {.count = details.count,
          .other = static_cast<std::uint32_t>(other),
          .function = to_function(details.function),
          .type = to_type(details.type)};
}

/// NCCL has one mask for all communicators, and reads it from other threads.
void ask_for_events(int* mask, unsigned version) {
  std::atomic_ref(*mask).store(kGroupEvent | kCollectiveEvent | kPeerEvent |
                               (version >= 3 ? kKernelEvent : 0) |
                               (version >= 5 ? kCollectiveCallEvent | kPeerCallEvent : 0));
}

Recorder* make_recorder(unsigned version, Logger logger) {
  Recorder* recorder = nullptr;
  Log("farspan profiler", logger).attempt("this rank's calls are not recorded", [&] {
    recorder = new Recorder(version, logger);
  });
  return recorder;
}

template <unsigned Version>
Result init_early(void** context, int* mask) noexcept {
  *context = make_recorder(Version, nullptr);
  ask_for_events(mask, Version);
  return Result::success;
}

template <unsigned Version>
Result init_late(void** context, std::uint64_t id, int* mask, const char* name, int /*nodes*/,
                 int ranks, int rank, Logger logger) noexcept {
  Recorder* recorder = make_recorder(Version, logger);
  *context = recorder;
  if (recorder != nullptr && recorder->open(id, name, rank, ranks)) ask_for_events(mask, Version);
  return Result::success;
}

Result init_v4(void** context, int* mask, const char* name, std::uint64_t id, int nodes, int ranks,
               int rank, Logger logger) noexcept {
  return init_late<4>(context, id, mask, name, nodes, ranks, rank, logger);
}

template <class Event>
Handle take(Recorder& recorder, const Event& event) {
  if (event.type == kCollectiveEvent || event.type == kPeerEvent) {
    if constexpr (requires { event.communicator; })
      recorder.open(event.communicator, event.communicator_name, event.rank, 0);
    return recorder.launch(event.type == kPeerEvent
                               ? to_record(event.peer, event.peer.peer)
                               : to_record(event.collective, event.collective.root),
                           event.parent);
  }
  if (event.type == kKernelEvent) return recorder.start_kernel(event.parent);
  if constexpr (requires { event.collective_call; }) {
    if (event.type == kCollectiveCallEvent) {
      CallRecord call = to_record(event.collective_call, event.collective_call.root);
      if (event.collective_call.is_captured) call.origin = CallOrigin::captured;
      return recorder.call_collective(call);
    }
    if (event.type == kPeerCallEvent)
      return recorder.call_peer(to_function(event.peer_call.function), event.peer_call.is_captured);
  }
  // Early versions show a group's calls only if the group has a handle.
  return event.type == kGroupEvent ? Recorder::placeholder() : nullptr;
}

template <class Event>
Result start(void* context, void** handle, const Event* event) noexcept {
  *handle = context == nullptr ? nullptr : take(*static_cast<Recorder*>(context), *event);
  return Result::success;
}

Result stop(void* handle) noexcept {
  Recorder::stop(handle);
  return Result::success;
}

/// No state tells more than the start and stop of its event.
Result record_state(void* /*handle*/, int /*state*/, void* /*details*/) noexcept {
  return Result::success;
}

Result finalize(void* context) noexcept {
  if (context != nullptr) static_cast<Recorder*>(context)->close();
  return Result::success;
}

template <class Event, class Init>
constexpr Profiler<Init, Event> profiler(Init* init) {
  return {kProfilerName, init, start<Event>, stop, record_state, finalize};
}

}  // namespace

FARSPAN_NCCL_EXPORT const auto ncclProfiler_v1 = profiler<EventV1, ProfilerInitV1>(init_early<1>);
FARSPAN_NCCL_EXPORT const auto ncclProfiler_v2 = profiler<EventV2, ProfilerInitV1>(init_early<2>);
FARSPAN_NCCL_EXPORT const auto ncclProfiler_v3 = profiler<EventV2, ProfilerInitV1>(init_early<3>);
FARSPAN_NCCL_EXPORT const auto ncclProfiler_v4 = profiler<EventV4, ProfilerInitV4>(init_v4);
FARSPAN_NCCL_EXPORT const auto ncclProfiler_v5 = profiler<EventV5, ProfilerInitV5>(init_late<5>);
FARSPAN_NCCL_EXPORT const auto ncclProfiler_v6 = profiler<EventV5, ProfilerInitV5>(init_late<6>);

}  // namespace farspan::nccl
