#include "recorder.hpp"

#include <unistd.h>

namespace farspan::nccl {
namespace {

using advice::CallFunction;
using advice::CallOrigin;
using advice::CallRecord;

// A kernel's handle is its address. Others are a serial number above one of these tags, so that
// they need no memory, and stay good for as long as a graph is replayed.
enum Tag : std::uintptr_t { kernel_tag, record_tag, captured_tag, placeholder_tag };
constexpr unsigned kTagBits = 2;

Handle to_handle(Tag tag, std::uint64_t serial = 0) {
  return reinterpret_cast<Handle>(serial << kTagBits | tag);
}

Tag tag_of(Handle handle) {
  return static_cast<Tag>(reinterpret_cast<std::uintptr_t>(handle) % (1 << kTagBits));
}

std::uint64_t serial_of(Handle handle) {
  return tag_of(handle) == record_tag ? reinterpret_cast<std::uintptr_t>(handle) >> kTagBits : 0;
}

}  // namespace

bool Recorder::open(std::uint64_t id, const char* name, int rank, int ranks) noexcept {
  if (!birthplace_.is_here()) return false;
  const std::lock_guard lock(mutex_);
  if (std::exchange(was_opened_, true)) return file_.has_value();
  return log_.attempt("this rank's calls are not recorded", [&] {
    advice::CallHeader identity{.interface = interface_,
                                .communicator = id,
                                .rank = static_cast<std::uint32_t>(rank),
                                .ranks = static_cast<std::uint32_t>(ranks)};
    if (name != nullptr) std::string_view(name).copy(identity.name.data(), identity.name.size());
    log_.info("recording calls in " + printable(file_.emplace(identity, began_).path()));
  });
}

void Recorder::close() noexcept {
  if (!birthplace_.is_here()) return;
  const std::lock_guard lock(mutex_);
  was_opened_ = true;
  file_.reset();
  messages_ = decltype(messages_)();
}

template <class Body>
Handle Recorder::record(Body body) noexcept {
  if (!birthplace_.is_here()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (!file_) return nullptr;
  file_->touch();
  Handle handle = nullptr;
  // A log that went on with a gap would look like a rank that diverged.
  if (!log_.attempt("this rank's calls are no longer recorded", [&] { handle = body(); })) {
    unlink(file_->path().c_str());
    file_.reset();
  }
  return handle;
}

Handle Recorder::append_collective(CallRecord call) {
  advice::CallHeader& header = file_->header();
  std::uint64_t& made = call.origin == CallOrigin::replayed ? header.replays : header.collectives;
  // NCCL's own number counts each function apart, and so hides the ranks that call another.
  call.number = made + 1;
  const std::uint64_t serial = file_->append(call);
  ++made;
  return to_handle(call.origin == CallOrigin::captured ? captured_tag : record_tag, serial);
}

Handle Recorder::call_collective(CallRecord call) noexcept {
  return record([&] {
    sees_calls_ = true;
    return append_collective(call);
  });
}

Handle Recorder::call_peer(CallFunction function, bool is_captured) noexcept {
  return record([&] {
    advice::CallHeader& header = file_->header();
    if (!is_captured)
      ++(function == CallFunction::send ? header.unlaunched_sends : header.unlaunched_receives);
    return placeholder();
  });
}

Handle Recorder::launch(CallRecord call, Handle parent) noexcept {
  return record([&] {
    file_->header().unlaunched_sends = file_->header().unlaunched_receives = 0;
    if (call.is_to_peer()) {
      call.number = ++messages_[call.other][call.function == CallFunction::send ? 1 : 0];
      return to_handle(record_tag, file_->append(call));
    }
    if (sees_calls_ && tag_of(parent) != captured_tag)
      return tag_of(parent) == record_tag ? parent : placeholder();
    if (sees_calls_) call.origin = CallOrigin::replayed;
    return append_collective(call);
  });
}

Handle Recorder::start_kernel(Handle launch) noexcept {
  return record([&]() -> Handle {
    CallRecord* call = file_->find(serial_of(launch));
    if (call == nullptr) return nullptr;
    if (idle_kernels_.empty()) idle_kernels_.push_back(&kernels_.emplace_back(Kernel{this, 0}));
    Kernel* kernel = idle_kernels_.back();
    idle_kernels_.pop_back();
    kernel->serial = call->serial;
    ++call->started;
    return kernel;
  });
}

void Recorder::stop(Handle handle) noexcept {
  if (handle == nullptr || tag_of(handle) != kernel_tag) return;
  auto* kernel = static_cast<Kernel*>(handle);
  Recorder& self = *kernel->recorder;
  self.record([&] {
    if (CallRecord* call = self.file_->find(kernel->serial)) ++call->stopped;
    if (std::exchange(kernel->serial, 0) != 0) self.idle_kernels_.push_back(kernel);
    return nullptr;
  });
}

Handle Recorder::placeholder() noexcept { return to_handle(placeholder_tag); }

}  // namespace farspan::nccl
