#include "transport/dpdk/setup.hpp"

#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::transport::dpdk {
namespace {

namespace fs = std::filesystem;

/// For the rings and the packets, at an MTU of 9,000.
constexpr std::uint64_t kHugeBytes = 256_MiB;

bool is_bus_id(std::string_view name) {
  constexpr std::string_view kShape = "xxxx:xx:xx.x";
  return std::ranges::equal(name, kShape, [](unsigned char letter, unsigned char wanted) {
    return wanted == 'x' ? std::isxdigit(letter) != 0 : letter == wanted;
  });
}

std::string parse_port(const std::string& text) {
  const std::size_t end = std::min(text.find(','), text.size());
  std::string name = lowercase(text.substr(0, end));
  if (name.starts_with("net_")) return text;
  if (is_bus_id("0000:" + name)) name.insert(0, "0000:");
  if (is_bus_id(name)) return name + text.substr(end);
  fail(ErrorCode::invalid_argument,
       "the setting dpdk-port must be a PCI address such as 0000:3b:00.0, or a virtual device such "
       "as net_af_packet0,iface=eth1, not {}",
       quote(text));
}

void parse_address(std::string_view text, Setup& setup) {
  const std::size_t slash = text.find('/');
  const std::string_view length = slash == std::string_view::npos ? "" : text.substr(slash + 1);
  const auto ip = parse_ip(text.substr(0, slash));
  unsigned bits = 0;
  const auto parsed = std::from_chars(length.begin(), length.end(), bits);
  if (!ip || *ip == 0 || parsed.ptr != length.end() || bits < 1 || bits > 32) {
    fail(ErrorCode::invalid_argument,
         "the setting dpdk-address must be an IPv4 address and its prefix, such as 10.1.0.5/24, "
         "not {}",
         quote(text));
  }
  setup.ip = *ip;
  setup.mask = ~Ip{0} << (32 - bits);
  const bool is_broadcast = bits < 31 && (setup.ip | setup.mask) == ~Ip{0};
  if (const Ip first = setup.ip >> 24U; first == 127 || first >= 224 || is_broadcast) {
    fail(ErrorCode::invalid_argument,
         "the setting dpdk-address is {}, which is for loopback, multicast or broadcast", text);
  }
}

/// These drivers take the size of their frames from their arguments, and fail obscurely on others.
void size_frames(Setup& setup) {
  const bool is_packet = setup.port.starts_with("net_af_packet");
  if (!is_packet && !setup.is_memif()) return;
  const std::string key = is_packet ? ",framesz=" : ",bsize=";
  const unsigned room = frame_room(setup.mtu);
  const std::size_t at = setup.port.find(key);
  if (at == std::string::npos) {
    setup.port += key + std::to_string(room);
    if (is_packet && setup.port.find(",blocksz=") == std::string::npos)
      setup.port += fmt::format(",blocksz={}", 2 * room);
    return;
  }
  const std::uint64_t given = std::strtoull(&setup.port[at + key.size()], nullptr, 10);
  if (is_packet ? given != room : given < setup.mtu + kEthernetBytes) {
    fail(ErrorCode::invalid_argument,
         "{}{} in dpdk-port does not suit a dpdk-mtu of {}; leave it out", key.substr(1), given,
         setup.mtu);
  }
}

void check_arguments(const std::string& arguments) {
  std::istringstream words(arguments);
  for (std::string word; words >> word;) {
    if (word == "-h" || word.starts_with("--he"))
      fail(ErrorCode::invalid_argument, "with {} in dpdk-args, DPDK would end the program", word);
  }
}

template <class Options>
Setup setup_of(const Options& options) {
  Setup setup{.port = parse_port(*options.dpdk_port),
              .mtu = *options.dpdk_mtu,
              .arguments = options.dpdk_args.value_or("")};
  parse_address(*options.dpdk_address, setup);
  size_frames(setup);
  check_arguments(setup.arguments);
  return setup;
}

std::uint64_t number_in(const fs::path& file) {
  std::uint64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

std::uint64_t free_huge_bytes(const std::string& root) {
  std::uint64_t bytes = 0;
  for (const std::uint64_t size : {2_MiB, 32_MiB, 512_MiB, 1_GiB}) {
    bytes +=
        size * number_in(fmt::format("{}/sys/kernel/mm/hugepages/hugepages-{}kB/free_hugepages",
                                     root, size / 1_KiB));
  }
  return bytes;
}

}  // namespace

Setup Setup::of(const ServeOptions& options) { return setup_of(options); }

Setup Setup::of(const ConnectOptions& options) {
  Setup setup = setup_of(options);
  if (options.dpdk_gpu) {
    setup.gpu = with_context([] { return "the setting dpdk-gpu"; },
                             [&] { return Device(*options.dpdk_gpu); });
  }
  if (!options.dpdk_gateway) return setup;
  setup.gateway = parse_ip(*options.dpdk_gateway);
  if (!setup.gateway || ((*setup.gateway ^ setup.ip) & setup.mask) != 0) {
    fail(ErrorCode::invalid_argument,
         "the setting dpdk-gateway must be an IPv4 address within {}, not {}",
         *options.dpdk_address, quote(*options.dpdk_gateway));
  }
  return setup;
}

Ip Setup::next_hop(Ip peer) const {
  if (((peer ^ ip) & mask) == 0) return peer;
  if (gateway) return *gateway;
  fail(ErrorCode::unavailable,
       "its DPDK address {} is not in the subnet of {}; give --dpdk-gateway, or another "
       "--dpdk-address",
       format_ip(peer), format_ip(ip));
}

void Setup::check_machine(const std::string& root) const {
  if (is_virtual()) return;
  const fs::path device = root + "/sys/bus/pci/devices/" + name();
  std::error_code absent;
  if (!exists(device, absent)) {
    fail(ErrorCode::unsupported,
         "this machine has no such PCI device; `dpdk-devbind.py --status` lists its ports");
  }
  // Mellanox's NICs stay with their driver.
  const std::string driver = read_symlink(device / "driver", absent).filename();
  if (driver != "vfio-pci" && driver.find("uio") == std::string::npos &&
      !driver.starts_with("mlx") && driver != "mana") {
    fail(ErrorCode::unsupported,
         "it is bound to {}; `modprobe vfio-pci` and `dpdk-devbind.py --bind vfio-pci {}` take it "
         "from the kernel and give it to DPDK",
         driver.empty() ? "no driver" : printable(driver), name());
  }
  const std::uint64_t free = free_huge_bytes(root);
  if (free < kHugeBytes && arguments.find("--no-huge") == std::string::npos) {
    fail(ErrorCode::unsupported,
         "it takes {} of huge pages, and {} are free; reserve some with `sysctl "
         "vm.nr_hugepages=512`",
         format_size(kHugeBytes), format_size(free));
  }
}

std::vector<std::string> Setup::eal_arguments(unsigned cpu, const std::string& gpu_bus_id) const {
  // One core, so that it starts no workers, and no files, so that processes do not meet.
  std::vector<std::string> words{"farspan", fmt::format("--lcores=0@{}", cpu), "--no-telemetry",
                                 "--log-level=*:error"};
  if (is_virtual()) {
    words.insert(words.end(), {"--no-shconf", "--no-huge", "-m128", "--vdev=" + port});
  } else {
    const bool is_huge = arguments.find("--no-huge") == std::string::npos;
    words.insert(words.end(), {is_huge ? "--in-memory" : "--no-shconf", "--allow=" + port});
  }
  if (!gpu_bus_id.empty()) words.push_back("--allow=" + gpu_bus_id);
  if (is_virtual() && gpu_bus_id.empty()) words.emplace_back("--no-pci");
  std::istringstream more(arguments);
  for (std::string word; more >> word;) words.push_back(word);
  return words;
}

}  // namespace farspan::transport::dpdk
