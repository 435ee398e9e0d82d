// The double catches each rule that it claims to.

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "cuda_double/gpu_support.hpp"
#include "device/sum_kernel.hpp"
#include "farspan/error.hpp"

namespace farspan::test {
namespace {

#define EXPECT_BROKEN(rule, ...) EXPECT_DEATH({ __VA_ARGS__; }, "CUDA double: " rule)

class RuleOnDouble : public GpuTest {
 protected:
  static constexpr std::size_t kSize = 4096;

  void SetUp() override {
    ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
    const rlimit no_core_files{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_files);
    GpuTest::SetUp();
    if (HasFatalFailure() || IsSkipped()) return;
    cuda_double();
    must(cu().mem_alloc(&memory, kSize));
    must(cu().mem_host_register(pinned.data(), kSize, 0));
    must(cu().stream_create(&stream, cuda::kStreamNonBlocking));
  }

  void TearDown() override {
    if (stream != nullptr) {
      must(cu().stream_destroy(stream));
      must(cu().mem_host_unregister(pinned.data()));
      must(cu().mem_free(memory));
    }
    GpuTest::TearDown();
  }

  static const cuda::Driver& cu() { return cuda::driver(); }

  void copy_in(cuda::Address to, std::size_t size = kSize) {
    cu().memcpy_to_device_async(to, pinned.data(), size, stream);
  }

  void launch(cuda::Address data, std::size_t count) const {
    cuda::Module module = nullptr;
    cuda::Function add = nullptr;
    must(cu().module_load_data(&module, "ignored"));
    must(cu().module_get_function(&add, module, "add"));
    unsigned char amount = 0;
    std::array<void*, 3> arguments{&data, &amount, &count};
    must(cu().launch_kernel(add, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr));
  }

  /// Mapped, but not yet accessible.
  static cuda::Address map(std::size_t size) {
    const cuda::AllocationProperties properties;
    cuda::Address start = 0;
    cuda::MemoryHandle handle = 0;
    must(cu().mem_address_reserve(&start, size, 0, 0, 0));
    must(cu().mem_create(&handle, size, &properties, 0));
    must(cu().mem_map(start, size, 0, handle, 0));
    return start;
  }

  cuda::Address memory = 0;
  Bytes pinned = Bytes(kSize);
  cuda::Stream stream = nullptr;
};

TEST_F(RuleOnDouble, HostCannotTouchDeviceMemory) {
  EXPECT_DEATH(std::ignore = +*reinterpret_cast<volatile char*>(cuda::pointer(memory)), "");
  EXPECT_DEATH(*reinterpret_cast<volatile char*>(cuda::pointer(memory)) = 1, "");
}

TEST_F(RuleOnDouble, CallsNeedTheRightContext) {
  EXPECT_BROKEN("cuMemcpyHtoDAsync_v2: no context is current",
                std::thread([&] { copy_in(memory); }).join());
  EXPECT_BROKEN(".*belongs to another context", const cuda::ContextScope other(1);
                queue_pause(stream, {}));
  EXPECT_BROKEN(".*memory of another device", const cuda::ContextScope other(1);
                cu().memset_async(memory, 0, 1, nullptr));
}

TEST_F(RuleOnDouble, AsynchronousCopiesNeedPinnedMemory) {
  Bytes pageable(kSize);
  EXPECT_BROKEN(".*pageable", cu().memcpy_to_device_async(memory, pageable.data(), 1, stream));
  EXPECT_BROKEN(".*pageable", cu().memcpy_to_host_async(pageable.data(), memory, 1, stream));
  EXPECT_BROKEN(".*pageable", cu().memcpy_to_host_async(&pinned[1], memory, kSize, stream));
}

TEST_F(RuleOnDouble, WorkStaysWithinItsAllocation) {
  EXPECT_BROKEN(".*out of range", copy_in(memory + 1));
  EXPECT_BROKEN(".*out of range", cu().memcpy_to_host_async(pinned.data(), memory + 1, kSize, {}));
  EXPECT_BROKEN(".*out of range", cu().memset_async(memory, 0, kSize + 1, stream));
  EXPECT_BROKEN(".*out of range", launch(memory, kSize + 1); cu().stream_synchronize(stream));
  EXPECT_BROKEN(".*not device memory", copy_in(cuda::address(pinned.data())));
  EXPECT_BROKEN(".*not device memory", cu().mem_free(memory); copy_in(memory));
}

TEST_F(RuleOnDouble, MemoryOutlivesTheWorkThatUsesIt) {
  EXPECT_BROKEN("cuMemFree_v2: queued work still uses", const Gate gate(stream); copy_in(memory);
                cu().mem_free(memory));
  EXPECT_BROKEN("cuMemFree_v2: queued work still uses", const Gate gate(stream);
                launch(memory + 8, 1); cu().mem_free(memory));
  EXPECT_BROKEN("cuMemHostUnregister: queued work still uses", const Gate gate(stream);
                copy_in(memory); cu().mem_host_unregister(pinned.data()));
  EXPECT_BROKEN("cuMemUnmap: queued work still uses", const Gate gate(stream);
                copy_in(cuda::address(DeviceBytes(pinned).data())));
  EXPECT_BROKEN(".*queued work still uses", const Gate gate(stream); copy_in(memory);
                extra_driver().mem_free_async(memory, nullptr); cu().stream_synchronize(nullptr));
}

TEST_F(RuleOnDouble, DestroyedHandlesAreDead) {
  EXPECT_BROKEN(".*stream has been destroyed", cu().stream_destroy(stream); copy_in(memory));
  cuda::Event event = nullptr;
  must(cu().event_create(&event, 0));
  must(cu().event_destroy(event));
  EXPECT_BROKEN(".*event has been destroyed", cu().event_query(event));
  cuda::Module module = nullptr;
  must(cu().module_load_data(&module, "ignored"));
  must(cu().module_unload(module));
  EXPECT_BROKEN(".*module has been unloaded", cu().module_unload(module));
  EXPECT_BROKEN(".*not the start of a live", cu().mem_free(memory); cu().mem_free(memory));
}

TEST_F(RuleOnDouble, NothingWaitsForTheWholeDevice) {
  EXPECT_BROKEN("cuCtxSynchronize: device-wide", extra_driver().context_synchronize());
  EXPECT_BROKEN("cuMemFree_v2: device-wide", const Gate gate(stream); cu().mem_free(memory));
  EXPECT_BROKEN("cuMemHostUnregister: device-wide", const Gate gate(stream);
                cu().mem_host_unregister(pinned.data()));
}

TEST_F(RuleOnDouble, CallbacksMayNotCallCuda) {
  const auto callback = [](void* /*argument*/) { cu().stream_query(nullptr); };
  EXPECT_BROKEN("cuStreamQuery: CUDA was called from a host callback",
                cu().launch_host_function(stream, callback, nullptr);
                cu().stream_synchronize(stream));
}

TEST_F(RuleOnDouble, VirtualMemoryComesInWholeAccessibleMappings) {
  EXPECT_BROKEN(".*not a multiple of the granularity", map(kSize));
  EXPECT_BROKEN(".*not mapped and accessible", copy_in(map(2_MiB)));
  EXPECT_BROKEN(".*not made of whole mappings", cu().mem_unmap(map(4_MiB), 2_MiB));
  EXPECT_BROKEN(".*still mapped", cu().mem_address_free(map(2_MiB), 2_MiB));
}

TEST_F(RuleOnDouble, GlobalCaptureForbidsPolling) {
  auto mode = cuda::CaptureMode::global;
  EXPECT_BROKEN("cuStreamQuery: this call ruins the graph",
                extra_driver().stream_begin_capture(stream, mode);
                cu().exchange_capture_mode(&mode); cu().stream_query(nullptr));
}

TEST_F(RuleOnDouble, ForkedChildMayNotCallCuda) {
  const auto query = cu().stream_query;
  EXPECT_EXIT(
      {
        if (fork() == 0) _exit(static_cast<int>(query(nullptr)));
        int status = 0;
        wait(&status);
        _exit(WIFSIGNALED(status) ? 1 : 0);
      },
      ::testing::ExitedWithCode(1), "CUDA double: .*in a forked child");
}

TEST_F(RuleOnDouble, ReadOnlyPinsCannotBeWritten) {
  Bytes other(kSize);
  EXPECT_BROKEN(".*pinned read-only",
                cu().mem_host_register(other.data(), kSize, cuda::kHostRegisterReadOnly);
                cu().memcpy_to_host_async(other.data(), memory, 1, stream));
}

TEST_F(RuleOnDouble, KernelsReachHostMemoryOnlyWhereItIsMapped) {
  cuda::Address mapped = 0;
  EXPECT_EQ(cu().mem_host_get_device_pointer(&mapped, pinned.data(), 0),
            cuda::Result::invalid_value);
  EXPECT_BROKEN(".*not device memory", launch(cuda::address(pinned.data()), 1);
                cu().stream_synchronize(stream));
}

TEST_F(RuleOnDouble, CopiesAreCountedUntilTheRepair) {
  cuda_double().repair();
  copy_in(memory, 100);
  must(cu().memcpy_to_host_async(pinned.data(), memory, 7, stream));
  must(cu().stream_synchronize(stream));
  EXPECT_EQ(cuda_double().bytes_to_device(), 100U);
  EXPECT_EQ(cuda_double().bytes_to_host(), 7U);
  cuda_double().repair();
  EXPECT_EQ(cuda_double().bytes_to_device() + cuda_double().bytes_to_host(), 0U);
}

/// The test plays the NIC.
class NicRuleOnDouble : public RuleOnDouble {
 protected:
  static cuda_double::Bus& bus() { return cuda_double_bus(); }

  static Descriptor export_pages(cuda::Address start, std::size_t size = kSize) {
    int fd = -1;
    must(cu().mem_get_handle_for_address_range(&fd, start, size, cuda::RangeHandle::dma_buf, 0));
    return Descriptor(fd);
  }

  static cuda_double::Window open(cuda::Address start) {
    return bus().open_dma_buf(export_pages(start).get(), 0, kSize).value();
  }

  static void flush() {
    must(cu().flush_rdma_writes(cuda::FlushTarget::current_context, cuda::FlushScope::owner));
  }

  void start_sum() {
    namespace kernel = device::sum_kernel;
    cuda::Module module = nullptr;
    cuda::Function function = nullptr;
    must(cu().module_load_data(&module, "ignored"));
    must(cu().module_get_function(&function, module, kernel::kName));
    if (!sums) sums = device::backend("cuda:0").allocate(4);
    kernel::Job job{cuda::pointer(memory), 0, 1, reinterpret_cast<std::uint32_t*>(sums->data())};
    std::array<void*, 1> arguments{&job};
    must(cu().launch_kernel(function, 1, 1, 1, kernel::kThreads, 1, 1, 0, stream, arguments.data(),
                            nullptr));
  }

  void sum() {
    start_sum();
    must(cu().stream_synchronize(stream));
  }

  std::unique_ptr<device::Memory> sums;
};

TEST_F(NicRuleOnDouble, DmaBufsAreWholePagesOfLiveMemory) {
  EXPECT_BROKEN(".*whole host pages", export_pages(memory + 16));
  EXPECT_BROKEN(".*whole host pages", export_pages(memory, 16));
  EXPECT_BROKEN("ibv_reg_dmabuf_mr: .*has been freed", const Descriptor file = export_pages(memory);
                cu().mem_free(memory); bus().open_dma_buf(file.get(), 0, kSize));
  EXPECT_EQ(bus().open_dma_buf(export_pages(memory).get(), 1, kSize)->error, EINVAL);
  EXPECT_FALSE(bus().open_dma_buf(Bell().fd(), 0, kSize));
}

TEST_F(NicRuleOnDouble, MemoryOutlivesItsRegistration) {
  EXPECT_BROKEN("cuMemFree_v2: .*still registered", open(memory); cu().mem_free(memory));
  EXPECT_BROKEN("cuMemUnmap: .*still registered", open(cuda::address(DeviceBytes(pinned).data())));
  cuda_double().allow_free_while_registered(true);
  const auto window = open(cuda::address(DeviceBytes(pinned).data()));
  EXPECT_EQ(cuda_double().registered_bytes(), kSize);
  bus().close(window.id);
  EXPECT_THAT(cuda_double().events(),
              ::testing::ElementsAre("export", "register dma-buf", "free", "deregister"));
}

TEST_F(NicRuleOnDouble, RegistrationNeedsItsKernelModuleAndRoomInBar1) {
  const auto by_address = [&] { return bus().open_address(cuda::pointer(memory), kSize).value(); };
  EXPECT_FALSE(bus().open_address(pinned.data(), kSize));
  EXPECT_EQ(by_address().error, EFAULT);
  cuda_double().set_nic_dma_buf(false);
  EXPECT_EQ(open(memory).error, EOPNOTSUPP);
  cuda_double().set_peermem(true);
  cuda_double().set_bar1_bytes(64_KiB);
  const auto window = by_address();
  ASSERT_EQ(window.error, 0);
  EXPECT_EQ(by_address().error, ENOMEM);
  bus().close(window.id);
  EXPECT_THAT(cuda_double().events(),
              ::testing::ElementsAre("export", "register peermem", "deregister"));
}

TEST_F(NicRuleOnDouble, SumsWaitForTheCompletionAndThenAFlush) {
  const auto window = open(memory);
  EXPECT_BROKEN("queued work: .*has not been seen", Gate gate(stream); start_sum();
                bus().start_write(window.id, 0, 1); gate.open(); cu().stream_synchronize(stream));
  const std::uint64_t ticket = bus().start_write(window.id, kSize - 1, 1);
  flush();
  EXPECT_BROKEN("cuLaunchKernel: .*completion has not been seen", sum());
  bus().finish_write(ticket);
  EXPECT_BROKEN("cuLaunchKernel: .*has not been flushed", sum());
  flush();
  sum();
  bus().close(window.id);
  EXPECT_THAT(cuda_double().events(), ::testing::ElementsAre("export", "register dma-buf", "flush",
                                                             "flush", "sum", "deregister"));
}

TEST_F(NicRuleOnDouble, OrderedWritesNeedOnlyTheirCompletion) {
  cuda_double().set_attribute(0, cuda::DeviceAttribute::rdma_writes_ordering, cuda::kOrderingOwner);
  const auto window = open(memory);
  const std::uint64_t ticket = bus().start_write(window.id, 0, 1);
  EXPECT_BROKEN(".*completion has not been seen", sum());
  bus().finish_write(ticket);
  sum();
  EXPECT_EQ(cuda_double().events().back(), "sum");
  bus().close(window.id);
}

TEST_F(NicRuleOnDouble, EnvironmentDescribesTheMachine) {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("CUDA_DOUBLE_ATTRIBUTES", "0:124=0,1:116=-1", 1);
  setenv("CUDA_DOUBLE_PEERMEM", "1", 1);
  setenv("CUDA_DOUBLE_BAR1", "0", 1);
  cuda_double().repair();
  for (const char* name : {"CUDA_DOUBLE_ATTRIBUTES", "CUDA_DOUBLE_PEERMEM", "CUDA_DOUBLE_BAR1"}) {
    unsetenv(name);
  }
  EXPECT_BROKEN(".*must look like", setenv("CUDA_DOUBLE_ATTRIBUTES", "124=0", 1);
                cuda_double().repair());
  // NOLINTEND(concurrency-mt-unsafe)
  EXPECT_EQ(cuda::device_attribute(0, cuda::DeviceAttribute::dma_buf_supported), 0);
  EXPECT_THROW(cuda::device_attribute(1, cuda::DeviceAttribute::rdma_supported), Error);
  EXPECT_EQ(bus().open_address(cuda::pointer(memory), kSize)->error, ENOMEM);
}

}  // namespace
}  // namespace farspan::test
