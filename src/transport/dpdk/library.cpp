#include "transport/dpdk/library.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include <filesystem>
#include <future>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "device/backend.hpp"
#include "transport/dpdk/station.hpp"

namespace farspan::transport::dpdk {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPlugin = "libfarspan-dpdk.so";
/// A port takes this long to negotiate with its switch.
constexpr Duration kLongestLinkWait = 10s;

struct Started {
  Setup setup;
  Birthplace birthplace{};
  Library* library = nullptr;
  std::string failure{};
  std::unique_ptr<Station> station{};
};

// They are never destroyed, since DPDK cannot be stopped and started again.
std::mutex& start_mutex = *new std::mutex;
std::atomic<Started*> started{nullptr};

/// That of the program or library which this code is part of.
fs::path own_folder() {
  Dl_info info{};
  link_map* module = nullptr;
  dladdr1(kPlugin, &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  const bool is_library = module != nullptr && module->l_name[0] != '\0';
  std::error_code gone;
  return fs::weakly_canonical(is_library ? module->l_name : "/proc/self/exe", gone).parent_path();
}

Library& load_plugin() {
  const fs::path own = own_folder();
  for (const char* way : {".", "lib/farspan", "../lib/farspan", "../farspan"}) {
    const fs::path file = (own / way / kPlugin).lexically_normal();
    if (std::error_code absent; !exists(file, absent)) continue;
    void* plugin = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = plugin != nullptr ? dlsym(plugin, kEntryName) : nullptr;
    if (entry != nullptr) return *reinterpret_cast<Library* (*)()>(entry)();
    fail(ErrorCode::unsupported, "{}; install the DPDK that Farspan was built with, or build again",
         dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
  }
  fail(ErrorCode::unsupported,
       "this Farspan was built without DPDK; install libdpdk-dev, 22.11 or later, and build again");
}

std::string bus_id_of(Device gpu) { return device::backend(gpu).bus_id(); }

/// On a thread of its own, since DPDK pins its caller to one CPU and its threads take the caller's
/// signal mask.
void start_apart(Library& library, const std::vector<std::string>& arguments) {
  std::packaged_task<void()> task([&] { library.start(arguments); });
  start_thread("farspan-dpdk", [&] { task(); }).join();
  task.get_future().get();
}

Started& start_once(const Setup& setup) {
  if (started == nullptr) {
    // Up to here a failure can be mended, and tried again.
    setup.check_machine();
    const auto arguments = setup.eal_arguments(std::max(sched_getcpu(), 0), bus_id_of(setup.gpu));
    Library& library = load_plugin();
    Started& fresh = *(started = new Started{.setup = setup, .library = &library});
    try {
      start_apart(library, arguments);
    } catch (const std::exception& error) {
      fresh.failure = printable(error.what());
    }
  }
  Started& known = *started;
  if (!known.setup.covers(setup)) {
    fail(
        ErrorCode::unsupported,
        "a process starts DPDK once, and this one has done so with other settings, for the port {}",
        quote(known.setup.port));
  }
  if (!known.failure.empty()) {
    fail(ErrorCode::unsupported, "{}; check dpdk-port and dpdk-args{}", known.failure,
         setup.port.starts_with("net_af_packet") ? ", and that it runs with CAP_NET_RAW" : "");
  }
  return known;
}

std::unique_ptr<Station> make_station(Library& library, const Setup& setup) {
  std::unique_ptr<Placer> placer;
  if (!setup.gpu.is_host()) {
    device::backend(setup.gpu).check_can_sum();
    device::backend(setup.gpu).check_can_place();
  }
  Nic& nic = library.open({setup.name(), static_cast<std::uint16_t>(setup.mtu), Station::kBuffers,
                           bus_id_of(setup.gpu), Placer::kItems});
  if (nic.mac() == Mac{}) fail(ErrorCode::unsupported, "it has no Ethernet address");
  if (nic.list() != nullptr)
    placer = std::make_unique<Placer>(*nic.list(), device::backend(setup.gpu));
  // A memif's server has no link until its client comes.
  const bool awaits_link = setup.port.find("role=server") == std::string::npos;
  for (const auto limit = Clock::now() + kLongestLinkWait; awaits_link && !nic.is_up();) {
    if (Clock::now() >= limit) {
      log::warning("the DPDK port {} has no link yet", setup.name());
      break;
    }
    std::this_thread::sleep_for(1ms);
  }
  return std::make_unique<Station>(nic, setup, std::move(placer));
}

template <class Body>
auto& guarded(const Setup& setup, Body body) {
  try {
    if (const Started* known = started; known != nullptr && !known->birthplace.is_here()) {
      fail(ErrorCode::unsupported,
           "this process is a fork of one that has started DPDK; start it by exec, with a port of "
           "its own, or use the transport tcp");
    }
    const std::lock_guard lock(start_mutex);
    return body(start_once(setup));
  } catch (const std::runtime_error& error) {
    fail(ErrorCode::unsupported, "cannot open the DPDK port {}: {}", printable(setup.name()),
         error.what());
  }
}

}  // namespace

Library& start_library(const Setup& setup) {
  return guarded(setup, [](Started& known) -> Library& { return *known.library; });
}

Station& open_station(const Setup& setup) {
  return guarded(setup, [&](Started& known) -> Station& {
    if (!known.station) known.station = make_station(*known.library, known.setup);
    return *known.station;
  });
}

}  // namespace farspan::transport::dpdk
