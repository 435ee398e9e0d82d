// Real runs with one cause each, and what the doctor makes of their traces.

#include "farspan/doctor.hpp"
#include "pool/fixture.hpp"
#include "trace/events.hpp"
#include "trace/relay.hpp"

namespace farspan::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Diagnosing : public ::testing::Test {
 protected:
  Pool connect(const std::string& url, Transport transport = Transport::tcp) {
    return farspan::connect(url,
                            {.transport = transport, .timeout = 60s, .threads = 1, .trace = path});
  }

  /// Expects that the only problem in the trace has this code, and returns all that is said of it.
  std::string only_problem(const std::string& code) const {
    const Diagnosis diagnosis = diagnose({read_doctor_input(path)});
    std::vector<std::string> codes;
    for (const Finding& finding : diagnosis.findings) {
      if (finding.severity != Severity::info) codes.push_back(finding.code);
    }
    EXPECT_THAT(codes, ::testing::ElementsAre(code)) << to_json(diagnosis);
    const Finding& first = diagnosis.findings.at(0);
    return first.cause + '\n' + first.evidence + '\n' + first.fix;
  }

  static void scan(const Region& region, const StreamOptions& options, Duration work) {
    Stream stream = region.stream(options);
    while (const auto chunk = stream.next()) std::this_thread::sleep_for(work);
  }

  const TemporaryFolder folder;
  const std::string path = folder / "run.json";
};

TEST_F(Diagnosing, ALoopOverEightTimesACachesBudgetIsThrashing) {
  RelayedNode node;
  {
    Pool pool = connect(node.url());
    const Region region = pool.create("vectors", 4_MiB);
    node.delay = 5ms;
    Cache cache = region.cache({.budget = 512_KiB, .page_bytes = 256_KiB, .prefetch = false});
    for (std::uint64_t at = 0; at < 24_MiB; at += 256_KiB)
      std::ignore = cache.pin(at % region.size(), 1);
  }
  EXPECT_THAT(only_problem("thrashing"),
              AllOf(HasSubstr("cache of region \"vectors\""),
                    HasSubstr("budget of 512 KiB it touched 4 MiB"), HasSubstr("5 MiB holds all")));
  const auto totals = Events(path).totals("cache");
  const auto fetched = totals["fetched_bytes"].get<std::uint64_t>();
  EXPECT_EQ(totals["refetched_bytes"], fetched - 4_MiB);
  EXPECT_EQ(totals["evicted_bytes"], fetched - 512_KiB);
}

TEST_F(Diagnosing, ThrashingShowsOnSharedMemoryWhichHasNoRequests) {
  {
    Pool pool = connect("embedded", Transport::shm);
    const Region region = pool.create("vectors", 4_MiB);
    Cache cache = region.cache({.budget = 512_KiB, .page_bytes = 64_KiB, .prefetch = false});
    for (int lap = 0; lap < 6 || pool.stats().waited < 200ms; ++lap) {
      for (std::uint64_t at = 0; at < 4_MiB; at += 64_KiB) std::ignore = cache.pin(at, 1);
    }
  }
  EXPECT_THAT(only_problem("thrashing"), HasSubstr("touched 4 MiB"));
}

TEST_F(Diagnosing, ALoopOverFourTimesAMappingsBudgetIsThrashing) {
  RelayedNode node;
  {
    Pool pool = connect(node.url());
    const Mapping mapping = pool.create("vectors", 24_MiB).map(6_MiB);
    node.delay = 2ms;
    const volatile std::byte* bytes = mapping.data();
    for (std::uint64_t at = 0; at < 4 * mapping.size(); at += kBlock)
      ASSERT_EQ(std::byte{bytes[at % mapping.size()]}, std::byte{0});
  }
  EXPECT_THAT(only_problem("thrashing"), HasSubstr("mapping of region \"vectors\""));
  EXPECT_NEAR(Events(path).totals("mapping")["touched_bytes"].get<double>(), 24_MiB, 2_MiB);
}

TEST_F(Diagnosing, FetchingAgainAfterARefreshIsNotThrashing) {
  {
    Pool pool = connect("embedded", Transport::shm);
    Region region = pool.create("vectors", 1_MiB);
    Cache cache = region.cache({.budget = 256_KiB, .page_bytes = 64_KiB, .prefetch = false});
    for (int lap = 0; lap < 5; ++lap) {
      for (std::uint64_t at = 0; at < 1_MiB; at += 64_KiB) std::ignore = cache.pin(at, 1);
      region.refresh();
    }
  }
  const auto totals = Events(path).totals("cache");
  EXPECT_EQ(totals["fetched_bytes"], 5_MiB);
  EXPECT_EQ(totals["refetched_bytes"], 0);
}

TEST_F(Diagnosing, AStreamFarAheadOnANarrowLinkSaturatesIt) {
  RelayedNode node;
  {
    Pool pool = connect(node.url());
    const Region region = pool.create("vectors", 4_MiB);
    node.bytes_per_second = 2_MiB;
    scan(region, {.budget = 4_MiB, .chunk_bytes = 64_KiB}, 0s);
  }
  EXPECT_THAT(only_problem("saturated-link"), HasSubstr("the link to node " + node.address()));
}

TEST_F(Diagnosing, ANodeThatAnswersLateIsSlow) {
  const Cluster quick(1);
  RelayedNode slow({.join = quick.url()});
  {
    Pool pool = connect(quick.url());
    const Region near = pool.create("near", 1_MiB, {.label = quick.address(0)});
    const Region far = pool.create("far", 1_MiB, {.label = slow.address()});
    slow.delay = 300ms;
    for (std::uint64_t at = 0; at < 6 * kBlock; at += kBlock) {
      read_range(near, at, kBlock);
      read_range(far, at, kBlock);
    }
    slow.delay = 0s;
  }
  EXPECT_THAT(only_problem("slow-node"), AllOf(HasSubstr("Node " + slow.address()),
                                               HasSubstr("farspan drain " + slow.address())));
}

TEST_F(Diagnosing, AStreamWithRoomForOneChunkStarvesTheDevice) {
  RelayedNode node;
  {
    Pool pool = connect(node.url());
    const Region region = pool.create("vectors", 512_KiB);
    node.delay = 100ms;
    scan(region, {.budget = 64_KiB, .chunk_bytes = 64_KiB}, 80ms);
    node.delay = 0s;
  }
  EXPECT_THAT(only_problem("starved-device"),
              AllOf(HasSubstr("a budget of 64 KiB and chunks of 64 KiB"),
                    HasSubstr("a budget of more chunks")));
}

TEST_F(Diagnosing, ALinkThatIsLongButNotFullStarvesTheDevice) {
  RelayedNode node;
  {
    Pool pool = connect(node.url());
    const Region region = pool.create("vectors", 5_MiB);
    node.delay = 200ms;
    scan(region, {.budget = 512_KiB, .chunk_bytes = 64_KiB}, 0s);
    node.delay = 0s;
  }
  EXPECT_THAT(only_problem("starved-device"), HasSubstr("requests did not queue"));
}

TEST_F(Diagnosing, AStreamThatKeepsAheadIsHealthy) {
  const Cluster cluster(2);
  {
    Pool pool = connect(cluster.url());
    scan(pool.create("vectors", 1_MiB), {.budget = 512_KiB, .chunk_bytes = 64_KiB}, 120ms);
  }
  const Diagnosis diagnosis = diagnose({read_doctor_input(path)});
  EXPECT_TRUE(diagnosis.healthy());
  EXPECT_THAT(to_json(diagnosis), AllOf(HasSubstr("16 transfers moved 1 MiB"),
                                        Not(HasSubstr("need-more")), Not(HasSubstr("incomplete"))));
}

}  // namespace
}  // namespace farspan::test
