// Each type of request, from a tenant who knows all of another's ids.

#include <fmt/core.h>

#include "protocol/lookups.hpp"
#include "protocol/tenants.hpp"
#include "tenancy/lines.hpp"

namespace farspan::test {

INSTANTIATE_TEST_SUITE_P(, TenantLines, ::testing::Values(Transport::shm, Transport::tcp),
                         ::testing::PrintToStringParamName());

namespace {

using protocol::Header;
using protocol::RegionRecord;
using protocol::RegionReply;
using protocol::RegionRequest;
using protocol::Type;
using protocol::ValueRequest;

/// Bob asks for what is Ann's. After that the same request must work for whoever has the right.
class EveryRequest : public TenantLines {
 protected:
  static constexpr std::uint64_t kSession = 5;
  static constexpr std::size_t kValueBytes = 20'000;

  void SetUp() override {
    start(2);
    for (const char* each : {"ann", "bob"}) file(each, admin().add_tenant(each));
    ann = dial("ann");
    node = dial("node");
  }

  /// Gives Ann a named region and a scratch one, both with leases, and a store with a value.
  void furnish() {
    for (const RegionRecord* old : {&region, &scratch})
      outcome(*ann, {.type = Type::remove}, encode(RegionRequest{.region = old->id}));
    name = fmt::format("ann's {}", ++round_);
    RegionRequest request{
        .session = kSession, .lease = 2 * round_, .size = kBlock, .label = cluster->address(0)};
    scratch = ann->ask<RegionReply>(Type::create, request).region;
    request.name = name;
    ++request.lease;
    region = ann->ask<RegionReply>(Type::create, request).region;
    slab = region.extents.at(0).slabs.at(0).id;
    ann->call(about_block(Type::write), block_of(marked(kBlock), 1));
    store = store_id(*ann, name);
    ann->call({.type = Type::value_put}, value_payload(store, "key", marked(kValueBytes)));
  }

  /// Returns false for a type that it does not know. There is no default, so that one cannot be
  /// forgotten.
  bool try_as_bob(Type type) {
    switch (type) {
      case Type::hello: try_hello(); return true;
      case Type::ping:
      case Type::heat:
      case Type::credit: try_hint(type); return true;
      case Type::read:
      case Type::reread:
      case Type::write:
      case Type::map: try_blocks(type); return true;
      // tests/rdma/tenants_test.cpp has these where there is RDMA.
      case Type::rdma_offer:
      case Type::rdma_connect:
      case Type::rdma_grant:
      case Type::pull:
      case Type::value_pull:
        EXPECT_ERROR(unsupported, "", bob->call(about_block(type)));
        return true;
      case Type::value_put: try_put(); return true;
      case Type::value_get: try_get(); return true;
      case Type::value_ask: try_ask(); return true;
      case Type::lookup: try_lookup(); return true;
      case Type::attach: try_attach(); return true;
      case Type::create: try_create(); return true;
      case Type::release: try_release(); return true;
      case Type::open:
      case Type::grow:
      case Type::publish:
      case Type::remove:
      case Type::revise:
      case Type::share: try_region(type); return true;
      case Type::list:
      case Type::activity:
      case Type::status: try_listing(type); return true;
      case Type::store_open:
      case Type::store_remove: try_store(type); return true;
      case Type::drain:
      case Type::undrain:
      case Type::tenant: try_administration(type); return true;
      case Type::survey:
      case Type::install:
      case Type::reserve:
      case Type::fence:
      case Type::review:
      case Type::review_tenants:
      case Type::catalog_get:
      case Type::catalog_list:
      case Type::catalog_commit:
      case Type::catalog_renew:
      case Type::catalog_locate: try_as_node(type); return true;
    }
    return false;
  }

  static bool is_about_data(Type type) {
    return type < Type::attach && type != Type::survey && type != Type::install;
  }

  [[nodiscard]] Header about_block(Type type) const {
    return {.type = type, .epoch = region.epoch, .slab = slab, .blocks = 1};
  }

  std::optional<Line> ann, bob, node;
  std::string name;
  RegionRecord region, scratch;
  std::uint64_t slab = 0;
  std::uint64_t store = 0;

 private:
  [[nodiscard]] std::string block_of(std::string_view bytes, std::uint64_t counter) const {
    return stamped_blocks(bytes, {region.id, 0, 0}, {region.epoch, counter});
  }

  /// With Ann's name where a node would take a tenant's, if it took it from the caller's word.
  static std::string claiming(const auto& request) {
    return R"({"tenant":"ann",)" + encode(request).substr(1);
  }
  static Header for_ann(Type type) {
    return {.type = type, .slab = codec::name_entry(0, "ann").seed};
  }

  static std::string outcome(Line& line, const Header& header, std::string_view payload = {}) {
    try {
      return line.call(header, payload);
    } catch (const Error& error) {
      return fmt::format("{}: {}", to_string(error.code()), error.what());
    }
  }

  RegionRecord latest(const RegionRecord& record) {
    return ann->ask<RegionReply>(Type::open, RegionRequest{.region = record.id}).region;
  }

  bool has_writer(Line& line, const std::string& region_name) {
    for (const RegionInfo& info : line.ask<PoolStatus>(Type::list, RegionRequest{}).regions) {
      if (info.name == region_name) return info.has_writer;
    }
    throw std::runtime_error("it is not listed");
  }

  std::string get(Line& line, const char* key = "key") {
    return line.call({.type = Type::value_get}, raw_text(value_request(store, key, kValueBytes)));
  }

  void expect_untouched() {
    EXPECT_EQ(encode(record_of(*ann, name)), encode(region));
    EXPECT_EQ(encode(latest(scratch)), encode(scratch));
    EXPECT_TRUE(has_writer(*ann, name));
    EXPECT_TRUE(ann->call(about_block(Type::reread)) == block_of(marked(kBlock), 1));
    // It is refused if the slab has been fenced.
    ann->call(about_block(Type::write), block_of(marked(kBlock), 1));
    EXPECT_EQ(store_id(*ann, name), store);
    EXPECT_TRUE(get(*ann).ends_with(marked(kValueBytes)));
    EXPECT_TRUE(bob->descriptors.empty());
  }

  void try_hello() {
    bob->call({.type = Type::hello},
              claiming(protocol::Hello{.is_local = GetParam() == Transport::shm}));
    try_blocks(Type::read);
  }

  /// Their replies say nothing about a slab.
  void try_hint(Type type) {
    const auto reply = [&](Line& line, std::uint64_t id) {
      return line.call({.type = type, .slab = id}, raw_text(protocol::Heat{id, 1000})).size();
    };
    EXPECT_EQ(reply(*bob, slab), type == Type::credit ? sizeof(protocol::Credit) : 0);
    EXPECT_EQ(reply(*bob, slab + 1), reply(*ann, slab));
    expect_untouched();
  }

  void try_blocks(Type type) {
    const std::string payload = type == Type::write ? block_of(std::string(kBlock, 'b'), 2) : "";
    Header absent = about_block(type);
    ++absent.slab;
    EXPECT_ERROR(lost, "removed or moved", bob->call(about_block(type), payload));
    EXPECT_EQ(outcome(*bob, about_block(type), payload), outcome(*bob, absent, payload));
    expect_untouched();
    if (type == Type::map && GetParam() != Transport::shm) {
      EXPECT_ERROR(unsupported, "Unix socket", ann->call(about_block(type)));
      return;
    }
    const std::string reply = ann->call(about_block(type), payload);
    EXPECT_EQ(has_mark(reply), type == Type::read || type == Type::reread);
    EXPECT_EQ(std::exchange(ann->descriptors, {}).size(), type == Type::map ? 1 : 0);
    EXPECT_EQ(has_mark(ann->call(about_block(Type::read))), type != Type::write);
  }

  /// The sum of one row is that row.
  void try_lookup() {
    const auto row_of = [](std::uint64_t id) {
      const protocol::LookupRequest request{1024, Scalar::float32, {id}, {{.ends_bag = 1}}};
      return std::string(transport::text_of(request.pack()));
    };
    const Header header{.type = Type::lookup};
    EXPECT_ERROR(lost, "removed or moved", bob->call(header, row_of(slab)));
    EXPECT_EQ(outcome(*bob, header, row_of(slab)), outcome(*bob, header, row_of(slab + 1)));
    expect_untouched();
    EXPECT_TRUE(has_mark(ann->call(header, row_of(slab))));
  }

  void try_put() {
    const std::string value(kValueBytes, 'b');
    for (const Header& header : {Header{.type = Type::value_put}, for_ann(Type::value_put)}) {
      for (const char* key : {"key", "new"}) bob->call(header, value_payload(store, key, value));
    }
    expect_untouched();
    EXPECT_EQ(get(*ann, "new"), raw_text(protocol::ValueFacts{}));
    node->call(for_ann(Type::value_put), value_payload(store, "new", value));
    EXPECT_TRUE(get(*ann, "new").ends_with(value));
  }

  void try_get() {
    ValueRequest request = value_request(store, "key", kValueBytes);
    const std::string plain = raw_text(request);
    request.flags = ValueRequest::kLocate | ValueRequest::kWantsWindow;
    for (const Header& header : {Header{.type = Type::value_get}, for_ann(Type::value_get)}) {
      for (const std::string& payload : {plain, raw_text(request)})
        EXPECT_EQ(bob->call(header, payload), raw_text(protocol::ValueFacts{}));
    }
    expect_untouched();
    EXPECT_TRUE(has_mark(node->call(for_ann(Type::value_get), plain)));
    ann->call({.type = Type::value_get}, raw_text(request));
    EXPECT_EQ(std::exchange(ann->descriptors, {}).size(), GetParam() == Transport::shm ? 1 : 0);
  }

  void try_ask() {
    using Query = ValueRequest::Query;
    ValueRequest request = value_request(store, "key", kValueBytes);
    for (const Query query : {Query::look, Query::pin, Query::discard, Query::remove}) {
      request.query = query;
      for (const Header& header : {Header{.type = Type::value_ask}, for_ann(Type::value_ask)})
        EXPECT_EQ(bob->call(header, raw_text(request)), raw_text(protocol::ValueFacts{}));
    }
    expect_untouched();
    EXPECT_EQ(ann->call({.type = Type::value_ask}, raw_text(request)),
              raw_text(protocol::ValueFacts{1, kValueBytes}));
    EXPECT_FALSE(has_mark(get(*ann)));
  }

  /// Closing a connection frees the leases of its session: here, those of Bob's with Ann's number.
  void try_attach() {
    for (std::uint64_t lease = 1000; const std::uint64_t session : {kSession, region.writer}) {
      const RegionRequest request{
          .session = session, .generation = 9, .name = std::to_string(lease), .lease = ++lease};
      {
        Line line = dial("bob");
        line.call({.type = Type::attach}, claiming(request));
        line.call({.type = Type::create}, claiming(request));
        EXPECT_TRUE(has_writer(*bob, request.name));
      }
      EXPECT_TRUE(eventually([&] { return !has_writer(*bob, request.name); }));
      expect_untouched();
    }
  }

  void try_create() {
    RegionRequest request{.session = kSession,
                          .region = scratch.id,
                          .name = name,
                          .lease = scratch.lease,
                          .size = kBlock,
                          .other = "ann"};
    EXPECT_ERROR(cancelled, "given up", bob->call({.type = Type::create}, claiming(request)));
    request.lease = 2000;
    const RegionRecord own =
        protocol::decode<RegionReply>(bob->call({.type = Type::create}, claiming(request))).region;
    EXPECT_EQ(own.tenant, "bob");
    EXPECT_EQ(record_of(*bob, name).id, own.id);
    expect_untouched();
    bob->call({.type = Type::remove}, encode(RegionRequest{.name = name}));
    expect_untouched();
  }

  void try_release() {
    RegionRequest request{.session = kSession, .torn = true};
    for (const bool undo : {true, false}) {
      for (const RegionRecord* each : {&scratch, &region}) {
        std::tie(request.region, request.lease, request.undo) =
            std::tuple(each->id, each->lease, undo);
        bob->call({.type = Type::release}, claiming(request));
      }
    }
    expect_untouched();
    ann->call({.type = Type::release}, encode(request));
    EXPECT_FALSE(has_writer(*ann, name));
  }

  void try_region(Type type) {
    const RegionRecord& target = type == Type::grow || type == Type::publish ? scratch : region;
    RegionRequest request{.session = kSession,
                          .region = target.id,
                          .name = type == Type::publish ? name + " too" : name,
                          .lease = target.lease,
                          .size = 2 * kBlock,
                          .doubted = {slab},
                          .torn = true,
                          .other = type == Type::share ? "default" : "ann"};
    std::vector<RegionRequest> variants(3, request);
    variants[1].lease = 0;
    variants[2].region = 0;
    for (RegionRequest& variant : variants) {
      EXPECT_ERROR(not_found, "no such region", bob->call({.type = type}, claiming(variant)));
      const std::string refusal = outcome(*bob, {.type = type}, claiming(variant));
      variant.region *= 3;
      variant.name += " is not there";
      EXPECT_EQ(outcome(*bob, {.type = type}, claiming(variant)), refusal);
    }
    expect_untouched();
    if (type == Type::open) request.lease = 0;
    const RegionRecord answer = ann->ask<RegionReply>(type, request).region;
    if (type == Type::remove) {
      EXPECT_ERROR(not_found, "", latest(target));
    } else if (type == Type::open || type == Type::revise) {
      EXPECT_EQ(answer.id, target.id);
    } else {
      EXPECT_NE(encode(latest(target)), encode(target));
    }
  }

  void try_listing(Type type) {
    const std::string request = claiming(RegionRequest{.other = "ann"});
    const std::string reply = bob->call({.type = type}, request);
    std::vector words{"\"ann\""};
    if (type != Type::activity) words.push_back("ann's");
    for (const char* word : words) {
      EXPECT_THAT(reply, ::testing::Not(::testing::HasSubstr(word)));
      EXPECT_THAT(ann->call({.type = type}, request), ::testing::HasSubstr(word));
    }
  }

  void try_store(Type type) {
    protocol::StoreRequest request{.store = {.name = name, .tenant = "ann"}};
    for (const std::uint64_t id : {std::uint64_t{0}, store}) {
      request.store.id = id;
      EXPECT_ERROR(not_found, "", bob->call({.type = type}, encode(request)));
    }
    expect_untouched();
    ann->call({.type = type}, encode(request));
    EXPECT_EQ(store_id(*ann, name) == store, type == Type::store_open);
  }

  void try_administration(Type type) {
    const std::string request =
        type == Type::tenant ? encode(protocol::TenantRequest{.name = "ann", .weight = 7})
                             : encode(protocol::DrainRequest{.address = cluster->address(1)});
    const auto state = [&] {
      return std::pair(admin().node(cluster->address(1)).draining,
                       admin().status().tenants.at(0).weight);
    };
    const auto before = state();
    EXPECT_ERROR(denied, "only the administrator", bob->call({.type = type}, request));
    EXPECT_EQ(state(), before);
    dial("administrator").call({.type = type}, request);
    EXPECT_NE(state(), before);
  }

  void try_as_node(Type type) {
    const std::uint64_t pool = ann->ask<RegionReply>(Type::attach, RegionRequest{}).pool;
    const std::string key = fmt::format("{:016x}/regions/{:016x}", pool, region.id);
    std::string payload;
    if (type >= Type::catalog_get) {
      payload = encode(protocol::CatalogRequest{key, {.erases = {key}}});
    } else if (type >= Type::reserve) {
      payload = encode(protocol::SlabOrder{region.id, region.epoch + 1, slab + 1, 0, 1, "ann"});
    } else if (type == Type::install) {
      payload = block_of(std::string(kBlock, 'b'), 2);
    }
    Line administrator = dial("administrator");
    for (Line* line : {&*bob, &*ann, &administrator})
      EXPECT_ERROR(denied, "only nodes", line->call(about_block(type), payload));
    expect_untouched();
    const std::string reply = node->call(about_block(type), payload);
    if (type == Type::catalog_get || type == Type::catalog_list) {
      EXPECT_THAT(reply, ::testing::HasSubstr(name));
    } else if (type == Type::catalog_commit) {
      EXPECT_ERROR(not_found, "", latest(region));
    } else if (type == Type::install) {
      EXPECT_FALSE(has_mark(ann->call(about_block(Type::read))));
    } else if (type == Type::fence) {
      EXPECT_ERROR(fenced, "", ann->call(about_block(Type::write), block_of(marked(kBlock), 2)));
    }
  }

  std::uint64_t round_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, EveryRequest, ::testing::Values(Transport::shm, Transport::tcp),
                         ::testing::PrintToStringParamName());

TEST_P(EveryRequest, TenantsAreApart_WhateverTheyAsk) {
  for (int number = 0; number < 256; ++number) {
    SCOPED_TRACE(fmt::format("type {}", number));
    const auto type = static_cast<Type>(number);
    const bool is_unknown = throws(ErrorCode::unsupported, "does not know requests of type",
                                   [&] { node->call({.type = type}); });
    if (is_unknown && type != Type::pull && type != Type::value_pull) continue;
    furnish();
    bob = dial("bob");
    EXPECT_TRUE(try_as_bob(type)) << "the node knows this type, and the test does not";
    if (GetParam() == Transport::shm) continue;

    bob = dial("bob", false);
    if (is_about_data(type)) {
      furnish();
      try_as_bob(type);
    } else {
      EXPECT_ERROR(denied, "", bob->call({.type = type}, "{}"));
    }
  }
}

TEST_P(EveryRequest, AControlRequestIsRefusedWhereOthersCouldHaveSentIt) {
  furnish();
  const std::string request = encode(RegionRequest{.name = name});
  if (GetParam() == Transport::shm) {
    dial("ann", false).call({.type = Type::remove}, request);
    EXPECT_ERROR(not_found, "", record_of(*ann, name));
    return;
  }
  Line plain = dial("ann", false);
  EXPECT_TRUE(has_mark(plain.call(about_block(Type::read))));
  EXPECT_ERROR(denied, "must come under TLS", plain.call({.type = Type::remove}, request));
  EXPECT_ERROR(denied, "must come under TLS",
               dial("administrator", false).call({.type = Type::tenant}, "{}"));
  EXPECT_EQ(record_of(*ann, name).id, region.id);
  EXPECT_TRUE(dial("node", false).greeting.keeps_tls);
}

}  // namespace
}  // namespace farspan::test
