// A strict stand-in for libnccl.so.2, for ranks that are threads of one process. As a communicator
// that does not block may, it puts work in a stream only while it is asked how it is doing. A
// program that breaks a rule is aborted with "NCCL double: <the rule>".

#include "device/nccl.hpp"

#include <fmt/core.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "base/system.hpp"
#include "codec/reduce.hpp"
#include "device/backend.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::nccl {
namespace {

using HostBytes = std::vector<std::byte>;

void require(bool holds, const char* rule) {
  if (holds) return;
  fmt::print(stderr, "NCCL double: {}\n", rule);
  std::abort();
}

/// Every function comes to this: some bytes go to ranks, and others come from ranks.
struct Work {
  /// The same on all ranks.
  std::string call{};
  cuda::Stream stream = nullptr;
  std::vector<std::tuple<int, const void*, std::size_t>> sends{};
  std::vector<int> sources{};
  void* target = nullptr;
  /// With a reduction the sources are combined, and otherwise joined.
  Scalar type{};
  Reduction reduction{};
};

struct World {
  int joined = 0;
  std::vector<int> devices;
  std::map<std::pair<int, int>, std::deque<std::pair<std::string, HostBytes>>> mail;
};

std::mutex mutex;
std::map<UniqueId, World> worlds;
thread_local std::vector<Communicator> in_group;
thread_local int depth = 0;
std::atomic<int> next_fate{0};

}  // namespace

struct OpaqueCommunicator {
  World& world;
  int size = 0;
  int rank = 0;
  int device = 0;
  std::vector<Work> work{};
  bool is_ready = false;
  bool has_sent = false;
  bool is_finalized = false;
  Result failure = Result::success;
  std::atomic<bool> is_aborted{false};
  cuda::Stream hanging = nullptr;
};

namespace {

int current_device() {
  // The double of the driver has no call for it, but knows each context.
  cuda::Context current = nullptr;
  require(cuda::driver().context_pop(&current) == cuda::Result::success, "no context is current");
  cuda::driver().context_push(current);
  for (int ordinal = 0;; ++ordinal) {
    cuda::Context each = nullptr;
    cuda::check(cuda::driver().primary_context_retain(&each, ordinal), "find the context");
    if (each == current) return ordinal;
  }
}

/// In the stream's order. `bytes` go to `address` on the GPU, or come from there.
void copy(const OpaqueCommunicator& own, HostBytes& bytes, const void* address, bool is_upload,
          cuda::Stream stream) {
  if (bytes.empty()) return;
  const auto staging =
      device::backend("cuda:" + std::to_string(own.device)).allocate_staging(bytes.size());
  std::memcpy(staging->data(), bytes.data(), bytes.size());
  const cuda::Driver& driver = cuda::driver();
  cuda::check(is_upload ? driver.memcpy_to_device_async(cuda::address(address), staging->data(),
                                                        bytes.size(), stream)
                        : driver.memcpy_to_host_async(staging->data(), cuda::address(address),
                                                      bytes.size(), stream),
              "copy");
  cuda::check(driver.stream_synchronize(stream), "copy");
  std::memcpy(bytes.data(), staging->data(), bytes.size());
}

void send_all(OpaqueCommunicator& own) {
  for (const Work& work : own.work) {
    for (const auto& [peer, source, size] : work.sends) {
      HostBytes bytes(size);
      copy(own, bytes, source, false, work.stream);
      const std::lock_guard lock(mutex);
      own.world.mail[{own.rank, peer}].emplace_back(work.call, std::move(bytes));
    }
  }
}

/// Whether all that it needs had come.
bool receive(OpaqueCommunicator& own, const Work& work) {
  HostBytes result;
  {
    const std::lock_guard lock(mutex);
    for (const int peer : work.sources) {
      if (own.world.mail[{peer, own.rank}].empty()) return false;
    }
    for (const int peer : work.sources) {
      auto& box = own.world.mail[{peer, own.rank}];
      const auto& [call, bytes] = box.front();
      require(call == work.call, "the ranks have made different calls");
      if (work.reduction == Reduction{} || peer == 0) {
        result.insert(result.end(), bytes.begin(), bytes.end());
      } else {
        codec::reducer(work.type, work.reduction)
            .combine(result.data(), result.data(), bytes.data(), bytes.size());
      }
      box.pop_front();
    }
  }
  if (work.reduction == Reduction::average)
    codec::reducer(work.type, work.reduction)
        .divide(result.data(), result.data(), own.size, result.size());
  copy(own, result, work.target, true, work.stream);
  return true;
}

void hang(OpaqueCommunicator& own, int fate) {
  own.hanging = own.work[0].stream;
  own.work.clear();
  cuda::driver().launch_host_function(
      own.hanging,
      [](void* each) {
        while (!static_cast<Communicator>(each)->is_aborted)
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
      },
      &own);
  if (fate == 2) own.failure = Result{6};
}

Result add(Communicator own, Work work) {
  require(own->is_ready && !own->is_finalized, "a call came while the last was in progress");
  require(reinterpret_cast<std::uintptr_t>(work.stream) != 2,
          "its launching thread has another cudaStreamPerThread");
  require(depth > 0, "this double takes calls only within a group");
  require(current_device() == own->device, "another device is current");
  for (const Work& earlier : own->work) {
    for (const auto& [peer, source, size] : earlier.sends)
      require(!work.call.starts_with("pair") || source != work.target,
              "it receives into what it sends");
  }
  own->work.push_back(std::move(work));
  in_group.push_back(own);
  return Result::success;
}

Scalar scalar_of(Type type) {
  using enum Scalar;
  return std::array{int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16}
      .at(static_cast<std::size_t>(type));
}

/// `to` and `from` are ranks, or -1 for all. With a `stride` each rank is sent its own part.
Result add_collective(const char* name, const void* source, void* target, std::size_t count,
                      Type type, std::optional<Operator> op, int from, int to, bool has_stride,
                      Communicator own, cuda::Stream stream) {
  using enum Reduction;
  Work work{.stream = stream, .target = target, .type = scalar_of(type)};
  if (op) work.reduction = std::array{sum, product, max, min, average}.at(static_cast<int>(*op));
  work.call = fmt::format("{} {} {} {} {} {}", name, count, to_string(work.type),
                          to_string(work.reduction), from, to);
  const std::size_t size = count * size_of(work.type);
  for (int peer = 0; peer < own->size; ++peer) {
    if ((from < 0 || from == own->rank) && (to < 0 || to == peer))
      work.sends.emplace_back(
          peer, static_cast<const char*>(source) + (has_stride ? peer * size : 0), size);
    if ((to < 0 || to == own->rank) && (from < 0 || from == peer)) work.sources.push_back(peer);
  }
  return add(own, std::move(work));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// The next work of any rank: 1 never ends, and 2 also reports a remote error.
void farspanNcclDoubleDoom(int fate) { next_fate = fate; }

const char* ncclGetErrorString(Result /*result*/) { return "remote process exited"; }
const char* ncclGetLastError(Communicator /*own*/) { return ""; }

Result ncclGetUniqueId(UniqueId* id) {
  fmt::format_to(id->data(), "{}", random_id());
  return Result::success;
}

Result ncclCommInitRankConfig(Communicator* made, int size, UniqueId id, int rank, Config* config) {
  require(config->magic == 0xCAFEBEEF && config->version >= 21400 && config->blocking == 0,
          "it would block");
  const int device = current_device();
  const std::lock_guard lock(mutex);
  World& world = worlds[id];
  require(std::count(world.devices.begin(), world.devices.end(), device) == 0,
          "two ranks have one GPU");
  world.devices.push_back(device);
  ++world.joined;
  *made = new OpaqueCommunicator{world, size, rank, device};
  return Result::in_progress;
}

Result ncclCommGetAsyncError(Communicator own, Result* state) {
  *state = own->failure;
  if (own->is_ready) return Result::success;
  const cuda::ContextScope scope(own->device);
  if (const int fate = own->work.empty() ? 0 : next_fate.exchange(0)) hang(*own, fate);
  if (!std::exchange(own->has_sent, true)) send_all(*own);
  while (!own->work.empty() && receive(*own, own->work[0])) own->work.erase(own->work.begin());
  const std::lock_guard lock(mutex);
  own->is_ready = own->work.empty() && own->world.joined == own->size;
  *state = own->is_ready ? Result::success : Result::in_progress;
  return Result::success;
}

Result ncclCommFinalize(Communicator own) {
  require(own->is_ready && own->hanging == nullptr, "it is finalized with work under way");
  own->is_finalized = true;
  own->is_ready = false;
  return Result::in_progress;
}

Result ncclCommDestroy(Communicator own) {
  require(own->is_finalized && own->is_ready, "it is destroyed before it has been finalized");
  delete own;
  return Result::success;
}

Result ncclCommAbort(Communicator own) {
  own->is_aborted = true;
  if (own->hanging != nullptr) cuda::driver().stream_synchronize(own->hanging);
  delete own;
  return Result::success;
}

Result ncclGroupStart() {
  ++depth;
  return Result::success;
}

Result ncclGroupEnd() {
  require(--depth >= 0, "no group has been started");
  for (Communicator own : in_group) own->is_ready = own->has_sent = false;
  return std::exchange(in_group, {}).empty() ? Result::success : Result::in_progress;
}

Result ncclAllReduce(const void* source, void* target, std::size_t count, Type type, Operator op,
                     Communicator own, cuda::Stream stream) {
  return add_collective("all_reduce", source, target, count, type, op, -1, -1, false, own, stream);
}

Result ncclReduce(const void* source, void* target, std::size_t count, Type type, Operator op,
                  int root, Communicator own, cuda::Stream stream) {
  return add_collective("reduce", source, target, count, type, op, -1, root, false, own, stream);
}

Result ncclBroadcast(const void* source, void* target, std::size_t count, Type type, int root,
                     Communicator own, cuda::Stream stream) {
  return add_collective("broadcast", source, target, count, type, {}, root, -1, false, own, stream);
}

Result ncclAllGather(const void* source, void* target, std::size_t count, Type type,
                     Communicator own, cuda::Stream stream) {
  return add_collective("all_gather", source, target, count, type, {}, -1, -1, false, own, stream);
}

Result ncclReduceScatter(const void* source, void* target, std::size_t count, Type type,
                         Operator op, Communicator own, cuda::Stream stream) {
  return add_collective("reduce_scatter", source, target, count, type, op, -1, -1, true, own,
                        stream);
}

Result ncclSend(const void* source, std::size_t count, Type type, int peer, Communicator own,
                cuda::Stream stream) {
  const std::size_t size = count * size_of(scalar_of(type));
  return add(own, {fmt::format("pair {}", size), stream, {{peer, source, size}}});
}

Result ncclRecv(void* target, std::size_t count, Type type, int peer, Communicator own,
                cuda::Stream stream) {
  return add(
      own, {fmt::format("pair {}", count * size_of(scalar_of(type))), stream, {}, {peer}, target});
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace farspan::nccl
