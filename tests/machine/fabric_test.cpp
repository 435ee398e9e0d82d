// What no folder can make up: the kernel's answers by ioctl and netlink, and their judgement.

#include <gmock/gmock.h>
#include <linux/dcbnl.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>

#include <cstring>

#include "advice/checks.hpp"
#include "advice/interface_reader.hpp"

namespace farspan::advice {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

template <class Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string attribute(int type, const std::string& payload) {
  const nlattr header{static_cast<std::uint16_t>(4 + payload.size()),
                      static_cast<std::uint16_t>(type)};
  return bytes_of(header) + payload + std::string(-payload.size() % 4, '\0');
}

std::string netlink_message(std::uint16_t type, const std::string& body) {
  return bytes_of(nlmsghdr{static_cast<std::uint32_t>(16 + body.size()), type, 0, 0, 0}) + body;
}

std::string dcb_reply(const std::string& ieee) {
  return netlink_message(RTM_GETDCB, bytes_of(dcbmsg{0, DCB_CMD_IEEE_GET, 0}) +
                                         attribute(DCB_ATTR_IFNAME, {"eth0", 5}) +
                                         attribute(DCB_ATTR_IEEE | NLA_F_NESTED, ieee));
}

std::string full_dcb_reply() {
  ieee_pfc pfc{};
  pfc.pfc_cap = 8;
  pfc.pfc_en = 0b101000;
  std::string table;
  for (const dcb_app& app :
       {dcb_app{IEEE_8021QAZ_APP_SEL_DSCP, 5, 26}, dcb_app{IEEE_8021QAZ_APP_SEL_DSCP, 3, 26},
        dcb_app{IEEE_8021QAZ_APP_SEL_DGRAM, 3, 4791}, dcb_app{IEEE_8021QAZ_APP_SEL_DSCP, 200, 1}})
    table += attribute(DCB_ATTR_IEEE_APP, bytes_of(app));
  return dcb_reply(attribute(DCB_ATTR_IEEE_ETS, bytes_of(ieee_ets{})) +
                   attribute(DCB_ATTR_IEEE_PFC, bytes_of(pfc)) +
                   attribute(DCB_ATTR_IEEE_APP_TABLE, table));
}

TEST(DcbReply, GivesPfcAndTheDscpTable) {
  const auto settings = parse_dcb_reply(full_dcb_reply()).value;
  ASSERT_TRUE(settings);
  EXPECT_EQ(settings->pfc, 0b101000);
  EXPECT_THAT(settings->priority_by_dscp, ElementsAre(Pair(26, 5)));
}

TEST(DcbReply, ThatSaysNothingIsNotTakenForOff) {
  const std::string whole = full_dcb_reply();
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_FALSE(parse_dcb_reply(whole.substr(0, size)).value) << size;
  EXPECT_EQ(parse_dcb_reply(dcb_reply("")).why_not, "the driver does not report it");
  EXPECT_FALSE(parse_dcb_reply(dcb_reply(std::string(8, '\0'))).value);
  EXPECT_THAT(parse_dcb_reply(netlink_message(NLMSG_ERROR, bytes_of(nlmsgerr{-EPERM, {}}))).why_not,
              HasSubstr("not permitted"));
}

/// A driver with two statistics, which gains `more` after they are counted.
Ethtool made_up_driver(unsigned more) {
  return [more](void* command) {
    switch (*static_cast<std::uint32_t*>(command)) {
      case ETHTOOL_GPAUSEPARAM: static_cast<ethtool_pauseparam*>(command)->rx_pause = 1; return 0;
      case ETHTOOL_GDRVINFO: static_cast<ethtool_drvinfo*>(command)->n_stats = 2; return 0;
      case ETHTOOL_GSTRINGS: {
        auto* names = static_cast<ethtool_gstrings*>(command);
        if (names->string_set != ETH_SS_STATS) return EINVAL;
        names->len = 2 + more;
        std::memset(names->data, 'x', names->len * ETH_GSTRING_LEN);
        std::memcpy(names->data + ETH_GSTRING_LEN, "rx_prio3_pause", 15);
        return 0;
      }
      case ETHTOOL_GSTATS: {
        auto* values = static_cast<ethtool_stats*>(command);
        values->n_stats = 2 + more;
        for (unsigned i = 0; i < values->n_stats; ++i) values->data[i] = (1ULL << 40) + i;
        return 0;
      }
      default: return EOPNOTSUPP;
    }
  };
}

TEST(Ethtool, GivesPausesAndStatistics) {
  const auto pause = read_global_pause(made_up_driver(0)).value;
  ASSERT_TRUE(pause);
  EXPECT_TRUE(pause->receives && !pause->sends);
  EXPECT_EQ(read_statistics(made_up_driver(0)).value,
            (Counters{{std::string(32, 'x'), 1ULL << 40}, {"rx_prio3_pause", (1ULL << 40) + 1}}));
  EXPECT_THAT(read_statistics(made_up_driver(500)).why_not, HasSubstr("changed"));
}

TEST(Ethtool, TheRealKernelsRefusalsAreReasons) {
  for (const char* name : {"lo", "farspan-absent", "a-name-that-is-too-long"}) {
    EXPECT_NE(read_global_pause(ethtool_of(name)).why_not, "") << name;
    EXPECT_NE(read_statistics(ethtool_of(name)).why_not, "") << name;
    EXPECT_NE(read_dcb(name).why_not, "") << name;
  }
}

/// One healthy RoCE port after 100 days, with PFC and Farspan on priority 3.
class RocePort : public testing::Test {
 protected:
  /// As "code" for a warning, and "(code)" for a remark.
  std::vector<std::string> codes() {
    port.interfaces.value = {wire};
    found.clear();
    check_fabric(found, {{port}, {}, 100 * 86400, traffic_class});
    std::vector<std::string> result;
    for (const Finding& each : found)
      result.push_back(each.severity == Severity::info ? '(' + each.code + ')' : each.code);
    return result;
  }

  Counters& statistics() { return *wire.statistics.value; }

  WireInterface wire{"eth0",
                     {9000},
                     {DcbSettings{0b1000, {{0, 0}, {26, 3}, {40, 5}}}},
                     {GlobalPause{}},
                     {Priorities()},
                     {Counters{{"rx_packets_phy", 6'000'000'000},
                               {"tx_packets_phy", 4'000'000'000},
                               {"rx_prio3_pause", 9'000'000},
                               {"rx_prio3_pause_duration", 900'000'000'000},
                               {"tx_pause_storm_error_events", 2},
                               {"rx_discards_phy", 50'000},
                               {"rx_crc_errors_phy", 12}}}};
  RdmaPort port{
      .device = "mlx5_0",
      .number = "1",
      .kind = PortKind::roce,
      .state = "ACTIVE",
      .counters = {{"port_rcv_packets", 1000}, {"out_of_buffer", 0}, {"packet_seq_err", 0}},
      .gids = {{{{"0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2", "eth0"}}}}};
  std::string traffic_class = "106";
  Findings found;
};

TEST_F(RocePort, ThatIsHealthyGetsNoFinding) { EXPECT_THAT(codes(), IsEmpty()); }

TEST_F(RocePort, NeedsAnyOneKindOfFlowControl) {
  traffic_class = "";
  wire.dcb.value->pfc = 0;
  wire.pause.value->receives = true;
  ASSERT_THAT(codes(), ElementsAre("rdma-flow-control"));
  EXPECT_THAT(found[0].evidence, HasSubstr("rx on and tx off"));
  EXPECT_THAT(found[0].fix, HasSubstr("`ethtool -A eth0 rx on tx on`"));
  wire.ecn.value = 0xFF;
  EXPECT_THAT(codes(), IsEmpty());
  wire.ecn.value = 0;
  wire.pause.value->sends = true;
  EXPECT_THAT(codes(), IsEmpty());
}

TEST_F(RocePort, IsNotBlamedForWhatCannotBeRead) {
  traffic_class = "";
  wire.dcb.value->pfc = 0;
  wire.ecn = {.why_not = "hidden"};
  ASSERT_THAT(codes(), ElementsAre("(rdma-flow-control)", "(need-more)"));
  EXPECT_EQ(found[1].evidence, "ECN of mlx5_0 port 1 (eth0): hidden.");
  wire.ecn = {Priorities()};
  wire.dcb = {.why_not = "refused"};
  ASSERT_THAT(codes(), ElementsAre("(need-more)"));
  EXPECT_THAT(found[0].fix, HasSubstr("`dcb pfc show dev eth0`"));
}

TEST_F(RocePort, NeedsAClassThatPfcCovers) {
  traffic_class = "160";
  ASSERT_THAT(codes(), ElementsAre("rdma-traffic-class"));
  EXPECT_THAT(found[0].evidence, AllOf(HasSubstr("DSCP 40, which is priority 5"),
                                       HasSubstr("PFC is on for priority 3")));
  EXPECT_THAT(found[0].fix, HasSubstr("FARSPAN_RDMA_TRAFFIC_CLASS=106 "));
  wire.dcb.value->priority_by_dscp[40] = 3;
  EXPECT_THAT(codes(), IsEmpty());
}

TEST_F(RocePort, WithoutADscpTableGetsTheDefaultAndSaysSo) {
  wire.dcb.value->priority_by_dscp.clear();
  ASSERT_THAT(codes(), ElementsAre("(need-more)"));
  EXPECT_THAT(found[0].evidence, HasSubstr("taken to be 3"));
  traffic_class = "128";
  EXPECT_THAT(codes(), ElementsAre("rdma-traffic-class", "(need-more)"));
}

TEST_F(RocePort, GetsARemarkForNoClassOrForEcnAlone) {
  traffic_class = "";
  EXPECT_THAT(codes(), ElementsAre("(rdma-traffic-class)"));
  traffic_class = "106";
  wire.dcb.value->pfc = 0;
  wire.ecn.value = 0b1000;
  EXPECT_THAT(codes(), ElementsAre("(rdma-traffic-class)"));
  wire.ecn.value = 0b0001;
  EXPECT_THAT(codes(), ElementsAre("rdma-traffic-class"));
}

TEST_F(RocePort, HasEachHighStatisticFound) {
  const Counters healthy = statistics();
  for (const auto& [name, code] :
       std::map<std::string, std::string>{{"rx_prio3_pause", "rdma-pauses"},
                                          {"tx_pause_ctrl_phy", "rdma-pauses"},
                                          {"rx_pfc_frames", "rdma-pauses"},
                                          {"tx_priority_3_xoff.nic", "rdma-pauses"},
                                          {"tx_pause_storm_error_events", "rdma-pauses"},
                                          {"rx_discards_phy", "rdma-discards"},
                                          {"rx_prio3_discards", "rdma-discards"},
                                          {"rx_crc_errors_phy", "rdma-link-errors"}}) {
    statistics() = healthy;
    statistics()[name] = 200'000'000;
    ASSERT_THAT(codes(), ElementsAre(code)) << name;
    EXPECT_THAT(found[0].evidence, HasSubstr(name + " is 200000000"));
    EXPECT_THAT(found[0].fix, HasSubstr("ethtool -S eth0"));
  }
}

TEST_F(RocePort, HasItsLinkHeldAgainstAllTrafficAndItsRetransmitsAgainstRdmas) {
  port.counters["port_xmit_discards"] = 20'000;
  EXPECT_THAT(codes(), IsEmpty());
  port.counters["packet_seq_err"] = 20'000;
  EXPECT_THAT(codes(), ElementsAre("rdma-retransmits"));
}

TEST_F(RocePort, WithAnUnknownDriversStatisticsSaysSo) {
  statistics() = {{"rx_pause_frames", 900'000'000}, {"frames", 5}};
  ASSERT_THAT(codes(), ElementsAre("(need-more)"));
  EXPECT_THAT(found[0].evidence, AllOf(HasSubstr("no count of traffic"),
                                       HasSubstr("The discard counters of mlx5_0 port 1 (eth0)")));
}

}  // namespace
}  // namespace farspan::advice
