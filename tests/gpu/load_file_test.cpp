// Loading files to the host and to a GPU.

#include <dlfcn.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <future>

#include "base/units.hpp"
#include "cuda_double/gpu_support.hpp"
#include "device/cufile_api.hpp"
#include "farspan/file.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// More than staging holds.
constexpr std::size_t kFileBytes = 11_MiB + 123;

class LoadFile : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    std::ofstream(path).write(reinterpret_cast<const char*>(bytes.data()), kFileBytes);
  }
  void TearDown() override {
    std::filesystem::remove(path);
    GpuTest::TearDown();
  }

  /// Loads a range to an odd address, and checks it and the bytes around it.
  LoadResult load(Range range, const char* cufile = "auto") {
    Bytes expected = filled(range.size + 2, 0xEE);
    const DeviceBytes target(expected);
    LoadResult result = load_file(path, range.offset, {target.data() + 1, range.size},
                                  {.device = "cuda:0", .cufile = cufile});
    std::copy_n(bytes.data() + range.offset, range.size, &expected[1]);
    EXPECT_TRUE(same_bytes(target.contents(), expected));
    return result;
  }

  const std::string path = ::testing::TempDir() + "farspan-load-" + std::to_string(getpid());
  const Bytes bytes = random_bytes(kFileBytes, 1);
};

TEST_F(LoadFile, AnyRangeArrivesByEitherMethod) {
  for (const Range range : {Range{0, kFileBytes}, {4097, 2_MiB}, {kFileBytes - 1, 1}, {7, 0}}) {
    EXPECT_EQ(load(range, "off").method, "staging");
    EXPECT_THAT(load(range).method, ::testing::AnyOf("cufile", "staging"));
  }
}

TEST_F(LoadFile, OnWorksOrFailsForTheReasonThatAutoGives) {
  const LoadResult chosen = load({0, 1_MiB});
  std::cout << "auto chose " << chosen.method << ": " << chosen.reason << '\n';
  if (chosen.method == "cufile") {
    EXPECT_EQ(load({0, 1_MiB}, "on").method, "cufile");
  } else {
    EXPECT_ERROR(unsupported, chosen.reason, load({0, 1_MiB}, "on"));
  }
}

TEST_F(LoadFile, TheHostReads) {
  Bytes target(1_MiB);
  EXPECT_EQ(load_file(path, 5, target).method, "read");
  EXPECT_TRUE(same_bytes(target, {&bytes[5], target.size()}));
  EXPECT_ERROR(unsupported, "on the host", load_file(path, 0, target, {.cufile = "on"}));
  EXPECT_ERROR(timed_out, "after 0 B of 1 MiB", load_file(path, 0, target, {.deadline = -1s}));
}

TEST_F(LoadFile, ItStartsAfterTheWorkInTheQueue) {
  const DeviceBytes target(filled(4_KiB, 0));
  const cuda::OwnedStream stream(0);
  for (const char* cufile : {"auto", "off"}) {
    queue_pause(stream.get(), 30ms);
    queue_fill(stream.get(), target.data(), 9, 4_KiB);
    load_file(path, 0, target, {.device = "cuda:0", .queue = stream.get(), .cufile = cufile});
    stream.synchronize();
    EXPECT_TRUE(same_bytes(target.contents(), {bytes.data(), 4_KiB}));
  }
}

TEST_F(LoadFile, ABlockedQueueEndsAtTheDeadline) {
  const DeviceBytes target(filled(1, 0));
  const cuda::OwnedStream stream(0);
  Gate gate(stream.get());
  LoadOptions options{.device = "cuda:0", .queue = stream.get()};
  setenv("FARSPAN_QUEUE_TIMEOUT", "10ms", 1);  // NOLINT(concurrency-mt-unsafe)
  EXPECT_ERROR(timed_out, "in the queue", load_file(path, 0, target, options));
  unsetenv("FARSPAN_QUEUE_TIMEOUT");  // NOLINT(concurrency-mt-unsafe)
  options.deadline = 10ms;
  EXPECT_ERROR(timed_out, "in the queue", load_file(path, 0, target, options));
  gate.open();
  EXPECT_EQ(target.contents(), filled(1, 0));
}

TEST_F(LoadFile, WrongFilesRangesAndBuffersAreRefused) {
  Bytes two(2);
  EXPECT_ERROR(not_found, "-gone\": there is no such file", load_file(path + "-gone", 0, two));
  EXPECT_ERROR(invalid_argument, "null character", load_file(path + '\0', 0, two));
  EXPECT_ERROR(invalid_argument, "a folder", load_file(::testing::TempDir(), 0, two));
  EXPECT_ERROR(out_of_range, "outside the file", load_file(path, kFileBytes - 1, two));
  EXPECT_ERROR(out_of_range, "outside the file", load_file(path, UINT64_MAX, two));
  EXPECT_ERROR(invalid_argument, "auto, on or off", load_file(path, 0, two, {.cufile = "fast"}));
  EXPECT_ERROR(invalid_argument, "host memory", load_file(path, 0, two, {.device = "cuda:0"}));
  EXPECT_ERROR(invalid_argument, "pass the device", load_file(path, 0, DeviceBytes(two)));
  std::filesystem::remove(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_ERROR(invalid_argument, "a pipe", load_file(path, 0, two));
}

TEST_F(LoadFile, ManagedMemoryIsStaged) {
  cuda::Address start = 0;
  must(extra_driver().mem_alloc_managed(&start, 4_KiB, cuda::kAttachGlobal));
  const Buffer target(cuda::pointer(start), 4_KiB);
  EXPECT_THAT(load_file(path, 0, target, {.device = "cuda:0"}).reason, HasSubstr("managed"));
  EXPECT_TRUE(same_bytes(target, {bytes.data(), 4_KiB}));
  must(cuda::driver().mem_free(start));
}

class LoadFileOnDouble : public LoadFile {
 protected:
  /// cuFile's mode is fixed when it starts, so each takes a process.
  void expect_staging(
      const char* variable, const std::string& value, const char* reason,
      const std::function<bool()>& also = [] { return true; }) {
    expect_in_fresh_process(variable, value, [&] {
      const LoadResult result = load({0, 4_KiB});
      auto refused = throws(ErrorCode::unsupported, reason, [&] { load({0, 4_KiB}, "on"); });
      std::filesystem::remove(path);
      if (!refused) return refused;
      return ::testing::AssertionResult(result.method == "staging" && !HasFailure() && also())
             << result.method << ": " << result.reason;
    });
  }

  template <class Function>
  static Function* cufile_symbol(const char* symbol) {
    return reinterpret_cast<Function*>(dlsym(dlopen("libcufile.so.0", RTLD_NOW), symbol));
  }

  /// Starts a load through staging, and returns once all of its slots are being copied.
  std::future<LoadResult> start_held_load(const DeviceBytes& target) {
    const std::uint64_t before = cuda_double().bytes_to_device();
    cuda_double().hold_copies(true);
    auto outcome = std::async(std::launch::async, [&] {
      return load_file(path, 0, target, {.device = "cuda:0", .cufile = "off"});
    });
    EXPECT_TRUE(eventually([&] { return cuda_double().bytes_to_device() - before == 8_MiB; }, 5s));
    return outcome;
  }
};

TEST_F(LoadFileOnDouble, ADirectLoadPassesNoByteThroughTheHost) {
  const auto target = device::backend("cuda:1").allocate(6_MiB);
  cuda_double().repair();
  EXPECT_EQ(load_file(path, 1, {target->data(), 6_MiB}, {.device = "cuda:1"}).method, "cufile");
  EXPECT_EQ(cuda_double().bytes_to_device(), 0U);
  EXPECT_THAT(cuda_double().events(), ElementsAre("direct read", "direct read", "deregister file"));
}

TEST_F(LoadFileOnDouble, OffLeavesCuFileAlone) {
  EXPECT_EQ(load({0, 1}, "off").reason, "cufile is off");
  EXPECT_THAT(cuda_double().events(), ElementsAre());
}

TEST_F(LoadFileOnDouble, AFileWithoutADirectPathIsNotCalledDirect) {
  cuda_double().set_direct_storage(false);
  const LoadResult result = load({0, 1_MiB});
  EXPECT_EQ(result.method, "staging");
  EXPECT_THAT(result.reason, HasSubstr("file system has no direct path"));
  EXPECT_ERROR(unsupported, "cufile is on, but cuFile refuses", load({0, 1_MiB}, "on"));
}

TEST_F(LoadFileOnDouble, AReadThatFailsHalfwayIsStagedOrReported) {
  cuda_double().fail_call("cuFileRead", 1, cuda::Result::invalid_value);
  EXPECT_THAT(load({0, kFileBytes}).reason, HasSubstr("cuFile error 5030"));
  EXPECT_THAT(cuda_double().events(), ElementsAre("direct read", "deregister file"));
  cuda_double().fail_call("cuFileRead", 1, cuda::Result::invalid_value);
  EXPECT_ERROR(unsupported, "cuFile error 5030", load({0, kFileBytes}, "on"));
}

TEST_F(LoadFileOnDouble, CompatibilityModeIsNotCalledDirect) {
  expect_staging("CUFILE_ALLOW_COMPAT_MODE", "true", "set CUFILE_ALLOW_COMPAT_MODE=false",
                 [] { return cuda_double().calls("cuFileDriverGetProperties") == 0; });
  expect_staging("CUFILE_FORCE_COMPAT_MODE", "true", "forced to go through host memory");
  expect_staging("LD_LIBRARY_PATH", folder_of_double() / "old", "compatibility mode is allowed");
}

TEST_F(LoadFileOnDouble, WithoutTheKernelModuleOthersCanStillOpenCuFile) {
  expect_staging("CUDA_DOUBLE_NVIDIA_FS", "0", "load the module nvidia-fs", [] {
    return cufile_symbol<cufile::Status()>("cuFileDriverOpen")().code == cufile::Code::success;
  });
}

TEST_F(LoadFileOnDouble, WithoutTheLibraryItIsStaged) {
  // An empty file ends the search, even on a machine that has the library.
  const auto folder = folder_of_double() / "no_cufile";
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "libcufile.so.0").flush();
  expect_staging("LD_LIBRARY_PATH", folder.string() + ":" + folder_of_double().string(),
                 "install libcufile");
}

TEST_F(LoadFileOnDouble, TheDoubleEnforcesTheRulesOfCuFile) {
  using namespace cufile;
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  load({0, 1});  // Opens the driver.
  const Descriptor buffered(open(path.c_str(), O_RDONLY));
  Descriptor direct(open(path.c_str(), O_RDONLY | O_DIRECT));
  std::filesystem::remove(path);
  const auto enrol = cufile_symbol<Status(Handle*, Description*)>("cuFileHandleRegister");
  const auto drop = cufile_symbol<void(Handle)>("cuFileHandleDeregister");
  Handle handle = nullptr;
  Description description{.fd = buffered.get()};
  EXPECT_EQ(enrol(&handle, &description).code, Code::invalid_open_flag);
  description.fd = direct.get();
  ASSERT_EQ(enrol(&handle, &description).code, Code::success);

  const DeviceBytes target(filled(2_MiB, 0));
  const auto read_to = [&](off_t at) {
    return cufile_symbol<ssize_t(Handle, void*, std::size_t, off_t, off_t)>("cuFileRead")(
        handle, target.data(), 2, 0, at);
  };
  const auto read_under_queued_work = [&] {
    const Gate gate(nullptr);
    queue_fill(nullptr, target.data(), 0, 1);
    read_to(0);
  };
  EXPECT_EQ(read_to(1), 2);
  EXPECT_DEATH(read_to(2_MiB - 1), "cuFileRead: .*out of range");
  EXPECT_DEATH(read_under_queued_work(), "cuFileRead: queued work still uses");
  EXPECT_DEATH((direct.reset(), drop(handle)), "closed before it was deregistered");
  drop(handle);
  EXPECT_DEATH(read_to(0), "has been deregistered");
}

TEST_F(LoadFileOnDouble, StagingReadsAheadOfItsCopies) {
  const DeviceBytes target(filled(kFileBytes, 0));
  auto outcome = start_held_load(target);
  EXPECT_EQ(outcome.wait_for(20ms), std::future_status::timeout);
  cuda_double().hold_copies(false);
  outcome.get();
  EXPECT_TRUE(same_bytes(target.contents(), bytes));
}

TEST_F(LoadFileOnDouble, AFileThatShrinksIsAnError) {
  const DeviceBytes target(filled(kFileBytes, 0));
  auto outcome = start_held_load(target);
  std::filesystem::resize_file(path, 9_MiB);
  cuda_double().hold_copies(false);
  EXPECT_ERROR(out_of_range, "ends at byte 9437184", outcome.get());
}

TEST_F(LoadFileOnDouble, AFaultingCopyIsAnError) {
  const DeviceBytes target(filled(kFileBytes, 0));
  cuda_double().fault_copy(5);
  EXPECT_ERROR(device, "ILLEGAL_ADDRESS",
               load_file(path, 0, target, {.device = "cuda:0", .cufile = "off"}));
  cuda_double().repair();
}

}  // namespace
}  // namespace farspan::test
