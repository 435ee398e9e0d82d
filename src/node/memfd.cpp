#include "node/memfd.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.hpp"

namespace farspan::node {

Descriptor reopen_for_clients(int file) {
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  Descriptor reopened("reopen a memfd", [&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  // A write seal would also forbid punching holes, so it is the file's mode that protects it.
  fchmod(file, S_IRUSR);
  return reopened;
}

void commit(int file, const Pages& memory, std::size_t from, std::size_t size) {
  // Few systems give shared memory huge pages unasked. Collapsing needs one small page in each.
  const std::size_t huge = size / kHugePageBytes * kHugePageBytes;
  for (std::size_t at = 0; at < huge; at += kHugePageBytes) {
    if (pwrite(file, "", 1, static_cast<off_t>(from + at)) != 1) fail_errno("reserve memory");
  }
  if (huge != 0) madvise(memory.data() + from, huge, kCollapse);
  while (fallocate(file, 0, static_cast<off_t>(from), static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) fail_errno("reserve memory");
  }
  madvise(memory.data() + from, size, kPopulateWrite);
}

}  // namespace farspan::node
