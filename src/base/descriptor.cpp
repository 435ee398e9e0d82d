#include "base/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "base/fail.hpp"

namespace farspan {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<bool> owned;  // By descriptor number; guarded by `mutex`.
  bool is_apart = false;    // Likewise. A child then inherits none of them.

  void add(int fd) {
    if (static_cast<std::size_t>(fd) >= owned.size()) owned.resize(fd + 1);
    owned[fd] = true;
  }

  void close_all() {
    for (std::size_t fd = 0; fd < owned.size(); ++fd) {
      if (owned[fd] && !is_apart) close(static_cast<int>(fd));
    }
    owned.clear();
  }
};

Registry& registry() {
  // Never destroyed: static objects of the application may own descriptors.
  static auto* const instance = [] {
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     registry().close_all();
                     ++detail::forks;
                     registry().mutex.unlock();
                   });
    return new Registry;
  }();
  return *instance;
}

}  // namespace

Descriptor::Descriptor(int fd) : fd_(fd) {
  if (fd < 0) return;
  const std::lock_guard lock(registry().mutex);
  registry().add(fd);
}

Descriptor::Descriptor(std::string_view action, const std::function<int()>& open) {
  const std::lock_guard lock(registry().mutex);
  fd_ = open();  // NOLINT(cppcoreguidelines-prefer-member-initializer)
  if (fd_ < 0) fail_errno(action);
  registry().add(fd_);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  if (this != &other) {
    reset();
    fd_ = std::exchange(other.fd_, -1);
    birthplace_ = other.birthplace_;
  }
  return *this;
}

void Descriptor::reset() noexcept {
  const int fd = std::exchange(fd_, -1);
  if (fd < 0 || !birthplace_.is_here()) return;
  const std::lock_guard lock(registry().mutex);
  registry().owned[fd] = false;
  close(fd);
}

void take_descriptors_apart() {
  constexpr unsigned kUnshare = 2;  // CLOSE_RANGE_UNSHARE, Linux 5.9
  if (syscall(SYS_close_range, 3, ~0U, kUnshare) != 0) fail_errno("take a descriptor table");
  const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) dup2(null, fd);
  if (fcntl(STDERR_FILENO, F_GETFD) < 0) dup2(null, STDERR_FILENO);
  const std::lock_guard lock(registry().mutex);
  registry().is_apart = true;
}

Descriptor make_memfd(const char* name, std::size_t size) {
  Descriptor file("make a memfd",
                  [name] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    fail_errno("size a memfd");
  }
  return file;
}

Bell::Bell() : fd_("make an eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {}

void Bell::ring() const { eventfd_write(fd(), 1); }

void Bell::clear() const {
  eventfd_t count = 0;
  eventfd_read(fd(), &count);
}

}  // namespace farspan
