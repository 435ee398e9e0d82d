#include "base/launcher.hpp"

#include <unistd.h>

#include <cstdlib>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace farspan {
namespace {

std::string launch_text(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return std::string(trim(text == nullptr ? "" : text));
}

std::optional<unsigned> launch_number(const char* variable) {
  const std::string text = launch_text(variable);
  if (text.empty()) return std::nullopt;
  const std::optional<unsigned> number = parse_unsigned(text);
  if (!number)
    fail(ErrorCode::invalid_argument, "{} is {}, which is no whole number", variable, quote(text));
  return number;
}

std::optional<Launcher> launched_with(const char* rank, const char* size, const char* local_rank,
                                      const char* local_size,
                                      std::initializer_list<const char*> job) {
  if (launch_text(rank).empty() || launch_text(size).empty()) return std::nullopt;
  Launcher launch{*launch_number(rank),
                  *launch_number(size),
                  launch_number(local_rank).value_or(0),
                  {},
                  false,
                  launch_text("MASTER_ADDR")};
  launch.is_on_one_machine = launch.size == 1 || launch_number(local_size) == launch.size;
  for (const char* variable : job) launch.job += launch_text(variable) + '\n';
  return launch;
}

std::optional<Launcher> launched_by_srun() {
  // A batch script has a task's number too, but no step.
  auto launch = launched_with("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "",
                              {"SLURM_JOB_ID", "SLURM_STEP_ID"});
  if (!launch) return launch;
  launch->is_on_one_machine = launch_number("SLURM_STEP_NUM_NODES") == 1U;
  if (launch->master.empty()) launch->master = first_slurm_host(launch_text("SLURM_STEP_NODELIST"));
  return launch;
}

}  // namespace

std::optional<Launcher> find_launcher() {
  // Innermost first: srun may start mpirun's daemons, and either may start torchrun.
  if (auto launch = launched_with("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
                                  {"MASTER_PORT", "TORCHELASTIC_RUN_ID"}))
    return launch;
  if (auto launch = launched_with("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                  "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                  {"PMIX_NAMESPACE"}))
    return launch;
  if (launch_text("MPI_LOCALNRANKS").empty()) return launched_by_srun();
  // MPICH and Intel MPI name no job, but start a machine's ranks from one process.
  auto launch =
      launched_with("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {"MASTER_PORT"});
  if (launch && launch->is_on_one_machine) launch->job += std::to_string(getppid());
  return launch;
}

std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

}  // namespace farspan
