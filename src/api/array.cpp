#include "paging/array.hpp"

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "farspan/region.hpp"
#include "paging/feed.hpp"

namespace farspan {
namespace {

void check_protocol(unsigned protocol) {
  if (protocol == kernel::kProtocol) return;
  fail(ErrorCode::unsupported,
       "this program was built with the kernel.hpp of another release (protocol {}, not {}); "
       "build it again",
       protocol, kernel::kProtocol);
}

}  // namespace

DeviceArray Region::array(const ArrayOptions& options) const {
  usable(state_);
  return with_context(
      [&] { return "cannot make an array of " + state_->describe(); },
      [&] { return DeviceArray(make_process_local<paging::Array>(state_, options)); });
}

DeviceArray::DeviceArray(std::shared_ptr<paging::Array> state) : state_(std::move(state)) {}

const kernel::Lines& DeviceArray::lines(unsigned protocol, bool writes) const {
  check_protocol(protocol);
  return usable(state_).lines(writes);
}

void DeviceArray::wait(Deadline deadline) { usable(state_).wait(deadline); }

void DeviceArray::close() { usable(state_).close(); }

ArrayStats DeviceArray::stats() const { return usable(state_).stats(); }

Feed Region::feed(const StreamOptions& options) const {
  usable(state_);
  return Feed(make_process_local<paging::Feed>(state_, options));
}

Feed::Feed(std::shared_ptr<paging::Feed> state) : state_(std::move(state)) {}

const kernel::Belt& Feed::belt(unsigned protocol) const {
  check_protocol(protocol);
  return usable(state_).belt();
}

void Feed::wait() { usable(state_).wait(); }

StreamStats Feed::stats() const { return usable(state_).stats(); }

}  // namespace farspan
