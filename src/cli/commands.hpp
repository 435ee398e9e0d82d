#pragma once

#include "cli/command.hpp"

/// Each of these is defined in the file of its name, and adds one command to `parent`.
namespace farspan::cli {

void add_serve_command(Command& parent);
void add_put_command(Command& parent);
void add_get_command(Command& parent);
void add_ls_command(Command& parent);
void add_rm_command(Command& parent);
void add_share_command(Command& parent);
void add_tenant_command(Command& parent);
void add_status_command(Command& parent);
void add_top_command(Command& parent);
void add_drain_command(Command& parent);
void add_run_command(Command& parent);
void add_topo_command(Command& parent);
void add_plan_command(Command& parent);
void add_doctor_command(Command& parent);
void add_demo_command(Command& parent);
void add_bench_command(Command& parent);
/// Below `bench`.
void add_paths_command(Command& parent);
void add_collective_command(Command& parent);

}  // namespace farspan::cli
