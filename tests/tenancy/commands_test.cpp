// Tenants from the command line, as docs/security.md has them.

#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/shell.hpp"

namespace farspan::test {
namespace {

class TenantCommands : public Shell {
 protected:
  void SetUp() override {
    output_of("(umask 077; head -c 32 /dev/urandom | base64 > secret)");
    node = start(
        "exec farspan serve --memory 16MiB --listen 127.0.0.1:0 --rdma-devices off "
        "--drain-timeout 0 --secret-file secret --log-level debug");
    ASSERT_TRUE(eventually([&] { return node->out().ends_with('\n'); }));
    prelude = "export FARSPAN_LOG_LEVEL=debug FARSPAN_POOL=" + node->out().substr(6);
    write("file", "some bytes");
  }

  void TearDown() override {
    if (node) {
      EXPECT_EQ(node->finish(SIGTERM).status, 0);
    }
  }

  Outcome on_pool(const std::string& script) {
    const Outcome outcome = run(prelude + script);
    said += outcome.out + outcome.err;
    return outcome;
  }

  std::string result_of(const std::string& script) {
    const Outcome outcome = on_pool(script);
    EXPECT_EQ(outcome.status, 0) << script << outcome;
    return outcome.out;
  }

  std::unique_ptr<Job> node;
  std::string prelude;
  /// By all commands so far.
  std::string said;
};

TEST_F(TenantCommands, AddListSetRotateAndRevoke) {
  const auto listed = [&](const std::string& flags) {
    return nlohmann::json::parse(result_of("farspan tenant list --json " + flags)).at("tenants");
  };
  result_of("farspan tenant add ann --secret-file secret --quota 2MiB --weight 3 > ann");
  result_of("farspan tenant add bob --secret-file secret > bob");
  result_of("farspan put r file --token-file ann");
  EXPECT_EQ(listed("--secret-file secret").size(), 2);
  const nlohmann::json own = listed("--token-file ann");
  ASSERT_EQ(own.size(), 1);
  EXPECT_EQ(own[0].at("quota_bytes"), 2_MiB);
  EXPECT_EQ(own[0].at("used_bytes"), 4_KiB);
  EXPECT_EQ(own[0].at("weight"), 3);
  EXPECT_THAT(result_of("farspan tenant set ann --quota 3MiB --secret-file secret"),
              HasSubstr("3 MiB"));

  EXPECT_TRUE(fails(on_pool("farspan ls"), 1, "give --token-file"));
  EXPECT_TRUE(fails(on_pool("farspan tenant set ann --quota 0 --token-file ann"), 1,
                    "only the administrator"));
  EXPECT_TRUE(fails(on_pool("farspan tenant add Ann --secret-file secret"), 2, "cannot name"));
  EXPECT_TRUE(fails(on_pool("farspan tenant revoke ann --number 0 --secret-file secret"), 2,
                    "count from 1"));

  result_of("farspan tenant rotate ann --secret-file secret > second");
  EXPECT_EQ(result_of("farspan get r - --token-file ann"), "some bytes");
  result_of("farspan tenant revoke ann --number 1 --secret-file secret");
  EXPECT_TRUE(fails(on_pool("farspan get r - --token-file ann"), 1, "revoked"));
  EXPECT_EQ(result_of("FARSPAN_TOKEN_FILE=second farspan get r -"), "some bytes");
}

TEST_F(TenantCommands, ShareAndUndo) {
  result_of("for name in ann bob; do farspan tenant add $name --secret-file secret > $name; done");
  result_of("farspan put r file --token-file ann");
  const std::string get = "farspan get r - --owner ann --token-file bob";
  EXPECT_TRUE(fails(on_pool(get), 1, "no such region"));
  EXPECT_TRUE(fails(on_pool("farspan share r ann --token-file ann"), 2, "its owner"));
  result_of("farspan share r bob --token-file ann");
  EXPECT_EQ(result_of(get), "some bytes");
  const auto status = nlohmann::json::parse(result_of("farspan status --json --token-file bob"));
  EXPECT_EQ(status.at("regions").at(0).at("tenant"), "ann");
  result_of("farspan share r bob --undo --token-file ann");
  EXPECT_TRUE(fails(on_pool(get), 1, "no such region"));
}

TEST_F(TenantCommands, ATokenThatCannotBePrintedIsSaidToBeLost) {
  EXPECT_TRUE(fails(on_pool("farspan tenant add ann --secret-file secret > /dev/full"), 1,
                    "run `farspan tenant rotate ann`"));
}

TEST_F(TenantCommands, NoKeyIsInALogOrTheProcessList) {
  result_of("farspan tenant add ann --secret-file secret > ann");
  result_of("farspan put r file --token-file ann; farspan status --json --secret-file secret");
  // Slips, which put a key where a name belongs.
  for (const char* slip :
       {"ls --token-file $(cat ann)", "ls --token-file secret", "ls --secret-file ann",
        "ls --secret-file secret --token-file ann", "tenant add $(cat ann) --secret-file secret",
        "share r $(cat ann) --token-file ann"})
    EXPECT_EQ(on_pool(std::string("farspan ") + slip).status, 2) << slip;
  const auto client = start(prelude + "mkfifo pipe; exec farspan put p - --token-file ann <>pipe");
  const auto arguments = [](const Job& job) {
    return read_file("/proc/" + std::to_string(job.pid()) + "/cmdline");
  };
  ASSERT_TRUE(eventually([&] { return arguments(*client).starts_with("farspan"); }));
  said += arguments(*client) + arguments(*node);
  said += client->finish(SIGKILL).err;
  result_of("farspan tenant revoke ann --secret-file secret");
  EXPECT_EQ(on_pool("farspan ls --token-file ann").status, 1);
  said += std::exchange(node, nullptr)->finish(SIGTERM).err;

  for (const char* seen : {"--secret-file", "closing a connection", "has been revoked"})
    EXPECT_THAT(said, HasSubstr(seen));
  const std::string token = read("ann");
  for (const std::string& key : {read("secret"), token.substr(token.rfind('.') + 1)}) {
    for (std::size_t at = 0; at + 12 < key.size(); at += 4)
      EXPECT_EQ(said.find(key.substr(at, 12)), std::string::npos);
  }
}

}  // namespace
}  // namespace farspan::test
