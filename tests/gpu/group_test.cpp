// Collectives on GPUs. A rank takes a GPU, so a machine with one has groups of one.

#include <dlfcn.h>

#include <cstring>

#include "collective/fixture.hpp"
#include "collective/signature.hpp"
#include "cuda_double/gpu_support.hpp"
#include "device/nccl.hpp"

namespace farspan::test {
namespace {

/// A rank's stream, and a copy of a case's memory on its GPU.
class OnGpu {
 public:
  OnGpu(Case& buffers, unsigned rank)
      : buffers_(buffers),
        device_("cuda:" + std::to_string(rank)),
        scope_(device_.ordinal()),
        stream_(device_.ordinal()),
        bytes_(buffers.memory.size() * sizeof(std::uint64_t)),
        memory_(device::backend(device_).allocate(bytes_)),
        staging_(device::backend(device_).allocate_staging(bytes_)) {
    std::memcpy(staging_->data(), buffers.memory.data(), bytes_);
    // The call must follow this, which nobody waits for.
    must(cuda::driver().memcpy_to_device_async(cuda::address(memory_->data()), staging_->data(),
                                               bytes_, stream_.get()));
    for (auto* span : {&buffers.input, &buffers.output}) {
      auto* const start = reinterpret_cast<std::uint64_t*>(memory_->data());
      *span = {start + (span->data() - buffers.memory.data()), span->size()};
    }
  }

  ~OnGpu() { cuda::driver().stream_synchronize(stream_.get()); }

  [[nodiscard]] CallOptions options() const { return {.device = device_, .queue = stream_.get()}; }

  /// It relies on the stream's order alone.
  [[nodiscard]] bool is_right() const {
    must(cuda::driver().memcpy_to_host_async(staging_->data(), cuda::address(memory_->data()),
                                             bytes_, stream_.get()));
    stream_.synchronize();
    return std::memcmp(staging_->data(), buffers_.wanted.data(), bytes_) == 0;
  }

 private:
  const Case& buffers_;
  const Device device_;
  const cuda::ContextScope scope_;
  const cuda::OwnedStream stream_;
  const std::size_t bytes_;
  const std::unique_ptr<device::Memory> memory_;
  const std::unique_ptr<device::Memory> staging_;
};

class GpuGroup : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    try {
      (void)nccl::library();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static unsigned size() { return std::min(cuda::device_count(), 3); }
};

TEST_F(GpuGroup, EveryCollectiveGoesThroughNcclInTheCallersQueue) {
  run_ranks(fresh_group(size()), [](Group& group) {
    unsigned turn = 0;
    for (const auto& [kind, algorithm] : every_algorithm()) {
      if (algorithm != Algorithm::direct) continue;
      for (const std::uint64_t count : {0, 2, 600, 1001}) {
        for (const bool in_place : {false, true}) {
          const unsigned root = collective::has_root(kind) ? ++turn % group.size() : 0;
          const Reduction reduction =
              count == 600 && !in_place ? Reduction::average : Reduction::sum;
          Case buffers(kind, count, root, in_place, group.rank(), group.size(), reduction);
          const OnGpu gpu(buffers, group.rank());
          const Call call = buffers.start(group, gpu.options());
          EXPECT_TRUE(gpu.is_right())
              << to_string(kind) << " of " << count << ", in place: " << in_place;
          call.wait();
        }
      }
    }
  });
}

class GpuGroupOnDouble : public GpuGroup {};

TEST_F(GpuGroupOnDouble, RanksThatBringTheirGpusCanSendAtOnce) {
  const GroupOptions options = fresh_group(2);
  for (const bool brings : {false, true}) {
    on_threads(2, [&](unsigned rank) {
      Case buffers(Collective::broadcast, 99, 1, true, rank, 2);
      const OnGpu gpu(buffers, rank);
      GroupOptions own = as_rank(options, rank);
      if (brings) own.device = gpu.options().device;
      Group group = join(own);
      const auto pass = [&] {
        (rank == 1 ? group.send(buffers.input, Scalar::uint64, 0, gpu.options())
                   : group.receive(buffers.output, Scalar::uint64, 1, gpu.options()))
            .wait();
      };
      if (brings) pass();
      EXPECT_TRUE(brings
                      ? ::testing::AssertionResult(gpu.is_right())
                      : throws(ErrorCode::invalid_argument, "NCCL takes all ranks to start", pass));
      group.barrier().wait();
    });
  }
}

TEST_F(GpuGroupOnDouble, AMismatchNeverReachesNccl) {
  for (const bool is_on_host : {false, true}) {
    run_ranks(fresh_group(3), [&](Group& group) {
      const bool is_odd = group.rank() == 1;
      Case first(Collective::all_reduce, 8, 0, true, group.rank(), 3);
      first.start(group, OnGpu(first, group.rank()).options()).wait();
      Case buffers(Collective::all_reduce, is_odd && !is_on_host ? 9 : 8, 0, true, group.rank(), 3);
      std::optional<OnGpu> gpu;
      if (!is_odd || !is_on_host) gpu.emplace(buffers, group.rank());
      EXPECT_ERROR(mismatch,
                   is_on_host ? "sum, on a GPU); rank 1 called all_reduce(8 uint64, sum)"
                              : "rank 1 called all_reduce(9 uint64, sum, on a GPU)",
                   buffers.start(group, gpu ? gpu->options() : CallOptions()).wait());
    });
  }
}

void doom(int fate) {
  reinterpret_cast<void (*)(int)>(
      dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), "farspanNcclDoubleDoom"))(fate);
}

TEST_F(GpuGroupOnDouble, AQueueThatHoldsUpTheAbortKeepsItsMemoryButNotTheCaller) {
  for (const int fate : {1, 2}) {
    run_ranks(fresh_group(1), [&](Group& group) {
      Case buffers(Collective::all_to_all, 8, 0, true, 0, 1);
      const OnGpu gpu(buffers, 0);
      buffers.start(group, gpu.options()).wait();
      const std::uint64_t freed = cuda_double().calls("cuMemUnmap");
      CallOptions options = gpu.options();
      options.deadline = 300ms;
      Gate gate(options.queue);
      doom(fate);
      EXPECT_TRUE(throws(fate == 1 ? ErrorCode::timed_out : ErrorCode::device, "",
                         [&] { buffers.start(group, options).wait(); }));
      group.close();
      EXPECT_TRUE(gate.holds());
      gate.open();
      EXPECT_TRUE(eventually([&] { return cuda_double().calls("cuMemUnmap") > freed; }));
    });
  }
}

TEST_F(GpuGroupOnDouble, WorkThatHangsOrFailsIsAbortedOnEveryRank) {
  for (const int fate : {1, 2}) {
    doom(fate);
    GroupOptions options = fresh_group(2);
    if (fate == 1) options.timeout = 3s;
    run_ranks(options, [&](Group& group) {
      Case buffers(Collective::all_reduce, 8, 0, true, group.rank(), 2);
      const OnGpu gpu(buffers, group.rank());
      EXPECT_TRUE(throws(fate == 1 ? ErrorCode::timed_out : ErrorCode::device,
                         fate == 1 ? "time" : "remote process exited", [&] {
                           const Call call = buffers.start(group, gpu.options());
                           // A program that waits for its stream is let go too.
                           EXPECT_FALSE(gpu.is_right());
                           call.wait();
                         }));
    });
  }
}

TEST_F(GpuGroup, WrongArgumentsStartNothing) {
  run_ranks(fresh_group(1), [](Group& group) {
    Case buffers(Collective::all_reduce, 8, 0, true, 0, 1);
    const OnGpu gpu(buffers, 0);
    CallOptions options = gpu.options();
    EXPECT_ERROR(invalid_argument, "cannot broadcast",
                 group.broadcast(buffers.wanted, Scalar::uint64, 0, options));
    EXPECT_ERROR(
        unsupported, "NCCL cannot reduce int16",
        group.all_reduce(buffers.input, buffers.output, Scalar::int16, Reduction::sum, options));
    EXPECT_ERROR(
        invalid_argument, "cudaStreamPerThread",
        buffers.start(group, {.device = options.device, .queue = reinterpret_cast<Queue>(2)}));
    buffers.start(group, options).wait();
    options.algorithm = Algorithm::ring;
    EXPECT_ERROR(unsupported, "NCCL chooses", buffers.start(group, options));
  });
}

}  // namespace
}  // namespace farspan::test
