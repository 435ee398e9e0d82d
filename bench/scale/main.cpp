#include "reliability/parts.hpp"
#include "scale/scale.hpp"

namespace farspan::bench {
namespace {

int run(int argc, char** argv) {
  Amounts amounts;
  CLI::App app("Measures how costs grow and what would cap a client, as Markdown tables");
  Parts<Amounts> parts(app, {{"growth", measure_growth}, {"bottlenecks", measure_bottlenecks}},
                       amounts.turns);
  CLI11_PARSE(app, argc, argv);
  if (parts.is_smoke()) amounts = {1_MiB, 3, 1, 1, 10ms};
  parts.measure(amounts);
  return 0;
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(farspan::bench::run, argc, argv);
}
