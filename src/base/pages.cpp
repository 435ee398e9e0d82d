#include "base/pages.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan {
namespace {

constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

[[noreturn]] void fail_to_map(std::size_t size, int number) {
  fail_errno(fmt::format("map {} of memory", format_size(size)), number);
}

struct Guarded {
  std::mutex mutex;
  std::map<std::byte*, std::size_t> ranges;  // Guarded by `mutex`.
};

Guarded& guarded() {
  static auto* const instance = [] {
    pthread_atfork([] { guarded().mutex.lock(); }, [] { guarded().mutex.unlock(); },
                   [] {
                     for (const auto& [data, size] : guarded().ranges) {
                       syscall(SYS_mmap, data, size, PROT_NONE, kUnbacked | MAP_FIXED, -1, 0);
                     }
                     guarded().mutex.unlock();
                   });
    return new Guarded;
  }();
  return *instance;
}

}  // namespace

ForkGuard::ForkGuard(const Pages& pages) : data_(pages.data()) {
  if (data_ == nullptr) return;
  // Also for a fork that runs no handlers.
  madvise(data_, pages.size(), MADV_DONTFORK);
  const std::lock_guard lock(guarded().mutex);
  guarded().ranges.emplace(data_, pages.size());
}

ForkGuard::~ForkGuard() {
  const std::lock_guard lock(guarded().mutex);
  guarded().ranges.erase(data_);
}

Pages::Pages(std::size_t size, int protection, int flags, int fd) {
  if (size == 0) return;
  if (size > 1024_TiB) fail_to_map(size, ENOMEM);
  const std::size_t length = round_up(size, sysconf(_SC_PAGESIZE));
  const std::size_t slack = size >= kHugePageBytes ? kHugePageBytes : 0;
  auto* space = static_cast<std::byte*>(mmap(nullptr, length + slack, PROT_NONE, kUnbacked, -1, 0));
  if (space == MAP_FAILED) fail_to_map(size, errno);
  const auto address = reinterpret_cast<std::uintptr_t>(space);
  const std::size_t lead = slack == 0 ? 0 : round_up(address, slack) - address;
  if (mmap(space + lead, length, protection, flags | MAP_FIXED, fd, 0) == MAP_FAILED) {
    const int number = errno;
    munmap(space, length + slack);
    fail_to_map(size, number);
  }
  if (lead != 0) munmap(space, lead);
  if (lead != slack) munmap(space + lead + length, slack - lead);
  data_ = space + lead;
  size_ = size;
}

Pages Pages::anonymous(std::size_t size) {
  Pages mapping(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (size >= kHugePageBytes) madvise(mapping.data_, size, MADV_HUGEPAGE);
  return mapping;
}

Pages Pages::reserved(std::size_t size) { return {size, PROT_NONE, kUnbacked, -1}; }

Pages Pages::shared(int fd, std::size_t size, bool writable) {
  Pages mapping(size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd);
  madvise(mapping.data_, size, MADV_DONTFORK);
  madvise(mapping.data_, size, MADV_DONTDUMP);
  return mapping;
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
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

void Pages::blank() const {
  // Not through libc, where the thread sanitizer would take it for a write that races the readers.
  if (data_ != nullptr) syscall(SYS_mmap, data_, size_, PROT_READ, kUnbacked | MAP_FIXED, -1, 0);
}

}  // namespace farspan
