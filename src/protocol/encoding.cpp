#include "protocol/encoding.hpp"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "protocol/activity.hpp"
#include "protocol/groups.hpp"
#include "protocol/rdma.hpp"
#include "protocol/stores.hpp"
#include "protocol/tenants.hpp"

namespace farspan::protocol {
namespace {

using Json = nlohmann::json;

template <class T>
constexpr bool kIsList = false;
template <class T>
constexpr bool kIsList<std::vector<T>> = true;

void visit_fields(auto& message, auto& field) { message.fields(field); }

void visit_fields(NodeInfo& node, auto& field) {
  field("address", node.address);
  field("up", node.up);
  field("hosts_catalog", node.hosts_catalog);
  field("memory_bytes", node.memory_bytes);
  field("used_bytes", node.used_bytes);
  field("slabs", node.slabs);
  field("corrupt_reads", node.corrupt_reads);
  field("host", node.host);
  field("zone", node.zone);
  field("labels", node.labels);
  field("draining", node.draining);
  field("under_pressure", node.under_pressure);
  field("spill_bytes", node.spill_bytes);
  field("spilled_bytes", node.spilled_bytes);
  field("store_bytes", node.store_bytes);
  field("store_keys", node.store_keys);
}

void visit_fields(StoreInfo& store, auto& field) {
  field("name", store.name);
  field("fingerprint", store.fingerprint);
  field("copies", store.copies);
  field("label", store.label);
  field("tenant", store.tenant);
  field("encrypted", store.encrypted);
}

void visit_fields(TokenInfo& token, auto& field) {
  field("number", token.number);
  field("issued", token.issued);
  field("expires", token.expires);
}

void visit_fields(TenantInfo& tenant, auto& field) {
  field("name", tenant.name);
  field("quota_bytes", tenant.quota_bytes);
  field("weight", tenant.weight);
  field("used_bytes", tenant.used_bytes);
  field("tokens", tenant.tokens);
}

void visit_fields(RegionInfo& region, auto& field) {
  field("name", region.name);
  field("size", region.size);
  field("health", region.health);
  field("nodes", region.nodes);
  field("has_writer", region.has_writer);
  field("redundancy", region.redundancy);
  field("label", region.label);
  field("problem", region.problem);
  field("moving_slabs", region.moving_slabs);
  field("tenant", region.tenant);
  field("readers", region.readers);
  field("encrypted", region.encrypted);
}

void visit_fields(PoolStatus& status, auto& field) {
  field("nodes", status.nodes);
  field("regions", status.regions);
  field("stores", status.stores);
  field("tenants", status.tenants);
}

void visit_fields(Traffic::Count& count, auto& field) {
  field("requests", count.requests);
  field("bytes", count.bytes);
}

void visit_fields(Traffic& traffic, auto& field) {
  field("reads", traffic.reads);
  field("writes", traffic.writes);
  field("gets", traffic.gets);
  field("puts", traffic.puts);
  field("latencies", traffic.latencies);
  field("latency_ns", traffic.latency_ns);
}

void visit_fields(TenantActivity& tenant, auto& field) {
  field("name", tenant.name);
  field("traffic", tenant.traffic);
  field("connections", tenant.connections);
  field("store_bytes", tenant.store_bytes);
  field("store_keys", tenant.store_keys);
}

void visit_fields(NodeActivity& node, auto& field) {
  field("info", node.info);
  field("id", node.id);
  field("uptime_us", node.uptime_us);
  field("reaches_catalog", node.reaches_catalog);
  field("traffic", node.traffic);
  field("connections", node.connections);
  field("repair_bytes", node.repair_bytes);
  field("repair_slabs_waiting", node.repair_slabs_waiting);
  field("tenants", node.tenants);
}

template <class T>
Json to_value(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return static_cast<std::uint32_t>(value);
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (std::is_same_v<T, Redundancy>) {
    return value.name();
  } else if constexpr (kIsList<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(to_value(item));
    return list;
  } else {
    Json object = Json::object();
    auto write = [&](const char* name, const auto& field) { object[name] = to_value(field); };
    visit_fields(const_cast<T&>(value), write);
    return object;
  }
}

void expect(bool holds, const char* name) {
  if (!holds) fail(ErrorCode::protocol, "malformed message: {} has the wrong type or size", name);
}

void check_record_version(const Json& record) {
  const auto version = record.find("version");
  if (version != record.end() && version->is_number_unsigned() && *version > kRecordVersion) {
    fail(ErrorCode::unsupported,
         "the catalog holds a record of version {}, and this release reads up to {}; upgrade it",
         version->get<std::uint64_t>(), kRecordVersion);
  }
}

template <class T>
void from_value(const Json& json, T& value, const char* name) {
  if constexpr (std::is_same_v<T, bool>) {
    expect(json.is_boolean(), name);
    value = json.get<bool>();
  } else if constexpr (std::is_enum_v<T>) {
    std::uint8_t number = 0;
    from_value(json, number, name);
    value = static_cast<T>(number);
  } else if constexpr (std::is_integral_v<T>) {
    expect(json.is_number_unsigned() && json.get<std::uint64_t>() <= std::numeric_limits<T>::max(),
           name);
    value = json.get<T>();
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, Redundancy>) {
    expect(json.is_string(), name);
    value = json.get<std::string>();
  } else if constexpr (kIsList<T>) {
    expect(json.is_array(), name);
    for (const Json& item : json) from_value(item, value.emplace_back(), name);
  } else {
    expect(json.is_object(), name);
    if constexpr (std::is_same_v<T, RegionRecord> || std::is_same_v<T, NodeRecord> ||
                  std::is_same_v<T, StoreRecord> || std::is_same_v<T, TenantRecord>) {
      check_record_version(json);
    }
    auto read = [&](const char* key, auto& field) {
      if (const auto found = json.find(key); found != json.end()) from_value(*found, field, key);
    };
    visit_fields(value, read);
  }
}

/// Nesting costs the parser some hundred bytes for each one of input, so it is checked first.
void check_depth(std::string_view text) {
  constexpr int kDeepest = 16;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') in_string = !in_string;
    if (in_string) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kDeepest) {
      fail(ErrorCode::protocol, "malformed message: it is nested too deeply");
    }
  }
}

Json parse(std::string_view text) {
  check_depth(text);
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) fail(ErrorCode::protocol, "malformed message: it is not JSON");
  return json;
}

}  // namespace

template <class Message>
std::string encode(const Message& message) {
  return to_value(message).dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class Message>
Message decode(std::string_view text) {
  Message message;
  from_value(parse(text), message, "the message");
  return message;
}

#define FARSPAN_ENCODABLE(Message)             \
  template std::string encode(const Message&); \
  template Message decode(std::string_view)

FARSPAN_ENCODABLE(ActivityReply);
FARSPAN_ENCODABLE(ActivityRequest);
FARSPAN_ENCODABLE(CatalogLocation);
FARSPAN_ENCODABLE(CatalogReply);
FARSPAN_ENCODABLE(CatalogRequest);
FARSPAN_ENCODABLE(DrainReply);
FARSPAN_ENCODABLE(DrainRequest);
FARSPAN_ENCODABLE(GroupMessage);
FARSPAN_ENCODABLE(Hello);
FARSPAN_ENCODABLE(NodeRecord);
FARSPAN_ENCODABLE(PoolStatus);
FARSPAN_ENCODABLE(RdmaAccept);
FARSPAN_ENCODABLE(RdmaConnect);
FARSPAN_ENCODABLE(RdmaGrant);
FARSPAN_ENCODABLE(RdmaOffer);
FARSPAN_ENCODABLE(RegionRecord);
FARSPAN_ENCODABLE(RegionReply);
FARSPAN_ENCODABLE(RegionRequest);
FARSPAN_ENCODABLE(SlabGrant);
FARSPAN_ENCODABLE(SlabList);
FARSPAN_ENCODABLE(SlabOrder);
FARSPAN_ENCODABLE(StoreRecord);
FARSPAN_ENCODABLE(StoreReply);
FARSPAN_ENCODABLE(StoreRequest);
FARSPAN_ENCODABLE(TenantRecord);
FARSPAN_ENCODABLE(TenantReply);
FARSPAN_ENCODABLE(TenantRequest);

}  // namespace farspan::protocol
