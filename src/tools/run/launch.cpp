#include "tools/run/launch.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/pages.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "tools/run/terms.hpp"

namespace farspan::run {
namespace {

std::string find_shim() {
  std::error_code error;
  const auto folder =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path() /
      "lib/farspan";
  for (const char* file : {kShimFile, kHeapFile}) {
    if (access((folder / file).c_str(), R_OK) == 0) continue;
    fail(ErrorCode::unsupported, "cannot read {}: {}; build or install it with the command",
         quote((folder / file).string()), errno_text());
  }
  if (folder.string().find_first_of(" :") != std::string::npos) {
    fail(ErrorCode::unsupported,
         "LD_PRELOAD cannot name {}; install Farspan at a path without spaces and colons",
         quote(folder.string()));
  }
  return folder / kShimFile;
}

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.
void prepare_environment(const Options& options, const std::string& shim,
                         const std::string& tally) {
  const auto set = [](const char* name, const std::string& value, bool is_set = true) {
    is_set ? setenv(name, value.c_str(), 1) : unsetenv(name);
  };
  const char* others = std::getenv("LD_PRELOAD");
  set("LD_PRELOAD", others == nullptr ? shim : shim + ":" + others);
  set(kBudgetVariable, std::to_string(options.budget));
  set(kThresholdVariable, std::to_string(options.threshold));
  set(kRedundancyVariable, options.placement.redundancy.name());
  set(kLabelVariable, options.placement.label);
  set(kIgnoreDomainsVariable, "1", options.placement.ignore_domains);
  set(kNoPrefetchVariable, "1", !options.prefetch);
  set(kTallyVariable, tally);
}
// NOLINTEND(concurrency-mt-unsafe)

/// The shim does the same for the files that the program opens.
void end_direct_io() {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    const int fd = std::stoi(entry.path().filename());
    const int flags = fcntl(fd, F_GETFL);
    if (flags >= 0 && (flags & O_DIRECT) != 0 && is_on_disk(fd))
      fcntl(fd, F_SETFL, flags & ~O_DIRECT);
  }
}

/// Says once that the program keeps waiting for single pages.
class Lookout {
 public:
  static constexpr timespec kPeriod{3, 0};

  Lookout(const Tally& tally, bool may_warn) : tally_(tally), may_warn_(may_warn) {}

  void look() {
    constexpr std::uint64_t kManyASecond = 1000;
    const std::uint64_t faults = growth(faults_, tally_.faults);
    const std::uint64_t bytes = growth(bytes_, tally_.bytes_read);
    const std::uint64_t rate = faults / kPeriod.tv_sec;
    if (rate < kManyASecond || bytes < faults * 1_KiB || bytes > faults * 32_KiB) return;
    if (!std::exchange(may_warn_, false)) return;
    log::warning(
        "the program faults {} times a second on pages that could not be foreseen; a --budget "
        "nearer to the {} that it has allocated would make it faster",
        rate, format_size(tally_.peak_bytes));
  }

 private:
  static std::uint64_t growth(std::uint64_t& last, std::uint64_t now) {
    return now - std::exchange(last, now);
  }

  const Tally& tally_;
  std::uint64_t faults_ = 0;
  std::uint64_t bytes_ = 0;
  bool may_warn_;
};

/// `signals` are blocked.
void await_program(pid_t child, const sigset_t& signals, Lookout lookout, Report& report) {
  rusage usage{};
  while (wait4(child, &report.wait_status, WNOHANG, &usage) == 0) {
    siginfo_t facts{};
    const int number = sigtimedwait(&signals, &facts, &Lookout::kPeriod);
    if (number < 0 && errno == EAGAIN) lookout.look();
    // Those from the terminal reach it by themselves.
    if (number > 0 && number != SIGCHLD && facts.si_code != SI_KERNEL) kill(child, number);
  }
  report.peak_resident_bytes = usage.ru_maxrss * 1_KiB;
}

}  // namespace

void check(Pool& pool, const Options& options) {
  find_shim();
  if (options.threshold < 64_KiB)
    fail(ErrorCode::invalid_argument, "the threshold must be at least 64 KiB");
  pool.map(std::min(options.budget, 64_TiB), {.budget = options.budget, .needs_system_calls = true},
           options.placement)
      .close();
}

Report launch(const Options& options, const std::function<int()>& become_program) {
  const std::string shim = find_shim();
  const Descriptor file("make a memfd", [] { return memfd_create("farspan-run", MFD_CLOEXEC); });
  if (ftruncate(file.get(), sizeof(Tally)) != 0) fail_errno("size a memfd");
  const Pages shared = Pages::shared(file.get(), sizeof(Tally), true);
  const Tally& tally = *new (shared.data()) Tally{.id = random_id()};
  const pid_t parent = getpid();
  prepare_environment(options, shim,
                      fmt::format("{}:/proc/{}/fd/{}", tally.id, parent, file.get()));

  end_direct_io();

  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    sigaddset(&signals, number);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  const pid_t child = fork();
  if (child < 0) fail_errno("start a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGCHLD, on_child);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    _exit(getppid() == parent ? become_program() : EXIT_FAILURE);
  }
  // So that the program alone decides when the other ends of its pipes see it go.
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  Report report;
  await_program(child, signals, Lookout(tally, options.warns), report);
  report.processes = tally.processes;
  report.allocations = tally.allocations;
  report.faults = tally.faults;
  report.bytes_read = tally.bytes_read;
  report.bytes_written = tally.bytes_written;
  report.peak_allocated_bytes = tally.peak_bytes;
  return report;
}

}  // namespace farspan::run
