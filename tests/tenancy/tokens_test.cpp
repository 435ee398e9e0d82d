// Secrets and tokens: who gets in, and for how long.

#include "tenancy/fixture.hpp"

namespace farspan::test {

INSTANTIATE_TEST_SUITE_P(, Tenants, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, TenantsOnTcp, ::testing::Values(Transport::tcp),
                         ::testing::PrintToStringParamName());

namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST_P(Tenants, ATenantWritesReadsAndStoresWithItsToken) {
  const Bytes data = random_bytes(5_MiB + 3, 1);
  Pool pool = tenant("ann");
  Region region = pool.create("r", data.size(), {.redundancy = "2x"});
  region.write(0, data).wait();
  EXPECT_TRUE(same(read_all(region), data));
  Store store = pool.store("kv");
  Bytes back(data.size());
  EXPECT_TRUE(store.put("key", data) && store.get("key", back) && same(back, data));
  for (const Path& path : pool.paths()) EXPECT_EQ(path.transport, GetParam());
}

TEST_P(TenantsOnTcp, DataStaysUnderTlsIfEitherSideAsks) {
  start(1);
  cluster->add_node(64_MiB, "127.0.0.1:0", {"--tls-data"});
  const Bytes data = random_bytes(21_MiB + 3, 1);
  for (const bool asks : {false, true}) {
    Pool pool = tenant(asks ? "ann" : "bob", {}, {.tls_data = asks});
    const Region region = filled(pool, "r", data);
    EXPECT_TRUE(same(read_all(region), data));
    EXPECT_TRUE(same(read_range(region, 4097, 3), slice(data, 4097, 3)));
    Store store = pool.store("kv", {.copies = 2});
    Bytes back(data.size());
    EXPECT_TRUE(store.put("key", data) && store.get("key", back) && same(back, data));
    pool.remove("r");
  }
}

TEST_P(TenantsOnTcp, NoTokenOrAWrongOneGetsOneClearRefusal) {
  const std::string token = admin().add_tenant("ann");
  const std::string both = cluster->url(0) + "," + cluster->address(1);
  const auto refusal = [&](const ConnectOptions& options) -> std::string {
    try {
      static_cast<void>(farspan::connect(both, options));
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::denied) << error.what();
      EXPECT_THAT(error.what(), Not(HasSubstr(cluster->address(1))));
      return error.what();
    }
    return "none";
  };
  EXPECT_THAT(refusal({}), HasSubstr("give --token-file"));
  std::string damaged = token;
  damaged.back() = damaged.back() == '0' ? '1' : '0';
  EXPECT_THAT(refusal({.token_file = file("damaged", damaged)}), HasSubstr("refuses the token"));
  // The tenant comes from the key, and not from the client's word.
  static_cast<void>(admin().add_tenant("bob"));
  std::string renamed = token;
  renamed.replace(renamed.find("ann"), 3, "bob");
  EXPECT_THAT(refusal({.token_file = file("renamed", renamed)}), HasSubstr("refuses the token"));
  EXPECT_THAT(refusal({.secret_file = file("other", std::string(40, 'x'))}),
              HasSubstr("refuses the secret"));
  admin().revoke_token("ann");
  EXPECT_THAT(refusal({.token_file = file("ann", token)}), HasSubstr("revoked"));
}

TEST_P(TenantsOnTcp, ATokenIsOfOnePoolOnly) {
  const std::string token = file("ann", admin().add_tenant("ann"));
  const Cluster same_secret(1, 8_MiB, {"--secret-file", secret});
  static_cast<void>(farspan::connect(same_secret.url(), {.secret_file = secret}).add_tenant("ann"));
  EXPECT_ERROR(denied, "another pool", farspan::connect(same_secret.url(), {.token_file = token}));
  const Cluster open(1, 8_MiB);
  EXPECT_ERROR(denied, "has no secret", farspan::connect(open.url(), {.token_file = token}));
  EXPECT_ERROR(invalid_argument, "no secret", farspan::connect(open.url()).add_tenant("ann"));
}

TEST_P(TenantsOnTcp, FilesThatHoldNoKeyAreNamedAndNoKeyIsShown) {
  const std::string token = admin().add_tenant("ann");
  EXPECT_ERROR(invalid_argument, "No such file", connect({.token_file = folder / "absent"}));
  EXPECT_ERROR(invalid_argument, "is empty", connect({.token_file = file("empty", "")}));
  EXPECT_ERROR(invalid_argument, "under 32 bytes", connect({.secret_file = file("short", "abc")}));
  EXPECT_ERROR(invalid_argument, "needs a key", connect({.tls_data = true}));
  for (const ConnectOptions& options :
       {ConnectOptions{.token_file = token},
        {.token_file = secret},
        {.token_file = file("cut", token.substr(0, token.size() - 1))},
        {.secret_file = file("ann", token)}}) {
    try {
      connect(options);
      ADD_FAILURE();
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::invalid_argument);
      EXPECT_THAT(error.what(), Not(HasSubstr(token.substr(token.size() - 60, 20))));
      EXPECT_THAT(error.what(), Not(HasSubstr("thirty-two")));
    }
  }
  EXPECT_EQ(connect({.token_file = file("windows", "\xEF\xBB\xBF" + token + "\r")}).list().size(),
            0);
}

TEST_P(Tenants, RevokingATokenEndsWhatItHasOpen) {
  const Bytes data = random_bytes(1_MiB, 2);
  Pool pool = tenant("ann");
  Region region = filled(pool, "r", data);
  admin().revoke_token("ann", 1);
  EXPECT_ERROR(denied, "revoked", pool.list());
  EXPECT_TRUE(eventually(
      [&] { return !!throws(ErrorCode::denied, "revoked", [&] { read_all(region); }); }));
  EXPECT_ERROR(denied, "revoked", region.write(0, Bytes(kBlock)).wait());
  EXPECT_TRUE(admin().status().tenants.at(0).tokens.empty());
  const Pool again = connect({.token_file = file("second", admin().rotate_token("ann", 0s))});
  EXPECT_TRUE(same(read_all(Pool(again).open("r")), data));
}

TEST_P(Tenants, ARunningClientTakesARotatedTokenFromItsFile) {
  Pool pool = tenant("ann");
  Pool stale = connect({.token_file = file("stale", admin().rotate_token("ann", 1h))});
  Region region = pool.create("r", 2_MiB);
  Load load(region);
  file("ann", admin().rotate_token("ann", 1s));
  EXPECT_EQ(admin().status().tenants.at(0).tokens.back().number, 3);
  EXPECT_TRUE(eventually(
      [&] { return !!throws(ErrorCode::denied, "rotated", [&] { return stale.list(); }); }));
  std::this_thread::sleep_for(1500ms);
  load.await_progress();
  const Bytes expected = load.finish();
  EXPECT_TRUE(same(read_all(region), expected));
  EXPECT_EQ(pool.list().size(), 1);
}

TEST_P(TenantsOnTcp, ACallOnTheConnectionOfAnEndedTokenIsRepeatedOrToldWhy) {
  start(1);
  Pool pool = tenant("ann");
  for (int i = 0; i < 5; ++i) {
    file("ann", admin().rotate_token("ann", 0s));
    pool.create(std::to_string(i), 1).close();
  }
  admin().revoke_token("ann", 6);
  EXPECT_ERROR(denied, "revoked", pool.list());
}

TEST_P(TenantsOnTcp, TenantsAreAddedOnceAndOnlyWithSoundNamesAndWeights) {
  static_cast<void>(admin().add_tenant("ann", {.quota = 1_GiB, .weight = 3}));
  EXPECT_ERROR(already_exists, "rotate", admin().add_tenant("ann"));
  for (const char* name : {"", "Ann", "a/b", "a.b", "-a", "a\n"})
    EXPECT_ERROR(invalid_argument, "cannot name a tenant", admin().add_tenant(name));
  EXPECT_ERROR(invalid_argument, "administrator's", admin().add_tenant("default"));
  for (const unsigned weight : {0U, 1001U})
    EXPECT_ERROR(invalid_argument, "1 to 1000", admin().change_tenant("ann", {.weight = weight}));
  EXPECT_ERROR(not_found, "no tenant", admin().rotate_token("bob", 0s));
  EXPECT_ERROR(not_found, "number 1", admin().revoke_token("ann", 2));
  admin().change_tenant("ann", {.quota = 0});
  const TenantInfo info = admin().status().tenants.at(0);
  EXPECT_EQ(std::tie(info.name, info.quota_bytes, info.weight), std::tuple("ann", 0, 3));
}

TEST_P(TenantsOnTcp, ANodeWithAnotherSecretCannotJoin) {
  const std::string other = file("other", std::string(40, 'x'));
  ServeOptions options{.memory = 8_MiB, .listen = "127.0.0.1:0", .rdma_devices = "off"};
  start(1);
  options.join = cluster->url();
  EXPECT_ERROR(denied, "--secret-file", serve(options));
  options.secret_file = other;
  EXPECT_ERROR(denied, "refuses the secret", serve(options));

  const Etcd etcd({.members = 1});
  start(1, 8_MiB, {"--etcd", etcd.urls()});
  options.join.reset();
  options.etcd = etcd.urls();
  EXPECT_ERROR(denied, "another secret", serve(options));
  options.secret_file.reset();
  EXPECT_ERROR(denied, "has a secret", serve(options));
}

}  // namespace

}  // namespace farspan::test
