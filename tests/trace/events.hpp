#pragma once

#include <fstream>
#include <nlohmann/json.hpp>

namespace farspan::test {

/// A finished trace, by a strict parser.
class Events {
 public:
  explicit Events(const std::string& path) : all(nlohmann::json::parse(std::ifstream(path))) {}

  /// Of the events that have this name, and are not the end of a span.
  [[nodiscard]] std::size_t count(const std::string& name) const {
    return std::count_if(all.begin(), all.end(), [&](const nlohmann::json& event) {
      return event["name"] == name && event["ph"] != "e";
    });
  }

  [[nodiscard]] std::uint64_t bytes(const std::string& name) const {
    std::uint64_t sum = 0;
    for (const nlohmann::json& event : all) {
      if (event["name"] == name && event["ph"] == "b")
        sum += event["args"]["bytes"].get<std::uint64_t>();
    }
    return sum;
  }

  /// The last of that kind.
  [[nodiscard]] nlohmann::json totals(const std::string& of) const {
    nlohmann::json last = nlohmann::json::object();
    for (const nlohmann::json& event : all) {
      if (event["name"] == "farspan_totals" && event["args"]["of"] == of) last = event["args"];
    }
    return last;
  }

  nlohmann::json all;
};

}  // namespace farspan::test
