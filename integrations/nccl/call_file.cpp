#include "call_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <set>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "support.hpp"

namespace farspan::nccl {
namespace {

using advice::CallHeader;
using advice::CallRecord;
using std::chrono::milliseconds;

constexpr unsigned kLeastCapacity = 16;

/// Shows in every open file that the process lives. That tells a long wait from an old file, and
/// a rank that died from one that is late.
class Heartbeat {
 public:
  /// It is never destroyed, since NCCL may call while the process exits. A forked child gets its
  /// own, provided that a Descriptor was opened before.
  static Heartbeat& of_this_process() {
    static std::atomic<Heartbeat*> current;
    Heartbeat* found = current;
    if (found != nullptr && found->birthplace_.is_here()) return *found;
    auto fresh = std::make_unique<Heartbeat>();
    return current.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
  }

  void add(const CallFile* file) {
    const std::lock_guard lock(mutex_);
    if (!is_beating_) start_thread("farspan-calls", [this] { beat(); }).detach();
    is_beating_ = true;
    files_.insert(file);
  }

  void remove(const CallFile* file) {
    const std::lock_guard lock(mutex_);
    files_.erase(file);
  }

  const std::uint64_t process = random_id();

 private:
  void beat() {
    for (bool goes_on = true; goes_on;) {
      std::this_thread::sleep_for(milliseconds(advice::kCallBeatMs));
      const std::lock_guard lock(mutex_);
      for (const CallFile* file : files_) file->advance_clock();
      goes_on = is_beating_ = !files_.empty();
    }
  }

  const Birthplace birthplace_;
  std::mutex mutex_;
  std::set<const CallFile*> files_;
  bool is_beating_ = false;
};

std::uint32_t capacity_setting() {
  const std::string text = setting("FARSPAN_NCCL_HISTORY", "8192");
  const unsigned calls = parse_unsigned(trim(text)).value_or(0);
  if (calls < kLeastCapacity || calls > advice::kMaxCallCapacity) {
    fail(ErrorCode::invalid_argument, "FARSPAN_NCCL_HISTORY: {} is not a number from {} to {}",
         quote(text), kLeastCapacity, advice::kMaxCallCapacity);
  }
  return calls;
}

std::int64_t patience_setting() {
  return with_context(
      [] { return "FARSPAN_NCCL_PATIENCE"; },
      [] {
        const Duration patience = parse_duration(setting("FARSPAN_NCCL_PATIENCE", "60s"));
        const auto least = milliseconds(2 * advice::kCallBeatMs);
        if (patience < least)
          fail(ErrorCode::invalid_argument, "it must be at least {}", format_duration(least));
        return std::chrono::ceil<milliseconds>(patience).count();
      });
}

std::filesystem::path make_folder() {
  const std::string name = setting("FARSPAN_NCCL_CALLS", "farspan-calls");
  std::error_code error;
  std::filesystem::path folder = std::filesystem::absolute(name, error);
  if (!error) std::filesystem::create_directories(folder, error);
  if (error) fail_errno("make the folder " + quote(name), error.value());
  return folder;
}

constexpr std::size_t bytes_for(std::uint64_t records) {
  return sizeof(CallHeader) + records * sizeof(CallRecord);
}

/// The space is claimed now, since a full disk or a limit would later end the job with a signal.
void* map_whole(const Descriptor& file, const std::string& path, std::size_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const int error = limit.rlim_cur < bytes ? EFBIG : posix_fallocate(file.get(), 0, bytes);
  if (error != 0) fail_errno("make room for " + quote(path), error);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) fail_errno("map " + quote(path));
  return memory;
}

}  // namespace

CallFile::CallFile(const CallHeader& identity, std::chrono::steady_clock::time_point began)
    : began_(began), capacity_(capacity_setting()) {
  CallHeader header = identity;
  advice::kCallMagic.copy(header.magic.data(), header.magic.size());
  const auto age = std::chrono::steady_clock::now() - began;
  header.began_unix_ms =
      std::chrono::floor<milliseconds>(std::chrono::system_clock::now().time_since_epoch() - age)
          .count();
  header.patience_ms = patience_setting();
  header.pid = getpid();
  gethostname(header.host.data(), header.host.size() - 1);
  header.nonce = static_cast<std::uint32_t>(random_id());
  header.capacity = capacity_;

  path_ = make_folder() / fmt::format("{:016x}-rank{}-{:08x}{}", header.communicator, header.rank,
                                      header.nonce, advice::kCallExtension);
  // The doctor must not meet a file without its header.
  const std::string draft = path_ + ".new";
  const Descriptor file("create " + quote(draft), [&] {
    return open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  });
  Heartbeat* heartbeat = nullptr;
  try {
    heartbeat = &Heartbeat::of_this_process();
    header.process = heartbeat->process;
    header.check = check_of(header);
    header_ = new (map_whole(file, path_, bytes_for(capacity_))) CallHeader(header);
    advance_clock();
    touch();
    heartbeat->add(this);
    if (rename(draft.c_str(), path_.c_str()) != 0) fail_errno("name " + quote(path_));
  } catch (...) {
    if (heartbeat != nullptr) heartbeat->remove(this);
    if (header_ != nullptr) munmap(header_, bytes_for(capacity_));
    unlink(draft.c_str());
    throw;
  }
}

CallFile::~CallFile() {
  Heartbeat::of_this_process().remove(this);
  advance_clock();
  std::atomic_ref(header_->is_closed).store(1, std::memory_order_release);
  munmap(header_, bytes_for(capacity_));
  // If that fails, the file only stays longer than it needs to be.
  if (records_ < capacity_) std::ignore = truncate(path_.c_str(), bytes_for(records_));
}

std::uint64_t CallFile::append(CallRecord call) {
  call.serial = ++records_;
  call.check = check_of(call);
  slot(call.serial) = call;
  std::atomic_ref(header_->records).store(records_, std::memory_order_release);
  return records_;
}

CallRecord* CallFile::find(std::uint64_t serial) const {
  return serial > 0 && serial <= records_ && records_ - serial < capacity_ ? &slot(serial)
                                                                           : nullptr;
}

void CallFile::touch() {
  header_->active_ms = std::atomic_ref(header_->clock_ms).load(std::memory_order_relaxed);
}

void CallFile::advance_clock() const {
  const auto age = std::chrono::floor<milliseconds>(std::chrono::steady_clock::now() - began_);
  std::atomic_ref(header_->clock_ms).store(age.count(), std::memory_order_relaxed);
}

CallRecord& CallFile::slot(std::uint64_t serial) const {
  return reinterpret_cast<CallRecord*>(header_ + 1)[(serial - 1) % capacity_];
}

}  // namespace farspan::nccl
