#include "device/file_load.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/fail.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "device/backend.hpp"
#include "device/cuda_memory.hpp"
#include "device/cufile.hpp"

namespace farspan::device {
namespace {

/// Staging is a ring of slots: one is read into while the others are copied.
constexpr std::size_t kLoadSlots = 4;
constexpr std::size_t kLoadSlotBytes = 2_MiB;
/// The most for one read. cuFile spreads a large one over its threads.
constexpr std::size_t kLargestRead = 256_MiB;

Descriptor open_range(const std::string& path, Range range) {
  if (path.find('\0') != std::string::npos) {
    fail(ErrorCode::invalid_argument, "a path cannot hold a null character");
  }
  // Opening a pipe would wait for its writer. On a regular file the flag does nothing.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) {
    fail(ErrorCode::not_found, "there is no such file");
  }
  struct stat facts {};
  if (!file || fstat(file.get(), &facts) != 0) fail_errno("open it");
  if (!S_ISREG(facts.st_mode)) {
    fail(ErrorCode::invalid_argument, "it is {}; name a regular file",
         S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
  }
  const auto size = static_cast<std::uint64_t>(facts.st_size);
  if (range.offset > size || range.size > size - range.offset) {
    fail(ErrorCode::out_of_range, "{} bytes at offset {} are outside the file of {} bytes",
         range.size, range.offset, size);
  }
  return file;
}

template <class Condition>
void poll_until(Condition condition) {
  for (Duration pause = 10us; !condition(); pause = std::min<Duration>(2 * pause, 500us)) {
    std::this_thread::sleep_for(pause);
  }
}

class FileLoad {
 public:
  FileLoad(const std::string& path, std::uint64_t offset, Buffer destination,
           const LoadOptions& options)
      : file_(open_range(path, {offset, destination.size()})),
        offset_(offset),
        destination_(destination),
        options_(options),
        backend_(backend(options.device)) {
    backend_.check(destination);
  }

  void wait_for_queue() const {
    const auto event = backend_.record(options_.queue);
    if (!event || event->fired()) return;
    const auto fixed = options_.deadline.time();
    const auto limit = fixed ? *fixed : Clock::now() + *resolve(ClientSettings()).queue_timeout;
    poll_until([&] { return event->fired() || Clock::now() >= limit; });
    if (!event->fired()) {
      fail(ErrorCode::timed_out, "the earlier work in the queue has not finished in time");
    }
  }

  void read_to_host() const { read(offset_, destination_); }

  /// Throws unsupported if there is no direct path.
  void read_directly() const {
    const int ordinal = options_.device.ordinal();
    if (is_cuda_managed(ordinal, destination_.data())) {
      fail(ErrorCode::unsupported, "storage cannot reach managed memory; use cudaMalloc");
    }
    const cufile::DirectFile direct(ordinal, file_.get());
    fill(offset_, destination_,
         [&](std::uint64_t at, Buffer part) { return direct.read(at, part); });
  }

  void stage() const {
    const auto staging = backend_.allocate_staging(kLoadSlots * kLoadSlotBytes);
    // Destroyed first, which waits for its copies.
    const auto copier = backend_.make_copier(Direction::to_device);
    std::uint64_t started = 0;
    for (std::size_t at = 0; at < destination_.size(); at += kLoadSlotBytes) {
      poll_until([&] { return started - copier->reached() < kLoadSlots; });
      const Buffer slot(staging->data() + started % kLoadSlots * kLoadSlotBytes,
                        std::min(kLoadSlotBytes, destination_.size() - at));
      read(offset_ + at, slot);
      copier->copy(destination_.data() + at, slot.data(), slot.size());
      started = copier->mark();
    }
    poll_until([&] { return copier->reached() == started; });
  }

 private:
  /// Calls `read_some(offset, part)`, which returns how much it has read, until `buffer` is full.
  template <class ReadSome>
  void fill(std::uint64_t offset, Buffer buffer, ReadSome read_some) const {
    for (std::size_t done = 0; done < buffer.size();) {
      if (Clock::now() >= options_.deadline.time().value_or(Clock::time_point::max())) {
        fail(ErrorCode::timed_out, "the deadline passed after {} of {}",
             format_size(offset + done - offset_), format_size(destination_.size()));
      }
      const Buffer part(buffer.data() + done, std::min(kLargestRead, buffer.size() - done));
      const std::size_t got = read_some(offset + done, part);
      if (got == 0) {
        fail(ErrorCode::out_of_range, "the file ends at byte {}, before the size that it had",
             offset + done);
      }
      done += got;
    }
  }

  void read(std::uint64_t offset, Buffer buffer) const {
    fill(offset, buffer, [&](std::uint64_t at, Buffer part) {
      ssize_t got = 0;
      do {
        got = pread(file_.get(), part.data(), part.size(), static_cast<off_t>(at));
      } while (got < 0 && errno == EINTR);
      if (got < 0 && errno == EFAULT) {
        fail(ErrorCode::invalid_argument,
             "the buffer is not writable host memory; for a GPU's pass the device cuda:N");
      }
      if (got < 0) fail_errno("read it");
      return static_cast<std::size_t>(got);
    });
  }

  const Descriptor file_;
  const std::uint64_t offset_;
  const Buffer destination_;
  const LoadOptions& options_;
  Backend& backend_;
};

}  // namespace

LoadResult load_file(const std::string& path, std::uint64_t offset, Buffer destination,
                     const LoadOptions& options) {
  const std::string choice = lowercase(trim(options.cufile));
  if (choice != "auto" && choice != "on" && choice != "off") {
    fail(ErrorCode::invalid_argument, "cufile is auto, on or off, not {}", quote(options.cufile));
  }
  const FileLoad load(path, offset, destination, options);
  if (options.device.is_host()) {
    if (choice == "on") {
      fail(ErrorCode::unsupported, "cufile is on, but the buffer is on the host; use auto or off");
    }
    load.read_to_host();
    return {"read", "the buffer is on the host"};
  }
  load.wait_for_queue();
  std::string reason = "cufile is off";
  if (choice != "off") {
    try {
      load.read_directly();
      return {"cufile", "cuFile read it, and its compatibility mode is forbidden"};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      if (choice == "on") fail(ErrorCode::unsupported, "cufile is on, but {}", error.what());
      reason = error.what();
    }
  }
  load.stage();
  return {"staging", reason};
}

}  // namespace farspan::device
