#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/process.hpp"
#include "farspan/farspan.hpp"

namespace farspan::cli {
namespace {

int run(int argc, const char* const* argv) {
  prepare_process();
  Command root{.name = "farspan",
               .summary = "Far memory for GPU programs: compute over data in other machines' RAM",
               .details = "Options go after the command; farspan COMMAND --help lists them.",
               .examples = {"farspan demo", "farspan serve --memory 8GiB &",
                            "export FARSPAN_POOL=farspan://127.0.0.1:7411",
                            "farspan put weights model.safetensors", "farspan status"}};
  root.add({.name = "--version", .help = "Print the version", .assign = [&root](std::string_view) {
              root.run = [] {
                print(fmt::format("farspan {}\n", version()));
                return kFine;
              };
            }});
  add_serve_command(root);
  add_put_command(root);
  add_get_command(root);
  add_ls_command(root);
  add_rm_command(root);
  add_share_command(root);
  add_status_command(root);
  add_top_command(root);
  add_drain_command(root);
  add_tenant_command(root);
  add_run_command(root);
  add_topo_command(root);
  add_plan_command(root);
  add_doctor_command(root);
  add_demo_command(root);
  add_bench_command(root);
  return dispatch(root, argc, argv);
}

}  // namespace
}  // namespace farspan::cli

int main(int argc, char** argv) { return farspan::cli::run(argc, argv); }
