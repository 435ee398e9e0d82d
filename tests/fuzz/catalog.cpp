// Gives any bytes to what reads the catalog: as its records, which are then used as a node uses
// them, as changes to its state file, and as etcd's replies.

#include <filesystem>
#include <fstream>
#include <iterator>

#include "control/etcd_messages.hpp"
#include "control/keys.hpp"
#include "control/placement.hpp"
#include "control/status.hpp"
#include "control/stores.hpp"
#include "control/tenants.hpp"
#include "fuzz/harness.hpp"
#include "protocol/encoding.hpp"

namespace farspan::fuzz {
namespace {

using namespace control;
using namespace protocol;

/// The first byte of an input.
enum Kind : char { records = 'r', state_file = 'f', etcd_reply = 'e' };

/// Each part of an input is the value of the next of these. An empty part leaves the sample.
std::vector<Transaction::Put> sample_entries() {
  const NodeRef first{1, "a:1"};
  const NodeRef second{2, "b:1"};
  RegionRecord region{.id = 9, .name = "r", .size = 3_MiB, .redundancy = "2x", .tenant = "ann"};
  region.extents = {{{768, 256, 2}, 0, {{1, first, 0, 0}, {2, second, 0, 1}, {3, first, 1, 0}}}};
  region.pending = {{{256, 256, 1}, 2, {{4, second, 0, 0, SlabRecord::State::filling}}}};
  region.damage = {{0, 1}};
  region.sharing = {{"bob"}, 1};
  const auto node = [](const NodeRef& ref, const char* zone) {
    return encode(NodeRecord{.node = ref, .zone = zone, .labels = {"x"}, .memory_bytes = 1_GiB});
  };
  return {{key::region(9), encode(region)},
          {key::node(1), node(first, "east")},
          {key::node(2), node(second, "west")},
          {key::tenant("ann"),
           encode(TenantRecord{.name = "ann", .quota = 1_GiB, .issued = 1, .tokens = {{1, 5}}})},
          {key::store("ann", "s"), encode(StoreRecord{.id = 3, .name = "s", .tenant = "ann"})},
          {key::usage("ann"), key::id(8_MiB)},
          {key::lease(4), key::id(1) + key::id(9)},
          {key::alive(1), "", 3'600'000},
          {key::alive(2), "", 3'600'000}};
}

void use_region(Catalog& catalog, RegionRecord record) {
  may_refuse([&] { check_layout(record); });
  const std::uint64_t before = quota_bytes(record);
  for (const auto& [slab, held] : record.holdings())
    require(held.blocks <= kMaxSlabBlocks, "a slab is within its limit");
  const Roster roster(catalog);
  Placer placer(roster, 1);
  static_cast<void>(placer.explain_shape(record));
  if (const auto extents = placer.place(record, 96 * record.redundancy.data(), 0))
    static_cast<void>(record.columns_of(*extents));
  for (const Column& column : record.columns()) {
    if (column.slabs.empty()) continue;
    static_cast<void>(placer.replace(record, column, column.slabs.front().piece));
    record.drop(column.slabs.front().id);
  }
  record.unsettle();
  Transaction change;
  charge_quota(catalog, record.tenant, before, before + 1_MiB, change);
}

/// Nothing here sends to a node, so the addresses in the records stay text.
void use(Catalog& catalog) {
  static auto* const fleet = new Fleet(1);
  const Ledger ledger(catalog, *fleet);
  may_refuse([&] {
    for (const RegionRecord& record : ledger.list()) use_region(catalog, record);
  });
  may_refuse([&] { encode(pool_status(ledger, {Role::administrator}, true)); });
  may_refuse([&] { encode(pool_status(ledger, {Role::tenant, "ann"}, true)); });
  may_refuse([&] {
    const StoreReply reply = open_store(catalog, {.store = {.name = "s", .tenant = "ann"}});
    static_cast<void>(Owners(reply).now(1));
  });
  may_refuse(
      [&] { edit_tenant(catalog, {.action = TenantRequest::Action::rotate, .name = "ann"}); });
  may_refuse([&] { key::parse_lease(catalog.get(key::lease(4)).value_or(Entry()).value); });
  may_refuse([&] { catalog.renew(key::alive(1)); });
}

void read_records(std::string_view input) {
  static const std::vector<Transaction::Put> kSamples = sample_entries();
  static const std::unique_ptr<Catalog> kCatalog = make_sqlite_catalog();
  Transaction change{.puts = kSamples};
  for (Transaction::Put& put : change.puts) {
    if (const std::string_view part = take_part(input); !part.empty()) put.value = part;
  }
  kCatalog->commit(change);
  use(*kCatalog);
}

std::string sample_file() {
  const std::string path = temporary("sample");
  make_sqlite_catalog(path)->commit({.puts = sample_entries()});
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Each part of the input is an offset, and the bytes to put there. Without any it cuts the file.
void read_state_file(std::string_view input) {
  static const std::string kSample = sample_file();
  std::string bytes = kSample;
  while (!input.empty() && !bytes.empty()) {
    std::string_view part = take_part(input);
    const std::size_t at = take<std::uint16_t>(part) % bytes.size();
    bytes.replace(at, part.empty() ? bytes.size() : part.size(), part);
  }
  const std::string path = temporary("state");
  for (const char* ending : {"-wal", "-journal"}) std::filesystem::remove(path + ending);
  write_file(path, bytes);
  use(*make_sqlite_catalog(path));
}

void read_etcd_reply(std::string_view input) {
  const auto reply = etcd::parse_reply(std::string(input));
  if (!reply) return;
  require(reply->leases.size() == reply->entries.size(), "each entry has a lease");
  static_cast<void>(etcd::outcome(*reply));
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  std::string skipped(1, records);
  for (const Transaction::Put& put : sample_entries()) {
    all.push_back(skipped + put.value);
    skipped += kCut;
  }
  // In the header, the schema, and the first and last cells of the pages after it.
  for (const std::uint16_t at : {16, 60, 100, 3900, 4096, 8100, 8192, 12280, 12288, 16380}) {
    all.push_back(std::string{state_file, static_cast<char>(at), static_cast<char>(at >> 8U), 1});
  }
  const std::string header = R"({"header":{"cluster_id":"1","revision":"7"},)";
  const std::string range =
      R"("kvs":[{"key":"YS9i","value":"e30=","mod_revision":"3","lease":"9"}],"more":true)";
  for (const std::string& body :
       {header + range + "}", R"({"result":)" + header + R"("ID":"4","TTL":"5"}})",
        header + R"("succeeded":true,"responses":[{},{"response_txn":{"succeeded":true}}]})",
        header + R"("responses":[{"response_range":{)" + range + "}}]}",
        std::string(R"({"error":{"message":"no leader","grpc_code":14}})"),
        std::string(R"({"error":"full","message":"full","code":8})")})
    all.push_back(static_cast<char>(etcd_reply) + body);
  return all;
}

void run(std::string_view input) {
  may_refuse([&] {
    switch (take<char>(input)) {
      case state_file: return read_state_file(input);
      case etcd_reply: return read_etcd_reply(input);
      default: return read_records(input);
    }
  });
}

}  // namespace farspan::fuzz
