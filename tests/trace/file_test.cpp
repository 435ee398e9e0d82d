// What a trace holds, and where it goes.

#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>

#include "client/trace/tracer.hpp"
#include "farspan/doctor.hpp"
#include "pool/fixture.hpp"
#include "trace/events.hpp"

namespace farspan::test {
namespace {

using ::testing::HasSubstr;

class Tracing : public ::testing::Test {
 protected:
  Pool connect() const { return farspan::connect("embedded", {.trace = path}); }
  [[nodiscard]] std::string report() const { return to_json(diagnose({read_doctor_input(path)})); }

  const TemporaryFolder folder;
  const std::string path = folder / "run.json";
};

class TracedTransport : public EveryTransport {
 protected:
  const TemporaryFolder folder;
  const std::string path = folder / "run.json";
};

TEST_P(TracedTransport, EveryRequestIsASpanWithItsNodeAndSize) {
  start(1);
  {
    Pool pool = connect({.trace = path});
    const Bytes data = random_bytes(3_MiB, 1);
    EXPECT_TRUE(same(read_all(filled(pool, "r", data)), data));
    Store store = pool.store("kv");
    Bytes value(100'000);
    store.put("a key that is nobody's business", slice(data, 0, value.size()));
    EXPECT_TRUE(store.get("a key that is nobody's business", value));
    EXPECT_TRUE(same(value, slice(data, 0, value.size())));
  }
  const Events events(path);
  EXPECT_EQ(events.bytes("write"), 3_MiB);
  EXPECT_EQ(events.bytes("read"), 3_MiB);
  EXPECT_EQ(events.bytes("store batch"), 200'000);
  EXPECT_NEAR(events.bytes("send to " + cluster->address(0)), 3_MiB + 100'000, 2 * kBlock);
  EXPECT_NEAR(events.bytes("fetch from " + cluster->address(0)),
              GetParam() == Transport::shm ? 0 : 3_MiB + 100'000, 2 * kBlock);
  EXPECT_THAT(events.all.dump(), ::testing::Not(HasSubstr("business")));
  std::set<std::string> open;
  for (const nlohmann::json& event : events.all) {
    if (event["ph"] != "b" && event["ph"] != "e") continue;
    const std::string id = event["id2"]["local"];
    EXPECT_TRUE(event["ph"] == "b" ? open.insert(id).second : open.erase(id) == 1) << event;
  }
  EXPECT_TRUE(open.empty());
}

TEST_P(TracedTransport, RequestsToAFrozenNodeAreWithdrawnAndItsWaitShows) {
  start(1);
  {
    Pool pool = connect({.trace = path});
    const Bytes data = random_bytes(2_MiB, 1);
    Region region = filled(pool, "r", data);
    cluster->node(0).freeze();
    EXPECT_ERROR(timed_out, "deadline", region.write(0, data, {.deadline = 1s}).wait());
    cluster->node(0).resume();
    region.write(0, data).wait();
    EXPECT_TRUE(same(read_all(region), data));
    EXPECT_ERROR(timed_out, "deadline", region.flush());
  }
  const Events events(path);
  EXPECT_THAT(events.all.dump(), HasSubstr(R"("outcome":"withdrawn")"));
  EXPECT_THAT(events.all.dump(), HasSubstr(R"("outcome":"timed_out")"));
  EXPECT_GE(events.count("wait for a write"), 1);
  EXPECT_GT(events.totals("waits")["busy_us"], 100'000);
}

INSTANTIATE_TEST_SUITE_P(, TracedTransport, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());

TEST_F(Tracing, APathThatCannotBeWrittenFailsTheConnection) {
  const auto trace_to = [](const std::string& file) {
    return farspan::connect("embedded", {.trace = file});
  };
  EXPECT_ERROR(invalid_argument, "missing/run.json\": No such file",
               trace_to(folder / "missing/run.json"));
  EXPECT_ERROR(invalid_argument, "Is a directory", trace_to(folder / ""));
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_ERROR(invalid_argument, "no plain file", trace_to(path));
}

TEST_F(Tracing, ConnectionsAndForkedChildrenGetAFileEach) {
  const Cluster cluster(1);
  const auto file_of_another = [&] {
    return farspan::connect(cluster.url(), {.trace = path}).stats().trace_file;
  };
  {
    const Pool first = farspan::connect(cluster.url(), {.trace = path});
    EXPECT_EQ(first.stats().trace_file, path);
    EXPECT_EQ(file_of_another(), folder / "run.1.json");
  }
  EXPECT_EQ(file_of_another(), folder / "run.2.json");
  const Child child(
      [&](const Child::Say& say) { say(file_of_another() == folder / "run.3.json" ? 'y' : 'n'); });
  EXPECT_EQ(child.hear(), 'y');
  for (const char* name : {"run.json", "run.1.json", "run.2.json", "run.3.json"})
    EXPECT_EQ(Events(folder / name).count("farspan_trace"), 1);
}

TEST_F(Tracing, AnEarlierRunsTraceIsReplacedUnlessItIsStillOpen) {
  const auto make_old = [&] {
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - 24h);
  };
  std::ofstream(path) << "weights";
  make_old();
  EXPECT_ERROR(invalid_argument, "something other than a trace", connect());
  EXPECT_EQ(std::filesystem::file_size(path), 7);
  std::ofstream(path) << R"([{"name":"farspan_trace")" << std::string(100'000, 'x');
  make_old();
  {
    const Pool pool = connect();
    EXPECT_EQ(pool.stats().trace_file, path);
    make_old();
    EXPECT_EQ(connect().stats().trace_file, folder / "run.1.json");
  }
  EXPECT_EQ(Events(path).count("farspan_trace"), 1);
}

TEST_F(Tracing, AKilledProcessLeavesATraceThatCanBeJudged) {
  const Cluster cluster(1);
  {
    const Child child([&](const Child::Say& say) {
      Pool pool = farspan::connect(cluster.url(), {.transport = Transport::tcp, .trace = path});
      read_all(pool.create("r", 1_MiB));
      say('r');
      pause();
    });
    ASSERT_EQ(child.hear(), 'r');
    ASSERT_TRUE(eventually([&] {
      return read_doctor_input(path).bytes.find(R"("bytes":1048576)") != std::string::npos &&
             report().find("moved 1 MiB") != std::string::npos;
    }));
  }
  EXPECT_THAT(report(), HasSubstr("1 transfers moved 1 MiB"));
  EXPECT_THAT(report(), HasSubstr("it has no end"));
}

TEST_F(Tracing, AFullDiskEndsTheTraceAndNotTheProgram) {
  const Cluster cluster(1);
  const Child child([&](const Child::Say& say) {
    const rlimit limit{.rlim_cur = 4_KiB, .rlim_max = 4_KiB};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    Pool pool = farspan::connect(cluster.url(), {.transport = Transport::tcp, .trace = path});
    const Region region = pool.create("r", kBlock);
    const bool has_dropped = eventually([&] {
      return read_all(region) == Bytes(kBlock) && pool.stats().trace_events_dropped > 100;
    });
    say(has_dropped ? 'y' : 'n');
  });
  EXPECT_EQ(child.hear(), 'y');
}

TEST_F(Tracing, WhatDoesNotFitIsDroppedAndCountedAndTheTotalsStayWhole) {
  constexpr std::size_t kSpans = 100'000;
  {
    client::trace::Tracer tracer(path, 100_KiB);
    for (std::size_t i = 0; i < kSpans; ++i) {
      const Clock::time_point now = Clock::now();
      tracer.transfers.gauge.enter(now, 1);
      tracer.transfers.gauge.leave(now, now, 1, 1);
      tracer.add({.verb = "read", .from = now, .to = now, .bytes = 1});
    }
  }
  const Events events(path);
  EXPECT_GT(events.count("read"), 0);
  EXPECT_LT(events.count("read"), 1000);
  EXPECT_EQ(events.all.back()["args"]["dropped"], kSpans - events.count("read"));
  EXPECT_EQ(events.totals("transfers")["bytes"], kSpans);
}

TEST_F(Tracing, NamesStayText) {
  {
    client::trace::Tracer tracer(path);
    tracer.node("a\"},\n\x1b[2J\\", "tcp").gauge.enter(Clock::now(), 1);
    ASSERT_NE(tracer.pager("cache", "\xff\"", 1, 1), nullptr);
  }
  const Events events(path);
  EXPECT_EQ(events.totals("node")["subject"], "a\"},\n\x1b[2J\\");
  EXPECT_EQ(events.totals("cache")["subject"], "of \\xff\"");
}

TEST(Gauge, CountsOverlappingTimeOnce) {
  const auto at = [](int seconds) { return Clock::time_point(std::chrono::seconds(seconds)); };
  client::trace::Gauge gauge;
  gauge.enter(at(10), 100);
  gauge.enter(at(11), 1);
  gauge.leave(at(10), at(13), 100, 100);
  gauge.leave(at(11), at(15), 1, std::nullopt);
  gauge.enter(at(20), 10);
  gauge.leave(at(20), at(22), 10, 10);
  const auto totals = gauge.read();
  EXPECT_EQ(totals.count, 3);
  EXPECT_EQ(totals.bytes, 110);
  EXPECT_EQ(totals.busy, 7s);
  EXPECT_EQ(totals.summed, 9s);
  EXPECT_DOUBLE_EQ(totals.byte_seconds, 324);
  EXPECT_EQ(totals.least, 2s);
  EXPECT_EQ(totals.to - totals.from, 12s);
  EXPECT_EQ(totals.deep, 0s);
  gauge.enter(at(30), 256_KiB);
  gauge.leave(at(30), at(34), 256_KiB, 256_KiB);
  EXPECT_EQ(gauge.read().deep, 4s);
}

}  // namespace
}  // namespace farspan::test
