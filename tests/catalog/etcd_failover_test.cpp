#include <fcntl.h>
#include <gmock/gmock.h>

#include <deque>
#include <future>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "catalog/counter.hpp"
#include "catalog/http_server.hpp"
#include "control/etcd_gateway.hpp"
#include "control/identity.hpp"
#include "support/etcd.hpp"
#include "support/expect_error.hpp"

namespace farspan::control {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

template <class Body>
Duration time_of(Body body) {
  const Clock::time_point start = Clock::now();
  body();
  return Clock::now() - start;
}

/// Whether the catalog starts out on the leader, or on a follower that forwards to it.
class EtcdLeader : public ::testing::TestWithParam<bool> {
 protected:
  test::Etcd etcd;
  std::size_t leader = etcd.leader();
  std::size_t first = GetParam() ? leader : leader + 2;
  std::unique_ptr<Catalog> catalog = make_etcd_catalog(
      {etcd.url(first % 3) + "," + etcd.url((first + 1) % 3) + "," + etcd.url((first + 2) % 3)});
};

INSTANTIATE_TEST_SUITE_P(, EtcdLeader, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "in_use" : "behind"; });

TEST_P(EtcdLeader, KilledCostsOnlyTime) {
  test::Counter counter(*catalog);
  ASSERT_TRUE(counter.advances());
  etcd.member(leader).kill();
  ASSERT_TRUE(counter.advances());
  counter.stop_and_check();
}

TEST_P(EtcdLeader, FrozenCostsOnlyTime) {
  catalog->commit({.puts = {{"alive", "", 60'000}}});
  test::Counter counter(*catalog);
  ASSERT_TRUE(counter.advances());
  etcd.member(leader).freeze();
  EXPECT_TRUE(catalog->renew("alive"));
  ASSERT_TRUE(counter.advances());
  EXPECT_LT(time_of([&] { (void)catalog->get("n"); }), 900ms) << "it went back to the frozen one";
  etcd.member(leader).resume();  // It still holds requests, which have been repeated elsewhere.
  ASSERT_TRUE(counter.advances());
  counter.stop_and_check();
}

TEST(EtcdAway, WithoutQuorumUntilItIsBack) {
  test::Etcd etcd;
  const auto catalog = make_etcd_catalog({etcd.urls()});
  catalog->commit({.puts = {{"a", "1"}}});
  etcd.member(1).kill();
  etcd.member(2).freeze();
  const Duration waited = time_of([&] {
    try {
      (void)catalog->get("a");
      ADD_FAILURE() << "a lone member answered";
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::unavailable);
      EXPECT_THAT(error.what(), StartsWith("the catalog is away: "));
      EXPECT_THAT(error.what(), HasSubstr(etcd.url(0) + " (etcdserver: no leader)"));
      EXPECT_THAT(error.what(), HasSubstr(etcd.url(1) + " (cannot connect)"));
      EXPECT_THAT(error.what(), HasSubstr(etcd.url(2) + " (no answer in time)"));
    }
  });
  EXPECT_LT(waited, 8s);
  etcd.restart(1);
  (void)etcd.leader();
  EXPECT_EQ(catalog->get("a").value().value, "1");
  EXPECT_TRUE(catalog->commit({.erases = {"a"}}));
}

class EtcdGoesBack : public ::testing::Test {
 protected:
  EtcdGoesBack() {
    found_pool(*catalog, 1);
    catalog->commit({.puts = {{"a", "old"}}});
    etcd.member(0).freeze();
    std::filesystem::copy(data, data + ".other", std::filesystem::copy_options::recursive);
    etcd.member(0).resume();
    for (const char* value : {"newer", "newest"}) catalog->commit({.puts = {{"a", value}}});
  }

  void swap_data() {
    etcd.member(0).kill();
    ASSERT_EQ(
        renameat2(AT_FDCWD, data.c_str(), AT_FDCWD, (data + ".other").c_str(), RENAME_EXCHANGE), 0);
    etcd.restart(0);
    (void)etcd.leader();
  }

  test::Etcd etcd{{.members = 1}};
  const std::string data = etcd.data_folder(0);
  const std::unique_ptr<Catalog> catalog = make_etcd_catalog({etcd.urls()});
};

TEST_F(EtcdGoesBack, ToABackupThatIsNeverTrusted) {
  swap_data();
  EXPECT_ERROR(unavailable, "gone back to an earlier state", catalog->get("not in the backup"));
  const auto restarted = make_etcd_catalog({etcd.urls()});
  EXPECT_EQ(restarted->get("a").value().value, "old");
  for (int i = 0; i < 5; ++i) restarted->commit({.puts = {{"b", ""}}});
  EXPECT_ERROR(unavailable, "gone back to an earlier state", catalog->get("a"));
  EXPECT_ERROR(unavailable, "gone back to an earlier state", catalog->commit({.erases = {"b"}}));
  EXPECT_TRUE(restarted->get("b"));
}

TEST_F(EtcdGoesBack, ToNothingUntilItsDataReturns) {
  std::filesystem::remove_all(data + ".other/member");
  swap_data();
  EXPECT_ERROR(unavailable, "it has lost its data", catalog->get("a"));
  found_pool(*make_etcd_catalog({etcd.urls()}), 2);
  EXPECT_ERROR(unavailable, "it has lost its data", catalog->get("a"));
  swap_data();
  EXPECT_EQ(catalog->get("a").value().value, "newest");
}

TEST(EtcdStaleReply, IsAskedForAgain) {
  std::deque<int> revisions{7, 5, 7, 8};
  const test::HttpServer member([&](const auto&, const auto&) {
    const int revision = revisions.front();
    if (revisions.size() > 1) revisions.pop_front();
    return test::http_reply(200, fmt::format(R"({{"header":{{"cluster_id":"1","revision":"{0}"}},)"
                                             R"("kvs":[{{"key":"YQ==","mod_revision":"{0}"}}]}})",
                                             revision));
  });
  const auto catalog = make_etcd_catalog({member.url()});
  EXPECT_EQ(catalog->get("a").value().revision, 7);
  EXPECT_EQ(catalog->get("a").value().revision, 8);
}

TEST(EtcdLearner, IsPassedOver) {
  const test::Etcd etcd({.members = 1});
  const test::HttpServer learner([](const auto&, const auto&) {
    return test::http_reply(400,
                            R"({"code":9,"message":"etcdserver: rpc not supported for learner"})");
  });
  const auto catalog = make_etcd_catalog({learner.url() + "," + etcd.url(0)});
  EXPECT_TRUE(catalog->commit({.puts = {{"a", "1"}}}));
  EXPECT_EQ(catalog->get("a").value().value, "1");
}

TEST(EtcdAway, SoonIfNobodyListens) {
  const test::ReservedPort port(INADDR_LOOPBACK);
  const auto catalog = make_etcd_catalog({"127.0.0.1:" + std::to_string(port.number)});
  EXPECT_LT(time_of([&] { EXPECT_ERROR(unavailable, "cannot connect", catalog->get("a")); }), 3s);
}

TEST(EtcdAway, ForTheCauseGivenBeforeTimeRanOut) {
  std::promise<void> done;
  bool has_answered = false;
  const test::HttpServer member([&](const auto&, const auto&) {
    if (std::exchange(has_answered, true)) done.get_future().wait();
    return test::http_reply(503, R"({"code":14,"message":"no leader"})");
  });
  etcd::Gateway gateway({member.url()});
  EXPECT_ERROR(unavailable, "(no leader)",
               gateway.send(etcd::get_request("a"), Clock::now() + 900ms));
  done.set_value();
}

TEST(EtcdAway, OnceCancelled) {
  std::promise<void> asked;
  std::promise<void> done;
  const test::HttpServer silent([&](const auto&, const auto&) {
    asked.set_value();
    done.get_future().wait();
    return "";
  });
  const auto catalog = make_etcd_catalog({silent.url()});
  std::thread caller([&] { EXPECT_ERROR(unavailable, "stopping", catalog->list("")); });
  asked.get_future().wait();
  catalog->cancel_all();
  EXPECT_LT(time_of([&] { caller.join(); }), 500ms);
  EXPECT_ERROR(unavailable, "stopping", catalog->commit({}));
  done.set_value();
}

/// `relayed` reaches etcd through a relay, and `direct` does not.
class EtcdRelay : public ::testing::Test {
 protected:
  /// Hands the request for `path` after the next `skip` to `handler` instead of etcd.
  void intercept(std::string path, std::function<std::string(const std::string& body)> handler,
                 int skip = 0) {
    const std::lock_guard lock(mutex_);
    path_ = std::move(path);
    handler_ = std::move(handler);
    skip_ = skip;
  }

  std::string post(const std::string& path, const std::string& body) {
    return test::forward(etcd_.url(0) + path, body);
  }

  /// The number that follows `field` in JSON text.
  static std::string number_in(const std::string& text, const std::string& field) {
    return std::to_string(
        std::stoll(text.substr(text.rfind('"' + field + "\":") + field.size() + 4)));
  }

 private:
  test::Etcd etcd_{{.members = 1}};
  std::mutex mutex_;
  std::string path_;
  std::function<std::string(const std::string&)> handler_;
  int skip_ = 0;
  test::HttpServer relay_{[this](const std::string& path, const std::string& body) {
    const std::lock_guard lock(mutex_);
    return path == path_ && skip_-- == 0 ? handler_(body) : post(path, body);
  }};

 protected:
  std::unique_ptr<Catalog> direct = make_etcd_catalog({etcd_.urls()});
  std::unique_ptr<Catalog> relayed = make_etcd_catalog({relay_.url()});
};

TEST_F(EtcdRelay, CommitWhoseReplyIsLostKeepsItsOutcome) {
  const auto lose_reply_and = [&](const Transaction& meanwhile) {
    intercept("/v3/kv/txn", [this, meanwhile](const std::string& body) {
      post("/v3/kv/txn", body);
      direct->commit(meanwhile);
      return "";
    });
  };
  const Transaction create{.conditions = {{"a", 0}}, .puts = {{"a", "mine"}}};
  lose_reply_and({.puts = {{"a", "theirs"}}});
  EXPECT_TRUE(relayed->commit(create));
  EXPECT_EQ(direct->get("a").value().value, "theirs");
  lose_reply_and({.erases = {"a"}});
  EXPECT_FALSE(relayed->commit(create));
  EXPECT_FALSE(direct->get("a"));
}

TEST_F(EtcdRelay, BalancerWithoutMembersIsAskedAgain) {
  intercept("/v3/kv/txn", [](const std::string&) { return test::http_reply(502, "<html>"); });
  EXPECT_TRUE(relayed->commit({.puts = {{"a", ""}}}));
  EXPECT_TRUE(direct->get("a"));
}

TEST_F(EtcdRelay, CommitThatArrivesLateDoesNothing) {
  std::promise<std::string> held;
  intercept("/v3/kv/txn", [&](const std::string& body) {
    held.set_value(body);
    return "";
  });
  EXPECT_TRUE(relayed->commit({.puts = {{"a", ""}}}));
  direct->commit({.erases = {"a"}});
  EXPECT_THAT(post("/v3/kv/txn", held.get_future().get()), StartsWith("HTTP/1.1 200"));
  EXPECT_FALSE(direct->get("a"));
}

TEST_F(EtcdRelay, CommitOutlivesTheLeaseOfAKey) {
  intercept(
      "/v3/lease/grant",
      [&](const std::string& body) {
        std::string reply = post("/v3/lease/grant", body);
        post("/v3/lease/revoke", R"({"ID":")" + number_in(reply, "ID") + "\"}");
        return reply;
      },
      1);
  EXPECT_TRUE(relayed->commit({.puts = {{"a", "", 60'000}}}));
  EXPECT_TRUE(direct->renew("a"));
}

TEST_F(EtcdRelay, CommitWhoseReceiptIsLostIsNotRepeated) {
  intercept("/v3/kv/txn", [&](const std::string& body) {
    post("/v3/kv/txn", body);
    post("/v3/lease/revoke", R"({"ID":")" + number_in(body, "lease") + "\"}");
    return "";
  });
  EXPECT_ERROR(unavailable, "lost its record", relayed->commit({.erases = {"a"}}));
  EXPECT_TRUE(relayed->commit({.erases = {"a"}}));
}

TEST_F(EtcdRelay, ListSeesOneMoment) {
  Transaction fill;
  for (int i = 1000; i < 2000; ++i) fill.puts.push_back({std::to_string(i), ""});
  for (const bool compacts : {false, true}) {
    direct->commit(fill);
    intercept(
        "/v3/kv/range",
        [&, compacts](const std::string& body) {
          direct->commit({.puts = {{"1500", ""}}, .erases = {"1000", "1999"}});
          const std::string now = std::to_string(direct->get("1500")->revision);
          if (compacts) post("/v3/kv/compaction", R"({"revision":")" + now + "\"}");
          return post("/v3/kv/range", body);
        },
        1);
    EXPECT_EQ(relayed->list("").size(), compacts ? 998 : 1000);
  }
}

}  // namespace
}  // namespace farspan::control
