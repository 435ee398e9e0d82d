#include "node/store/shipment.hpp"

#include <cstring>

namespace farspan::node {

using protocol::ValueFacts;
using protocol::ValueRequest;

void Shipment::send(ValueRequest value, const std::vector<protocol::NodeRef>& nodes) {
  constexpr std::size_t kPartsAtOnce = 64;
  const std::uint64_t size = value.size > protocol::kMaxEntryBytes ? 0 : value.size;
  std::size_t heirs = nodes.size();
  for (value.offset = 0; heirs != 0 && (value.offset == 0 || value.offset < size);
       value.offset += protocol::kMaxPutBytes) {
    value.bytes = std::min<std::uint64_t>(size - value.offset, protocol::kMaxPutBytes);
    const auto payload = read(value);
    if (!payload) heirs = 0;
    for (const protocol::NodeRef& node : std::span(nodes).first(heirs)) {
      if (steps_.size() >= kPartsAtOnce) end_step();
      steps_.push_back({fleet_.send(node, {.type = protocol::Type::value_put,
                                           .payload = *payload,
                                           .header = {.slab = tenant_}}),
                        node.id,
                        {}});
    }
  }
  value.query = ValueRequest::Query::remove;
  steps_.push_back({{}, 0, value, heirs});
}

void Shipment::finish() {
  while (!steps_.empty()) end_step();
}

/// Nothing if it has gone, or the disk has lost it.
std::optional<std::string> Shipment::read(const ValueRequest& part) {
  std::string payload(reinterpret_cast<const char*>(&part), sizeof part);
  if (part.bytes == 0) return payload;
  const StoreTable::Found found = table_.get(part);
  if (found.sums.empty()) return std::nullopt;
  payload += found.sums;
  payload.resize(payload.size() + part.bytes);
  try {
    table_.copy(found, part,
                reinterpret_cast<std::byte*>(payload.data() + payload.size() - part.bytes));
  } catch (const Error&) {
    return std::nullopt;
  }
  return payload;
}

void Shipment::end_step() {
  Step step = std::move(steps_.front());
  steps_.pop_front();
  ValueFacts facts;
  if (!step.reply.valid()) {
    if (std::exchange(settled_, {}).size() >= step.heirs) table_.ask({&step.value, 1}, &facts);
    return;
  }
  try {
    const std::string reply = step.reply.get();
    if (reply.size() == sizeof facts) std::memcpy(&facts, reply.data(), sizeof facts);
    if (facts.is_there()) settled_.insert(step.node);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_space) throw;
    // A node with no room would have evicted it too.
    settled_.insert(step.node);
  }
}

}  // namespace farspan::node
