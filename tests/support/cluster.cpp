#include "support/cluster.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>
#include <thread>

namespace farspan::test {

std::string sibling_program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

std::optional<std::string> node_rdma_devices() {
  const char* devices = std::getenv("NODE_RDMA_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  return devices != nullptr ? std::optional<std::string>(devices) : std::nullopt;
}

Process::Process(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const auto& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  pid_ = fork();  // NOLINT(cppcoreguidelines-prefer-member-initializer)
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    execv(words[0], words.data());
    _exit(127);
  }
  close(ends[1]);
  output_ = ends[0];
  if (pid_ < 0) throw std::runtime_error("cannot fork");
}

Process::~Process() {
  kill();
  close(output_);
}

std::string Process::read_line() {
  std::string line;
  while (true) {
    pollfd readable{output_, POLLIN, 0};
    char letter = 0;
    if (poll(&readable, 1, 60'000) != 1 || read(output_, &letter, 1) != 1) {
      throw std::runtime_error("the child printed no line, only: " + line);
    }
    if (letter == '\n') return line;
    line += letter;
  }
}

void Process::kill() {
  if (pid_ > 0) wait(SIGKILL);
}

void Process::freeze() const {
  ::kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void Process::resume() const { ::kill(pid_, SIGCONT); }

int Process::wait(int signal) {
  if (pid_ <= 0) throw std::logic_error("the child has already ended");
  if (signal != 0) ::kill(pid_, signal);
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Cluster::Cluster(int nodes, std::uint64_t memory_each, std::vector<std::string> flags)
    : flags_(std::move(flags)) {
  for (int i = 0; i < nodes; ++i) add_node(memory_each);
}

Cluster::~Cluster() {
  std::erase_if(nodes_, [](const auto& node) { return node->pid() <= 0; });
  for (const auto& node : nodes_) node->resume();
  for (; !nodes_.empty(); nodes_.pop_back()) {
    EXPECT_EQ(nodes_.back()->wait(SIGTERM), 0) << "a node did not stop cleanly";
  }
}

std::size_t Cluster::add_node(std::uint64_t memory, const std::string& listen,
                              const std::vector<std::string>& flags) {
  // Of a flag that is repeated, the last counts. Without the timeout, the end of each test would
  // move its regions from node to node.
  std::vector<std::string> command{sibling_program("farspan"), "serve", "--log-level", "error",
                                   "--drain-timeout",          "0"};
  command.insert(command.end(), {"--memory", std::to_string(memory), "--listen", listen});
  command.insert(command.end(), {"--rdma-devices", node_rdma_devices().value_or("off")});
  if (is_on_dpdk()) {
    const DpdkSlot slot = take_dpdk_slot();
    command.insert(command.end(), {"--dpdk-port", slot.port, "--dpdk-address", slot.address});
  }
  if (!nodes_.empty() && std::count(flags_.begin(), flags_.end(), "--etcd") == 0) {
    command.insert(command.end(), {"--join", url()});
  }
  command.insert(command.end(), flags_.begin(), flags_.end());
  command.insert(command.end(), flags.begin(), flags.end());
  nodes_.push_back(std::make_unique<Process>(command));
  addresses_.push_back(nodes_.back()->read_line().substr(std::strlen("ready farspan://")));
  commands_.push_back(std::move(command));
  return nodes_.size() - 1;
}

void Cluster::restart(std::size_t index, const std::vector<std::string>& flags) {
  std::vector<std::string> command = commands_.at(index);
  command.insert(command.end(), {"--listen", address(index)});
  command.insert(command.end(), flags.begin(), flags.end());
  node(index).kill();
  nodes_[index] = std::make_unique<Process>(command);
  node(index).read_line();
}

std::size_t Cluster::index_of(const std::string& address) const {
  return std::find(addresses_.begin(), addresses_.end(), address) - addresses_.begin();
}

std::vector<std::byte> random_bytes(std::size_t size, std::uint64_t seed) {
  std::vector<std::byte> bytes(size);
  std::mt19937_64 random(seed);
  for (std::size_t at = 0; at < size; at += sizeof seed) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
  }
  return bytes;
}

bool eventually(const std::function<bool()>& condition, Duration limit) {
  for (const auto end = Clock::now() + limit; !condition();) {
    if (Clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace farspan::test
