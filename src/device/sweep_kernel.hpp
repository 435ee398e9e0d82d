#pragma once

#include "farspan/kernel/lines.hpp"

/// The kernel by which the host acts on a device array's cache. It keeps the rules of any other
/// user, so it is safe beside running kernels. It also runs on the host.
namespace farspan::device::sweep_kernel {

inline constexpr const char* kName = "farspan_sweep";
inline constexpr unsigned kThreads = 128;

enum class Task : unsigned {
  save_dirty,
  drop_clean,
  report,         ///< Moves the job's fault to its report.
  report_either,  ///< Likewise, or if there is none, copies that of the program's kernels.
};

/// The kernel's one parameter. The pointers are the device's.
struct Job {
  kernel::Lines lines;
  Task task;
  kernel::NearWord* fault;
  kernel::SharedWord* report;
};

/// Returns false after a fault.
FARSPAN_ANYWHERE inline bool tend(const Job& job, std::uint32_t index) {
  using namespace kernel;
  NearWord& state = job.lines.states[index];
  const bool saves = job.task == Task::save_dirty;
  for (Errand errand(job.lines, *job.fault);;) {
    const Word seen = state.peek();
    const bool is_dirty = (seen & frame::kDirty) != 0;
    if ((seen & frame::kPresent) == 0 || is_dirty != saves) return true;
    if ((seen & frame::kUsers) == 0 && state.replace(seen, saves ? (seen | frame::kBusy) + 1 : 0)) {
      if (!saves) return true;
      const Turn turn = errand.begin_save(index);
      if (turn.kind == Turn::fail) return false;
      copy_share(job.lines.dock_at(turn.dock), job.lines.frame_at(index), job.lines.line_bytes(), 0,
                 1);
      return errand.end_save(turn);
    }
    if (!errand.pause(Fault::crowded, frame::line_of(seen))) return false;
  }
}

FARSPAN_ANYWHERE inline void run(const Job& job, std::uint32_t thread, std::uint32_t threads) {
  if (job.task == Task::report || job.task == Task::report_either) {
    if (thread != 0) return;
    const kernel::Word fault = job.fault->load();
    if (fault != 0) job.fault->store(0);
    const bool looks_on = fault == 0 && job.task == Task::report_either;
    return job.report->store(looks_on ? job.lines.fault->load() : fault);
  }
  const std::uint32_t frames = job.lines.sets * job.lines.ways;
  for (std::uint32_t index = thread; index < frames && tend(job, index);) index += threads;
}

}  // namespace farspan::device::sweep_kernel
