#include "protocol/activity.hpp"

#include <algorithm>

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/pool.hpp"
#include "farspan/pool.hpp"
#include "protocol/encoding.hpp"

namespace farspan {
namespace {

/// A node answers from memory, so one that takes longer is as good as frozen.
constexpr Duration kActivityWait = 1s;
/// The nodes to remember, in case the one that named them is the next to freeze.
constexpr std::size_t kStandIns = 4;

NodeActivity without_figures(const protocol::Sighting& member, std::string problem) {
  return {.info = {.address = member.node.address, .up = member.up},
          .problem = std::move(problem),
          .id = member.node.id};
}

Activity ask_every_node(client::Session& session, Deadline deadline) {
  using protocol::ActivityReply;
  auto first = protocol::decode<ActivityReply>(
      session.call(protocol::Type::activity, protocol::ActivityRequest{true}, deadline));
  Activity activity;
  std::vector<std::pair<protocol::Sighting, std::future<std::string>>> asked;
  for (const protocol::Sighting& member : first.members) {
    if (member.node.id == first.own.id) continue;
    if (!member.up) {
      activity.nodes.push_back(without_figures(member, "the pool counts it as down"));
      continue;
    }
    if (asked.size() < kStandIns) session.learn(member.node);
    const Clock::time_point limit =
        std::min(Clock::now() + kActivityWait, deadline.time().value_or(Clock::time_point::max()));
    asked.emplace_back(member,
                       session.ask(member.node, {protocol::Type::activity,
                                                 encode(protocol::ActivityRequest{}), limit}));
  }
  activity.nodes.push_back(std::move(first.own));
  for (auto& [member, reply] : asked) {
    try {
      activity.nodes.push_back(protocol::decode<ActivityReply>(reply.get()).own);
    } catch (const Error& error) {
      activity.nodes.push_back(without_figures(member, error.what()));
    }
  }
  std::sort(activity.nodes.begin(), activity.nodes.end(),
            [](const auto& a, const auto& b) { return a.info.address < b.info.address; });
  return activity;
}

}  // namespace

Activity Pool::activity(Deadline deadline) const {
  client::Session& session = usable(state_).session();
  return with_context([] { return "cannot ask for the pool's activity"; },
                      [&] { return ask_every_node(session, deadline); });
}

}  // namespace farspan
