// NIXL over its UCX back end, through the C interface of the library in its wheel.
//
//     bench-nixl server WORKING_SET LIBRARY VERSION                  prints "ready METADATA BASE"
//     bench-nixl client WORKING_SET LIBRARY VERSION METADATA BASE

#include <dlfcn.h>

#include <array>
#include <vector>

#include "contenders/ucx_setup.hpp"
#include "loop/driver.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {
namespace {

using Handle = void*;

constexpr int kInProgress = 1;
constexpr int kHostMemory = 0;

/// One function of the interface. The wheel has no header, so each call gives the exact types.
class Function {
 public:
  Function(void* library, const std::string& name)
      : name_("nixl_capi_" + name), address_(dlsym(library, name_.c_str())) {
    if (address_ == nullptr) fail(ErrorCode::unsupported, "this NIXL lacks {}", name_);
  }

  /// Returns whether it has finished.
  template <class... Arguments>
  bool operator()(Arguments... arguments) const {
    const int status = reinterpret_cast<int (*)(Arguments...)>(address_)(arguments...);
    if (status < 0) fail(ErrorCode::system, "{} failed with {}", name_, status);
    return status != kInProgress;
  }

 private:
  std::string name_;
  void* address_;
};

/// It lasts as long as the process, and has no threads: whoever waits polls.
class Agent {
 public:
  Agent(const std::string& path, const char* name) {
    use_ucx_on_loopback();
    library_ = dlopen(path.c_str(), RTLD_NOW);
    if (library_ == nullptr)
      fail(ErrorCode::system, "{}", dlerror());  // NOLINT(concurrency-mt-unsafe)
    const std::array<std::uint64_t, 8> all_off{};
    find("create_configured_agent")(name, all_off.data(), &handle_);
    Handle memories = nullptr;
    Handle parameters = nullptr;
    Handle backend = nullptr;
    find("get_plugin_params")(handle_, "UCX", &memories, &parameters);
    find("create_backend")(handle_, "UCX", parameters, &backend);
    find("create_opt_args")(&options_);
    find("opt_args_add_backend")(options_, backend);
  }

  [[nodiscard]] Function find(const std::string& name) const { return {library_, name}; }
  [[nodiscard]] Handle get() const { return handle_; }
  [[nodiscard]] Handle options() const { return options_; }

  void register_memory(std::span<std::byte> memory) const {
    Handle list = nullptr;
    find("create_reg_dlist")(kHostMemory, &list);
    find("reg_dlist_add_desc")(list, memory.data(), memory.size(), std::uint64_t{0}, "",
                               std::size_t{0});
    find("register_mem")(handle_, list, options_);
    find("destroy_reg_dlist")(list);
  }

 private:
  void* library_ = nullptr;
  Handle handle_ = nullptr;
  Handle options_ = nullptr;
};

[[noreturn]] void serve(const std::string& library, std::uint64_t working_set) {
  const Pages memory = huge_private(working_set);
  const Agent agent(library, "server");
  agent.register_memory({memory.data(), working_set});
  void* metadata = nullptr;
  std::size_t size = 0;
  agent.find("get_local_md")(agent.get(), &metadata, &size);
  announce(fmt::format("{} {}", to_hex(metadata, size),
                       reinterpret_cast<std::uintptr_t>(memory.data())));
  Handle notices = nullptr;
  agent.find("create_notif_map")(&notices);
  const Function progress = agent.find("get_notifs");
  while (true) progress(agent.get(), notices, agent.options());
}

/// A group is one request with a descriptor for each slot.
class Nixl final : public Contender {
 public:
  Nixl(const std::string& library, std::string version, Words& server)
      : agent_(library, "client"), version_(std::move(version)) {
    const auto metadata = from_hex(server.next("the server's metadata"));
    base_ = server.next<std::uint64_t>("the server's base address");
    agent_.find("load_remote_md")(agent_.get(), metadata.data(), metadata.size(), &server_);
    for (Handle* list : {&near_, &far_}) agent_.find("create_xfer_dlist")(kHostMemory, list);
  }

  std::string version() override { return "NIXL " + version_; }

  void adopt(std::span<std::byte> buffers) override { agent_.register_memory(buffers); }

  void begin(const Cell& cell) override {
    cell_ = cell;
    requests_.assign(cell.depth, nullptr);
  }

  void start(unsigned slot, std::span<const std::uint64_t> offsets, std::byte* buffer) override {
    add_(near_, buffer, cell_.size, std::uint64_t{0});
    add_(far_, base_ + offsets[0], cell_.size, std::uint64_t{0});
    if (!cell_.ends_group(slot)) return;
    create_(agent_.get(), cell_.op == Op::read ? 0 : 1, near_, far_, server_, &requests_[slot],
            agent_.options());
    post_(agent_.get(), requests_[slot], agent_.options());
    clear_(near_);
    clear_(far_);
  }

  void wait(unsigned slot) override {
    Handle request = std::exchange(requests_[cell_.last_of_group(slot)], nullptr);
    if (request == nullptr) return;
    while (!has_ended_(agent_.get(), request)) {
    }
    release_(agent_.get(), request);
    destroy_(request);
  }

 private:
  const Agent agent_;
  const std::string version_;
  const Function add_ = agent_.find("xfer_dlist_add_desc");
  const Function clear_ = agent_.find("xfer_dlist_clear");
  const Function create_ = agent_.find("create_xfer_req");
  const Function post_ = agent_.find("post_xfer_req");
  const Function has_ended_ = agent_.find("get_xfer_status");
  const Function release_ = agent_.find("release_xfer_req");
  const Function destroy_ = agent_.find("destroy_xfer_req");
  char* server_ = nullptr;
  std::uint64_t base_ = 0;
  Handle near_ = nullptr;
  Handle far_ = nullptr;
  Cell cell_;
  std::vector<Handle> requests_;
};

void run(Words& arguments) {
  const bool server = arguments.either("server", "client");
  const auto working_set = arguments.next<std::uint64_t>("the working set in bytes");
  const std::string library = arguments.next("the path of libnixl_capi.so");
  std::string version = arguments.next("its version");
  if (server) serve(library, working_set);
  Nixl contender(library, std::move(version), arguments);
  take_turns(contender, working_set);
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
