// What nbdkit calls. No exception gets past this file.

#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
#include <nbdkit-plugin.h>

#include "base/fail.hpp"
#include "disk.hpp"
#include "farspan/farspan.hpp"
#include "parameters.hpp"
#include "swap.hpp"

namespace farspan::nbdkit {
namespace {

/// The most that NBD's specification lets a client count on.
constexpr std::uint32_t kMaxRequestBytes = 32_MiB;

Parameters parameters;
/// From `after_fork` to `cleanup`. No destructor runs at exit, when requests may still be under
/// way.
Disk* disk = nullptr;

/// NBD carries only a few errno values, so most causes are told apart by the log alone.
int errno_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::out_of_range: return EINVAL;
    case ErrorCode::no_space:  // The region was reserved whole, so the disk is not what is full.
      return ENOMEM;
    case ErrorCode::fenced: return EPERM;
    default: return EIO;
  }
}

/// Returns 0, or logs what `body` threw, sets the request's error and returns -1.
template <class Body>
int attempt(Body body) noexcept {
  try {
    body();
    return 0;
  } catch (const std::exception&) {
    const Error error = current_error();
    nbdkit_error("%s", error.what());
    nbdkit_set_error(errno_of(error.code()));
    return -1;
  }
}

/// The last moment at which an error reaches the person who starts nbdkit. A connection would not
/// survive the fork that follows, so this does all that `after_fork` will, and lets go again.
int get_ready() {
  return attempt([] {
    if (parameters.swap) claim_swap_privileges();
    Disk trial(parameters);
    if (parameters.swap) warn_of_local_nodes(trial.pool());
    trial.close();
  });
}

int after_fork() {
  return attempt([] {
    if (parameters.swap) lock_memory();
    auto opened = std::make_unique<Disk>(parameters);
    if (parameters.swap) lock_code();  // By now that includes the drivers for RDMA.
    disk = opened.release();
  });
}

void cleanup() {
  const std::unique_ptr<Disk> last(std::exchange(disk, nullptr));
  if (last) attempt([&] { last->close(); });
}

void* open_connection(int /*readonly*/) {
  if (parameters.readonly && attempt([] { disk->refresh(); }) != 0) return nullptr;
  return NBDKIT_HANDLE_NOT_NEEDED;
}

void add_life_cycle(nbdkit_plugin& plugin) {
  plugin.config = [](const char* key, const char* value) {
    return attempt([&] { parameters.assign(key, value); });
  };
  plugin.magic_config_key = "size";
  plugin.config_complete = [] { return attempt([] { parameters.complete(); }); };
  plugin.get_ready = get_ready;
  plugin.after_fork = after_fork;
  plugin.open = open_connection;
  plugin.cleanup = cleanup;
}

/// There is no trim and no fast zero: a region keeps its memory, and zeros are written like data.
void add_requests(nbdkit_plugin& plugin) {
  using std::uint32_t, std::uint64_t;
  plugin.get_size = [](void*) { return static_cast<std::int64_t>(disk->size()); };
  plugin.block_size = [](void*, uint32_t* minimum, uint32_t* preferred, uint32_t* maximum) {
    *minimum = 1;
    *preferred = disk->preferred_bytes();
    *maximum = kMaxRequestBytes;
    return 0;
  };
  plugin.can_write = [](void*) { return parameters.readonly ? 0 : 1; };
  plugin.pread = [](void*, void* data, uint32_t size, uint64_t offset, uint32_t /*flags*/) {
    return attempt([&] { disk->read(offset, {data, size}); });
  };
  plugin.pwrite = [](void*, const void* data, uint32_t size, uint64_t offset, uint32_t /*flags*/) {
    return attempt([&] { disk->write(offset, {data, size}); });
  };
  plugin.zero = [](void*, uint32_t size, uint64_t offset, uint32_t /*flags*/) {
    return attempt([&] { disk->zero({offset, size}); });
  };

  // A write is answered once it is as safe as it will ever be, and every connection sees it. So
  // each is FUA, and a flush, which covers only answered writes, has nothing to wait for.
  // Region::flush would fail it for a write that has had its own error, and may since have been
  // repeated.
  plugin.can_fua = [](void*) { return NBDKIT_FUA_NATIVE; };
  plugin.flush = [](void*, uint32_t /*flags*/) { return 0; };
  plugin.can_multi_conn = [](void*) { return 1; };
}

nbdkit_plugin& definition() {
  static const std::string kVersion(version());
  static const std::string kHelp = describe_parameters();
  static nbdkit_plugin whole = [] {
    nbdkit_plugin plugin{};
    plugin.name = "farspan";
    plugin.longname = "Farspan";
    plugin.version = kVersion.c_str();
    plugin.description = "Exports a region of a Farspan pool as a block device.";
    plugin.config_help = kHelp.c_str();
    add_life_cycle(plugin);
    add_requests(plugin);
    return plugin;
  }();
  return whole;
}

}  // namespace
}  // namespace farspan::nbdkit

NBDKIT_REGISTER_PLUGIN(farspan::nbdkit::definition())
