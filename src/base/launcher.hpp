#pragma once

#include <optional>
#include <string>

namespace farspan {

/// What the variables of torchrun, mpirun or srun say.
struct Launcher {
  unsigned rank = 0;
  unsigned size = 0;
  /// Among those on its machine.
  unsigned local_rank = 0;
  /// The same in all processes of the job, and in no other job's.
  std::string job;
  bool is_on_one_machine = false;
  /// The machine of rank 0, or empty.
  std::string master;
};

/// Nothing without a launcher. Throws invalid_argument for a variable that is malformed.
std::optional<Launcher> find_launcher();

/// The first of a list such as "gpu[03-05,09],cpu1".
std::string first_slurm_host(std::string_view list);

}  // namespace farspan
