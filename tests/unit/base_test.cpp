#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "base/range_allocator.hpp"
#include "base/settings.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "farspan/device.hpp"
#include "support/expect_error.hpp"
#include "transport/address.hpp"

namespace farspan {
namespace {

TEST(Units, SizesReadAsPeopleTypeThem) {
  for (const char* text : {"8GiB", "8Gi", "8g", "8G", " 8 gib ", "8192m", "8.0GiB", "8589934592"}) {
    EXPECT_EQ(parse_size(text), 8_GiB) << text;
  }
  EXPECT_EQ(parse_size("1.5g"), 1536_MiB);
  EXPECT_EQ(parse_size("8 GB"), 8'000'000'000);
  EXPECT_EQ(parse_size("0.1kb"), 100);
  for (const char* text :
       {"", "g", "-1", "1.5", "1,5g", "1..5g", "8 gigs", "1e9", "0x10", "8GiBB"}) {
    EXPECT_ERROR(invalid_argument, "is not a size", parse_size(text)) << text;
  }
  EXPECT_ERROR(invalid_argument, "too large", parse_size("99999999p"));
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536_MiB), "1.5 GiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16 EiB");
}

TEST(Units, Durations) {
  EXPECT_EQ(parse_duration("1.5"), 1500ms);
  EXPECT_EQ(parse_duration("50us"), 50us);
  EXPECT_EQ(parse_duration("10 m"), 10min);
  EXPECT_ERROR(invalid_argument, "is not a duration", parse_duration("soon"));
  EXPECT_ERROR(invalid_argument, "over a year", parse_duration("99999h"));
  EXPECT_EQ(format_duration(1500ms), "1.5 s");
  EXPECT_GT(*Deadline(std::chrono::hours::max()).time(), Clock::now() + 24h * 365);
}

TEST(Text, Utf8IsStrictAndControlCharactersAreEscaped) {
  EXPECT_TRUE(is_utf8("aé模🙂"));
  for (const char* text : {"\x80", "\xC0\x80", "\xE6\xA8", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_FALSE(is_utf8(text)) << printable(text);
  }
  EXPECT_EQ(printable("é\x1B[2J\n\xFF\\\xC2\x9B"), "é\\x1b[2J\\x0a\\xff\\\\\\u009b");
  EXPECT_LT(quote(std::string(5000, 'x')).size(), 250);
}

TEST(Devices, HaveNames) {
  EXPECT_TRUE(Device("host").is_host());
  EXPECT_EQ(Device("cuda").name(), "cuda:0");
  EXPECT_EQ(Device("cuda:12").ordinal(), 12);
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x"}) {
    EXPECT_ERROR(invalid_argument, "is not a device", Device(name));
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe)
TEST(Settings, AFieldBeatsItsVariableWhichBeatsTheDefault) {
  EXPECT_EQ(resolve(ClientSettings{}).timeout, 10s);
  setenv("FARSPAN_TIMEOUT", "3s", 1);
  EXPECT_EQ(resolve(ClientSettings{}).timeout, 3s);
  EXPECT_EQ(resolve(ClientSettings{{.timeout = 1s}}).timeout, 1s);
  setenv("FARSPAN_TIMEOUT", "soon", 1);
  EXPECT_ERROR(invalid_argument, "FARSPAN_TIMEOUT: \"soon\"", resolve(ClientSettings{}));
  unsetenv("FARSPAN_TIMEOUT");
  EXPECT_ERROR(invalid_argument, "threads", resolve(ClientSettings{{.threads = 0}}));
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(Addresses, UrlsListNodes) {
  const auto nodes = transport::parse_url("farspan://ram-1:80, [::1]:7 ,farspan://ram-3/");
  ASSERT_EQ(nodes.size(), 3);
  EXPECT_EQ(nodes[0].text(), "ram-1:80");
  EXPECT_EQ(nodes[1].text(), "[::1]:7");
  EXPECT_EQ(nodes[2].text(), "ram-3:7411");
  for (const char* url :
       {"", "farspan://", "a:", "a:70000", "a:1x", "::1", "[::1", "a,,b", "a b", "7412"}) {
    EXPECT_ERROR(invalid_argument, "is not HOST:PORT", transport::parse_url(url)) << url;
  }
}

TEST(RangeAllocator, NeverOverlapsAndJoinsWhatIsGivenBack) {
  RangeAllocator allocator(1000);
  std::vector<bool> taken(1000);
  std::vector<std::pair<std::size_t, std::size_t>> held;
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const std::size_t size = 1 + random() % 100;
    if (const auto offset = allocator.take(size)) {
      for (std::size_t at = *offset; at < *offset + size; ++at) {
        ASSERT_FALSE(taken.at(at));
        taken[at] = true;
      }
      held.emplace_back(*offset, size);
      continue;
    }
    std::swap(held[random() % held.size()], held.back());
    std::fill_n(taken.begin() + static_cast<int>(held.back().first), held.back().second, false);
    allocator.give_back(held.back().first, held.back().second);
    held.pop_back();
  }
  for (const auto& [offset, size] : held) allocator.give_back(offset, size);
  EXPECT_EQ(allocator.take(1000), 0);
}

class Cgroups : public ::testing::Test {
 protected:
  Cgroups() { put("/proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\n"); }
  ~Cgroups() override { std::filesystem::remove_all(root); }

  void put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  const std::string root = ::testing::TempDir() + "farspan-" + std::to_string(random_id());
};

TEST_F(Cgroups, NoLimit) {
  const MemoryLimits limits = memory_limits(root);
  EXPECT_EQ(limits.machine_bytes, 8_GiB);
  EXPECT_EQ(limits.available_bytes, 4_GiB);
  EXPECT_FALSE(limits.cgroup_bytes);
}

TEST_F(Cgroups, VersionTwoTakesTheTightestAncestorAndCountsFileCacheAsFree) {
  put("/proc/self/cgroup", "0::/pod/node\n");
  put("/proc/self/mountinfo", "30 2 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  put("/sys/fs/cgroup/pod/node/memory.max", "max\n");
  put("/sys/fs/cgroup/pod/memory.max", "1073741824\n");
  put("/sys/fs/cgroup/pod/memory.current", "805306368\n");
  put("/sys/fs/cgroup/pod/memory.stat", "shmem 5\ninactive_file 268435456\n");
  const MemoryLimits limits = memory_limits(root);
  EXPECT_EQ(limits.cgroup_bytes, 1_GiB);
  EXPECT_EQ(limits.available_bytes, 512_MiB);
}

TEST_F(Cgroups, VersionOneInsideAContainer) {
  put("/proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
  put("/proc/self/mountinfo",
      "30 2 0:26 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  put("/sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n");
  EXPECT_EQ(memory_limits(root).cgroup_bytes, 2_GiB);
}

}  // namespace
}  // namespace farspan
