// What a node and the network get to see. Each test first finds nothing of what is encrypted, and
// then finds the same bytes once they are not.

#include <fcntl.h>
#include <poll.h>

#include <fstream>
#include <list>
#include <mutex>

#include "codec/value_cipher.hpp"
#include "encryption/fixture.hpp"
#include "pool/spill_folder.hpp"
#include "protocol/values.hpp"
#include "transport/socket.hpp"

namespace farspan::test {
namespace {

const Bytes kMarker = random_bytes(24, 99);

Bytes marked(std::size_t size) {
  Bytes bytes(size);
  for (std::size_t at = 0; at + kMarker.size() <= size; at += 500)
    std::memcpy(&bytes[at], kMarker.data(), kMarker.size());
  return bytes;
}

bool contains(ConstBuffer bytes, const Bytes& wanted = kMarker) {
  return bytes.size() != 0 &&
         memmem(bytes.data(), bytes.size(), wanted.data(), wanted.size()) != nullptr;
}

/// Looks at the pages that it has touched, since a sanitizer maps terabytes.
bool memory_contains(pid_t node, const Bytes& wanted = kMarker) {
  const std::string folder = "/proc/" + std::to_string(node);
  const Descriptor memory(open((folder + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  EXPECT_TRUE(memory) << "cannot open the node's memory";
  std::ifstream maps(folder + "/smaps");
  Bytes piece(1_MiB + wanted.size());
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  for (std::string line; std::getline(maps, line);) {
    if (const std::size_t dash = line.find('-'); dash < line.find(' ')) {
      start = std::stoull(line, nullptr, 16);
      end = std::stoull(line.substr(dash + 1), nullptr, 16);
    }
    if (!line.starts_with("Rss:") || std::stoull(line.substr(4)) == 0 || end - start > 256_MiB)
      continue;
    for (std::uint64_t at = start; at < end; at += 1_MiB) {
      const ssize_t got = pread(memory.get(), piece.data(), std::min(piece.size(), end - at),
                                static_cast<off_t>(at));
      if (got > 0 && contains({piece.data(), static_cast<std::size_t>(got)}, wanted)) return true;
    }
  }
  return false;
}

void use_region(Pool& pool, const std::optional<EncryptionKey>& key, std::size_t size) {
  const Bytes data = marked(size);
  Region region = pool.create(key ? "secret" : "plain", size, {.key = key});
  region.write(0, data).wait();
  region.write(500, ConstBuffer(data.data(), 1000)).wait();
  EXPECT_TRUE(same(read_all(region), data));
}

void use_store(Pool& pool, const std::optional<EncryptionKey>& key, std::size_t size) {
  Store store = pool.store(key ? "secret" : "plain", {.key = key});
  for (std::size_t i = 0; i * 200_KiB < size; ++i) {
    const Bytes value = marked(i == 0 ? 1000 : 200_KiB);
    Bytes got(value.size());
    EXPECT_TRUE(store.put(std::to_string(i), value));
    EXPECT_TRUE(store.get(std::to_string(i), got) && same(got, value));
  }
}

TEST_P(Encrypted, NoPlaintextIsInANodesMemoryOrItsSpillFiles) {
  for (const auto use : {use_region, use_store}) {
    const SpillFolder folder;
    start(1, kSpillMemory, folder.flags(32_MiB));
    const pid_t node = cluster->node(0).pid();
    const auto disk_contains = [&] {
      const std::vector<std::string> files = folder.files(node);
      EXPECT_FALSE(files.empty());
      return std::any_of(files.begin(), files.end(), [](const std::string& file) {
        return contains(peek_file(file, 0, std::filesystem::file_size(file)));
      });
    };
    Pool pool = connect();
    use(pool, secret, 6_MiB);
    EXPECT_FALSE(memory_contains(node));
    EXPECT_FALSE(memory_contains(node, random_bytes(32, 1))) << "it has the key";
    EXPECT_FALSE(disk_contains());
    use(pool, std::nullopt, 6_MiB);
    EXPECT_TRUE(memory_contains(node));
    EXPECT_TRUE(disk_contains());
    cluster.reset();
  }
}

/// A node behind a relay that keeps all that passes, and can change what its clients are sent.
class BehindATap : public ::testing::Test {
 protected:
  ~BehindATap() override {
    is_over_ = true;
    thread_.join();
  }

  Pool connect() {
    return farspan::connect(address_, {.transport = Transport::tcp, .timeout = 60s, .threads = 1});
  }

  /// Since the last call: what clients sent, and what the node did.
  std::array<Bytes, 2> take_capture() {
    const std::lock_guard lock(mutex_);
    return std::exchange(capture_, {});
  }

  /// Text in replies becomes other text of the same size.
  void replace(std::string from, std::string to) {
    const std::lock_guard lock(mutex_);
    from_ = std::move(from);
    to_ = std::move(to);
  }

 private:
  using Pair = std::array<Descriptor, 2>;

  static transport::SocketAddress resolve(const std::string& address) {
    return transport::resolve(transport::HostPort::parse(address), 1s).front();
  }

  void relay() {
    std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
    for (const Pair& pair : pairs_) {
      for (const Descriptor& end : pair) watched.push_back({end.get(), POLLIN, 0});
    }
    poll(watched.data(), watched.size(), 20);
    pairs_.remove_if([this](const Pair& pair) { return !pass(pair, 0) || !pass(pair, 1); });
    if (Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); client) {
      Descriptor node = transport::open_socket(target_);
      fcntl(node.get(), F_SETFL, 0);
      EXPECT_EQ(::connect(node.get(), target_.get(), target_.size), 0);
      pairs_.push_back({std::move(client), std::move(node)});
    }
  }

  bool pass(const Pair& pair, std::size_t side) {
    const ssize_t got = recv(pair.at(side).get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    {
      const std::lock_guard lock(mutex_);
      capture_.at(side).insert(capture_.at(side).end(), buffer_.begin(), buffer_.begin() + got);
      // Several replies may have come at once.
      while (side == 1 && !from_.empty()) {
        void* found = memmem(buffer_.data(), got, from_.data(), from_.size());
        if (found == nullptr) break;
        std::copy(to_.begin(), to_.end(), static_cast<char*>(found));
      }
    }
    return send(pair.at(1 - side).get(), buffer_.data(), got, MSG_NOSIGNAL) == got;
  }

  const Descriptor listener_ = transport::listen_on(resolve("127.0.0.1:0"));
  const std::string address_ = transport::bound_address(listener_.get()).numeric().text();
  const transport::SocketAddress target_ =
      resolve("127.0.0.2" + address_.substr(address_.find(':')));
  const Node node_ =
      serve({.memory = 64_MiB, .listen = target_.numeric().text(), .advertise = address_});
  std::list<Pair> pairs_;
  Bytes buffer_ = Bytes(64_KiB);
  std::mutex mutex_;  // Guards the next three.
  std::array<Bytes, 2> capture_;
  std::string from_;
  std::string to_;
  std::atomic<bool> is_over_{false};
  std::thread thread_{[this] {
    while (!is_over_) relay();
  }};
};

TEST_F(BehindATap, NoPlaintextCrossesTheWire) {
  Pool pool = connect();
  for (const auto use : {use_region, use_store}) {
    use(pool, key_of(1), 600_KiB);
    for (const Bytes& way : take_capture()) {
      EXPECT_GT(way.size(), 400_KiB);
      EXPECT_FALSE(contains(way));
      EXPECT_FALSE(contains(way, random_bytes(32, 1))) << "it has the key";
    }
    use(pool, std::nullopt, 600_KiB);
    for (const Bytes& way : take_capture()) EXPECT_TRUE(contains(way));
  }
}

TEST_F(BehindATap, ANodeThatHidesTheKeyCheckGetsNoPlaintext) {
  Pool pool = connect();
  pool.create("r", 1, {.key = key_of(1)}).close();
  replace("key_check", "key_chick");
  EXPECT_ERROR(denied, "not encrypted", pool.open("r", {.mode = Mode::write, .key = key_of(1)}));
  EXPECT_ERROR(unsupported, "did not record", pool.create("next", 1, {.key = key_of(1)}));
  EXPECT_ERROR(denied, "not encrypted", pool.store("kv", {.key = key_of(1)}));
}

TEST_F(BehindATap, ANodeCannotTestAGuessAtAKeyOfAStore) {
  Pool pool = connect();
  for (const bool is_encrypted : {true, false}) {
    Store store = pool.store(is_encrypted ? "secret" : "plain",
                             {.key = is_encrypted ? std::optional(key_of(1)) : std::nullopt});
    take_capture();
    store.put("guess", marked(100));
    const Bytes sent = take_capture()[0];
    // A request has the store's id and then the digest, so each place is tried as that.
    bool is_confirmed = false;
    for (std::size_t at = 0; at + 24 <= sent.size(); ++at) {
      std::array<std::uint64_t, 3> words{};
      std::memcpy(words.data(), &sent[at], sizeof words);
      is_confirmed |= codec::name_entry(words[0], "guess").digest.route == words[1];
    }
    EXPECT_EQ(is_confirmed, !is_encrypted);
  }
}

TEST_F(BehindATap, AValueThatWasChangedIsAnErrorThoughItsSumFits) {
  Store store = connect().store("kv", {.key = key_of(1)});
  Bytes value = marked(1000);
  take_capture();
  store.put("k", value);
  // All that a node needs is in the put: its request, the sum, and the entry.
  const Bytes sent = take_capture()[0];
  const std::size_t size = codec::kSealedFraming.stored(value.size());
  std::string kept(sizeof(std::uint64_t) + size, '\0');
  protocol::ValueRequest request;
  for (std::size_t at = 0; request.size != size || request.bytes != size; ++at) {
    ASSERT_LE(at + sizeof request + kept.size(), sent.size());
    std::memcpy(&request, &sent[at], sizeof request);
    std::memcpy(kept.data(), &sent[at + sizeof request], kept.size());
  }
  std::string forged = kept;
  forged[500] ^= 1;
  codec::ValueSums(request.seed, request.stamp, size)
      .compute(0, {&forged[8], size}, reinterpret_cast<std::byte*>(forged.data()));
  const std::string padding(protocol::get_head_bytes(8) - sizeof(protocol::ValueFacts) - 8, '\0');
  replace(kept.insert(8, padding), forged.insert(8, padding));
  EXPECT_ERROR(corrupt, "but not their key", store.get("k", value));
  EXPECT_FALSE(contains(value));
}

}  // namespace
}  // namespace farspan::test
