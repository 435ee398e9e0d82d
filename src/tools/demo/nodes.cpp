#include "tools/demo/nodes.hpp"

#include <poll.h>
#include <unistd.h>

#include <filesystem>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::demo {
namespace {

constexpr auto kStartTimeout = 60s;

/// By its own name where that still leads to it, so that ps shows "farspan" and not "exe".
std::string own_executable() {
  constexpr const char* kSelf = "/proc/self/exe";
  std::error_code error;
  const auto path = std::filesystem::read_symlink(kSelf, error);
  return !error && std::filesystem::equivalent(path, kSelf, error) ? path.string() : kSelf;
}

void start_node(std::list<Child>& children, std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("FARSPAN_")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  children.emplace_front([&](int socket) {
    if (dup2(socket, STDOUT_FILENO) >= 0) execve(words[0], words.data(), variables.data());
    return 127;
  });
}

/// Waits for the node's line "ready URL" and returns the URL.
std::string await_url(Child& node) {
  std::string line;
  while (!line.ends_with('\n')) {
    pollfd readable{node.socket(), POLLIN, 0};
    const int ready = poll(&readable, 1, std::chrono::milliseconds(kStartTimeout).count());
    if (ready < 0 && errno == EINTR) continue;
    if (ready <= 0) {
      fail(ErrorCode::timed_out, "a node did not start within {}", format_duration(kStartTimeout));
    }
    char letter = 0;
    if (!receive_all(node.socket(), {&letter, 1})) {
      fail(ErrorCode::unavailable, "cannot start a node: farspan serve {}", node.wait());
    }
    line += letter;
  }
  constexpr std::string_view kReady = "ready ";
  if (!line.starts_with(kReady)) {
    fail(ErrorCode::protocol, "cannot start a node: farspan serve printed {}", quote(line));
  }
  return std::string(trim(line.substr(kReady.size())));
}

}  // namespace

std::uint64_t Nodes::Need::memory_each() const {
  // With redundancy, all but one of the nodes must be able to hold it.
  const unsigned shares = redundancy.extra() == 0 ? count() : redundancy.data();
  // Whole stripes of 1 MiB, checksums of 48 bytes for each 4 KiB, and a little to spare.
  const std::uint64_t share = round_up(divide_up(size, shares), 1_MiB);
  return round_up(share + share / 64, 1_MiB) + 4_MiB;
}

std::uint64_t Nodes::Need::memory_used() const {
  return memory_each() * (count() - (redundancy.extra() == 0 ? 0 : 1));
}

std::vector<std::string> lay_memif(ConnectOptions& client) {
  const std::string port =
      fmt::format("net_memif0,socket=farspan-{:x},bsize=9216,rsize=8,role=", random_id());
  client.dpdk_port = port + "client";
  client.dpdk_address = "10.0.0.1/24";
  client.dpdk_mtu = 9000;
  return {"--dpdk-port", port + "server", "--dpdk-address", "10.0.0.2/24", "--dpdk-mtu", "9000"};
}

Nodes::Nodes(const Need& need, const std::vector<std::string>& flags) {
  std::vector<std::string> command{own_executable(), "serve", "--listen", "127.0.0.1:0"};
  command.insert(command.end(), {"--memory", std::to_string(need.memory_each()), "--ramp", "0"});
  command.insert(command.end(), flags.begin(), flags.end());
  while (children_.size() < need.count()) {
    start_node(children_, command);
    const std::string url = await_url(children_.front());
    addresses_.push_front(url.substr(url.rfind('/') + 1));
    if (!url_.empty()) continue;
    url_ = url;
    command.insert(command.end(), {"--join", url_});
  }
}

std::string Nodes::busiest(const std::vector<Path>& paths) const {
  const Path* best = nullptr;
  for (const Path& path : paths) {
    if (path.node == addresses_.back()) continue;
    if (best == nullptr || path.bytes_read > best->bytes_read) best = &path;
  }
  return best != nullptr ? best->node : addresses_.front();
}

void Nodes::kill(const std::string& address) {
  const auto index =
      std::distance(addresses_.begin(), std::find(addresses_.begin(), addresses_.end(), address));
  Child& node = *std::next(children_.begin(), index);
  node.kill();
  node.wait();
}

Nodes::~Nodes() {
  // All at once, and the catalog's host last, so that none is left to miss another.
  for (const Child& node : children_) node.kill();
}

}  // namespace farspan::demo
