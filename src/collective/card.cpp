#include "collective/card.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "codec/crc.hpp"
#include "device/backend.hpp"
#include "farspan/topology.hpp"
#include "topology/numa.hpp"
#include "topology/rails.hpp"

namespace farspan::collective {
namespace {

/// Abstract Unix sockets reach as far as a network namespace does.
std::uint64_t machine_number(const std::string& host) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network {};
  stat("/proc/thread-self/ns/net", &network);
  return codec::digest(fmt::format("{} {} {}", host, boot, network.st_ino));
}

/// Empty unless the thread is bound to one.
std::string numa_name() {
  const std::vector<unsigned> cpus = topology::thread_cpus();
  for (const unsigned node : topology::memory_nodes()) {
    if (topology::cpus_on_nodes({node}, cpus).size() == cpus.size())
      return fmt::format("numa{}", node);
  }
  return {};
}

std::string nvlink_name(const GroupSettings& settings) {
  if (settings.device.is_host()) return {};
  const std::string bus_id = device::backend(settings.device).bus_id();
  const Machine machine = settings.topology.value_or("").empty()
                              ? discover_machine()
                              : read_machine({read_input(*settings.topology)});
  const Gpu* gpu = topology::find_gpu(machine, bus_id, settings.device.ordinal());
  for (const std::vector<unsigned>& domain : nvlink_domains(machine)) {
    if (gpu != nullptr && std::count(domain.begin(), domain.end(), gpu->index) != 0)
      return fmt::format("nvlink{}", domain.front());
  }
  return {};
}

std::vector<std::string> split_place(std::string_view text) {
  std::vector<std::string> names;
  for (std::size_t at = 0; at <= text.size();) {
    const std::size_t end = std::min(text.find('/', at), text.size());
    names.emplace_back(text.substr(at, end - at));
    at = end + 1;
  }
  return names;
}

}  // namespace

Ports::Ports(const GroupSettings& settings) {
  const Transport wanted = *settings.transport;
  if (wanted != Transport::automatic && wanted != Transport::rdma) return;
  try {
    if (*settings.tls_data) fail(ErrorCode::unsupported, "tls-data rules out RDMA");
    fabric = std::make_unique<transport::rdma::Fabric>(*settings.rdma_devices);
  } catch (const Error& error) {
    obstacle = error.what();
    if (wanted == Transport::rdma)
      fail(error.code(), "RDMA cannot be used: {}; or use the transport tcp or auto", obstacle);
  }
}

protocol::RankCard make_card(const GroupSettings& settings, const Ports& ports) {
  utsname system{};
  uname(&system);
  protocol::RankCard card{.rank = *settings.rank,
                          .size = *settings.size,
                          .process = fmt::format("process {} on {}", getpid(), system.nodename),
                          .machine = machine_number(system.nodename),
                          .transport = *settings.transport,
                          .tls_data = *settings.tls_data,
                          .has_gpu = !settings.device.is_host()};
  card.place = settings.place.value_or("").empty()
                   ? std::vector{std::to_string(card.machine), numa_name(), nvlink_name(settings)}
                   : split_place(*settings.place);
  if (ports.fabric) {
    for (const protocol::RdmaNic& nic : ports.fabric->describe())
      card.rdma_mbit_per_s += std::max(nic.mbit_per_s, 1U);
  }
  return card;
}

std::string name_rank(unsigned rank, const std::string& process) {
  return fmt::format("rank {} ({})", rank, printable(process));
}

}  // namespace farspan::collective
