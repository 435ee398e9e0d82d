#include "faults/crew.hpp"

#include <fmt/core.h>

namespace farspan::faults {
namespace {

constexpr unsigned kReaders = 2;

}  // namespace

Crew::Crew(const SharedBoard& board, const Nodes& nodes, std::filesystem::path logs)
    : board_(board), nodes_(nodes), logs_(std::move(logs)) {}

void Crew::start_readers() {
  for (unsigned number = 0; number < kReaders; ++number) {
    readers_.try_emplace(number, logs_, fmt::format("reader-{}", number),
                         command("reader", number, 0));
  }
}

unsigned Crew::start_writer(unsigned region) {
  const unsigned number = ++latest_.at(region);
  writers_.try_emplace({region, number}, logs_, fmt::format("writer-{}", kRegions[region].name),
                       command("writer", number, region));
  return number;
}

std::vector<std::string> Crew::command(const char* role, unsigned number, unsigned region) const {
  return {std::filesystem::read_symlink("/proc/self/exe"),
          role,
          "--board=" + board_.path(),
          "--pool=" + nodes_.url(number + region),
          fmt::format("--number={}", number),
          fmt::format("--region={}", region)};
}

void Crew::kill_writer(unsigned region) {
  Child& child = writer(region, latest(region));
  const pid_t pid = child.pid();
  (*board_).journals[region].doom(latest(region));
  child.kill();
  (*board_).forget(pid);
}

void Crew::retire(unsigned region, unsigned number) {
  writer(region, number).expect_end();
  (*board_).orders[region].retired = number;
}

void Crew::retire_all() {
  for (unsigned region = 0; region < kRegions.size(); ++region) retire(region, latest(region));
  for (auto& [number, reader] : readers_) reader.expect_end();
  (*board_).readers_retire = true;
}

void Crew::check() {
  const auto sweep = [&](auto& workers) {
    for (auto& [key, worker] : workers) worker.check(*board_);
    std::erase_if(workers, [](const auto& entry) { return !entry.second.runs(); });
  };
  sweep(writers_);
  sweep(readers_);
}

}  // namespace farspan::faults
