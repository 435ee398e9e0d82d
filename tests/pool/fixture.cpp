#include "pool/fixture.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <set>

namespace farspan::test {
namespace {

std::vector<std::string> slab_files(pid_t node, std::string_view name) {
  std::vector<std::string> paths;
  std::set<ino_t> seen;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/" + std::to_string(node) + "/fd")) {
    std::error_code closed;
    if (read_symlink(entry, closed).string().find(name) == std::string::npos) continue;
    // One file may have several descriptors.
    if (struct stat facts{};
        stat(entry.path().c_str(), &facts) == 0 && seen.insert(facts.st_ino).second)
      paths.push_back(entry.path());
  }
  return paths;
}

}  // namespace

Bytes read_range(const Region& region, std::uint64_t offset, std::uint64_t size) {
  Bytes bytes(size, std::byte{0xEE});
  region.read(offset, bytes).wait();
  return bytes;
}

Bytes slice(const Bytes& bytes, std::uint64_t offset, std::uint64_t size) {
  return {bytes.data() + offset, bytes.data() + offset + size};
}

::testing::AssertionResult same(const Bytes& actual, const Bytes& expected) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "they differ from byte "
         << std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin();
}

std::uint64_t used_bytes(const Pool& pool) {
  std::uint64_t used = 0;
  for (const NodeInfo& node : pool.status().nodes) used += node.used_bytes;
  return used;
}

Load::Load(Region& region) : model_(region.size()) {
  thread_ = std::thread([this, &region] {
    std::mt19937_64 random(1);
    const auto pick = [&] {
      const std::uint64_t size = 1 + random() % (random() % 2 == 0 ? 9000 : 600_KiB);
      return Range{random() % (model_.size() - size), size};
    };
    try {
      for (; !is_over_; ++rounds_, std::this_thread::sleep_for(1ms)) {
        const Range written = pick();
        const Bytes data = random_bytes(written.size, random());
        region.write(written.offset, data).wait();
        std::memcpy(&model_[written.offset], data.data(), data.size());
        const auto [offset, size] = pick();
        ASSERT_TRUE(same(read_range(region, offset, size), slice(model_, offset, size)));
      }
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  });
  await_progress();
}

Load::~Load() {
  is_over_ = true;
  if (thread_.joinable()) thread_.join();
}

void Load::await_progress() const {
  const std::uint64_t enough = rounds_ + 10;
  EXPECT_TRUE(eventually([&] { return rounds_ >= enough; }));
}

Bytes Load::finish() {
  await_progress();
  is_over_ = true;
  thread_.join();
  return model_;
}

void EveryTransport::start_with_holders(unsigned count, std::vector<std::string> flags) {
  start(1, 1_MiB, std::move(flags));
  for (unsigned i = 0; i < count; ++i) add_holder();
}

std::size_t EveryTransport::add_holder(std::vector<std::string> flags) {
  flags.insert(flags.end(), {"--labels", "holder"});
  return cluster->add_node(64_MiB, "127.0.0.1:0", flags);
}

Region EveryTransport::held(Pool& pool, std::string_view name, const Bytes& data,
                            Redundancy redundancy) {
  Region region = pool.create(name, data.size(), {redundancy, "holder"});
  region.write(0, data).wait();
  return region;
}

Process& EveryTransport::busiest(const Pool& pool, const Region& region) {
  std::map<std::string, std::uint64_t> served;
  for (const Path& path : pool.paths()) served[path.node] -= path.bytes_read;
  read_all(region);
  for (const Path& path : pool.paths()) served[path.node] += path.bytes_read;
  const auto node = [&](const auto& entry) -> Process& {
    return cluster->node(cluster->index_of(entry.first));
  };
  std::erase_if(served, [&](const auto& entry) { return node(entry).pid() <= 0; });
  return node(*std::max_element(served.begin(), served.end(),
                                [](auto& a, auto& b) { return a.second < b.second; }));
}

bool EveryTransport::is_whole_on_live_nodes(const Pool& pool) {
  const auto is_dead = [&](const std::string& address) {
    return cluster->node(cluster->index_of(address)).pid() <= 0;
  };
  try {
    const std::vector<RegionInfo> regions = pool.list();
    return std::all_of(regions.begin(), regions.end(), [&](const RegionInfo& region) {
      return region.health == Health::healthy && region.moving_slabs == 0 &&
             std::none_of(region.nodes.begin(), region.nodes.end(), is_dead);
    });
  } catch (const Error&) {
    return false;
  }
}

std::uint64_t slab_memory(pid_t node, std::string_view memfd) {
  std::uint64_t bytes = 0;
  for (const std::string& path : slab_files(node, memfd)) {
    struct stat facts {};
    if (stat(path.c_str(), &facts) == 0) bytes += facts.st_blocks * 512;
  }
  return bytes;
}

MadeUpMemory::MadeUpMemory() {
  std::filesystem::create_directories(root_ / "proc");
  set_available(1_GiB);
}

void MadeUpMemory::set_available(std::uint64_t bytes) const {
  std::ofstream(root_ / "next") << "MemTotal: 8000000 kB\nMemAvailable: " << bytes / 1_KiB
                                << " kB\n";
  std::filesystem::rename(root_ / "next", root_ / "proc/meminfo");
}

void tamper(pid_t node, const std::function<void(std::span<std::byte>)>& change,
            std::string_view memfd) {
  const std::string path = slab_files(node, memfd).at(0);
  ASSERT_EQ(chmod(path.c_str(), S_IRUSR | S_IWUSR), 0);
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  const std::size_t size = lseek(fd, 0, SEEK_END);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  ASSERT_NE(memory, MAP_FAILED);
  change({static_cast<std::byte*>(memory), size});
  munmap(memory, size);
}

Child::Child(const std::function<void(const Say&)>& body) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      if (is_on_dpdk()) take_dpdk_slot().make_own();
      body([&](char letter) {
        if (write(ends[1], &letter, 1) != 1) _exit(1);
      });
    } catch (const std::exception& error) {
      std::cerr << "in the child: " << error.what() << '\n';
    }
    _exit(0);
  }
  close(ends[1]);
  pipe_ = ends[0];
}

Child::~Child() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(pipe_);
}

char Child::hear() const {
  char letter = 0;
  return read(pipe_, &letter, 1) == 1 ? letter : '\0';
}

void Child::signal(int number) const {
  kill(pid_, number);
  if (number == SIGSTOP) waitpid(pid_, nullptr, WUNTRACED);
}

}  // namespace farspan::test
