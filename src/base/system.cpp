#include "base/system.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/fail.hpp"

namespace farspan {
namespace {

std::optional<std::uint64_t> read_number(const std::string& path) {
  std::uint64_t value = 0;
  if (std::ifstream(path) >> value) return value;
  return std::nullopt;
}

/// The number after `key` in a file of "key number" lines.
std::optional<std::uint64_t> read_field(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string word;
    std::uint64_t value = 0;
    if (words >> word >> value && word == key) return value;
  }
  return std::nullopt;
}

bool lists_memory(const std::string& controllers) {
  return ("," + controllers + ",").find(",memory,") != std::string::npos;
}

/// This process's path in the v2 hierarchy, or in the memory hierarchy of v1.
std::optional<std::string> own_cgroup(const std::string& root, bool v2) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (v2 ? controllers.empty() : lists_memory(controllers)) return path;
  }
  return std::nullopt;
}

void apply_cgroup(const std::string& folder, bool v2, MemoryLimits& limits) {
  const auto limit = read_number(folder + (v2 ? "/memory.max" : "/memory.limit_in_bytes"));
  if (!limit || *limit >= limits.machine_bytes) return;
  limits.cgroup_bytes = std::min(*limit, limits.cgroup_bytes.value_or(*limit));
  std::uint64_t used =
      read_number(folder + (v2 ? "/memory.current" : "/memory.usage_in_bytes")).value_or(0);
  for (const std::string key : {"inactive_file", "active_file"}) {
    const auto cache = read_field(folder + "/memory.stat", v2 ? key : "total_" + key);
    used -= std::min(used, cache.value_or(0));
  }
  limits.available_bytes = std::min(limits.available_bytes, *limit - std::min(*limit, used));
}

void apply_cgroups(const std::string& root, MemoryLimits& limits) {
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream stream(line);
    std::vector<std::string> words;
    for (std::string word; stream >> word;) words.push_back(word);
    if (words.size() < 10) continue;
    const std::string& type = words[words.size() - 3];
    const bool v2 = type == "cgroup2";
    if (!v2 && (type != "cgroup" || !lists_memory(words.back()))) continue;
    auto path = own_cgroup(root, v2);
    if (!path) continue;
    // A container sees only the part of the hierarchy below the mount's own root.
    const std::string& mount_root = words[3];
    if (mount_root != "/" && path->starts_with(mount_root)) path->erase(0, mount_root.size());
    while (true) {
      apply_cgroup(root + words[4] + *path, v2, limits);
      const std::size_t slash = path->rfind('/');
      if (slash == std::string::npos) break;
      path->erase(slash);
    }
  }
}

}  // namespace

unsigned usable_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
  return std::max(1U, std::thread::hardware_concurrency());
}

std::size_t descriptor_limit() {
  const long limit = sysconf(_SC_OPEN_MAX);
  return limit > 0 ? limit : SIZE_MAX;
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    if (getrandom(&id, sizeof id, 0) < 0 && errno != EINTR) fail_errno("get random bytes");
  }
  return id;
}

PipeGuard::PipeGuard() {
  sigemptyset(&pipe_);
  sigaddset(&pipe_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
}

PipeGuard::~PipeGuard() {
  if (sigismember(&before_, SIGPIPE) != 0) return;
  const timespec at_once{};
  sigtimedwait(&pipe_, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

std::thread start_thread(const char* name, std::function<void()> body) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  std::thread thread;
  int refusal = 0;
  try {
    thread = std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    refusal = error.code().value();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (!thread.joinable()) fail_errno("start a thread", refusal);
  return thread;
}

MemoryLimits memory_limits(const std::string& root) {
  const std::string meminfo = root + "/proc/meminfo";
  const auto total = read_field(meminfo, "MemTotal:");
  if (!total) fail(ErrorCode::system, "cannot read {}; is /proc mounted?", meminfo);
  MemoryLimits limits;
  limits.machine_bytes = *total * 1024;
  limits.available_bytes = read_field(meminfo, "MemAvailable:").value_or(*total) * 1024;
  apply_cgroups(root, limits);
  return limits;
}

}  // namespace farspan
