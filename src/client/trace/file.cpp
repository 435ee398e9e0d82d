#include "client/trace/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <tuple>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace farspan::client::trace {
namespace {

constexpr unsigned kMostNumberedFiles = 100'000;

timespec wall_time() noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now;
}

/// Forked children inherit it, and so spare each other's traces too.
const timespec kProgramStart = wall_time();

bool is_since_start(const timespec& time) {
  return std::tie(time.tv_sec, time.tv_nsec) >=
         std::tie(kProgramStart.tv_sec, kProgramStart.tv_nsec);
}

bool begins_as_trace(int fd) {
  constexpr std::string_view kStart = R"([{"name":"farspan_trace")";
  std::string start(kStart.size(), '\0');
  return pread(fd, start.data(), start.size(), 0) > 0 && start == kStart;
}

[[noreturn]] void refuse_trace_file(const std::string& path, std::string_view cause) {
  fail(ErrorCode::invalid_argument, "cannot write the trace to {}: {}", quote(path), cause);
}

}  // namespace

File::File(const std::string& path) : path_(path) {
  const std::filesystem::path wanted(path);
  for (unsigned number = 1; !try_claim(); ++number) {
    if (number == kMostNumberedFiles) refuse_trace_file(path, "too many connections share it");
    path_ = std::filesystem::path(wanted).replace_extension(
        fmt::format("{}{}", number, wanted.extension().string()));
  }
  if (path_ != path)
    log::warning("tracing to {}, since {} is another connection's", quote(path_), quote(path));
}

File::~File() {
  // The kernel's own stamp can be a few milliseconds early, and so before this program started.
  const std::array<timespec, 2> times{wall_time(), wall_time()};
  futimens(descriptor_.get(), times.data());
}

bool File::try_claim() {
  descriptor_ = Descriptor("open a trace", [this] {
    const int fd = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    if (fd < 0) refuse_trace_file(path_, errno == ENXIO ? "it is no plain file" : errno_text());
    return fd;
  });
  const int fd = descriptor_.get();
  // Where the file system has no locks, the file's age still tells.
  const bool is_locked = flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat facts {};
  if (fstat(fd, &facts) != 0) refuse_trace_file(path_, errno_text());
  if (!S_ISREG(facts.st_mode)) refuse_trace_file(path_, "it is no plain file");
  if (is_locked || (facts.st_size != 0 && is_since_start(facts.st_mtim))) return false;
  if (facts.st_size != 0 && !begins_as_trace(fd))
    refuse_trace_file(path_, "it holds something other than a trace; remove it, or name another");
  if (ftruncate(fd, 0) != 0) refuse_trace_file(path_, errno_text());
  return true;
}

void File::append(std::string_view text) {
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t put = pwrite(descriptor_.get(), text.data() + done, text.size() - done,
                               static_cast<off_t>(size_ + done));
    if (put < 0 && errno == EINTR) continue;
    if (put <= 0) {
      const std::string cause = errno_text();
      std::ignore = ftruncate(descriptor_.get(), static_cast<off_t>(size_));
      refuse_trace_file(path_, cause);
    }
    done += put;
  }
  size_ += text.size();
}

}  // namespace farspan::client::trace
