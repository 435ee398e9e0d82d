// Usage: dpdk-switch clean|lossy|hostile MTU PORT...
//
// An Ethernet switch between DPDK ports. It prints a line when it runs, and ends with its standard
// input. A lossy one drops 1% of the frames, sends 1% twice, and holds 1% back until up to eight
// others have passed. A hostile one also marks frames as congested, and adds some that are cut
// short, meant for another address, changed in one bit, or old.

#include <poll.h>
#include <unistd.h>

#include <deque>
#include <iostream>
#include <map>
#include <random>
#include <thread>

#include "base/units.hpp"
#include "transport/dpdk/library.hpp"

namespace farspan::test {
namespace {

using namespace transport::dpdk;
using Frame = std::vector<std::byte>;

class Switch {
 public:
  Switch(std::string_view manner, std::vector<Nic*> ports)
      : is_lossy_(manner != "clean"), is_hostile_(manner == "hostile"), ports_(std::move(ports)) {}

  /// Returns whether there was anything.
  bool poll() {
    bool is_busy = false;
    std::array<Packet, 32> packets;
    for (Nic* port : ports_) {
      for (const Packet& packet : std::span(packets).first(port->receive(packets))) {
        Frame frame(packet.data, packet.data + packet.size);
        port->release(packet.handle);
        if (frame.size() >= kEthernetBytes) take({port, std::move(frame)});
        is_busy = true;
      }
    }
    if (!is_busy) pass_held(UINT64_MAX);
    return is_busy;
  }

 private:
  struct Arrival {
    Nic* port = nullptr;
    Frame frame;
  };

  static Mac mac_at(const Frame& frame, std::size_t offset) {
    Mac mac;
    std::memcpy(mac.data(), &frame[offset], mac.size());
    return mac;
  }

  bool strikes() { return random_() % 100 == 0; }

  void take(const Arrival& arrival) {
    homes_[mac_at(arrival.frame, sizeof(Mac))] = arrival.port;
    pass_held(++count_);
    if (is_hostile_ && arrival.frame.size() >= kHeaderBytes && meddle(arrival)) return;
    if (is_lossy_ && strikes()) return;
    if (is_lossy_ && strikes()) pass(arrival);
    if (is_lossy_ && strikes()) {
      held_.emplace(count_ + 2 + random_() % 8, arrival);
      return;
    }
    pass(arrival);
  }

  /// Returns whether it has passed the frame on itself.
  bool meddle(const Arrival& arrival) {
    constexpr std::size_t kTrafficClass = 15, kLastOfAddress = 33, kOwnHeader = 48;
    const auto pass_changed = [&](auto change) {
      if (!strikes()) return false;
      Arrival copy = arrival;
      change(copy.frame);
      pass(copy);
      return true;
    };
    pass_changed([&](Frame& frame) { frame.resize(60 + random_() % (frame.size() - 60)); });
    pass_changed([&](Frame& frame) { frame[kLastOfAddress] = std::byte{200}; });
    pass_changed([&](Frame& frame) {
      frame[kOwnHeader + random_() % (frame.size() - kOwnHeader)] ^= std::byte{1} << random_() % 8;
    });
    if (strikes()) old_.push_back(arrival);
    if (old_.size() > 4) {
      pass(old_.front());
      old_.pop_front();
    }
    return pass_changed([&](Frame& frame) { frame[kTrafficClass] |= std::byte{3}; });
  }

  void pass_held(std::uint64_t until) {
    for (; !held_.empty() && held_.begin()->first <= until; held_.erase(held_.begin()))
      pass(held_.begin()->second);
  }

  void pass(const Arrival& arrival) {
    const auto home = homes_.find(mac_at(arrival.frame, 0));
    for (Nic* port : ports_) {
      if (port == arrival.port || (home != homes_.end() && home->second != port)) continue;
      Packet packet = port->allocate();
      if (packet.handle == nullptr) continue;
      std::copy(arrival.frame.begin(), arrival.frame.end(), packet.data);
      packet.size = arrival.frame.size();
      if (port->send({&packet, 1}) == 0) port->release(packet.handle);
    }
  }

  const bool is_lossy_, is_hostile_;
  const std::vector<Nic*> ports_;
  std::map<Mac, Nic*> homes_;
  std::mt19937_64 random_{1};
  std::uint64_t count_ = 0;
  std::multimap<std::uint64_t, Arrival> held_;
  std::deque<Arrival> old_;
};

void run(const std::vector<std::string>& words) {
  const auto names = std::span(words).subspan(2);
  Setup setup{.port = names.front()};
  for (const std::string& name : names.subspan(1)) setup.arguments += " --vdev=" + name;
  Library& library = start_library(setup);
  std::vector<Nic*> ports;
  for (const std::string& name : names) {
    ports.push_back(&library.open(
        {name.substr(0, name.find(',')), static_cast<std::uint16_t>(std::stoi(words[1])), 128}));
  }
  Switch hub(words[0], ports);
  std::cout << "ready\n" << std::flush;
  for (Clock::time_point busy_at = Clock::now();;) {
    if (hub.poll()) busy_at = Clock::now();
    const Duration quiet = Clock::now() - busy_at;
    if (quiet < 20us) continue;
    std::this_thread::sleep_for(std::min<Duration>(quiet / 8, 1ms));
    if (pollfd input{STDIN_FILENO, POLLIN, 0}; quiet > 10ms && ::poll(&input, 1, 0) != 0) return;
  }
}

}  // namespace
}  // namespace farspan::test

int main(int argc, char** argv) {
  try {
    farspan::test::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "dpdk-switch: " << error.what() << '\n';
    return 1;
  }
}
