// Transport, redundancy, encryption, way of access, device and spill, all with each other.

#include <numeric>

#include "array/fixture.hpp"
#include "pool/spill_folder.hpp"

namespace farspan::test {
namespace {

/// Three rows of a code, and a block that is cut short.
constexpr std::size_t kCrossedBytes = 384_KiB + 1000;
constexpr std::array kRedundancies{"none", "2x", "2+1"};

Bytes inverse_of(Bytes bytes) {
  for (std::byte& byte : bytes) byte = ~byte;
  return bytes;
}

/// Each way reads the region, expects `before`, and leaves its inverse there.
class Crossed : public KernelTest {
 protected:
  using Way = void (Crossed::*)();

  void TearDown() override {
    ballast_.clear();
    KernelTest::TearDown();
  }

  void cross(bool spills) {
    region.reset();
    pool.reset();
    cluster.emplace(0);
    for (const SpillFolder& folder : folders_)
      cluster->add_node(spills ? kSpillMemory : 32_MiB, "127.0.0.1:0",
                        spills ? folder.flags() : std::vector<std::string>());
    connect_with({.timeout = 60s});
    region.reset();
    spills_ = spills;
    const std::array<std::pair<const char*, Way>, 8> ways{{{"transfers", &Crossed::by_transfers},
                                                           {"stream", &Crossed::by_stream},
                                                           {"cache", &Crossed::by_cache},
                                                           {"mapping", &Crossed::by_mapping},
                                                           {"array", &Crossed::by_array},
                                                           {"feed", &Crossed::by_feed},
                                                           {"lookup", &Crossed::by_lookup},
                                                           {"store", nullptr}}};
    for (std::size_t way = 0; way < ways.size(); ++way) {
      for (unsigned turn = 0; turn < 12; ++turn) {
        // On a slow network or in the emulator, just enough for every pair.
        const bool is_slow = node_rdma_devices() || is_on_dpdk();
        if (is_slow && (turn + way + (spills ? 2 : 0)) % 4 != turn / 4) continue;
        redundancy_ = turn / 4;
        device_ = turn % 2 == 0 ? Device() : Device("cuda:0");
        key_ = turn / 2 % 2 == 0 ? std::nullopt : std::optional(EncryptionKey(random_bytes(32, 5)));
        SCOPED_TRACE(::testing::Message()
                     << ways.at(way).first << " on " << device_.name() << ", "
                     << kRedundancies.at(redundancy_) << (key_ ? ", encrypted" : ""));
        try {
          ways.at(way).second != nullptr ? on_a_region(ways.at(way).second) : by_store();
        } catch (const Error& error) {
          ADD_FAILURE() << error.what();
        }
      }
    }
  }

 private:
  void on_a_region(Way way) {
    if (spills_ && ballast_.empty()) fill_ram();
    region = pool->create_scratch(kCrossedBytes,
                                  {.redundancy = kRedundancies.at(redundancy_), .key = key_});
    region->write(0, before_).wait();
    EXPECT_EQ(lies_on_disk(), spills_);
    (this->*way)();
    region->flush();
    EXPECT_TRUE(same_bytes(stored(0, kCrossedBytes), inverse_of(before_)));
    region->close();
  }

  void fill_ram() {
    EXPECT_TRUE(eventually([&] {
      const std::vector<NodeInfo> nodes = pool->status().nodes;
      return std::all_of(nodes.begin(), nodes.end(),
                         [](auto& node) { return node.used_bytes == 0; });
    }));
    for (std::size_t node = 0; node < folders_.size(); ++node) {
      for (const std::uint64_t size : {3_MiB, 896_KiB})
        ballast_.push_back(pool->create_scratch(size, {.label = cluster->address(node)}));
    }
  }

  [[nodiscard]] bool lies_on_disk() const {
    std::size_t files = 0;
    for (std::size_t node = 0; node < folders_.size(); ++node)
      files += folders_.at(node).files(cluster->node(node).pid()).size();
    return files != 0;
  }

  [[nodiscard]] Queue own_queue() const { return device_.is_host() ? nullptr : queue(); }
  [[nodiscard]] TransferOptions here() const { return {.device = device_, .queue = own_queue()}; }

  /// For bytes on the device.
  void check_and_invert(std::byte* data, Range range) const {
    const Bytes wanted(&before_[range.offset], &before_[range.offset] + range.size);
    const Bytes inverse = inverse_of(wanted);
    finish_queue();
    EXPECT_TRUE(same_bytes(
        device_.is_host() ? Bytes(data, data + range.size) : download(data, range.size), wanted));
    device_.is_host() ? void(std::copy(inverse.begin(), inverse.end(), data))
                      : upload(data, inverse);
  }

  void by_transfers() {
    const auto memory = device::backend(device_).allocate(kCrossedBytes);
    std::byte* const data = memory->data();
    constexpr std::size_t kCut = 70'001;
    region->read(0, {data, 5}, here()).wait();
    region
        ->gather(std::array{ReadItem{kCut, {data + kCut, kCrossedBytes - kCut}},
                            ReadItem{5, {data + 5, kCut - 5}}},
                 here())
        .wait();
    check_and_invert(data, {0, kCrossedBytes});
    region->write(5, {data + 5, kCut - 5}, here()).wait();
    region
        ->scatter(std::array{WriteItem{0, {data, 5}},
                             WriteItem{kCut, {data + kCut, kCrossedBytes - kCut}}},
                  here())
        .wait();
  }

  [[nodiscard]] StreamOptions in_chunks() const {
    return {.device = device_,
            .budget = 256_KiB,
            .queue = own_queue(),
            .chunk_bytes = 50'000,
            .mode = Mode::write};
  }

  void by_stream() {
    for (const Chunk& chunk : region->stream(in_chunks()))
      check_and_invert(chunk.data(), {chunk.offset(), chunk.size()});
  }

  void by_cache() {
    Cache cache = region->cache(
        {.device = device_, .budget = 256_KiB, .page_bytes = 64_KiB, .mode = Mode::write});
    for (std::uint64_t at = 0; at < kCrossedBytes; at += 64_KiB) {
      const Range range{at, std::min(64_KiB, kCrossedBytes - at)};
      check_and_invert(cache.pin(at, range.size, {Mode::write, own_queue()}).data(), range);
    }
    cache.close();
  }

  void by_mapping() {
    Mapping mapping = region->map(4_MiB);
    if (!device_.is_host()) {
      EXPECT_ERROR(invalid_argument, "cuda:0",
                   region->write(0, {mapping.data(), 8}, here()).wait());
    }
    EXPECT_TRUE(same_bytes(copy_and_invert(mapping), before_));
    mapping.close();
  }

  /// The thread sanitizer cannot see that the thread for faults comes first.
  [[gnu::no_sanitize("thread"), gnu::noinline]] static Bytes copy_and_invert(
      const Mapping& mapping) {
    Bytes copy(kCrossedBytes);
    auto* const from = reinterpret_cast<volatile Number*>(mapping.data());
    auto* const to = reinterpret_cast<Number*>(copy.data());
    for (std::size_t at = 0; at < kCrossedBytes / sizeof(Number); ++at)
      from[at] = ~(to[at] = from[at]);
    return copy;
  }

  /// It adds 1 to a number in each line, and the rest is left to a transfer.
  void by_array() {
    DeviceArray array = region->array(
        {.device = device_, .budget = 128_KiB, .queue = own_queue(), .mode = Mode::write});
    Numbers wanted = values_of(before_);
    Numbers indices;
    for (Number index = 0; index < wanted.size(); index += 511)
      ++wanted[indices.emplace_back(index)];
    Numbers results(indices.size());
    bodies::Walk walk{array.view<Number>(), bodies::Walk::count, indices.data(), results.data(),
                      indices.size()};
    const DeviceBytes in(bytes_of(indices));
    const DeviceBytes out(bytes_of(results));
    if (device_.is_host()) {
      walk(0, 1);
    } else {
      walk.indices = reinterpret_cast<Number*>(in.data());
      walk.results = reinterpret_cast<Number*>(out.data());
      launch(walk_kernel, walk);
    }
    array.close();
    EXPECT_TRUE(same_bytes(stored(0, kCrossedBytes), wanted));
    region->write(0, inverse_of(before_)).wait();
  }

  void by_feed() {
    Feed feed = region->feed(in_chunks());
    Numbers sums(kCrossedBytes / in_chunks().chunk_bytes + 2);
    const DeviceBytes results(bytes_of(sums));
    auto* const room = device_.is_host() ? sums.data() : reinterpret_cast<Number*>(results.data());
    bodies::Consume body{feed.view(), room, &room[sums.size() - 1], true};
    device_.is_host() ? body(0, 1, [](const FedChunk& chunk) { return chunk.data; })
                      : consume_kernel.launch(static_cast<cuda::Stream>(queue()), 2, 64, &body);
    feed.wait();
  }

  /// Its results are always on the host, so the device only writes the table.
  void by_lookup() {
    std::vector<float> rows(kCrossedBytes / sizeof(float));
    std::iota(rows.begin(), rows.end(), 0.0F);
    const DeviceBytes on_gpu(bytes_of(rows));
    region->write(0, device_.is_host() ? ConstBuffer(rows) : ConstBuffer(on_gpu), here()).wait();
    const std::array<std::int64_t, 4> indices{0, 5461, 17'000, 32'000};
    std::array<float, 3> sums{};
    const LookupReport report = region
                                    ->lookup({.rows = rows.size() / 3, .width = 3},
                                             {indices, std::array<std::int64_t, 1>{0}}, sums)
                                    .wait();
    EXPECT_EQ(sums, (std::array<float, 3>{163'383, 163'387, 163'391}));
    EXPECT_EQ(report.reason.empty(), report.rows_on_client == 0);
    region->write(0, inverse_of(before_)).wait();
  }

  /// A store has copies and no code, so it takes three for that.
  void by_store() {
    ballast_.clear();
    const std::string name = std::to_string(++stores_);
    Store store = pool->store(name, {.copies = redundancy_ + 1, .key = key_});
    const auto memory = device::backend(device_).allocate(kCrossedBytes);
    const Buffer buffer(memory->data(), kCrossedBytes);
    device_.is_host() ? void(std::copy(before_.begin(), before_.end(), buffer.data()))
                      : upload(buffer.data(), before_);
    // More than RAM holds pushes the first to the disk.
    for (unsigned key = 0; key < (spills_ ? 45 / (redundancy_ + 1) : 1); ++key)
      ASSERT_TRUE(store.put(std::to_string(key), buffer, here()));
    check_and_invert(buffer.data(), {0, kCrossedBytes});
    ASSERT_TRUE(store.get("0", buffer, here()));
    check_and_invert(buffer.data(), {0, kCrossedBytes});
    EXPECT_EQ(lies_on_disk(), spills_);
    pool->remove_store(name);
  }

  const Bytes before_ = original(0, kCrossedBytes);
  const std::array<SpillFolder, 3> folders_{};
  std::vector<Region> ballast_;
  bool spills_ = false;
  unsigned redundancy_ = 0;
  Device device_;
  std::optional<EncryptionKey> key_;
  unsigned stores_ = 0;
};

TEST_P(Crossed, EveryWayWorksInRam) { cross(false); }
TEST_P(Crossed, EveryWayWorksOnDisk) { cross(true); }

RUN_ON(Crossed, "tcp", "shm");

}  // namespace
}  // namespace farspan::test
