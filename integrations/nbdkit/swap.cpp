#include "swap.hpp"

#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <span>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace farspan::nbdkit {
namespace {

[[noreturn]] void refuse(std::string_view action, int number = errno) {
  fail(ErrorCode::system,
       "swap=true cannot {}: {}; start nbdkit as root, with CAP_SYS_RESOURCE, on Linux 5.6 or "
       "later",
       action, errno_text(number));
}

/// Returns an errno value, or 0.
int lock_segments(dl_phdr_info* object, std::size_t /*size*/, void* /*context*/) {
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const auto* start = reinterpret_cast<const void*>(object->dlpi_addr + segment.p_vaddr);
    if (segment.p_type == PT_LOAD && mlock(start, segment.p_filesz) != 0) return errno;
  }
  return 0;
}

}  // namespace

void claim_swap_privileges() {
  if (prctl(PR_SET_IO_FLUSHER, 1UL, 0UL, 0UL, 0UL) != 0) refuse("become an I/O flusher");
  const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
  if (setrlimit(RLIMIT_MEMLOCK, &unlimited) != 0) refuse("lift the limit on locked memory");
  if (!(std::ofstream("/proc/self/oom_score_adj") << "-1000" << std::flush)) {
    refuse("hide from the OOM killer");
  }
}

void lock_memory() {
  if (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0) refuse("lock its memory");
}

void lock_code() {
  if (const int number = dl_iterate_phdr(lock_segments, nullptr)) {
    fail_errno("lock nbdkit's code in memory", number);
  }
}

void warn_of_local_nodes(const Pool& pool) {
  std::string host;
  std::ifstream("/proc/sys/kernel/hostname") >> host;
  const std::vector<Path> paths = pool.paths();
  for (const NodeInfo& node : pool.status().nodes) {
    const auto path = std::ranges::find(paths, node.address, &Path::node);
    if (path == paths.end()) continue;
    if (path->transport == Transport::shm || node.host == printable(host)) {
      log::warning(
          "node {} is on this machine, which hangs if that node is swapped out to the export; "
          "choose other nodes with label=, or run it in a cgroup with memory.swap.max=0",
          printable(node.address));
    }
  }
}

}  // namespace farspan::nbdkit
