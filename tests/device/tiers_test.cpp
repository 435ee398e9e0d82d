// What a cache needs of a device: frames at two addresses, peers' and pinned memory, and moves.

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "base/units.hpp"
#include "cuda_double/gpu_support.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

class CudaTiers : public GpuTest {
 protected:
  static device::Backend& gpu() { return device::backend("cuda:0"); }

  static std::size_t free_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    must(cuda::driver().mem_get_info(&free, &total));
    return free;
  }

  /// Moves bytes from pinned memory through each of `stops` and back, with one wait at the end.
  static void expect_round_trip(const std::vector<std::pair<Device, std::byte*>>& stops) {
    const Bytes bytes = random_bytes(64_KiB, 5);
    const auto pinned = gpu().allocate_pinned(3 * bytes.size(), std::nullopt);
    std::memcpy(pinned->data(), bytes.data(), bytes.size());
    auto route = stops;
    route.emplace_back(Device(), pinned->data() + bytes.size());
    route.emplace_back(Device(), pinned->data() + 2 * bytes.size());
    const auto mover = gpu().make_mover();
    std::pair last(Device(), pinned->data());
    for (const auto& stop : route) {
      mover->move(stop.first, stop.second, last.first, last.second, bytes.size());
      last = stop;
    }
    mover->finish();
    EXPECT_TRUE(same_bytes({last.second, bytes.size()}, bytes));
  }
};

TEST_F(CudaTiers, AShownFrameIsTheSameMemoryAtBothAddresses) {
  const std::size_t page = gpu().granularity();
  const auto frames = gpu().allocate_shown(2, page, 64_GiB);
  const Bytes first = random_bytes(4_KiB, 1);
  const Bytes second = random_bytes(4_KiB, 2);
  upload(frames->data() + page, first);
  frames->show(1, 64_GiB - page);
  EXPECT_TRUE(same_bytes(download(frames->range() + 64_GiB - page, 4_KiB), first));
  upload(frames->range() + 64_GiB - 4_KiB, second);
  EXPECT_TRUE(same_bytes(download(frames->data() + 2 * page - 4_KiB, 4_KiB), second));

  frames->hide(64_GiB - page);
  frames->show(0, 0);
  frames->show(1, page);
  upload(frames->data() + page - 4_KiB, second);
  const Bytes across = download(frames->range() + page - 4_KiB, 8_KiB);
  EXPECT_TRUE(same_bytes({across.data(), 4_KiB}, second));
  EXPECT_TRUE(same_bytes({&across[4_KiB], 4_KiB}, first));
  EXPECT_NO_THROW(gpu().check({frames->range(), 2 * page}));
  EXPECT_ERROR(invalid_argument, "allocation ends", gpu().check({frames->range(), 2 * page + 1}));
}

TEST_F(CudaTiers, MovesFollowEachOther) {
  const auto frames = gpu().allocate(128_KiB);
  expect_round_trip({{"cuda:0", frames->data()}, {"cuda:0", frames->data() + 64_KiB}});
}

TEST_F(CudaTiers, MovesReachEveryPeerThatHasAccess) {
  const auto own = gpu().allocate(64_KiB);
  std::vector<std::unique_ptr<device::Memory>> held;
  std::vector<std::pair<Device, std::byte*>> stops;
  for (int peer = 1; peer < cuda::device_count(); ++peer) {
    int can = 0;
    must(cuda::driver().can_access_peer(&can, 0, peer));
    if (can == 0) continue;
    const Device device("cuda:" + std::to_string(peer));
    std::byte* data = held.emplace_back(gpu().allocate_on_peer(device, 128_KiB))->data();
    EXPECT_NO_THROW(device::backend(device).check({data, 128_KiB}));
    stops.insert(stops.end(), {{device, data}, {"cuda:0", own->data()}, {device, data + 64_KiB}});
  }
  expect_round_trip(stops);
}

TEST_F(CudaTiers, ForkedChildKeepsWhatItMappedWherePinnedMemoryWas) {
  auto pinned = gpu().allocate_pinned(1, std::nullopt);
  std::byte* address = pinned->data();
  const pid_t child = fork();
  if (child == 0) {
    std::ignore =
        mmap(address, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    pinned.reset();
    _exit(msync(address, 1, MS_ASYNC) == 0 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

using CudaTiersOnDouble = CudaTiers;

TEST_F(CudaTiersOnDouble, FurtherDevicesHaveBusIdsOfTheirOwn) {
  ASSERT_EQ(cuda::device_count(), 4);
  std::set<std::string> ids;
  for (int each = 0; each < 4; ++each) ids.insert(cuda::device_bus_id(each));
  EXPECT_EQ(ids.size(), 4U);
}

TEST_F(CudaTiersOnDouble, APeerWithoutAccessIsRefused) {
  cuda_double().set_peer_access(2, 0, false);
  EXPECT_ERROR(unsupported, "cuda:0 has no peer access to cuda:2",
               gpu().allocate_on_peer("cuda:2", 1));
  EXPECT_NO_THROW(gpu().allocate_on_peer("cuda:3", 1).reset());
  const auto theirs = device::backend("cuda:2").allocate(2_MiB);
  const cuda::Access access;
  EXPECT_EQ(cuda::driver().mem_set_access(cuda::address(theirs->data()), 2_MiB, &access, 1),
            cuda::Result::invalid_device);
}

TEST_F(CudaTiersOnDouble, ShownFramesCountOnceAndLeaveNothingBehind) {
  const std::size_t free = free_bytes();
  const std::uint64_t reserved = cuda_double().reserved_bytes();
  {
    const auto frames = gpu().allocate_shown(2, 2_MiB, 1_GiB);
    frames->show(0, 8_MiB);
    cuda_double().fail_call("cuMemSetAccess", 0, cuda::Result::invalid_value);
    EXPECT_ERROR(device, "cannot enable", frames->show(1, 0));
    frames->show(1, 0);
    EXPECT_EQ(free_bytes(), free - 4_MiB);
  }
  cuda_double().fail_call("cuMemCreate", 1, cuda::Result::out_of_memory);
  EXPECT_ERROR(no_space, "it has " + format_size(free), gpu().allocate_shown(2, 2_MiB, 1_GiB));
  EXPECT_ERROR(no_space, "of device addresses", gpu().allocate_shown(1, 2_MiB, 1024_TiB));
  EXPECT_EQ(free_bytes(), free);
  EXPECT_EQ(cuda_double().reserved_bytes(), reserved);
}

TEST_F(CudaTiersOnDouble, PinnedMemoryIsGivenBack) {
  const std::uint64_t before = cuda_double().pinned_bytes();
  auto pinned = gpu().allocate_pinned(1_MiB, std::nullopt);
  EXPECT_EQ(cuda_double().pinned_bytes(), before + 1_MiB);
  pinned.reset();
  EXPECT_EQ(cuda_double().pinned_bytes(), before);
}

TEST_F(CudaTiersOnDouble, AFailedMoveLeavesNoneRunning) {
  const auto pinned = gpu().allocate_staging(1);
  const DeviceBytes bytes(filled(1, 7));
  const auto mover = gpu().make_mover();
  mover->move({}, pinned->data(), "cuda:0", bytes.data(), 1);
  cuda_double().fail_call("cuMemcpyDtoHAsync_v2", 0, cuda::Result::invalid_value);
  EXPECT_ERROR(device, "cannot copy from cuda:0 to host",
               mover->move({}, pinned->data(), "cuda:0", bytes.data(), 1));
  EXPECT_EQ(*pinned->data(), std::byte{7});
}

TEST_F(CudaTiersOnDouble, TheDoubleEnforcesTheirRules) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  const auto frames = gpu().allocate_shown(1, 2_MiB, 1_GiB);
  const auto ungranted = device::backend("cuda:2").allocate_on_peer("cuda:3", 1);
  const cuda::OwnedStream stream(0);
  frames->show(0, 2_MiB);
  EXPECT_DEATH(queue_fill(stream.get(), frames->range(), 0, 1), "not mapped and accessible");
  EXPECT_DEATH(queue_copy(stream.get(), frames->data(), ungranted->data(), 1),
               "cuda:0 was not granted access");
  const auto hide_under = [&](std::byte* used) {
    const Gate gate(stream.get());
    queue_fill(stream.get(), used, 0, 1);
    frames->hide(2_MiB);
  };
  EXPECT_DEATH(hide_under(frames->range() + 3_MiB), "cuMemUnmap: queued work still uses");
  hide_under(frames->data());
}

}  // namespace
}  // namespace farspan::test
