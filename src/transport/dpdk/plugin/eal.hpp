#pragma once

#include <mutex>
#include <string>

namespace farspan::transport::dpdk::plugin {

/// Throws "cannot <action>", with what DPDK has logged since the last call or else the errno.
[[noreturn]] void refuse(const std::string& action, int error);

inline void check(int result, const std::string& action) {
  if (result < 0) refuse(action, -result);
}

/// When its peer leaves, the memif driver unmaps its rings from DPDK's interrupt thread, even amid
/// a burst. From the first call on, that thread works only while it holds the mutex.
std::mutex& leash_interrupt_thread();

}  // namespace farspan::transport::dpdk::plugin
