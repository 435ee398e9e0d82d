#pragma once

#include "base/fail.hpp"
#include "client/operation.hpp"

namespace farspan::client {

/// Checks what the caller passed, and on a device marks the place in its queue.
inline Terms terms_for(const TransferOptions& options) {
  Terms terms{.device = options.device,
              .deadline = options.deadline,
              .tag = options.tag,
              .in_background = options.background,
              .priority = options.priority};
  if (options.notifier != nullptr) terms.mailbox = mailbox_of(*options.notifier);
  if (!options.device.is_host()) {
    terms.backend = &device::backend(options.device);
    terms.after = terms.backend->record(options.queue);
  } else if (options.queue != nullptr) {
    fail(ErrorCode::invalid_argument, "a queue was given for host memory; set the device too");
  }
  return terms;
}

}  // namespace farspan::client
