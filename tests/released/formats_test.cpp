// What catalogs hold, and what nodes and clients of different releases say to each other. A sample
// here or in messages.txt never changes once it is released; a later form gets one of its own.
// The checksums, parity and keys were computed by a separate program.

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "codec/stripes.hpp"
#include "control/keys.hpp"
#include "protocol/activity.hpp"
#include "protocol/encoding.hpp"
#include "protocol/groups.hpp"
#include "protocol/lookups.hpp"
#include "protocol/stores.hpp"
#include "protocol/tenants.hpp"
#include "protocol/values.hpp"

namespace farspan::protocol {
namespace {

using ::testing::ElementsAre;

std::string hex(ConstBuffer bytes) {
  const std::span view(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  return fmt::format("{:02x}", fmt::join(view, ""));
}

std::string hex_of(const auto& object) { return hex({&object, sizeof object}); }

std::string numbers(auto... values) {
  return fmt::format("{}", fmt::join({static_cast<unsigned>(values)...}, " "));
}

template <class Message>
std::string rewrite(std::string_view text) {
  return encode(decode<Message>(text));
}

#define SAMPLED(Message) \
  { #Message, rewrite < Message> }

const std::map<std::string, std::string (*)(std::string_view)> kRewriters{
    SAMPLED(ActivityReply), SAMPLED(ActivityRequest), SAMPLED(CatalogLocation),
    SAMPLED(CatalogReply),  SAMPLED(CatalogRequest),  SAMPLED(DrainReply),
    SAMPLED(DrainRequest),  SAMPLED(GroupMessage),    SAMPLED(Hello),
    SAMPLED(NodeRecord),    SAMPLED(PoolStatus),      SAMPLED(RdmaAccept),
    SAMPLED(RdmaConnect),   SAMPLED(RdmaGrant),       SAMPLED(RdmaOffer),
    SAMPLED(RegionRecord),  SAMPLED(RegionReply),     SAMPLED(RegionRequest),
    SAMPLED(SlabGrant),     SAMPLED(SlabList),        SAMPLED(SlabOrder),
    SAMPLED(StoreRecord),   SAMPLED(StoreReply),      SAMPLED(StoreRequest),
    SAMPLED(TenantRecord),  SAMPLED(TenantReply),     SAMPLED(TenantRequest)};

TEST(Released, MessagesAndRecordsAreReadWholeAndTheLatestSampleOfEachHasAllItsFields) {
  std::map<std::string, std::string> latest;
  std::ifstream samples(SOURCE_FOLDER "/tests/released/messages.txt");
  for (std::string name, text; samples >> name >> text; latest[name] = text) {
    const auto read = nlohmann::json::parse(kRewriters.at(name)(text));
    for (const auto& change : nlohmann::json::diff(nlohmann::json::parse(text), read))
      EXPECT_EQ(change.at("op"), "add") << name << change.dump();
  }

  std::ifstream source(SOURCE_FOLDER "/src/protocol/encoding.cpp");
  std::size_t kinds = 0;
  for (std::string line; std::getline(source, line);)
    kinds += line.starts_with("FARSPAN_ENCODABLE(") ? 1 : 0;
  EXPECT_EQ(kinds, kRewriters.size());
  for (const auto& [name, rewriter] : kRewriters) EXPECT_EQ(rewriter(latest[name]), latest[name]);
}

TEST(Released, NumbersOnTheWire) {
  using enum Type;
  EXPECT_EQ(
      numbers(hello, ping, read, reread, write, map, survey, install, heat, credit, rdma_offer,
              rdma_connect, rdma_grant, pull, value_put, value_get, value_ask, value_pull, lookup),
      "1 2 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24");
  EXPECT_EQ(numbers(attach, create, open, grow, publish, release, remove, list, status, revise,
                    drain, undrain, store_open, store_remove, share, tenant, activity),
            "32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48");
  EXPECT_EQ(numbers(reserve, fence, review, review_tenants, catalog_get, catalog_list,
                    catalog_commit, catalog_renew, catalog_locate),
            "64 65 66 67 96 97 98 99 100");
  EXPECT_EQ(numbers(kSpilled, kBrief, kHasDescriptor, kAsCargo), "1 2 4 8");

  using Value = ValueRequest;
  EXPECT_EQ(numbers(Value::kCounts, Value::kCarefully, Value::kLocate, Value::kWantsWindow,
                    Value::kHandsOver),
            "1 2 4 8 16");
  EXPECT_EQ(
      numbers(Value::Query::look, Value::Query::pin, Value::Query::remove, Value::Query::discard),
      "0 1 2 3");
  using State = SlabRecord::State;
  EXPECT_EQ(numbers(State::current, State::planned, State::filling), "0 1 2");
  using Action = TenantRequest::Action;
  EXPECT_EQ(numbers(Action::change, Action::add, Action::rotate, Action::revoke), "0 1 2 3");
  EXPECT_EQ(
      numbers(kOldestWireVersion, kGroupBlocks, kMaxEntryBytes, kSegmentBytes, get_head_bytes(24)),
      "1 256 134217728 33554432 64");
}

TEST(Released, BinaryMessages) {
  EXPECT_EQ(hex_of(Header{.type = Type::write,
                          .status = 1,
                          .payload_bytes = 2,
                          .tag = 3,
                          .epoch = 4,
                          .slab = 5,
                          .block = 6,
                          .blocks = 7,
                          .flags = 8}),
            "75fa0a0102000000030000000400000005000000000000000600000007000800");
  EXPECT_EQ(hex_of(Heat{.slab = 1, .uses = 2}), "01000000000000000200000000000000");
  EXPECT_EQ(hex_of(Credit{.bytes = 1, .free_microseconds = 2}), "01000000000000000200000000000000");
  EXPECT_EQ(hex_of(PullSource{.address = 1, .key = 2, .stride = 3}),
            "01000000000000000200000003000000");
  EXPECT_EQ(hex_of(ValueFacts{.stamp = 1, .size = 2}), "01000000000000000200000000000000");
  EXPECT_EQ(hex_of(ValueLocation{.address = 1, .bytes = 2, .keys = 3}),
            "01000000000000000200000003000000");
  EXPECT_EQ(hex_of(ValueRequest{.store = 1,
                                .digest = {.route = 2, .rest = 3},
                                .stamp = 4,
                                .size = 5,
                                .seed = 6,
                                .offset = 7,
                                .bytes = 8,
                                .pin_ms = 9,
                                .flags = 10,
                                .query = ValueRequest::Query::pin,
                                .standing = 11}),
            "0100000000000000020000000000000003000000000000000400000000000000"
            "050000000000000006000000000000000700000008000000090000000a00010b");

  const LookupRequest request{.width = 2,
                              .type = Scalar::bfloat16,
                              .slabs = {4, 5},
                              .rows = {{.offset = 6, .slab = 0, .ends_bag = 1, .weight = 0.5}}};
  EXPECT_EQ(hex(request.pack()),
            "02000000030002000400000000000000050000000000000006000000000001000000003f");
  EXPECT_EQ(hex_of(LookupSeal::of(request.pack(), std::array{1.0F, 2.0F})),
            "11a89f0ce0f0d4f69311e58b57d00d0d");
}

/// The trailers of a stripe at block 3 of piece 2 of region 1, whose checksums cover its bytes.
std::vector<std::string> trailers_of(Redundancy redundancy) {
  std::vector<std::byte> bytes(redundancy.pieces() * codec::kBlockBytes);
  for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = static_cast<std::byte>(at % 251);
  std::vector<codec::Trailer> trailers(redundancy.pieces());
  std::vector<std::uint32_t> sums(redundancy.pieces());
  std::vector<codec::Piece> pieces;
  pieces.reserve(redundancy.pieces());
  for (std::uint32_t piece = 0; piece < redundancy.pieces(); ++piece) {
    pieces.push_back({&bytes[piece * codec::kBlockBytes], codec::kRunBytes, &trailers[piece],
                      &sums[piece],
                      codec::place_of(redundancy, {.region = 1, .piece = 2, .block = 3}, piece)});
  }
  codec::encode(redundancy, pieces, 0, 1, {.epoch = 4, .counter = 5});
  std::vector<std::string> texts(trailers.size());
  std::ranges::transform(trailers, texts.begin(), hex_of<codec::Trailer>);
  return texts;
}

/// No block here has a seal.
std::string trailer(std::string_view head, std::string_view checksum) {
  return fmt::format("{}{:056}{}", head, 0, checksum);
}

TEST(Released, TrailersAndParity) {
  std::array<codec::Trailer, 1> unwritten{};
  codec::stamp_unwritten({.region = 1, .piece = 2, .block = 3}, unwritten);
  EXPECT_EQ(hex_of(unwritten), trailer("00000000000000000000000001000000", "b5d8cdb5"));
  EXPECT_THAT(trailers_of("none"),
              ElementsAre(trailer("05000000000000000400000002000000", "a0581330")));
  EXPECT_THAT(trailers_of("2+1"),
              ElementsAre(trailer("05000000000000000400000002d932a7", "201db174"),
                          trailer("05000000000000000400000002d932a7", "a264fae7"),
                          trailer("05000000000000000400000002d932a7", "fc477a24")));
  EXPECT_THAT(trailers_of("3+3"),
              ElementsAre(trailer("050000000000000004000000023f8be5", "2363ad32"),
                          trailer("050000000000000004000000023f8be5", "a11ae6a1"),
                          trailer("050000000000000004000000023f8be5", "e150801b"),
                          trailer("050000000000000004000000023f8be5", "804765ef"),
                          trailer("050000000000000004000000023f8be5", "c69ad0e0"),
                          trailer("050000000000000004000000023f8be5", "4805afe0")));
}

TEST(Released, WhereABlockOrAKeyLies) {
  const auto [column, block, run] =
      codec::Striping{.blocks = 9000, .unit = 512, .columns = 3}.locate(4100);
  EXPECT_EQ(numbers(column, block, run, codec::row_blocks("4+2"), codec::column_places("4+2")),
            "2 1028 508 64 6");

  StoreReply reply{{.copies = 2}};
  for (unsigned i = 0; i < 5; ++i)
    reply.nodes.push_back({{i, fmt::format("ram-{}:7411", i)}, 1 + i, std::to_string(i / 2)});
  std::string owners;
  for (const char* key : {"a", "b", "c", "d", "e", "f", "g", "h"})
    owners += fmt::format("{} ",
                          fmt::join(Owners(reply).now(codec::name_entry(7, key).digest.route), ""));
  EXPECT_EQ(owners, "34 34 14 30 43 03 14 24 ");
  const codec::EntryName head{.digest = {.route = 1, .rest = 2}, .seed = 3};
  EXPECT_EQ(hex_of(codec::name_segment(head, 4, 5, 6)),
            "d7b02f9318c93fb6a682e3a5cc618137c257ee3915d86852");
}

TEST(Released, Tokens) {
  const Secret secret = Secret::from("an example, and no secret at all");
  EXPECT_EQ(secret.credential({.tenant = "ann", .pool = 1, .token = 2}).token(),
            "farspan1.ann.0000000000000001.2."
            "c6a31eac07e5d2670c60f4575e35e84c9f65d85a2dfd8dbefa5e772cdacb2ecc");
  EXPECT_EQ(hex(secret.credential({.role = Role::node}).key),
            "7353664c042d0f136c4b95cab8210374e51b49fd0abadad3b965444124f6b008");
  EXPECT_EQ(hex(secret.credential({.role = Role::administrator}).key),
            "8ce6d497e49194d95edce35246bc300da132329e435cc1badaf4919c8f76a2cd");
  EXPECT_EQ(secret.fingerprint(), 0x29c214db2b28faa9U);
}

TEST(Released, KeysOfTheCatalog) {
  namespace key = control::key;
  EXPECT_THAT((std::vector<std::string>{key::kPool, key::kWarden, key::kCensus, key::kLayouts,
                                        key::kMembers, key::kDomains, key::kTenancy, key::kLeaving,
                                        key::name("a", "b"), key::store("a", "b"), key::tenant("a"),
                                        key::usage("a")}),
              ElementsAre("pool", "warden", "census", "layouts", "members", "domains", "tenancy",
                          "leaving", "names/a/b", "stores/a/b", "tenants/a", "usage/a"));
  const std::map<std::string, std::string (*)(std::uint64_t)> by_id{
      {"nodes", key::node},      {"alive", key::alive},    {"draining", key::draining},
      {"awaited", key::awaited}, {"regions", key::region}, {"sessions", key::session},
      {"writers", key::writer},  {"leases", key::lease},   {"attend", key::attend},
      {"scratch", key::scratch}};
  for (const auto& [folder, make] : by_id) EXPECT_EQ(make(0xAB), folder + "/00000000000000ab");
  EXPECT_EQ(key::pool(1) + key::review(2, 3),
            "0000000000000001/review/0000000000000002/0000000000000003");
}

}  // namespace
}  // namespace farspan::protocol
