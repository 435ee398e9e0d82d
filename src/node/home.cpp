#include "node/home.hpp"

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "base/text.hpp"
#include "topology/numa.hpp"
#include "topology/words.hpp"

namespace farspan::node {
namespace {

/// Why memory cannot be placed on a node, or nothing.
std::optional<std::string> obstacle(unsigned node) {
  const std::vector<unsigned> nodes = topology::memory_nodes();
  if (std::count(nodes.begin(), nodes.end(), node) == 0) {
    return nodes.empty() ? "the kernel shows no NUMA nodes"
                         : "the nodes with memory are " + topology::format_ranges(nodes);
  }
  const Pages probe = Pages::anonymous(1);
  if (topology::prefer_node(probe.data(), probe.size(), node)) return std::nullopt;
  return fmt::format(
      "mbind fails ({}); a container needs CAP_SYS_NICE, and that node in its cpuset",
      errno_text());
}

}  // namespace

Home::Home(const NodeSettings& settings, const std::string& host) {
  const std::optional<unsigned> named = parse_unsigned(*settings.numa);
  const auto node = *settings.numa == "auto" ? topology::numa_node_of_address(host) : named;
  if (!node) return;
  if (const auto cause = obstacle(*node)) {
    if (named) fail(ErrorCode::invalid_argument, "cannot use NUMA node {}: {}", *node, *cause);
    log::info("not keeping to NUMA node {}, where the NIC is: {}", *node, *cause);
    return;
  }
  numa_node_ = node;
  std::vector<unsigned> allowed = topology::thread_cpus();
  const std::vector<unsigned> cpus = topology::cpus_on_nodes({*node}, allowed);
  // Threads that poll must not share a CPU.
  const bool moves = cpus.size() >= *settings.threads && topology::set_thread_cpus(cpus);
  if (moves) cpus_before_ = std::move(allowed);
  log::info("slabs go to NUMA node {}{}, and threads {}", *node, named ? "" : ", where the NIC is",
            moves ? "to its CPUs " + topology::format_ranges(cpus)
                  : "stay, as it has too few CPUs for them");
}

Home::~Home() {
  if (!cpus_before_.empty()) topology::set_thread_cpus(cpus_before_);
}

}  // namespace farspan::node
