#include "node/spill_disk.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::node {
namespace {

/// By default. Beyond it the slabs, which are sized for RAM, would be very many.
constexpr std::uint64_t kMostTimesMemory = 32;

/// Requests then fail, since replies from RAM on the same connection hide the silence from clients.
constexpr Duration kHungAfter = 5s;

std::string disk_cause(int number) {
  return number == EBADMSG ? "it gave back other bytes than were written" : errno_text(number);
}

}  // namespace

SpillDisk::Turn::Turn(SpillDisk& disk) : disk_(disk) {
  std::unique_lock lock(disk_.mutex_);
  disk_.freed_.wait(lock, [this] { return !disk_.free_queues_.empty(); });
  queue_ = disk_.free_queues_.back();
  disk_.free_queues_.pop_back();
  disk_.taken_at_[queue_] = Clock::now();
}

SpillDisk::Turn::~Turn() {
  const std::lock_guard lock(disk_.mutex_);
  disk_.free_queues_.push_back(queue_);
  disk_.taken_at_.erase(queue_);
  disk_.freed_.notify_one();
}

SpillDisk::SpillDisk(const NodeSettings& settings)
    : name_(quote(*settings.spill)),
      folder_(open(settings.spill->c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (!folder_) {
    const std::string cause = errno_text();
    fail(ErrorCode::invalid_argument,
         "cannot use the spill folder {}: {}; give --spill a folder that exists, on a fast disk",
         name_, cause);
  }
  lock_folder();
  for (DiskQueue& queue : queues_) free_queues_.push_back(&queue);
  choose_ways();

  struct statfs facts {};
  if (fstatfs(folder_.get(), &facts) != 0) fail_errno("measure the spill folder " + name_);
  const std::uint64_t free = std::uint64_t{facts.f_bavail} * facts.f_frsize;
  const std::uint64_t usual = std::min(free / 4 * 3 / kMostTimesMemory, *settings.memory);
  size_ = settings.spill_size.value_or(usual * kMostTimesMemory / 1_MiB * 1_MiB);
  if (size_ == 0) {
    fail(ErrorCode::no_space, "the disk of the spill folder {} has only {} free; make room there",
         name_, format_size(free));
  }
  if (size_ > free) {
    log::warning("lending {} in {} with only {} free there now; what does not fit will be refused",
                 format_size(size_), name_, format_size(free));
  }
  if (facts.f_type == TMPFS_MAGIC)
    log::warning("the spill folder {} is in tmpfs, so spilling there frees no memory", name_);
  watch_.start([this] {
    refuse_if_hung();
    return kHungAfter / 20;
  });
}

void SpillDisk::submit(std::size_t bytes, std::function<Finish()> task, Refuse refuse) {
  std::unique_lock lock(mutex_);
  if (const auto error = hang()) {
    lock.unlock();
    return refuse(*error);
  }
  const std::uint64_t number = ++latest_request_;
  requests_.emplace(number, std::move(refuse));
  lock.unlock();
  held_bytes_ += bytes;
  auto run = [this, number, task = std::move(task)] {
    if (const std::lock_guard relock(mutex_); !requests_.contains(number)) return;
    try {
      const Finish finish = task();
      if (take_request(number)) finish();
    } catch (const std::exception&) {
      if (const auto own = take_request(number)) (*own)(current_error());
    }
  };
  workers_->submit(
      [this, bytes, run = std::move(run)] {
        run();
        held_bytes_ -= bytes;
      },
      0);
}

std::optional<SpillDisk::Refuse> SpillDisk::take_request(std::uint64_t number) {
  const std::lock_guard lock(mutex_);
  auto request = requests_.extract(number);
  return request ? std::optional(std::move(request.mapped())) : std::nullopt;
}

/// With the lock.
std::optional<Error> SpillDisk::hang() const {
  const Clock::time_point limit = Clock::now() - kHungAfter;
  if (std::none_of(taken_at_.begin(), taken_at_.end(),
                   [&](const auto& each) { return each.second < limit; }))
    return std::nullopt;
  return make_error(ErrorCode::unavailable, "its spill disk at {} has not answered for {}", name_,
                    format_duration(kHungAfter));
}

void SpillDisk::check_not_hung() const {
  const std::lock_guard lock(mutex_);
  if (const auto error = hang()) throw Error(*error);
}

void SpillDisk::refuse_if_hung() {
  std::unique_lock lock(mutex_);
  const auto error = hang();
  if (!error) return;
  const auto requests = std::exchange(requests_, {});
  lock.unlock();
  note_problem("keep up", ETIMEDOUT);
  for (const auto& [number, refuse] : requests) refuse(*error);
}

void SpillDisk::stop() {
  watch_.stop();
  workers_.reset();
}

/// The lock is on the folder itself, so it leaves nothing behind and ends with the process.
void SpillDisk::lock_folder() {
  if (flock(folder_.get(), LOCK_EX | LOCK_NB) == 0) return;
  if (errno != EWOULDBLOCK) fail_errno("lock the spill folder " + name_);
  fail(ErrorCode::busy, "another node uses the spill folder {}; give each node a folder of its own",
       name_);
}

void SpillDisk::choose_ways() {
  for (DiskQueue& queue : queues_) {
    const int number = queue.open_ring();
    if (number == 0) continue;
    has_rings_ = false;
    log::warning(
        "spilling with pread and pwrite, which is slower: io_uring is not available ({}); a "
        "container's seccomp profile or kernel.io_uring_disabled may block it",
        errno_text(number));
    break;
  }
  int number = 0;
  while ((number = try_out(codec::kBlockBytes)) != 0) {
    if (number == EINVAL && is_direct_) {
      is_direct_ = false;
    } else if (number == EOPNOTSUPP && sets_room_aside_) {
      sets_room_aside_ = false;
    } else {
      fail(number == ENOSPC ? ErrorCode::no_space : ErrorCode::invalid_argument,
           "cannot write to the spill folder {}: {}; give --spill a folder that this user can "
           "write to, on a disk with room",
           name_, disk_cause(number));
    }
  }
  if (!is_direct_)
    log::warning("spilling through the page cache, which is slower: {} has no O_DIRECT", name_);
  if (!sets_room_aside_)
    log::warning("{} cannot set room aside, so writes will fail if its disk fills up", name_);
}

std::string SpillDisk::describe() const {
  return fmt::format("{} in {}, with {} and {}", format_size(size_), name_,
                     has_rings_ ? "io_uring" : "pread and pwrite",
                     is_direct_ ? "O_DIRECT" : "the page cache");
}

int SpillDisk::open_nameless() const {
  constexpr int kFlags = O_RDWR | O_EXCL | O_CLOEXEC;
  const int fd = openat(folder_.get(), ".", kFlags | O_TMPFILE, 0600);
  if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return fd;
  const std::string name = fmt::format("farspan-spill-{:016x}", random_id());
  const int named = openat(folder_.get(), name.c_str(), kFlags | O_CREAT, 0600);
  if (named >= 0) unlinkat(folder_.get(), name.c_str(), 0);
  return named;
}

int SpillDisk::create(std::uint64_t bytes, Descriptor& file) const {
  const int fd = open_nameless();
  if (fd < 0) return errno;
  file = Descriptor(fd);
  if (is_direct_ && fcntl(fd, F_SETFL, O_DIRECT) != 0) return errno;
  const auto size = static_cast<off_t>(bytes);
  while ((sets_room_aside_ ? fallocate(fd, 0, 0, size) : ftruncate(fd, size)) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

int SpillDisk::try_out(std::uint64_t bytes) {
  Descriptor file;
  if (const int number = create(bytes, file)) return number;
  const Turn queue(*this);
  std::memset(queue->image(), 0xA5, codec::kBlockBytes);
  return queue->write(file.get(), is_direct_, {{{queue->image(), 0, codec::kBlockBytes}}});
}

Descriptor SpillDisk::make_file(std::uint64_t bytes) {
  Descriptor file;
  const int number = create(bytes, file);
  if (number == 0) return file;
  {
    const std::lock_guard lock(mutex_);
    refused_bytes_ = bytes;
  }
  fail(ErrorCode::no_space, "{}", note_problem("take a slab of " + format_size(bytes), number));
}

std::string SpillDisk::note_problem(std::string_view action, int number) {
  const std::string problem =
      fmt::format("its spill disk at {} cannot {}: {}", name_, action, disk_cause(number));
  std::unique_lock lock(mutex_);
  const bool is_news = std::exchange(problem_, problem).empty();
  lock.unlock();
  if (is_news) log::warning("{}; no more slabs go there until it works again", problem);
  return problem;
}

std::string SpillDisk::problem() const {
  const std::lock_guard lock(mutex_);
  return problem_;
}

void SpillDisk::try_again() {
  std::unique_lock lock(mutex_);
  const std::uint64_t bytes = std::max<std::uint64_t>(refused_bytes_, codec::kBlockBytes);
  lock.unlock();
  if (strays_ != 0 || try_out(bytes) != 0) return;
  lock.lock();
  if (strays_ != 0 || hang()) return;
  problem_.clear();
  refused_bytes_ = 0;
  lock.unlock();
  log::info("the spill disk at {} works again", name_);
}

}  // namespace farspan::node
