// Copies and kernels.

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <thread>

#include "cuda_double/kernels.hpp"
#include "cuda_double/lines.hpp"
#include "cuda_double/managed.hpp"
#include "cuda_double/memory.hpp"
#include "cuda_double/place.hpp"
#include "cuda_double/platform.hpp"
#include "cuda_double/sum.hpp"
#include "device/sum_kernel.hpp"
#include "device/sweep_kernel.hpp"

namespace farspan::cuda_double {
namespace {

constexpr unsigned kKernelThreads = 2;
constexpr std::uint64_t kMaxBlockThreads = 1024;
constexpr unsigned kMaxGridHeight = 65535;
constexpr unsigned kMaxSharedBytes = 48 << 10U;

Result copy(std::byte* to, const std::byte* from, Span target, Span source, Stream stream) {
  submit(stream, {.kind = Work::Kind::copy,
                  .body = [=] { std::memcpy(to, from, target.size); },
                  .uses = {target, source}});
  return Result::success;
}

void touch(Span span, Use use) {
  const Lock lock = lock_all();
  touch_managed(span, use);
}

void sweep(const Block& block, device::sweep_kernel::Job job) {
  job.lines = on_host(block, job.lines);
  job.fault = block.on_host(job.fault, 1);
  job.report = block.on_host(job.report, 1);
  for (unsigned thread = 0; thread < block.threads.x; ++thread) {
    run(job, block.index.x * block.threads.x + thread, block.grid.x * block.threads.x);
  }
}

std::map<std::string, Kernel> load_kernels() {
  Registry registry;
  add_sum_kernel(registry);
  add_place_kernel(registry);
  registry.add(device::sweep_kernel::kName, sweep);
  const char* list = std::getenv("CUDA_DOUBLE_KERNELS");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream paths(list != nullptr ? list : "");
  for (std::string path; std::getline(paths, path, ':');) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? dlsym(library, "cuda_double_kernels") : nullptr;
    if (entry == nullptr) abort_with(dlerror());  // NOLINT(concurrency-mt-unsafe)
    reinterpret_cast<void (*)(Registry&)>(entry)(registry);
  }
  return {registry.kernels.begin(), registry.kernels.end()};
}

struct Loaded {
  Module module = nullptr;
  const Kernel* kernel = nullptr;
};

struct State {
  std::map<std::string, Kernel> kernels = load_kernels();
  std::uintptr_t next_handle = 0x1000;
  std::map<Module, int> modules;  // The device of each.
  std::map<Function, Loaded> functions;
};

State& state() { return global<State>(); }

template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(state().next_handle++);
}

void require_loaded(Module module) {
  const auto found = state().modules.find(module);
  require(found != state().modules.end(), "the module has been unloaded, or never existed");
  require(found->second == current_device(), "the module belongs to another context");
}

void* translate(const void* device_pointer, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const Lock lock = lock_all();
  if (const auto host = host_address(address(device_pointer))) {
    require_pinned({*host, bytes}, Use::write);
    return pointer(*host);
  }
  std::byte* place = backing({address(device_pointer), bytes});
  touch_managed({address(device_pointer), bytes}, Use::read);
  return place;
}

/// Every word of the arguments that points at device memory, or at mapped host memory.
std::vector<Span> pointers_in(const Arguments& arguments) {
  std::vector<Span> spans;
  for (const auto& bytes : arguments) {
    for (std::size_t at = 0; at + sizeof(Address) <= bytes.size(); at += sizeof(Address)) {
      Address word = 0;
      std::memcpy(&word, &bytes[at], sizeof word);
      if (is_device_address(word)) spans.push_back({word, 1});
      if (const auto host = host_address(word)) spans.push_back({*host, 1});
    }
  }
  return spans;
}

/// Goes from the last block to the first, to upset code that counts on their order.
void run_blocks(const Kernel& kernel, const Block& shape, const Arguments& arguments, int device) {
  const std::uint64_t layer = std::uint64_t{shape.grid.x} * shape.grid.y;
  const std::uint64_t count = layer * shape.grid.z;
  const auto run_share = [&](unsigned share) {
    become_device_thread(device);
    Block block = shape;
    for (std::uint64_t step = share; step < count; step += kKernelThreads) {
      const std::uint64_t number = count - 1 - step;
      block.index = {static_cast<unsigned>(number % shape.grid.x),
                     static_cast<unsigned>(number % layer / shape.grid.x),
                     static_cast<unsigned>(number / layer)};
      kernel.body(block, arguments);
    }
  };
  std::vector<std::jthread> others;
  for (unsigned share = 1; share < kKernelThreads; ++share) others.emplace_back(run_share, share);
  run_share(0);
}

}  // namespace

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, std::size_t size, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  if (size == 0) return Result::success;
  const Span target{to, size};
  const Span source{address(from), size};
  require_pinned(source, Use::read);
  platform().bytes_to_device += size;
  return copy(backing(target), pointer(source.start), target, source, stream);
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, std::size_t size, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  if (size == 0) return Result::success;
  const Span target{address(to), size};
  const Span source{from, size};
  require_pinned(target, Use::write);
  platform().bytes_to_host += size;
  return copy(pointer(target.start), backing(source), target, source, stream);
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t size, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  if (size == 0) return Result::success;
  require(to + size <= from || from + size <= to, "the source and the destination overlap");
  const Span target{to, size};
  const Span source{from, size};
  submit(stream, {.kind = Work::Kind::copy,
                  .body =
                      [=, into = backing(target), out_of = backing(source)] {
                        touch(source, Use::read);
                        touch(target, Use::write);
                        std::memcpy(into, out_of, size);
                      },
                  .uses = {target, source}});
  return Result::success;
}

Result cuMemcpyPeerAsync(Address to, Context to_context, Address from, Context from_context,
                         std::size_t size, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  if (size == 0) return Result::success;
  const Span target{to, size};
  const Span source{from, size};
  return copy(backing(target, device_of(to_context)), backing(source, device_of(from_context)),
              target, source, stream);
}

Result cuMemsetD8Async(Address to, unsigned char value, std::size_t size, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  if (size == 0) return Result::success;
  std::byte* bytes = backing({to, size});
  submit(stream, {.kind = Work::Kind::kernel,
                  .body =
                      [=] {
                        touch({to, size}, Use::write);
                        std::memset(bytes, value, size);
                      },
                  .uses = {{to, size}}});
  return Result::success;
}

Result cuModuleLoadData(Module* module, const void* image) {
  CUDA_DOUBLE_ENTER(context)
  if (image == nullptr) return Result::invalid_value;
  *module = new_handle<Module>();
  state().modules[*module] = current_device();
  return Result::success;
}

Result cuModuleUnload(Module module) {
  CUDA_DOUBLE_ENTER(context)
  require_loaded(module);
  require_idle(current_device());
  state().modules.erase(module);
  return Result::success;
}

Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  CUDA_DOUBLE_ENTER(context)
  require_loaded(module);
  const auto found = state().kernels.find(name);
  if (found == state().kernels.end()) return Result::not_found;
  *function = new_handle<Function>();
  state().functions[*function] = {module, &found->second};
  return Result::success;
}

Result cuLaunchKernel(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream stream, void** arguments, void** extra) {
  CUDA_DOUBLE_ENTER(context)
  const auto found = state().functions.find(function);
  require(found != state().functions.end(), "that is not a function");
  require_loaded(found->second.module);
  require(extra == nullptr, "packed arguments are not modelled");
  const std::uint64_t threads = std::uint64_t{block_x} * block_y * block_z;
  if (grid_x == 0 || grid_y == 0 || grid_z == 0 || grid_y > kMaxGridHeight ||
      grid_z > kMaxGridHeight || threads == 0 || threads > kMaxBlockThreads ||
      shared_bytes > kMaxSharedBytes) {
    return Result::invalid_value;
  }
  const Kernel& kernel = *found->second.kernel;
  Arguments values;
  for (const std::size_t size : kernel.argument_sizes) {
    const auto* bytes = static_cast<const std::byte*>(arguments[values.size()]);
    values.emplace_back(bytes, bytes + size);
  }
  const Block shape{.index = {},
                    .grid = {grid_x, grid_y, grid_z},
                    .threads = {block_x, block_y, block_z},
                    .shared_bytes = shared_bytes,
                    .translate = translate};
  const int device = current_device();
  Work work{.kind = Work::Kind::kernel,
            .body = [=, &kernel] { run_blocks(kernel, shape, values, device); },
            .uses = pointers_in(values)};
  if (&kernel == &state().kernels.at(device::sum_kernel::kName)) admit_sum(shape, values, work);
  submit(stream, std::move(work));
  return Result::success;
}

}  // namespace farspan::cuda_double
