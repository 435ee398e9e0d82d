#include <filesystem>

#include "base/fail.hpp"
#include "faults/network.hpp"
#include "reliability/parts.hpp"
#include "sharing/site.hpp"

namespace farspan::bench {
namespace {

int run_sharing(int argc, char** argv) {
  CLI::App app("Measures how tenants share a node and what that costs, as Markdown tables");
  Effort effort;
  bool is_inside = false;
  app.add_flag("--inside-namespaces", is_inside)->group("");
  Parts<Effort> parts(app,
                      {{"fairness", measure_fairness},
                       {"authentication", measure_authentication},
                       {"encryption", measure_encryption},
                       {"crowd", measure_crowd}},
                      effort.turns);
  CLI11_PARSE(app, argc, argv);
  if (!is_inside) {
    std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"),
                                     "--inside-namespaces"};
    command.insert(command.end(), argv + 1, argv + argc);
    fail(ErrorCode::system, "cannot make network namespaces: {}",
         faults::execute_in_namespaces(command));
  }
  faults::furnish_namespaces();
  if (parts.is_smoke()) effort = {16_MiB, 1, 10ms, 20};
  parts.measure(effort);
  return 0;
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(farspan::bench::run_sharing, argc, argv);
}
