#pragma once

#include <map>
#include <string>
#include <utility>

#include "faults/child.hpp"
#include "faults/nodes.hpp"

namespace farspan::faults {

/// The processes that read and write, which are this program again.
class Crew {
 public:
  Crew(const SharedBoard& board, const Nodes& nodes, std::filesystem::path logs);

  void start_readers();
  /// Starts the region's next writer and returns its number. It takes over as soon as it can.
  unsigned start_writer(unsigned region);
  /// The number of the one that was started last.
  [[nodiscard]] unsigned latest(unsigned region) const { return latest_.at(region); }
  [[nodiscard]] Child& writer(unsigned region, unsigned number) {
    return writers_.at({region, number});
  }

  void kill_writer(unsigned region);
  /// Tells the writer, or all workers, to close their regions and end.
  void retire(unsigned region, unsigned number);
  void retire_all();

  /// Looks for crashes, and forgets workers that have ended.
  void check();
  [[nodiscard]] bool has(unsigned region, unsigned number) const {
    return writers_.contains({region, number});
  }
  [[nodiscard]] bool is_empty() const { return writers_.empty() && readers_.empty(); }

 private:
  [[nodiscard]] std::vector<std::string> command(const char* role, unsigned number,
                                                 unsigned region) const;

  const SharedBoard& board_;
  const Nodes& nodes_;
  const std::filesystem::path logs_;
  std::array<unsigned, kRegions.size()> latest_{};
  std::map<std::pair<unsigned, unsigned>, Child> writers_;  // By region and number.
  std::map<unsigned, Child> readers_;
};

}  // namespace farspan::faults
