#include "node/memfd.hpp"

#include <fcntl.h>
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

}  // namespace farspan::node
