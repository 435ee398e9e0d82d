#include "paging/uses.hpp"

#include <thread>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "transport/spinner.hpp"

namespace farspan::paging {

void Poller::pause() const {
  if (!transport::Spinner::own().goes_on(since_, spin_)) {
    std::this_thread::sleep_for(poll_pause(idle_time()));
  }
}

void check_queue(Device device, Queue queue) {
  if (device.is_host() && queue != nullptr) {
    fail(ErrorCode::invalid_argument, "a queue was given for the host; set the device too");
  }
  device::check_is_one_queue(queue);
}

void await(device::Event& event, Clock::time_point limit) {
  for (const Clock::time_point start = Clock::now(); !event.fired();) {
    const Clock::time_point now = Clock::now();
    if (now >= limit) {
      fail(ErrorCode::timed_out, "earlier work in a CUDA stream has not finished in {}",
           format_duration(now - start));
    }
    std::this_thread::sleep_for(poll_pause(now - start));
  }
}

void await_progress(device::Event& event, Duration patience,
                    const std::function<std::uint64_t()>& progress) {
  while (true) {
    const std::uint64_t before = progress();
    try {
      return await(event, Clock::now() + patience);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::timed_out || progress() == before) throw;
    }
  }
}

bool await_last_use(AllOf uses, Duration patience) noexcept {
  try {
    await(uses, Clock::now() + patience);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::timed_out) {
      log::warning("kernels are still using frames after {}; they are not freed",
                   format_duration(patience));
      return false;
    }
    log::debug("freeing frames of a failed device: {}", error.what());
  }
  return true;
}

bool await_queue(device::Backend& backend, Queue queue, Duration patience) noexcept {
  try {
    return await_last_use(AllOf({}, backend.record(queue)), patience);
  } catch (const Error& error) {
    // A failed device runs nothing, but a queue that is being captured may have older work.
    return error.code() == ErrorCode::device;
  }
}

}  // namespace farspan::paging
