#include "farspan/group.hpp"

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "collective/group.hpp"

namespace farspan {

Call::Call(std::shared_ptr<collective::Group> group, std::shared_ptr<collective::Call> state)
    : group_(std::move(group)), state_(std::move(state)) {}

Call& Call::operator=(Call&& other) noexcept {
  if (this != &other) {
    cancel();
    state_ = std::move(other.state_);
    group_ = std::move(other.group_);
  }
  return *this;
}

Call::~Call() { cancel(); }

void Call::wait() const {
  if (!state_) return;
  usable(group_).wait(*state_, Clock::time_point::max(), true);
  state_->check();
}

bool Call::wait_for(Duration limit, bool insists) const {
  if (!state_) return true;
  collective::Group& group = usable(group_);
  return state_->done() || group.wait(*state_, *Deadline(limit).time(), insists);
}

void Call::cancel() const noexcept {
  if (state_ && !group_->is_inherited()) group_->cancel(*state_);
}

void Call::notify(const Notifier& notifier, std::uint64_t tag) const {
  const auto& mailbox = client::mailbox_of(notifier);
  if (!state_) return mailbox->put(tag);
  usable(group_);
  state_->notify(mailbox, tag);
}

Group::Group(std::shared_ptr<collective::Group> state) : state_(std::move(state)) {}

unsigned Group::rank() const { return usable(state_).rank(); }
unsigned Group::size() const { return usable(state_).size(); }

Range Group::part(std::uint64_t count, unsigned rank) const {
  if (rank >= size())
    fail(ErrorCode::invalid_argument, "there is no rank {} in a group of {}", rank, size());
  return collective::Cut(count, size(), 1)[rank];
}

Call Group::start(const collective::Request& request, const CallOptions& options) {
  std::shared_ptr<collective::Call> call = usable(state_).start(request, options);
  return call ? Call(state_, std::move(call)) : Call();
}

Call Group::all_reduce(ConstBuffer input, Buffer output, Scalar type, Reduction reduction,
                       const CallOptions& options) {
  return start({Collective::all_reduce, input, output, type, reduction}, options);
}

Call Group::reduce(ConstBuffer input, Buffer output, Scalar type, Reduction reduction,
                   unsigned root, const CallOptions& options) {
  return start({Collective::reduce, input, output, type, reduction, root}, options);
}

Call Group::broadcast(Buffer buffer, Scalar type, unsigned root, const CallOptions& options) {
  return start({Collective::broadcast, buffer, buffer, type, {}, root}, options);
}

Call Group::all_gather(ConstBuffer input, Buffer output, Scalar type, const CallOptions& options) {
  return start({Collective::all_gather, input, output, type}, options);
}

Call Group::reduce_scatter(ConstBuffer input, Buffer output, Scalar type, Reduction reduction,
                           const CallOptions& options) {
  return start({Collective::reduce_scatter, input, output, type, reduction}, options);
}

Call Group::all_to_all(ConstBuffer input, Buffer output, Scalar type, const CallOptions& options) {
  return start({Collective::all_to_all, input, output, type}, options);
}

Call Group::all_to_all(ConstBuffer input, std::span<const std::uint64_t> send_counts, Buffer output,
                       std::span<const std::uint64_t> receive_counts, Scalar type,
                       const CallOptions& options) {
  return start(
      {Collective::all_to_all, input, output, type, {}, 0, true, send_counts, receive_counts},
      options);
}

Call Group::gather(ConstBuffer input, Buffer output, Scalar type, unsigned root,
                   const CallOptions& options) {
  return start({Collective::gather, input, output, type, {}, root}, options);
}

Call Group::scatter(ConstBuffer input, Buffer output, Scalar type, unsigned root,
                    const CallOptions& options) {
  return start({Collective::scatter, input, output, type, {}, root}, options);
}

Call Group::send(ConstBuffer input, Scalar type, unsigned to, const CallOptions& options) {
  return start({Collective::send, input, {}, type, {}, to}, options);
}

Call Group::receive(Buffer output, Scalar type, unsigned from, const CallOptions& options) {
  return start({Collective::receive, {}, output, type, {}, from}, options);
}

Call Group::barrier(const CallOptions& options) { return start({Collective::barrier}, options); }

Choice Group::explain(Collective collective, std::uint64_t bytes) const {
  if (collective < Collective::all_reduce || collective > Collective::barrier)
    fail(ErrorCode::invalid_argument, "the collective is none of farspan::Collective");
  return usable(state_).costs().explain(collective, bytes);
}

std::vector<Path> Group::paths() const { return usable(state_).paths(); }

void Group::close() { usable(state_).close(); }

Group join(const GroupOptions& options) {
  return Group(collective::Group::join({options}, nullptr));
}

std::string invite(const GroupOptions& options) {
  return with_context([] { return "cannot invite to a group"; },
                      [&] { return collective::Group::invite({options}); });
}

}  // namespace farspan
