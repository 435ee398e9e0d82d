#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>

namespace farspan::bench {

/// The tables that a benchmark can print, and the flags that all such programs have.
template <class... Args>
class Parts {
 public:
  using List = std::vector<std::pair<std::string, void (*)(const Args&...)>>;

  Parts(CLI::App& app, List parts, unsigned& turns) : parts_(std::move(parts)) {
    app.add_option("PART", wanted_, "By default all")->check(CLI::IsMember(parts_));
    app.add_flag("--smoke", is_smoke_, "Small sizes: tests function, never speed");
    app.add_option("--turns", turns)->check(CLI::PositiveNumber)->capture_default_str();
  }

  [[nodiscard]] bool is_smoke() const { return is_smoke_; }

  void measure(const Args&... args) const {
    std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    for (const auto& [name, part] : parts_) {
      if (!wanted_.empty() && std::count(wanted_.begin(), wanted_.end(), name) == 0) continue;
      part(args...);
      fmt::print("\n");
    }
  }

 private:
  const List parts_;
  std::vector<std::string> wanted_;
  bool is_smoke_ = false;
};

/// Turns an exception into a message and an exit status.
inline int run_program(int (*run)(int, char**), int argc, char** argv) noexcept {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}

}  // namespace farspan::bench
