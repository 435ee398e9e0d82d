#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace farspan::paging {

/// The step that most of the latest accesses took, found as in Leap (Al Maruf and Chowdhury, 2020).
class Trend {
 public:
  /// It looks at the latest `first` steps, then at twice as many, up to `most`, a power of two.
  Trend(std::size_t first, std::size_t most) : first_(first), steps_(most) {}

  void add(std::int64_t step) { steps_[count_++ & (steps_.size() - 1)] = step; }

  [[nodiscard]] std::optional<std::int64_t> majority() const {
    for (std::size_t window = first_; window <= steps_.size(); window *= 2) {
      const std::size_t known = std::min(window, count_);
      std::int64_t candidate = 0;
      std::size_t lead = 0;
      for (std::size_t age = 0; age < known; ++age) {
        if (lead == 0) candidate = step(age);
        step(age) == candidate ? ++lead : --lead;
      }
      std::size_t votes = 0;
      for (std::size_t age = 0; age < known; ++age) votes += step(age) == candidate ? 1 : 0;
      if (votes > window / 2 && candidate != 0) return candidate;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] std::int64_t step(std::size_t age) const {
    return steps_[(count_ - 1 - age) & (steps_.size() - 1)];
  }

  std::size_t first_;
  std::vector<std::int64_t> steps_;
  std::size_t count_ = 0;
};

}  // namespace farspan::paging
