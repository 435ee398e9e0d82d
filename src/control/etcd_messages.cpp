#include "control/etcd_messages.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

namespace farspan::control::etcd {
namespace {

using Json = nlohmann::json;

/// etcd allows 128 operations or conditions, summed over the widest part of each level on the way
/// into nested transactions. A narrow tree leaves the most for conditions.
constexpr std::size_t kBranches = 4;

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

std::string to_base64(std::string_view bytes) {
  std::string text;
  unsigned bits = 0;
  int count = 0;
  for (const unsigned char byte : bytes) {
    bits = bits << 8 | byte;
    for (count += 8; count >= 6; count -= 6) text += kDigits[bits >> (count - 6) & 63];
  }
  if (count > 0) text += kDigits[bits << (6 - count) & 63];
  return text.append((4 - text.size() % 4) % 4, '=');
}

std::string from_base64(std::string_view text) {
  static constexpr auto kValues = [] {
    std::array<std::uint8_t, 256> values{};
    values.fill(0xFF);
    for (std::size_t i = 0; i < kDigits.size(); ++i) values[kDigits[i]] = i;
    return values;
  }();
  std::string bytes;
  unsigned bits = 0;
  int count = 0;
  for (const unsigned char digit : text.substr(0, text.find('='))) {
    if (kValues[digit] == 0xFF) throw std::invalid_argument("not base64");
    bits = bits << 6 | kValues[digit];
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

/// 64-bit numbers come as strings, and zeros are left out.
std::int64_t number(const Json& object, const char* name) {
  return std::stoll(object.value(name, "0"));
}

void read_range(const Json& range, Reply& reply) {
  reply.has_more = range.value("more", false);
  if (!range.contains("kvs")) return;
  for (const Json& pair : range["kvs"]) {
    reply.entries.push_back({from_base64(pair.value("key", "")),
                             from_base64(pair.value("value", "")),
                             static_cast<std::uint64_t>(number(pair, "mod_revision"))});
    reply.leases.push_back(number(pair, "lease"));
  }
}

Reply read_reply(const Json& whole) {
  // A keep-alive is a stream, which wraps its results and errors.
  const bool is_wrapped_error = whole.contains("error") && whole["error"].is_object();
  const Json& json = whole.contains("result") ? whole["result"]
                     : is_wrapped_error       ? whole["error"]
                                              : whole;
  if (!json.contains("header")) {
    Reply refusal{json.at("message"), json.at(json.contains("code") ? "code" : "grpc_code")};
    if (refusal.error_code == 0) throw std::invalid_argument("not an error");
    return refusal;
  }
  const Json& header = json["header"];
  Reply reply{.cluster = header.at("cluster_id"), .revision = number(header, "revision")};
  if (number(json, "TTL") > 0) reply.lease = number(json, "ID");
  if (!json.contains("responses")) {
    read_range(json, reply);
  } else if (json.value("succeeded", false)) {
    reply.held = json["responses"].at(1).at("response_txn").value("succeeded", false);
  } else {
    read_range(json["responses"].at(0).at("response_range"), reply);
  }
  return reply;
}

Json has_revision(const std::string& key, std::uint64_t revision) {
  return {{"key", to_base64(key)},
          {"target", "MOD"},
          {"mod_revision", std::to_string(static_cast<std::int64_t>(revision))}};
}

Json put(const std::string& key, const std::string& value, Lease lease) {
  return {
      {"request_put",
       {{"key", to_base64(key)}, {"value", to_base64(value)}, {"lease", std::to_string(lease)}}}};
}

Json range(const std::string& first, const std::string& end) {
  return {{"key", to_base64(first)}, {"range_end", to_base64(end)}};
}

Json read_receipt(const Receipt& receipt) { return range(receipt.key, end_of_prefix(receipt.key)); }

Json::array_t as_tree(Json::array_t operations) {
  while (operations.size() > kBranches) {
    Json::array_t groups((operations.size() + kBranches - 1) / kBranches);
    for (std::size_t i = 0; i < operations.size(); ++i) {
      groups[i / kBranches]["request_txn"]["success"].push_back(std::move(operations[i]));
    }
    operations = std::move(groups);
  }
  return operations;
}

}  // namespace

std::optional<Reply> parse_reply(const std::string& body) {
  try {
    return read_reply(Json::parse(body));
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const std::logic_error&) {
    return std::nullopt;
  }
}

Request get_request(const std::string& key) {
  return {"/v3/kv/range", range(key, "").dump(), true};
}

Request glance_request(const std::string& key) {
  Json request = range(key, "");
  request["serializable"] = true;
  return {"/v3/kv/range", request.dump()};
}

Request range_request(const std::string& first, const std::string& end, int limit,
                      std::int64_t revision) {
  Json request = range(first, end);
  request["limit"] = std::to_string(limit);
  request["revision"] = std::to_string(revision);
  return {"/v3/kv/range", request.dump(), true};
}

Request grant_request(std::uint64_t seconds) {
  return {"/v3/lease/grant", Json{{"TTL", std::to_string(seconds)}}.dump()};
}

Request keep_alive_request(Lease lease) {
  return {"/v3/lease/keepalive", Json{{"ID", std::to_string(lease)}}.dump()};
}

Transaction without_repeats(const Transaction& transaction) {
  Transaction change{.conditions = transaction.conditions};
  std::set<std::string_view> seen;
  for (const std::string& key : transaction.erases) {
    if (seen.insert(key).second) change.erases.push_back(key);
  }
  std::copy_if(transaction.puts.rbegin(), transaction.puts.rend(), std::back_inserter(change.puts),
               [&](const Transaction::Put& put) { return seen.insert(put.key).second; });
  return change;
}

Request commit_request(const std::string& prefix, const Transaction& transaction,
                       const std::vector<Lease>& leases, const Receipt& receipt) {
  Json::array_t changes;
  for (std::size_t i = 0; i < transaction.puts.size(); ++i) {
    changes.push_back(put(prefix + transaction.puts[i].key, transaction.puts[i].value, leases[i]));
  }
  for (const std::string& key : transaction.erases) {
    changes.push_back({{"request_delete_range", range(prefix + key, "")}});
  }
  Json inner;
  for (const auto& [key, revision] : transaction.conditions) {
    inner["compare"].push_back(has_revision(prefix + key, revision));
  }
  inner["success"] = as_tree(std::move(changes));
  inner["failure"].push_back(put(receipt.key + "/refused", "", receipt.lease));

  // The receipt is put at the top level, because etcd's quota overlooks nested puts.
  Json outer;
  outer["compare"].push_back(has_revision(receipt.key, 0));
  outer["success"].push_back(put(receipt.key, "", receipt.lease));
  outer["success"][1]["request_txn"] = std::move(inner);
  outer["failure"][0]["request_range"] = read_receipt(receipt);
  return {"/v3/kv/txn", outer.dump(), true};
}

Request receipt_request(const Receipt& receipt) {
  return {"/v3/kv/range", read_receipt(receipt).dump(), true};
}

std::optional<bool> outcome(const Reply& reply) {
  if (reply.entries.empty()) return reply.held;
  return reply.entries.size() == 1;  // The second key says "refused".
}

}  // namespace farspan::control::etcd
