// The parts of the transport dpdk that need no port.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include "support/cluster.hpp"
#include "support/etcd.hpp"
#include "support/expect_error.hpp"
#include "transport/dpdk/receiver.hpp"
#include "transport/dpdk/sender.hpp"
#include "transport/dpdk/setup.hpp"

namespace farspan::transport::dpdk {
namespace {

using Frame = std::vector<std::byte>;

constexpr Party kHere{{2, 0, 0, 0, 0, 1}, 0x0A000001}, kThere{{2, 0, 0, 0, 0, 2}, 0x0A000002};
constexpr std::size_t kPayload = payload_bytes_for(1500);

Frame frame_of(const FrameHeader& header, Bytes payload) {
  Frame frame(kHeaderBytes + payload.size());
  write_frame(frame.data(), kThere, kHere, header, payload);
  return frame;
}

Parsed parsed(Frame& frame, const Party& self = kHere) {
  return parse({nullptr, frame.data(), static_cast<std::uint32_t>(frame.size())}, self);
}

TEST(DpdkFrames, NoneThatIsCutShortOrChangedPassesForWhole) {
  const Frame payload = test::random_bytes(100, 1);
  Frame whole = frame_of({.pipe = 7, .number = 9, .flags = FrameHeader::kData}, payload);
  ASSERT_EQ(parsed(whole).kind, Parsed::Kind::frame);
  EXPECT_EQ(Frame(parsed(whole).payload, parsed(whole).payload + 100), payload);
  EXPECT_EQ(parsed(whole, {kHere.mac, kThere.ip}).kind, Parsed::Kind::foreign);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    Frame cut(whole.data(), whole.data() + size);
    EXPECT_EQ(parsed(cut).kind, Parsed::Kind::too_short) << size;
  }
  for (std::size_t bit = 8 * (kHeaderBytes - sizeof(FrameHeader)); bit < 8 * whole.size(); ++bit) {
    Frame changed = whole;
    changed[bit / 8] ^= std::byte{1} << bit % 8;
    EXPECT_NE(parsed(changed).kind, Parsed::Kind::frame) << bit;
  }
}

TEST(DpdkFrames, RoutersFindTheIpHeaderSound) {
  const Frame frame = frame_of({}, test::random_bytes(1000, 1));
  unsigned sum = 0;
  for (std::size_t at = kEthernetBytes; at < kEthernetBytes + 20; at += 2)
    sum += 256 * std::to_integer<unsigned>(frame[at]) + std::to_integer<unsigned>(frame[at + 1]);
  EXPECT_EQ(sum % 0xFFFF, 0);
  EXPECT_EQ(256 * std::to_integer<int>(frame[16]) + std::to_integer<int>(frame[17]), 1082);
}

/// Streams through one link with a queue, on a simulated clock.
class Bottleneck {
 public:
  struct Conditions {
    /// Of frames, in both directions.
    unsigned percent_lost = 0, percent_doubled = 0, percent_late = 0;
    std::size_t queue = 64;
    /// From this length on the queue marks frames. 0 is never.
    std::size_t marks_from = 0;
  };

  struct Flow {
    Sender sender{kPayload};
    Receiver receiver{window_for(kPayload)};
    std::uint64_t written = 0, read = 0, size = UINT64_MAX;
    std::uint64_t acknowledgements = 0, repeats = 0;
    bool is_read = true;
  };

  static constexpr Duration kTick = 5us, kOneWay = 50us;

  Bottleneck(Conditions conditions, std::size_t count, unsigned seed)
      : flows(count), conditions_(conditions), random_(seed) {}

  /// The link carries a frame each tick.
  void run(std::size_t ticks) {
    for (; ticks != 0; --ticks, now_ += kTick) {
      for (std::size_t i = 0, first = random_(); i < flows.size(); ++i)
        work(flows[(first + i) % flows.size()]);
      if (!queue_.empty()) {
        launch(queue_.front());
        queue_.pop_front();
      }
      for (; !wire_.empty() && wire_.begin()->first <= now_; wire_.erase(wire_.begin()))
        deliver(wire_.begin()->second);
    }
  }

  std::deque<Flow> flows;
  std::uint64_t overflows = 0;

 private:
  struct Flying {
    Flow* flow = nullptr;
    bool is_answer = false;
    FrameHeader header{};
    Frame payload{};
    bool is_marked = false;
  };

  static std::byte byte_at(std::uint64_t offset) { return std::byte(offset * 7 + offset / 251); }

  /// Only the ends of each piece are set and checked, which shows any that is misplaced.
  void work(Flow& flow) {
    while (flow.written < flow.size) {
      const auto room = flow.sender.append(std::min(flow.size - flow.written, kPayload));
      if (room.empty()) break;
      room.front() = byte_at(flow.written);
      room.back() = byte_at((flow.written += room.size()) - 1);
    }
    while (const auto part = flow.sender.next(now_)) {
      flow.repeats += part->is_repeat ? 1 : 0;
      const bool marks = conditions_.marks_from != 0 && queue_.size() >= conditions_.marks_from;
      if (queue_.size() == conditions_.queue) {
        ++overflows;
        continue;
      }
      queue_.push_back({&flow,
                        false,
                        {.number = part->number, .serial = part->serial, .flags = part->flags},
                        {part->payload.begin(), part->payload.end()},
                        marks});
    }
    for (Parcel* parcel = nullptr; flow.is_read && (parcel = flow.receiver.front()) != nullptr;) {
      std::array<std::byte, kPayload> bytes;
      const std::size_t size = parcel->take(bytes);
      ASSERT_EQ(bytes[0], byte_at(flow.read));
      ASSERT_EQ(bytes.at(size - 1), byte_at((flow.read += size) - 1));
      flow.receiver.pop();
    }
    if (now_ < flow.receiver.acknowledge_at()) return;
    Flying answer{&flow, true, {.serial = ++flow.acknowledgements}};
    const Bytes held = flow.receiver.acknowledge_fully(answer.header);
    answer.payload.assign(held.begin(), held.end());
    launch(answer);
  }

  void launch(const Flying& frame) {
    const auto strikes = [&](unsigned percent) { return random_() % 100 < percent; };
    if (strikes(conditions_.percent_lost)) return;
    for (int copies = strikes(conditions_.percent_doubled) ? 2 : 1; copies != 0; --copies) {
      const Duration delay = strikes(conditions_.percent_late) ? random_() % 100 * kTick : 0us;
      wire_.emplace(now_ + kOneWay + delay, frame);
    }
  }

  void deliver(const Flying& frame) {
    Flow& flow = *frame.flow;
    if (frame.is_answer) {
      ASSERT_TRUE(flow.sender.is_plausible(frame.header));
      return flow.sender.on_acknowledgement(frame.header, frame.payload, now_);
    }
    const Receiver::Verdict verdict = flow.receiver.note(frame.header, frame.is_marked, now_);
    ASSERT_NE(verdict, Receiver::Verdict::out_of_window);
    if (verdict == Receiver::Verdict::fresh && frame.header.has(FrameHeader::kData))
      flow.receiver.put(frame.header.number, Parcel(frame.payload));
  }

  const Conditions conditions_;
  std::mt19937 random_;
  Clock::time_point now_ = Clock::time_point() + 1h;
  std::deque<Flying> queue_;
  std::multimap<Clock::time_point, Flying> wire_;
};

TEST(DpdkStreams, EveryByteArrivesOnceAndInOrderWhateverTheNetworkDoes) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const unsigned percent = std::array{1, 5, 20}.at(seed % 3);
    Bottleneck link({percent, percent, percent}, 1, seed);
    Bottleneck::Flow& flow = link.flows[0];
    flow.size = 300'000 + seed;
    for (int round = 0; round < 2000 && flow.read < flow.size; ++round) link.run(1000);
    EXPECT_EQ(flow.read, flow.size) << "with the seed " << seed;
  }
}

TEST(DpdkStreams, FlowsFillALinkShareItAndSeldomOverflowItsQueue) {
  constexpr std::size_t kTicks = 40'000;
  Bottleneck link({}, 4, 1);
  link.run(kTicks);
  std::uint64_t all = 0;
  for (const auto& flow : link.flows) {
    EXPECT_GT(flow.read, kTicks * kPayload / 8);
    all += flow.read;
  }
  EXPECT_GT(all, kTicks * kPayload * 9 / 10);
  EXPECT_THAT(link.overflows, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(kTicks / 20)));
}

TEST(DpdkStreams, MarksSlowThemDownBeforeAnyFrameIsLost) {
  Bottleneck link({.queue = 512, .marks_from = 32}, 2, 1);
  link.run(20'000);
  EXPECT_EQ(link.overflows + link.flows[0].repeats + link.flows[1].repeats, 0);
  EXPECT_GT(link.flows[0].read + link.flows[1].read, 18'000 * kPayload);
}

TEST(DpdkStreams, AReaderThatPausesHoldsTheSenderBackAndGetsTheRestLater) {
  Bottleneck link({.percent_lost = 10, .queue = 4096}, 1, 1);
  Bottleneck::Flow& flow = link.flows[0];
  flow.size = 3_MiB;
  flow.is_read = false;
  link.run(200'000);
  EXPECT_GE(flow.written, window_for(kPayload) * kPayload);
  EXPECT_LT(flow.written, 2_MiB);
  flow.is_read = true;
  link.run(300'000);
  EXPECT_EQ(flow.read, flow.size);
}

TEST(DpdkStreams, CargoGoesInAlignedPartsThatKeepWithinARun) {
  Sender sender(kPayload);
  sender.announce(100, 68_KiB);
  sender.announce(32, 0);
  for (std::size_t left = 132 + 68_KiB; left != 0;)
    left -= sender.append(std::min<std::size_t>(left, 777)).size();
  std::vector<std::size_t> plain, cargo_ends{0};
  const Clock::time_point now = Clock::now();
  while (const auto part = sender.next(now)) {
    (part->flags & FrameHeader::kCargo) != 0
        ? cargo_ends.push_back(cargo_ends.back() + part->payload.size())
        : plain.push_back(part->payload.size());
    sender.on_acknowledgement({.window = 1024, .next = part->number + 1}, {}, now);
  }
  EXPECT_THAT(plain, ::testing::ElementsAre(100, 32));
  EXPECT_THAT(cargo_ends, ::testing::IsSupersetOf({64_KiB, 68_KiB}));
  for (const std::size_t end : cargo_ends) EXPECT_EQ(end % Sender::kCargoAlignment, 0);
}

TEST(DpdkSetup, AMissingDeviceDriverOrHugePagesComeWithTheFix) {
  namespace fs = std::filesystem;
  const test::TemporaryFolder root;
  const dpdk::Setup setup = dpdk::Setup::of(
      ServeOptions{.dpdk_port = "3B:00.0,x=1", .dpdk_address = "10.0.0.1/24", .dpdk_mtu = 1500});
  EXPECT_ERROR(unsupported, "dpdk-devbind.py --status", setup.check_machine(root / ""));
  const fs::path device = root / "sys/bus/pci/devices/0000:3b:00.0";
  create_directories(device);
  fs::create_symlink("../ice", device / "driver");
  EXPECT_ERROR(unsupported, "bound to ice; `modprobe vfio-pci`", setup.check_machine(root / ""));
  fs::remove(device / "driver");
  fs::create_symlink("../vfio-pci", device / "driver");
  EXPECT_ERROR(unsupported, "sysctl vm.nr_hugepages", setup.check_machine(root / ""));
  const fs::path pages = root / "sys/kernel/mm/hugepages/hugepages-2048kB";
  create_directories(pages);
  std::ofstream(pages / "free_hugepages") << "128\n";
  setup.check_machine(root / "");
  EXPECT_THAT(setup.eal_arguments(0, ""), ::testing::Contains("--allow=0000:3b:00.0,x=1"));
}

TEST(DpdkSetup, FramesAreSizedForTheMtuAndWhatCannotWorkIsRefused) {
  const auto port = [](const char* name, const char* address = "10.0.0.1/24",
                       const char* more = "") {
    return dpdk::Setup::of(
               ServeOptions{
                   .dpdk_port = name, .dpdk_address = address, .dpdk_mtu = 9000, .dpdk_args = more})
        .port;
  };
  EXPECT_EQ(port("net_memif0"), "net_memif0,bsize=10240");
  EXPECT_EQ(port("net_memif0,bsize=9014"), "net_memif0,bsize=9014");
  EXPECT_EQ(port("net_af_packet0,iface=a"), "net_af_packet0,iface=a,framesz=10240,blocksz=20480");
  EXPECT_ERROR(invalid_argument, "bsize=9013 in dpdk-port", port("net_memif0,bsize=9013"));
  EXPECT_ERROR(invalid_argument, "leave it out", port("net_af_packet0,framesz=2048"));
  for (const char* address : {"127.0.0.1/8", "224.0.0.1/24", "10.1.0.255/24"})
    EXPECT_ERROR(invalid_argument, "or broadcast", port("net_null0", address));
  EXPECT_ERROR(invalid_argument, "would end the program",
               port("net_null0", "10.0.0.1/31", "-v --help"));
}

TEST(DpdkSetup, OtherSubnetsAreReachedThroughTheGateway) {
  ConnectOptions options{.dpdk_port = "net_null0",
                         .dpdk_address = "10.0.0.1/24",
                         .dpdk_gateway = "10.0.0.9",
                         .dpdk_mtu = 1500};
  EXPECT_EQ(format_ip(dpdk::Setup::of(options).next_hop(0x0A000002)), "10.0.0.2");
  EXPECT_EQ(format_ip(dpdk::Setup::of(options).next_hop(0x0A000102)), "10.0.0.9");
  options.dpdk_gateway = "10.0.1.9";
  EXPECT_ERROR(invalid_argument, "within 10.0.0.1/24", dpdk::Setup::of(options));
}

}  // namespace
}  // namespace farspan::transport::dpdk
