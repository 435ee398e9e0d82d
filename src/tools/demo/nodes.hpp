#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <string>
#include <vector>

#include "farspan/status.hpp"
#include "tools/demo/child.hpp"

namespace farspan::demo {

/// A pool of `farspan serve` processes on loopback, run from this process's own executable. They
/// inherit the calling thread's CPUs, see no FARSPAN_* variable, and end with this object or
/// that thread.
class Nodes {
 public:
  struct Need {
    std::uint64_t size = 0;
    Redundancy redundancy{};
    /// Only without redundancy.
    bool is_single = false;

    /// One more than a stripe needs, so that what is lost can be rebuilt.
    [[nodiscard]] unsigned count() const {
      return is_single ? 1 : std::max(redundancy.pieces() + 1, 3U);
    }
    [[nodiscard]] std::uint64_t memory_each() const;
    /// What the region takes of all of them.
    [[nodiscard]] std::uint64_t memory_used() const;
  };

  /// Returns once all of them serve. `flags` go to each.
  Nodes(const Need& need, const std::vector<std::string>& flags);
  Nodes(const Nodes&) = delete;
  Nodes& operator=(const Nodes&) = delete;
  ~Nodes();

  [[nodiscard]] const std::string& url() const { return url_; }

  /// Of the nodes that do not host the catalog, the one that has served the most.
  [[nodiscard]] std::string busiest(const std::vector<Path>& paths) const;
  /// By SIGKILL. It is dead when this returns.
  void kill(const std::string& address);

 private:
  /// Both have the newest first.
  std::list<Child> children_;
  std::list<std::string> addresses_;
  std::string url_;
};

/// Gives `client` one end of a new memif, and returns a node's flags for the other.
std::vector<std::string> lay_memif(ConnectOptions& client);

}  // namespace farspan::demo
