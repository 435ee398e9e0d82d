#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace farspan::test {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// Of the "tuner" or "profiler", in a build folder or the GPU bundle.
std::string plugin_path(const std::string& kind);

std::string contents_of(const std::filesystem::path& path);

struct TableOptions {
  std::string collective = "all_reduce";
  int ranks = 4;
  int hosts = 2;
  int wrong = 0;
  std::string device = "[0x3b] NVIDIA H100 80GB HBM3";
  /// Lines between the heading and the rows.
  std::string log{};
};

/// The output of nccl-tests, from microseconds by size.
std::string nccl_table(const std::map<std::size_t, double>& times,
                       const TableOptions& options = {});

/// What `farspan doctor` said.
struct Report {
  int status = 0;
  /// Of the warnings and errors, in order.
  std::vector<std::string> problems{};
  /// By code: the cause, evidence and fix of each such finding.
  std::map<std::string, std::string> findings{};
  /// All of it.
  std::string text{};
};

/// Gives each test an empty folder, and the plug-ins settings that point into it.
class PluginTest : public ::testing::Test {
 protected:
  PluginTest();
  ~PluginTest() override;

  /// Sets a variable until the test ends, or unsets it for an empty value.
  void set(const std::string& name, const std::string& value);
  /// Into `results`.
  void write(const std::string& name, const std::string& text) const;
  [[nodiscard]] std::vector<std::filesystem::path> call_files() const;
  /// On `calls`, unless `arguments` are given.
  [[nodiscard]] Report doctor(const std::string& arguments = "") const;

  const std::filesystem::path folder;
  const std::filesystem::path results = folder / "results";
  const std::filesystem::path calls = folder / "calls";

 private:
  std::map<std::string, std::string> former_;
};

}  // namespace farspan::test
