#include "faults/nodes.hpp"

#include <fmt/core.h>

#include <numeric>
#include <stdexcept>

namespace farspan::faults {
namespace {

std::string in_milliseconds(Duration time) { return fmt::format("{}ms", time / 1ms); }

}  // namespace

Nodes::Nodes(Board& board, std::string server, std::string etcd_urls, std::filesystem::path logs)
    : board_(board),
      server_(std::move(server)),
      etcd_urls_(std::move(etcd_urls)),
      logs_(std::move(logs)) {
  if (etcd_urls_.empty()) {
    const std::string lease = in_milliseconds(board_.timing.lease());
    catalog_ = std::make_unique<Child>(
        logs_, "node-catalog",
        std::vector<std::string>{server_, "serve", "--insecure", "--listen", catalog_address(),
                                 "--memory", "1MiB", "--spin", "0s", "--rdma-devices", "off",
                                 "--node-timeout", lease, "--lease-timeout", lease});
    catalog_->read_line();
  }
  for (const unsigned node : all()) {
    hosts_.emplace_back(node, is_over_rdma() || node >= kNodes - kNearNodes);
    start(node);
  }
}

NodeList Nodes::between(unsigned first, unsigned end) {
  NodeList list(end - first);
  std::iota(list.begin(), list.end(), first);
  return list;
}

void Nodes::start(unsigned node) {
  const std::string name = fmt::format("node-{}", node);
  std::vector<std::string> command{server_, "serve", "--insecure"};
  const auto set = [&](const char* flag, const std::string& value) {
    command.insert(command.end(), {flag, value});
  };
  set("--listen", address(node));
  catalog_ ? set("--join", catalog_address()) : set("--etcd", etcd_urls_);
  set("--zone", name);
  if (node < kSteadyNodes) set("--labels", kSteadyLabel);
  set("--memory", "64MiB");
  set("--headroom", "1MiB");
  set("--threads", "1");
  set("--spin", "0s");
  set("--ramp", "0s");
  set("--rdma-devices", test::node_rdma_devices().value_or("off"));
  set("--node-timeout", in_milliseconds(board_.timing.lease()));
  set("--lease-timeout", in_milliseconds(board_.timing.lease()));
  // Slow enough to kill a node while it fills a slab.
  set("--repair-rate", "16MiB");
  set("--scrub-rate", "16MiB");

  const Host::Visit there = host(node).visit();
  processes_.at(node) = std::make_unique<Child>(logs_, name, command);
  try {
    process(node).read_line();
  } catch (const std::runtime_error&) {
    throw std::runtime_error(fmt::format("{0} did not start; see {0}.log", name));
  }
}

void Nodes::check() {
  if (catalog_) catalog_->check(board_);
  for (const auto& child : processes_) child->check(board_);
}

std::vector<SlabFile> Nodes::slabs(unsigned node) const {
  return process(node).runs() ? slabs_of(process(node).pid()) : std::vector<SlabFile>();
}

std::string Nodes::url(unsigned first) const {
  std::string text = "farspan://";
  for (const unsigned step : all()) {
    text += (step == 0 ? "" : ",") + address((first + step) % kNodes);
  }
  return text;
}

}  // namespace farspan::faults
