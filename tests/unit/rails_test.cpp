#include "topology/rails.hpp"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>

#include "topology/graph.hpp"
#include "topology/readers.hpp"

namespace farspan::topology {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kRailGpu = "0000:3b:00.0";

/// One PCIe 5 GPU on two AMD sockets, with NICs named by where they are.
Machine rail_machine() {
  const auto at = [](const char* root, unsigned numa, std::vector<std::string> switches = {}) {
    return PciLocation{.root = root, .switches = std::move(switches), .numa = numa};
  };
  Machine machine{.processor = {.vendor = "AuthenticAMD"}};
  machine.numa_nodes = {{.id = 0, .socket = 0}, {.id = 1, .socket = 0}, {.id = 2, .socket = 1}};
  machine.gpus = {{.index = 3, .pci = at("a", 0, {"switch"})}};
  machine.gpus[0].pci.bus_id = kRailGpu;
  machine.gpus[0].pci.link = make_pcie_link(5, 16);
  machine.nics = {{.name = "near0", .pci = at("a", 0, {"switch"})},
                  {.name = "near1", .pci = at("a", 0, {"switch"})},
                  {.name = "node", .pci = at("b", 0)},
                  {.name = "quadrant", .pci = at("c", 1)},
                  {.name = "far0", .pci = at("d", 2)},
                  {.name = "far1", .pci = at("d", 2)}};
  complete(machine, {});
  return machine;
}

RailChoice rails_of(const std::vector<RailNic>& nics, const Machine& machine = rail_machine()) {
  return choose_rails(machine, kRailGpu, 0, nics);
}

TEST(Rails, TheNearestNicsAreChosenAndTheGpusSlotLimitsThem) {
  const RailChoice choice =
      rails_of({{"far0", 400}, {"near1", 400}, {"rxe0", 400}, {"node", 400}, {"near0", 400}});
  EXPECT_THAT(choice.nics, ElementsAre("near1", "near0"));
  EXPECT_EQ(choice.distance, Distance::pix);
  EXPECT_FALSE(choice.prefers_staging);
  EXPECT_NEAR(choice.direct_gb_per_s, 50.4, 0.01);
  EXPECT_EQ(choice.reason, "near1, near0 are under the GPU's PCIe switches (PIX)");
}

TEST(Rails, OneSocketStaysDirectThoughTheCpuSlowsIt) {
  for (const char* name : {"node", "quadrant"}) {
    const RailChoice choice = rails_of({{name, 400}, {"unplaced", 400}});
    EXPECT_FALSE(choice.prefers_staging) << name;
    EXPECT_NEAR(choice.direct_gb_per_s, 28.8, 0.01) << name;
    EXPECT_NEAR(choice.staged_gb_per_s, 45, 0.01) << name;
  }
}

TEST(Rails, AFastNicOnAnotherSocketIsStaged) {
  const RailChoice choice = rails_of({{"far0", 400}});
  EXPECT_EQ(choice.distance, Distance::sys);
  EXPECT_TRUE(choice.prefers_staging);
  EXPECT_THAT(choice.reason, HasSubstr("45 GB/s are expected through host memory and 8.8"));
}

TEST(Rails, StagingMustBeClearlyFaster) {
  const RailChoice slow = rails_of({{"far0", 25}});
  EXPECT_FALSE(slow.prefers_staging);
  EXPECT_EQ(slow.direct_gb_per_s, slow.staged_gb_per_s);
  const RailChoice close = rails_of({{"far0", 90}});
  EXPECT_GT(close.staged_gb_per_s, close.direct_gb_per_s);
  EXPECT_FALSE(close.prefers_staging);
  EXPECT_TRUE(rails_of({{"far0", 90}, {"far1", 90}}).prefers_staging);
}

TEST(Rails, AFasterLinkBetweenSocketsKeepsItDirect) {
  Machine machine = rail_machine();
  EXPECT_TRUE(rails_of({{"far0", 200}}, machine).prefers_staging);
  machine.processor = {.vendor = "GenuineIntel", .family = 6, .model = 0xCF};
  EXPECT_FALSE(rails_of({{"far0", 200}}, machine).prefers_staging);
}

TEST(Rails, ANicsOwnSlotLimitsBothWays) {
  Machine machine = rail_machine();
  machine.nics[4].pci.link = make_pcie_link(3, 8);
  const RailChoice choice = rails_of({{"far0", 400}}, machine);
  EXPECT_NEAR(choice.staged_gb_per_s, 6.03, 0.01);
  EXPECT_FALSE(choice.prefers_staging);
}

TEST(Rails, AnUnknownSpeedComesFromTheGraphOrStaysDirect) {
  Machine machine = rail_machine();
  const RailChoice choice = rails_of({{"far0", 0}}, machine);
  EXPECT_FALSE(choice.prefers_staging);
  EXPECT_EQ(choice.staged_gb_per_s, 0);
  machine.nics[4].gbit_per_s = 400;
  EXPECT_TRUE(rails_of({{"far0", 0}}, machine).prefers_staging);
}

TEST(Rails, WhatTheGraphLacksLeavesEveryNic) {
  const std::vector<RailNic> known{{"near0", 400}, {"far0", 400}};
  for (const RailChoice& choice :
       {choose_rails(rail_machine(), "0000:99:00.0", 3, known), rails_of(known, Machine{}),
        rails_of({{"rxe0", 10}, {"rxe1", 10}})}) {
    EXPECT_EQ(choice.nics.size(), 2U);
    EXPECT_EQ(choice.distance, Distance::unknown);
    EXPECT_FALSE(choice.prefers_staging);
    EXPECT_EQ(choice.direct_gb_per_s, 0);
    EXPECT_THAT(choice.reason, HasSubstr("the machine graph does not"));
  }
  EXPECT_TRUE(rails_of({}).nics.empty());
}

TEST(Rails, ABusIdMayBeWrittenAsCudaOrNvmlDoes) {
  for (const char* bus_id : {"0000:3B:00.0", "00000000:3B:00.0"})
    EXPECT_EQ(choose_rails(rail_machine(), bus_id, 0, {{"near0", 400}}).distance, Distance::pix);
}

TEST(Rails, InAMatrixTheGpuIsFoundByItsIndex) {
  const Machine machine = read_machine({{"matrix",
                                         "\tGPU0\tGPU1\tmlx5_0\tCPU Affinity\tNUMA Affinity\n"
                                         "GPU0\t X \tSYS\tPXB\t0-3\t0\n"
                                         "GPU1\tSYS\t X \tSYS\t4-7\t1\n"
                                         "mlx5_0\tPXB\tSYS\t X \n"}});
  EXPECT_EQ(choose_rails(machine, kRailGpu, 0, {{"mlx5_0", 200}}).distance, Distance::pxb);
  const RailChoice far = choose_rails(machine, kRailGpu, 1, {{"mlx5_0", 200}});
  EXPECT_TRUE(far.prefers_staging);
  EXPECT_NEAR(far.direct_gb_per_s, 8.8, 0.01);
}

/// Prints what `bar1_of` says under the double of NVML, which stays loaded, and so ends the
/// process.
[[noreturn]] void print_bar1(const char* driver, const std::vector<std::string>& bus_ids) {
  setenv("NVML_DOUBLE", driver, 1);  // NOLINT(concurrency-mt-unsafe)
  if (dlopen(NVML_DOUBLE_PATH, RTLD_NOW) == nullptr) std::_Exit(1);
  for (const std::string& bus_id : bus_ids) {
    const auto bar1 = bar1_of(bus_id);
    std::cerr << (bar1 ? fmt::format("{} of {};", bar1->free_bytes, bar1->total_bytes) : "none;");
  }
  std::_Exit(0);
}

TEST(Bar1DeathTest, ItIsThatOfTheGpuWithTheBusIdIfTheDriverSays) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const char* driver = R"({"gpus": [{"bus": 1, "lost": true}, {"bus": 2},
                                    {"bus": 59, "bar1": 68719476736, "bar1_free": 4096}]})";
  EXPECT_EXIT(print_bar1(driver, {"0000:3B:00.0", "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"}),
              testing::ExitedWithCode(0), "4096 of 68719476736;none;none;none;");
  EXPECT_EXIT(print_bar1(R"({"init": 9})", {kRailGpu}), testing::ExitedWithCode(0), "none;");
}

}  // namespace
}  // namespace farspan::topology
