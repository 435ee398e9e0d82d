#include "nccl/host.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdarg>
#include <cstring>
#include <thread>
#include <utility>

#include "nccl/fixture.hpp"

namespace farspan::test {
namespace {

std::string logged;

void log_as_nccl(int level, unsigned long subsystems, const char* file, int /*line*/,
                 const char* format, ...) {
  EXPECT_NE(file, nullptr);
  EXPECT_TRUE(level == 2 || level == 3) << level;
  if ((subsystems & 0x1081) == 0) return;
  std::array<char, 1024> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  logged += (level == 2 ? "WARN " : "INFO ") + std::string(text.data()) + '\n';
}

/// A name, and then functions.
void* const* load_table(const std::string& kind, const std::string& symbol) {
  void* library = dlopen(plugin_path(kind).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe)
  auto* table = static_cast<void* const*>(dlsym(library, symbol.c_str()));
  if (table == nullptr) throw std::runtime_error("the plug-in lacks " + symbol);
  EXPECT_STREQ(static_cast<const char*>(table[0]), "farspan");
  // As NCCL does with its last communicator. The plug-in must stay, for it may have a thread.
  dlclose(library);
  return table;
}

template <class... Arguments>
int call_at(void* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

std::string entry_name(int index) {
  constexpr std::array kRows{"Tree",     "Ring", "CollNetDirect", "CollNetChain", "NVLS",
                             "NVLSTree", "PAT"};
  constexpr std::array kColumns{"/LL", "/LL128", "/Simple"};
  return std::string(kRows.at(index / 3)) + kColumns.at(index % 3);
}

constexpr int kGroup = 1, kColl = 2, kP2p = 4, kProxyCtrl = 32, kKernelCh = 64, kGroupApi = 256,
              kCollApi = 512, kP2pApi = 1024;

constexpr std::array kFunctionNames{"Broadcast", "Reduce",   "AllGather", "ReduceScatter",
                                    "AllReduce", "SendRecv", "Send",      "Recv"};
constexpr std::array kTypeNames{"ncclInt8",    "Unknown",     "ncclInt32",   "ncclUint32",
                                "ncclInt64",   "ncclUint64",  "ncclFloat16", "ncclFloat32",
                                "ncclFloat64", "ncclBfloat16"};
constexpr std::array kTypeBytes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

}  // namespace

std::string take_nccl_log() { return std::exchange(logged, ""); }

TunerHost::TunerHost(int version, std::size_t ranks, std::size_t nodes)
    : version_(version),
      table_(load_table("tuner", "ncclTunerPlugin_v" + std::to_string(version))) {
  std::array<int, 3> domains{1, 8, 8};
  std::array<double, 144> constants{};
  status = version < 5 ? call_at(table_[1], ranks, nodes, &log_as_nccl, &context_)
                       : call_at(table_[1], &context_, std::uint64_t{0xC0FFEE}, ranks, nodes,
                                 &log_as_nccl, domains.data(), constants.data());
  EXPECT_EQ(constants, decltype(constants){});
  EXPECT_TRUE(version < 6 || table_[4] == nullptr) << "it has no say in the size of chunks";
}

TunerHost::~TunerHost() { EXPECT_EQ(call_at(table_[3], context_), 0); }

std::string TunerHost::pick(int function, std::size_t bytes, int pipelined) {
  // Version 3 came before PAT.
  const int rows = version_ == 3 ? 6 : 7;
  std::vector<float> table(21, -1);
  for (int index = 0; index < 21; ++index) {
    if (costs.contains(entry_name(index))) table[index] = costs.at(entry_name(index));
  }
  const std::vector<float> before = table;
  int channels = 0;
  if (version_ == 2) {
    int algorithm = -1;
    int protocol = -1;
    const int has_nvls = costs.contains("NVLS/Simple") ? 1 : 0;
    EXPECT_EQ(call_at(table_[2], context_, function, bytes, 0, has_nvls, pipelined, &algorithm,
                      &protocol, &channels),
              0);
    EXPECT_EQ(algorithm < 0, protocol < 0);
    if (algorithm >= 0) table.at(algorithm * 3 + protocol) = 0;
  } else if (version_ == 3) {
    EXPECT_EQ(
        call_at(table_[2], context_, function, bytes, pipelined, table.data(), rows, 3, &channels),
        0);
  } else {
    EXPECT_EQ(call_at(table_[2], context_, function, bytes, pipelined, table.data(), rows, 3, 1,
                      &channels),
              0);
  }
  EXPECT_EQ(channels, 0);
  int best = -1;
  for (int index = 0; index < rows * 3; ++index) {
    if (table[index] >= 0 && (best < 0 || table[index] < table[best])) best = index;
  }
  table.at(best) = before.at(best);
  EXPECT_EQ(table, before);
  return entry_name(best);
}

/// What is not set holds rubbish, as it does in NCCL.
class ProfilerHost::Event {
 public:
  Event(int version, int type, void* parent = nullptr) : version_(version) {
    bytes_.fill(0xA5);
    version < 5 ? put(0, static_cast<std::uint8_t>(type))
                : put(0, static_cast<std::uint64_t>(type));
    put(8, parent);
    put(16, 0);
  }

  template <class Value>
  void put(std::size_t offset, Value value) {
    std::memcpy(&bytes_.at(offset), static_cast<const void*>(&value), sizeof(Value));
  }

  void put_call(const NcclCall& call, std::size_t function, std::size_t count, std::size_t type) {
    put(count, call.count);
    if (version_ == 1) {
      put(function, static_cast<std::uint8_t>(call.function));
      put(type, static_cast<std::uint8_t>(call.type));
    } else {
      put(function, kFunctionNames.at(call.function));
      put(type, kTypeNames.at(call.type));
    }
  }

 private:
  alignas(8) std::array<unsigned char, 128> bytes_{};
  const int version_;
};

ProfilerHost::ProfilerHost(int version, std::uint64_t id, int rank, int ranks)
    : version_(version),
      id_(id),
      rank_(rank),
      table_(load_table("profiler", "ncclProfiler_v" + std::to_string(version))) {
  EXPECT_EQ(version < 4 ? call_at(table_[1], &context_, &mask)
            : version == 4
                ? call_at(table_[1], &context_, &mask, "world", id, 1, ranks, rank, &log_as_nccl)
                : call_at(table_[1], &context_, id, &mask, "world", 1, ranks, rank, &log_as_nccl),
            0);
  // An event that was not asked for must do no harm.
  stop(start(Event(version, kProxyCtrl)));
}

void* ProfilerHost::start(const Event& event) {
  void* handle = nullptr;
  EXPECT_EQ(call_at(table_[2], context_, &handle, &event), 0);
  return handle;
}

void ProfilerHost::stop(void* handle) {
  if (handle == nullptr) return;
  EXPECT_EQ(call_at(table_[3], handle), 0);
}

void* ProfilerHost::announce(const NcclCall& call, bool is_captured) {
  const bool is_p2p = call.function >= send;
  if (version_ < 5 || (mask & (is_p2p ? kP2pApi : kCollApi)) == 0) return nullptr;
  void* group = start(Event(version_, kGroupApi));
  Event event(version_, is_p2p ? kP2pApi : kCollApi, group);
  event.put_call(call, 24, 32, 40);
  if (!is_p2p) event.put(48, call.other);
  event.put(is_p2p ? 56 : 64, is_captured);
  void* handle = start(event);
  stop(handle);
  stop(group);
  return handle;
}

void* ProfilerHost::launch(NcclCall call, void* parent) {
  const bool is_p2p = call.function >= send;
  if ((mask & (is_p2p ? kP2p : kColl)) == 0) return nullptr;
  void* group = start(Event(version_, kGroup));
  if (version_ < 4 && group == nullptr) return nullptr;
  if (call.function == broadcast || call.function == all_gather) {
    call.count *= kTypeBytes.at(call.type);
    call.type = 0;
  }
  Event event(version_, is_p2p ? kP2p : kColl, version_ < 5 ? group : parent);
  event.put(16, rank_);
  if (version_ < 4) {
    event.put(24, static_cast<const char*>(nullptr));
    event.put(32, id_);
  }
  if (!is_p2p) event.put(version_ < 4 ? 40 : 24, sequence_.at(call.function)++);
  if (is_p2p) {
    version_ < 4 ? event.put_call(call, 40, 64, 56) : event.put_call(call, 24, 48, 40);
    event.put(version_ < 4 ? 72 : 56, call.other);
  } else {
    version_ < 4 ? event.put_call(call, 48, 72, version_ == 1 ? 84 : 88)
                 : event.put_call(call, 32, 56, 72);
    event.put(version_ < 4 ? 80 : 64, call.other);
  }
  // A launch stops as soon as it is queued, long before its kernel does.
  void* handle = start(event);
  stop(handle);
  stop(group);
  return handle;
}

void ProfilerHost::run_kernel(void* launch, Reach reach) {
  if (version_ < 3 || (mask & kKernelCh) == 0 || reach < Reach::running) return;
  const std::array channels{start(Event(version_, kKernelCh, launch)),
                            start(Event(version_, kKernelCh, launch))};
  for (void* const& channel : channels) {
    if (reach == Reach::running && &channel == &channels.back()) return running_.push_back(channel);
    std::uint64_t timer = 0;
    EXPECT_TRUE(version_ < 4 || channel == nullptr || call_at(table_[4], channel, 22, &timer) == 0);
    stop(channel);
  }
}

void ProfilerHost::call(const NcclCall& call, Reach reach) {
  void* parent = announce(call, false);
  if (reach != Reach::called) run_kernel(launch(call, parent), reach);
}

void* ProfilerHost::capture(const NcclCall& call) { return announce(call, true); }

void ProfilerHost::replay(const NcclCall& call, void* captured, Reach reach) {
  void* handle = nullptr;
  std::thread([&] { handle = launch(call, captured); }).join();
  std::thread([&] { run_kernel(handle, reach); }).join();
}

void ProfilerHost::finish_kernels() {
  for (void* channel : std::exchange(running_, {})) stop(channel);
}

void ProfilerHost::finalize() { EXPECT_EQ(call_at(table_[5], context_), 0); }

}  // namespace farspan::test
