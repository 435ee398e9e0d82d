#include "reliability/parts.hpp"
#include "reliability/rig.hpp"

namespace farspan::bench {
namespace {

int run(int argc, char** argv) {
  CLI::App app("Measures what redundancy costs and how soon failures are over, as Markdown tables");
  Scale scale;
  app.add_option("--only", scale.only, "Of the speed table, the rows whose names contain this");
  Parts<Scale> parts(app,
                     {{"speed", measure_speed},
                      {"stalls", measure_stalls},
                      {"repair", measure_repair},
                      {"catalog", measure_catalog},
                      {"placement", simulate_placement}},
                     scale.turns);
  CLI11_PARSE(app, argc, argv);

  if (parts.is_smoke()) scale = {16_MiB, 1, 10ms, 1, 200, 200, 100, scale.only};
  parts.measure(scale);
  return 0;
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(farspan::bench::run, argc, argv);
}
