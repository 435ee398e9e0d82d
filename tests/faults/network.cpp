#include "faults/network.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>

#include "base/fail.hpp"
#include "support/cluster.hpp"

namespace farspan::faults {
namespace {

std::vector<std::string> script(const std::string& text) {
  return {"/bin/sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; " + text};
}

void run(const std::string& text) {
  if (test::Process(script(text)).wait() != 0) throw std::runtime_error("this failed: " + text);
}

Descriptor current_space() {
  return {"open a network namespace",
          [] { return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }};
}

/// Where the kernel can, lets connections notice within a second that a partition has ended.
void limit_backoff() { std::ofstream("/proc/sys/net/ipv4/tcp_rto_max_ms") << 1000; }

/// What goes wrong with all that the test needs of the kernel, under this command. Empty if
/// nothing.
std::string try_out(std::string_view unshare) {
  const std::string probe = fmt::format(
      "said=$({} sh -ec 'ip link add name b0 type bridge; ip link add name v0 type veth; "
      "mount -t tmpfs none /dev/shm; "
      "nft \"add table ip t; add chain ip t c; add rule ip t c numgen random mod 2 0 counter\"' "
      "2>&1) && echo || echo $said.",
      unshare);
  return test::Process(script(probe)).read_line();
}

}  // namespace

bool is_over_rdma() { return test::node_rdma_devices().has_value(); }

std::string execute_in_namespaces(const std::vector<std::string>& command) {
  std::string unshare = "unshare --net --mount";
  if (!try_out(unshare).empty()) {
    unshare += " --user --map-root-user";
    if (std::string obstacle = try_out(unshare); !obstacle.empty()) return obstacle;
  }
  std::vector<std::string> all = script(fmt::format(R"(exec {} "$0" "$@")", unshare));
  all.insert(all.end(), command.begin(), command.end());
  std::vector<char*> words;
  words.reserve(all.size() + 1);
  for (std::string& word : all) words.push_back(word.data());
  words.push_back(nullptr);
  execv(words[0], words.data());
  fail_errno("run unshare");
}

void furnish_namespaces() {
  run(is_over_rdma() ? "test -d /run/job; modprobe bridge"
                     : R"sh(test -z "$(ip -o link show up)")sh");
  run(fmt::format(R"sh(mount -t tmpfs none /dev/shm
      ip link set dev lo up; ip link add name hub address 02:00:00:00:00:01 type bridge
      ip address add {}/24 dev hub; ip address add {}/24 dev hub; ip link set dev hub up)sh",
                  kClientHost, kEtcdHost));
  limit_backoff();
}

void drop_on_rail(unsigned rail, unsigned percent) {
  run(fmt::format("tc qdisc add dev client{} root netem loss {}%", rail, percent));
}

std::uint64_t mend_rail(unsigned rail) {
  test::Process count(script(fmt::format(
      R"sh(n=$(tc -s qdisc show dev client{0} | sed -n 's/.*dropped \([0-9]*\).*/\1/p')
      tc qdisc delete dev client{0} root; echo $n)sh",
      rail)));
  return std::stoull(count.read_line());
}

Host::Visit::Visit(const Descriptor& space) : home_(current_space()) {
  if (setns(space.get(), CLONE_NEWNET) != 0) fail_errno("enter a network namespace");
}

Host::Visit::~Visit() {
  if (setns(home_.get(), CLONE_NEWNET) != 0) std::terminate();
}

Host::Host(unsigned number, bool is_near) : ip_(fmt::format("10.0.0.{}", 10 + number)) {
  if (is_near) {
    space_ = current_space();
    run(fmt::format("ip address add {}/24 dev hub", ip_));
    return;
  }
  {
    const Descriptor hub = current_space();
    const Visit returns(hub);
    if (unshare(CLONE_NEWNET) != 0) fail_errno("make a network namespace");
    space_ = current_space();
    limit_backoff();
    run(
        fmt::format("ip link add name eth0 type veth peer name host{} netns /proc/{}/fd/{}; "
                    "ip address add {}/24 dev eth0; ip link set dev eth0 up; ip link set dev lo up",
                    number, getpid(), hub.get(), ip_));
  }
  run(fmt::format("ip link set dev host{} master hub up", number));
}

void Host::drop(Cut cut, unsigned percent) const {
  std::string peers = "10.0.0.0/24";
  if (cut == Cut::clients) peers = kClientHost;
  if (cut == Cut::catalog) peers = kEtcdHost;
  if (cut == Cut::nodes) peers = "10.0.0.10-10.0.0.99";
  const std::string verdict =
      (percent < 100 ? fmt::format("numgen random mod 100 < {} ", percent) : "") + "counter drop";
  const std::string inward =
      cut == Cut::outward ? "" : fmt::format("iif eth0 ip saddr {} {};", peers, verdict);
  const Visit there = visit();
  run(fmt::format(R"(nft 'table ip faults {{
      chain in {{ type filter hook input priority 0; {} }}
      chain out {{ type filter hook output priority 0; oif eth0 ip daddr {} {}; }}
      }}')",
                  inward, peers, verdict));
}

std::uint64_t Host::mend() const {
  const Visit there = visit();
  test::Process count(script(R"(sum=0
      for n in $(nft list table ip faults | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'); do
        sum=$((sum + n))
      done
      nft delete table ip faults; echo $sum)"));
  return std::stoull(count.read_line());
}

}  // namespace farspan::faults
