// Both plug-ins in a real NCCL, on one GPU or two. NCCL_LIBRARY may give the library's path.

#include <dlfcn.h>

#include "nccl/fixture.hpp"

namespace farspan::test {
namespace {

/// Of C functions that return 0 for success.
class RealLibrary {
 public:
  RealLibrary() = default;
  explicit RealLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {}

  template <class... Arguments>
  [[nodiscard]] int attempt(const char* name, Arguments... arguments) const {
    void* function = handle_ == nullptr ? nullptr : dlsym(handle_, name);
    return function == nullptr ? -1
                               : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  template <class... Arguments>
  void operator()(const char* name, Arguments... arguments) const {
    if (const int status = attempt(name, arguments...))
      throw std::runtime_error(name + (" returned " + std::to_string(status)));
  }

 private:
  void* handle_ = nullptr;
};

class RealNccl : public PluginTest {
 protected:
  static constexpr std::size_t kCount = 4096;
  static constexpr int kInt32 = 2;

  struct Rank {
    void* context = nullptr;
    std::uintptr_t memory = 0;
  };

  // NOLINTBEGIN(concurrency-mt-unsafe)
  void SetUp() override {
    if (cuda.attempt("cuInit", 0) != 0 || cuda.attempt("cuDeviceGetCount", &gpus) != 0 ||
        gpus == 0) {
      ASSERT_EQ(std::getenv("FARSPAN_REQUIRE_GPU"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "this test needs a GPU: libcuda.so.1 is missing or shows none";
    }
    gpus = std::min(gpus, 2);
    for (const auto& [name, value] :
         std::map<std::string, std::string>{{"NCCL_TUNER_PLUGIN", plugin_path("tuner")},
                                            {"NCCL_PROFILER_PLUGIN", plugin_path("profiler")},
                                            {"NCCL_DEBUG", "INFO"},
                                            {"NCCL_DEBUG_SUBSYS", "INIT,TUNING"},
                                            {"NCCL_DEBUG_FILE", folder / "log"},
                                            {"NCCL_SOCKET_IFNAME", "lo"},
                                            {"NCCL_NET_PLUGIN", "none"},
                                            {"NCCL_IB_DISABLE", "1"},
                                            {"NCCL_RAS_ENABLE", "0"}})
      set(name, value);
    const char* path = std::getenv("NCCL_LIBRARY");
    nccl = RealLibrary(path != nullptr && *path != '\0' ? path : "libnccl.so.2");
    if (nccl.attempt("ncclGetVersion", &version) != 0 || version < 22300)
      GTEST_SKIP() << "this test needs NCCL 2.23 or later; set NCCL_LIBRARY to its libnccl.so.2";
  }
  // NOLINTEND(concurrency-mt-unsafe)

  /// Makes each rank's calls in one group, and waits for them.
  template <class Body>
  void on_every_rank(Body body) {
    nccl("ncclGroupStart");
    for (int rank = 0; rank < gpus; ++rank)
      body(rank, ranks.at(rank).memory, communicators.at(rank));
    nccl("ncclGroupEnd");
    for (int rank = 0; rank < gpus; ++rank) {
      cuda("cuCtxSetCurrent", ranks.at(rank).context);
      cuda("cuCtxSynchronize");
    }
  }

  const RealLibrary cuda{"libcuda.so.1"};
  RealLibrary nccl;
  int gpus = 0;
  int version = 0;
  std::array<Rank, 2> ranks{};
  std::array<void*, 2> communicators{};
};

TEST_F(RealNccl, LoadsAndCallsBothPlugins) {
  const TableOptions here{.ranks = gpus, .hosts = 1};
  write("default", nccl_table({{4 * kCount, 30}}, here));
  write("tree-simple", nccl_table({{4 * kCount, 10}}, here));
  for (int rank = 0; rank < gpus; ++rank) {
    int device = 0;
    cuda("cuDeviceGet", &device, rank);
    cuda("cuDevicePrimaryCtxRetain", &ranks.at(rank).context, device);
    cuda("cuCtxSetCurrent", ranks.at(rank).context);
    cuda("cuMemAlloc_v2", &ranks.at(rank).memory, 8 * kCount);
    cuda("cuMemsetD32_v2", ranks.at(rank).memory, 21, kCount);
  }
  nccl("ncclCommInitAll", communicators.data(), gpus, nullptr);
  on_every_rank([&](int /*rank*/, std::uintptr_t memory, void* communicator) {
    nccl("ncclAllReduce", memory, memory, kCount, kInt32, 0, communicator, nullptr);
  });
  // A lone rank's collectives never reach a plug-in, but what it sends to itself does.
  on_every_rank([&](int rank, std::uintptr_t memory, void* communicator) {
    const int peer = (rank + 1) % gpus;
    nccl("ncclSend", memory, kCount, kInt32, peer, communicator, nullptr);
    nccl("ncclRecv", memory + 4 * kCount, kCount, kInt32, peer, communicator, nullptr);
  });
  int received = 0;
  cuda("cuMemcpyDtoH_v2", &received, ranks.at(gpus - 1).memory + 4 * kCount, sizeof received);
  EXPECT_EQ(received, 21 * gpus);
  for (int rank = 0; rank < gpus; ++rank) nccl("ncclCommDestroy", communicators.at(rank));

  const std::string log = contents_of(folder / "log");
  EXPECT_THAT(log, HasSubstr("farspan tuner: 2 of 2 runs are of " + std::to_string(gpus)));
  if (gpus == 2) {
    EXPECT_THAT(log, HasSubstr("all_reduce of 16384 bytes: chose Tree/Simple"));
  }
  Report report = doctor();
  EXPECT_EQ(report.status, 0) << report.text;
  EXPECT_THAT(report.findings["call-summary"],
              HasSubstr(gpus == 1 ? "2 calls in 1 file from 1 process, of which 1 closed"
                                  : "6 calls in 2 files from 1 process, of which 2 closed"));
  std::printf("ran with NCCL %d on %d GPU(s)\n", version, gpus);
}

}  // namespace
}  // namespace farspan::test
