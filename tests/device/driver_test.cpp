// Loading the driver, and contexts.

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/fail.hpp"
#include "cuda_double/gpu_support.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

using Driver = GpuTest;

TEST_F(Driver, NamesItsDevicesAndRefusesOthers) {
  const int count = cuda::device_count();
  EXPECT_THAT(cuda::device_name(count - 1), ::testing::Not(::testing::IsEmpty()));
  const std::string beyond = fmt::format("cuda:{}", count);
  EXPECT_ERROR(device, "there is no device " + beyond, device::backend(beyond));
  EXPECT_ERROR(device, "there is no device " + beyond, cuda::device_name(count));
}

TEST_F(Driver, ErrorsCarryTheDriversWords) {
  EXPECT_ERROR(device, "cannot fly: invalid argument (CUDA_ERROR_INVALID_VALUE)",
               cuda::check(cuda::Result::invalid_value, "fly"));
  EXPECT_ERROR(no_space, "out of memory", cuda::check(cuda::Result::out_of_memory, "fly"));
  EXPECT_ERROR(device, "CUDA error 12345", cuda::check(cuda::Result{12345}, "fly"));
}

TEST_F(Driver, BackendLeavesTheThreadsContextAsItFoundIt) {
  const auto current = [] {
    cuda::Context context = nullptr;
    must(extra_driver().context_get_current(&context));
    return context;
  };
  const auto use_the_backend = [&] {
    cuda::Context before = current();
    {
      device::Backend& gpu = device::backend("cuda:0");
      const auto frames = gpu.allocate(1);
      const auto staging = gpu.allocate_staging(1);
      const auto copier = gpu.make_copier(device::Direction::to_host);
      copier->copy(staging->data(), frames->data(), 1);
      copier->mark();
      std::ignore = copier->reached();
      std::ignore = gpu.record(nullptr)->fired();
      EXPECT_ERROR(invalid_argument, "host memory", gpu.check({staging->data(), 1}));
    }
    EXPECT_EQ(current(), before);
  };
  std::thread(use_the_backend).join();
  const cuda::ContextScope last(cuda::device_count() - 1);
  use_the_backend();
}

TEST_F(Driver, ForkedChildGetsAnErrorAndMayDestroyWhatItInherited) {
  device::Backend& gpu = device::backend("cuda:0");
  auto frames = gpu.allocate(1);
  auto staging = gpu.allocate_staging(1);
  auto copier = gpu.make_copier(device::Direction::to_host);
  auto event = gpu.record(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused =
        throws(ErrorCode::device, "forked child", [&] { gpu.allocate(1).reset(); });
    event.reset();
    copier.reset();
    staging.reset();
    frames.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  upload(frames->data(), filled(1, 3));
  EXPECT_EQ(download(frames->data(), 1), filled(1, 3));
}

TEST_F(Driver, ForkedChildKeepsWhatItMappedWhereStagingWas) {
  auto staging = device::backend("cuda:0").allocate_staging(1);
  std::byte* address = staging->data();
  const pid_t child = fork();
  if (child == 0) {
    // This fails only if something else has taken the place, which serves as well.
    std::ignore =
        mmap(address, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    staging.reset();
    _exit(msync(address, 1, MS_ASYNC) == 0 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

void expect_failure_to_start(const char* variable, const std::string& value, const char* text) {
  expect_in_fresh_process(variable, value, [&] {
    return throws(ErrorCode::device, text, [] { device::backend("cuda:0"); });
  });
}

TEST(StartOnDouble, OldDriverServesWithoutDmaBufOrFlush) {
  expect_in_fresh_process("LD_LIBRARY_PATH", folder_of_double() / "old", [] {
    device::Backend& gpu = device::backend("cuda:0");
    const auto frames = gpu.allocate(1);
    const device::Exposure exposure = gpu.expose({frames->data(), 1});
    gpu.flush_remote_writes();
    return ::testing::AssertionResult(exposure.why_no_dma_buf.find("predates") !=
                                          std::string::npos &&
                                      !exposure.dma_buf && cuda_double().events().empty())
           << exposure.why_no_dma_buf;
  });
}

TEST(StartOnDouble, NoDriver) {
  // An empty file ends the search, even on a machine that has a driver.
  const auto folder = folder_of_double() / "broken";
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "libcuda.so.1").flush();
  expect_failure_to_start("LD_LIBRARY_PATH", folder, "no CUDA driver: ");
}

TEST(StartOnDouble, StubLibrary) {
  expect_failure_to_start("CUDA_DOUBLE_INIT_RESULT", "34", "the toolkit's stub");
}

TEST(StartOnDouble, NoDevice) {
  expect_failure_to_start("CUDA_VISIBLE_DEVICES", "", "finds no device");
}

TEST(StartOnDouble, ParentHadStartedCuda) {
  expect_failure_to_start("CUDA_DOUBLE_INIT_RESULT", "3", "forked child");
}

}  // namespace
}  // namespace farspan::test
