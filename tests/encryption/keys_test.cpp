// Which keys are taken, and which are refused.

#include <fstream>

#include "encryption/fixture.hpp"

namespace farspan::test {
namespace {

TEST_P(Encrypted, OnlyTheKeyThatItWasMadeWithOpensARegionOrStore) {
  start(1);
  Pool pool = connect();
  const Bytes data = random_bytes(5000, 1);
  sealed(pool, "secret", data).close();
  filled(pool, "plain", data).close();
  for (const Mode mode : {Mode::read, Mode::write}) {
    EXPECT_ERROR(denied, "no key was given", pool.open("secret", {.mode = mode}));
    EXPECT_ERROR(denied, "another key", pool.open("secret", {.mode = mode, .key = key_of(2)}));
    EXPECT_ERROR(denied, "not encrypted", pool.open("plain", {.mode = mode, .key = secret}));
  }
  // No refusal has kept the lease.
  EXPECT_TRUE(same(read_all(connect().open("plain", kForWriting)), data));
  EXPECT_TRUE(same(read_all(connect().open("secret", {.mode = Mode::write, .key = secret})), data));

  static_cast<void>(pool.store("secret", {.key = secret}));
  static_cast<void>(pool.store("plain"));
  EXPECT_ERROR(denied, "no key was given", pool.store("secret"));
  EXPECT_ERROR(denied, "another key", pool.store("secret", {.key = key_of(2)}));
  EXPECT_ERROR(denied, "not encrypted", pool.store("plain", {.key = secret}));

  const PoolStatus status = pool.status();
  ASSERT_EQ(status.regions.size() + status.stores.size(), 4U);
  for (const RegionInfo& each : status.regions) EXPECT_EQ(each.encrypted, each.name == "secret");
  for (const StoreInfo& each : status.stores) EXPECT_EQ(each.encrypted, each.name == "secret");
  pool.remove("secret");
  pool.remove_store("secret");
}

TEST(KeyFiles, HaveTheBytesOrTheirDigitsAndNothingElse) {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& text) {
    std::ofstream(folder / "key") << text;
    const EncryptionKey key = EncryptionKey::from_file(folder / "key");
    const ConstBuffer bytes = client::bytes_of(key);
    return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  const std::string bytes = " " + std::string(30, '\xAB') + "\n";
  std::string digits = "20";
  for (int i = 0; i < 15; ++i) digits += "abAB";
  digits += "0a";
  EXPECT_EQ(read(bytes), bytes);
  EXPECT_EQ(read(digits + "\r\n"), bytes);
  for (const std::string& wrong : {std::string(), bytes + "\n", digits.substr(1), digits + "0",
                                   "x" + digits.substr(1), digits + std::string(300, ' ') + "x"}) {
    EXPECT_ERROR(invalid_argument, "neither 32 bytes nor 64", read(wrong));
  }
  EXPECT_ERROR(invalid_argument, "it has text", read("correct horse battery staple 12\n"));
  EXPECT_ERROR(invalid_argument, "No such file", EncryptionKey::from_file(folder / "absent"));
  EXPECT_ERROR(invalid_argument, "Is a directory", EncryptionKey::from_file(folder / ""));
  EXPECT_ERROR(invalid_argument, "and not a key", EncryptionKey::from_file(digits));
  EXPECT_ERROR(invalid_argument, "32 bytes, not 16", EncryptionKey(Bytes(16)));
}

TEST(KeyFiles, AreTakenByPutAndGet) {
  const TemporaryFolder folder;
  const Cluster cluster(1);
  std::ofstream(folder / "key") << std::string(64, 'a');
  std::ofstream(folder / "other") << std::string(64, 'b');
  std::ofstream(folder / "in") << "plaintext";
  const auto run = [&](const std::string& verb, const std::string& file, const std::string& key) {
    return Process({sibling_program("farspan"), verb, "r", folder / file, "--pool", cluster.url(),
                    "--key-file", folder / key})
        .wait();
  };
  EXPECT_EQ(run("put", "in", "absent"), 2);
  EXPECT_EQ(run("put", "in", "key"), 0);
  EXPECT_EQ(run("get", "out", "other"), 1);
  EXPECT_FALSE(std::ifstream(folder / "out").is_open());
  EXPECT_EQ(run("get", "out", "key"), 0);
  std::string got;
  std::ifstream(folder / "out") >> got;
  EXPECT_EQ(got, "plaintext");
}

}  // namespace
}  // namespace farspan::test
