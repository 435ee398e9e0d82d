#include "advice/interface_reader.hpp"

#include <linux/dcbnl.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::advice {
namespace {

constexpr std::uint32_t kMostStatistics = 1U << 20;
constexpr std::size_t kNetlinkAlignment = 4;

std::string kernel_refusal(int number) {
  return number == EOPNOTSUPP ? "the driver does not report it"
                              : "the kernel answers: " + errno_text(number);
}

/// Nothing if the bytes end too soon.
template <class Value>
std::optional<Value> value_at(std::string_view bytes, std::size_t offset = 0) {
  if (bytes.size() < offset + sizeof(Value)) return std::nullopt;
  Value value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

/// Runs a command that the kernel follows with `room` bytes at most, and gives those.
template <class Command>
int run_with_room(const Ethtool& ethtool, Command& command, std::size_t room, std::string& tail) {
  std::string buffer(sizeof command + room, '\0');
  std::memcpy(buffer.data(), &command, sizeof command);
  const int error = ethtool(buffer.data());
  std::memcpy(&command, buffer.data(), sizeof command);
  tail = buffer.substr(sizeof command);
  return error;
}

/// The payloads of the netlink attributes of one type, up to the first that is malformed.
std::vector<std::string_view> attributes_of(std::string_view bytes, int type) {
  std::vector<std::string_view> found;
  while (const auto header = value_at<nlattr>(bytes)) {
    if (header->nla_len < sizeof(nlattr) || header->nla_len > bytes.size()) break;
    if ((header->nla_type & NLA_TYPE_MASK) == type)
      found.push_back(bytes.substr(sizeof(nlattr), header->nla_len - sizeof(nlattr)));
    bytes.remove_prefix(std::min(bytes.size(), round_up(header->nla_len, kNetlinkAlignment)));
  }
  return found;
}

std::string_view attribute_of(std::string_view bytes, int type) {
  const std::vector<std::string_view> found = attributes_of(bytes, type);
  return found.empty() ? std::string_view() : found[0];
}

}  // namespace

Ethtool ethtool_of(const std::string& name) {
  return [name](void* command) {
    if (name.size() >= IFNAMSIZ) return ENODEV;
    const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return errno;
    const Descriptor owner(fd);
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = static_cast<char*>(command);
    return ioctl(fd, SIOCETHTOOL, &request) == 0 ? 0 : errno;
  };
}

Reading<GlobalPause> read_global_pause(const Ethtool& ethtool) {
  ethtool_pauseparam pause{};
  pause.cmd = ETHTOOL_GPAUSEPARAM;
  if (const int error = ethtool(&pause)) return {.why_not = kernel_refusal(error)};
  return {GlobalPause{pause.rx_pause != 0, pause.tx_pause != 0}};
}

Reading<Counters> read_statistics(const Ethtool& ethtool) {
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  if (const int error = ethtool(&driver)) return {.why_not = kernel_refusal(error)};
  const std::uint32_t count = driver.n_stats;
  if (count == 0 || count > kMostStatistics) return {.why_not = kernel_refusal(EOPNOTSUPP)};

  // Older kernels write as many as there are by then, whatever they are asked for.
  const std::size_t room = 2 * std::size_t{count} + 16384;
  ethtool_gstrings names_command{};
  names_command.cmd = ETHTOOL_GSTRINGS;
  names_command.string_set = ETH_SS_STATS;
  names_command.len = count;
  ethtool_stats values_command{};
  values_command.cmd = ETHTOOL_GSTATS;
  values_command.n_stats = count;
  std::string names;
  std::string values;
  int error = run_with_room(ethtool, names_command, room * ETH_GSTRING_LEN, names);
  if (error == 0)
    error = run_with_room(ethtool, values_command, room * sizeof(std::uint64_t), values);
  if (error != 0) return {.why_not = kernel_refusal(error)};
  if (names_command.len != count || values_command.n_stats != count)
    return {.why_not = "the driver's list changed while it was read"};

  Counters counters;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string name = names.substr(i * ETH_GSTRING_LEN, ETH_GSTRING_LEN);
    counters[name.substr(0, name.find('\0'))] =
        value_at<std::uint64_t>(values, i * sizeof(std::uint64_t));
  }
  return {std::move(counters)};
}

Reading<DcbSettings> read_dcb(const std::string& name) {
  if (name.size() >= IFNAMSIZ) return {.why_not = kernel_refusal(ENODEV)};
  struct {
    nlmsghdr header;
    dcbmsg message;
    nlattr attribute;
    std::array<char, IFNAMSIZ> name;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = RTM_GETDCB;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.message.cmd = DCB_CMD_IEEE_GET;
  request.attribute = {sizeof(nlattr) + IFNAMSIZ, DCB_ATTR_IFNAME};
  name.copy(request.name.data(), IFNAMSIZ - 1);

  const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (fd < 0) return {.why_not = kernel_refusal(errno)};
  const Descriptor owner(fd);
  // The kernel has answered when the request's call returns, so nothing waits.
  std::string reply(std::size_t{1} << 16, '\0');
  const ssize_t size = send(fd, &request, sizeof request, 0) < 0
                           ? -1
                           : recv(fd, reply.data(), reply.size(), MSG_DONTWAIT);
  if (size < 0) return {.why_not = kernel_refusal(errno)};
  reply.resize(size);
  return parse_dcb_reply(reply);
}

Reading<DcbSettings> parse_dcb_reply(std::string_view reply) {
  constexpr std::size_t kStart = sizeof(nlmsghdr) + sizeof(dcbmsg);
  const auto header = value_at<nlmsghdr>(reply);
  if (!header || header->nlmsg_len < kStart || header->nlmsg_len > reply.size())
    return {.why_not = "the kernel's answer is cut off"};
  if (header->nlmsg_type == NLMSG_ERROR)
    return {.why_not = kernel_refusal(-*value_at<int>(reply, sizeof(nlmsghdr)))};
  const std::string_view ieee =
      attribute_of(reply.substr(kStart, header->nlmsg_len - kStart), DCB_ATTR_IEEE);
  const auto pfc = value_at<ieee_pfc>(attribute_of(ieee, DCB_ATTR_IEEE_PFC));
  if (!pfc) return {.why_not = kernel_refusal(EOPNOTSUPP)};
  DcbSettings settings{.pfc = pfc->pfc_en};
  for (const std::string_view entry :
       attributes_of(attribute_of(ieee, DCB_ATTR_IEEE_APP_TABLE), DCB_ATTR_IEEE_APP)) {
    const auto app = value_at<dcb_app>(entry);
    if (!app || app->selector != IEEE_8021QAZ_APP_SEL_DSCP || app->priority >= settings.pfc.size())
      continue;
    // Of several entries for one DSCP, the highest priority counts.
    unsigned& priority = settings.priority_by_dscp[app->protocol];
    priority = std::max<unsigned>(priority, app->priority);
  }
  return {std::move(settings)};
}

}  // namespace farspan::advice
