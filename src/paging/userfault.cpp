#include "paging/userfault.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/fail.hpp"

namespace farspan::paging {
namespace {

// The headers of older kernels lack these.
constexpr int kUserModeOnly = 1;                   // Linux 5.11
constexpr unsigned kNewFromDevice = _IO(0xAA, 0);  // Linux 6.1
constexpr std::uint64_t kFeatureMove = 1U << 16U;  // Linux 6.8
constexpr std::uint64_t kMoveWithoutWaking = 1;
struct MoveRequest {
  std::uint64_t to, from, size, mode;
  std::int64_t moved;
};
constexpr unsigned long kMove = _IOWR(UFFDIO, 5, MoveRequest);

constexpr int kOpenFlags = O_CLOEXEC | O_NONBLOCK;

std::uint64_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }
uffdio_range range_of(Buffer range) { return {number_of(range.data()), range.size()}; }

/// Whether a call failed since its range lies in several of the kernel's mappings, as after an
/// mprotect of a part.
bool is_split(std::size_t size) {
  return errno == ENOENT && size > static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

int open_by_call(int flags) {
  return static_cast<int>(syscall(SYS_userfaultfd, kOpenFlags | flags));
}

int open_for_all_faults() {
  if (const int fd = open_by_call(0); fd >= 0) return fd;
  const int refusal = errno;
  const int device = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);
  const int fd = device < 0 ? -1 : ioctl(device, kNewFromDevice, kOpenFlags);
  if (device >= 0) close(device);
  errno = refusal;
  return fd;
}

}  // namespace

Userfault::Userfault(bool needs_system_calls) {
  const auto open_one = [&] {
    int fd = open_for_all_faults();
    if (fd < 0 && errno == EPERM) {
      fd = open_by_call(kUserModeOnly);
      serves_system_calls_ = false;
    }
    if (fd >= 0 || errno == EMFILE || errno == ENFILE || errno == ENOMEM) return fd;
    fail(ErrorCode::unsupported,
         "userfaultfd is not available ({}); it needs Linux 5.11 with CONFIG_USERFAULTFD, and in a "
         "container a seccomp profile that allows the call, or --device /dev/userfaultfd",
         errno_text());
  };
  // A descriptor agrees on its features once, so the first one only asks what there is.
  uffdio_api api{.api = UFFD_API, .features = 0, .ioctls = 0};
  for (const bool is_final : {false, true}) {
    fd_ = {"open a userfaultfd", open_one};
    if (is_final)
      api = {UFFD_API, api.features & (UFFD_FEATURE_PAGEFAULT_FLAG_WP | kFeatureMove), 0};
    if (ioctl(fd(), UFFDIO_API, &api) != 0) fail_errno("set up userfaultfd");
  }
  can_protect_ = (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) != 0;
  can_move_ = can_protect_ && (api.features & kFeatureMove) != 0;
  if (needs_system_calls && !serves_system_calls_) {
    fail(
        ErrorCode::unsupported,
        "this process may use userfaultfd only for its own accesses, so system calls on far memory "
        "would fail; allow it with `sudo sysctl vm.unprivileged_userfaultfd=1`, with read and "
        "write access to /dev/userfaultfd, or with CAP_SYS_PTRACE");
  }
}

void Userfault::watch(Buffer range, bool absent) const {
  uffdio_register request{.range = range_of(range), .mode = 0, .ioctls = 0};
  if (absent) request.mode |= UFFDIO_REGISTER_MODE_MISSING;
  if (can_protect_) request.mode |= UFFDIO_REGISTER_MODE_WP;
  if (ioctl(fd(), UFFDIO_REGISTER, &request) != 0) fail_errno("register memory with userfaultfd");
}

void Userfault::collect(std::vector<Fault>& faults) const {
  std::array<uffd_msg, 32> messages;
  const ssize_t size = read(fd(), messages.data(), sizeof messages);
  for (std::size_t i = 0; size > 0 && i < size / sizeof(uffd_msg); ++i) {
    if (messages[i].event != UFFD_EVENT_PAGEFAULT) continue;
    const std::uint64_t flags = messages[i].arg.pagefault.flags;
    faults.push_back({reinterpret_cast<std::byte*>(messages[i].arg.pagefault.address),
                      (flags & UFFD_PAGEFAULT_FLAG_WRITE) != 0,
                      (flags & UFFD_PAGEFAULT_FLAG_WP) != 0});
  }
}

std::size_t Userfault::copy(std::byte* to, ConstBuffer from, bool protects) const {
  std::size_t done = 0;
  for (std::size_t most = from.size(); done < from.size();) {
    uffdio_copy request{number_of(to + done), number_of(from.data() + done),
                        std::min(most, from.size() - done), protects ? UFFDIO_COPY_MODE_WP : 0, 0};
    if (ioctl(fd(), UFFDIO_COPY, &request) != 0 && errno != EAGAIN) {
      if (!is_split(request.len)) break;
      most = sysconf(_SC_PAGESIZE);
    }
    if (request.copy > 0) done += request.copy;
  }
  return done;
}

std::size_t Userfault::move(std::byte* to, Buffer from) const {
  std::size_t done = 0;
  for (unsigned tries = 0; done < from.size() && tries < 8; ++tries) {
    MoveRequest request{number_of(to + done), number_of(from.data() + done), from.size() - done,
                        kMoveWithoutWaking, 0};
    if (ioctl(fd(), kMove, &request) != 0 && errno != EAGAIN) break;
    if (request.moved > 0) done += request.moved;
  }
  return done;
}

void Userfault::protect(Buffer range) const { set_protection(range, UFFDIO_WRITEPROTECT_MODE_WP); }

void Userfault::unprotect(Buffer range) const { set_protection(range, 0); }

void Userfault::set_protection(Buffer range, std::uint64_t mode) const {
  for (std::size_t done = 0, step = range.size(); done < range.size();) {
    uffdio_writeprotect request{range_of({range.data() + done, step}), mode};
    if (ioctl(fd(), UFFDIO_WRITEPROTECT, &request) == 0) {
      done += step;
    } else if (is_split(step)) {
      step = sysconf(_SC_PAGESIZE);
    } else if (errno != EAGAIN) {
      fail_errno("change the protection of mapped pages");
    }
  }
}

void Userfault::wake(Buffer range) const {
  uffdio_range request = range_of(range);
  ioctl(fd(), UFFDIO_WAKE, &request);
}

}  // namespace farspan::paging
