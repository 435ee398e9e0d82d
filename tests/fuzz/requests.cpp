// Sends any bytes to a real node in this process: as a stranger, or as a tenant who knows all the
// ids of another. Each frame must be answered, and the other's data must neither show nor change.

#include <sys/socket.h>

#include "base/units.hpp"
#include "fuzz/harness.hpp"
#include "node/node.hpp"
#include "protocol/lookups.hpp"
#include "protocol/rdma.hpp"
#include "tenancy/line.hpp"

namespace farspan::fuzz {
namespace {

using protocol::Header;
using protocol::RegionReply;
using protocol::RegionRequest;
using protocol::Type;
using protocol::ValueRequest;
using test::Line;
using test::raw_text;

/// The first byte of an input. A stream goes as it is; frames are parts, and get their sizes.
enum Way : std::uint8_t { stranger, stream, frames_by_unix, frames_by_tls, frames_in_clear, ways };

/// Inputs say these for ids that are random: the caller's own, and the other tenant's.
constexpr std::uint64_t kOwn = 1;
constexpr std::uint64_t kOthers = 2;
constexpr std::uint64_t kOwnRegion = 111'111;
constexpr std::uint64_t kOthersRegion = 222'222;

constexpr std::uint64_t kOthersLease = 77;
/// Some of what the other tenant has written.
constexpr std::string_view kMarks = "\xA7\xA7\xA7\xA7\xA7\xA7\xA7\xA7";
constexpr std::size_t kValueBytes = 40'000;
/// What the inputs leave behind would slow it down.
constexpr unsigned kInputsPerNode = 300;

NodeSettings node_settings() {
  NodeSettings settings;
  settings.memory = 16_MiB;
  settings.listen = "127.0.0.1:0";
  settings.threads = 1;
  settings.spin = Duration();
  settings.rdma_devices = "off";
  settings.lease_timeout = 1h;
  settings.scratch_timeout = 1h;
  settings.secret_file = temporary("secret");
  write_file(*settings.secret_file, std::string(40, 's'));
  return resolve(settings);
}

class Stage {
 public:
  Stage() {
    Line admin(local_, secret_.credential({protocol::Role::administrator}));
    pool_ = admin.ask<RegionReply>(Type::attach, RegionRequest{}).pool;
    for (const char* name : {"own", "other"}) {
      admin.ask<protocol::TenantReply>(
          Type::tenant, protocol::TenantRequest{.action = protocol::TenantRequest::Action::add,
                                                .name = name,
                                                .has_quota = true,
                                                .quota = 6_MiB});
    }
    Line own(local_, credential("own"));
    own_ = furnish(own, 1, 'o');
    other_.emplace(local_, credential("other"));
    others_ = furnish(*other_, kOthersLease, '\xA7');
  }

  void play(std::string_view input) {
    const auto way = static_cast<Way>(take<std::uint8_t>(input) % ways);
    const auto& address = way < frames_by_tls ? local_ : tcp_;
    Line line =
        way == stranger ? Line(address) : Line(address, credential("own"), way == frames_by_tls);
    // Or the ports would run out.
    const linger reset{1, 0};
    setsockopt(line.fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    if (way <= stream) {
      has_sent_marks_ |= input.find(kMarks) != std::string::npos;
      line.send(input);
      shutdown(line.fd(), SHUT_WR);
      check_reply(line.rest());
    }
    for (int left = 32; way > stream && !input.empty() && left > 0; --left)
      send_frame(line, take_part(input));
    check_other();
  }

 private:
  struct Goods {
    protocol::RegionRecord region;
    std::uint64_t slab = 0;
    std::uint64_t store = 0;
  };

  [[nodiscard]] protocol::Credential credential(const char* tenant) const {
    return secret_.credential({protocol::Role::tenant, tenant, pool_, 1});
  }

  static Goods furnish(Line& line, std::uint64_t lease, char filling) {
    const RegionRequest request{.session = 1, .name = "r", .lease = lease, .size = 1_MiB + 1};
    Goods goods{line.ask<RegionReply>(Type::create, request).region};
    goods.slab = goods.region.extents.at(0).slabs.at(0).id;
    line.call({.type = Type::write, .epoch = 1, .slab = goods.slab, .blocks = 1},
              test::stamped_blocks(std::string(codec::kBlockBytes, filling),
                                   {goods.region.id, 0, 0}, {1, 1}));
    const protocol::StoreRequest store{.store = {.name = "s"}, .creates = true};
    goods.store = line.ask<protocol::StoreReply>(Type::store_open, store).store.id;
    // By the digest that inputs can know.
    std::string put = test::value_payload(kOwn, "key", std::string(kValueBytes, filling));
    std::memcpy(put.data(), &goods.store, sizeof goods.store);
    line.call({.type = Type::value_put}, put);
    return goods;
  }

  static void replace(std::string& text, std::uint64_t number, std::uint64_t id) {
    const std::string word = std::to_string(number);
    if (const std::size_t at = text.find(word); at != std::string::npos)
      text.replace(at, word.size(), std::to_string(id));
  }

  /// Puts in the ids, and the bulk that a fuzzer could not make match its checksums.
  void complete(Header& header, std::string& payload) const {
    const Goods& goods = header.slab == kOthers ? others_ : own_;
    if (header.slab == kOwn || header.slab == kOthers) header.slab = goods.slab;
    if (header.type == Type::write && payload.empty() && header.blocks <= protocol::kGroupBlocks) {
      payload = test::stamped_blocks(std::string(header.blocks * codec::kBlockBytes, 'w'),
                                     {goods.region.id, 0, header.block}, {header.epoch, 2});
    }
    if (header.type >= Type::value_put && header.type <= Type::value_ask &&
        payload.size() >= sizeof(ValueRequest)) {
      std::string_view rest = payload;
      auto request = take<ValueRequest>(rest);
      if (request.store == kOwn) request.store = own_.store;
      if (request.store == kOthers) request.store = others_.store;
      std::memcpy(payload.data(), &request, sizeof request);
      if (header.type == Type::value_put && rest.empty() && request.bytes <= protocol::kMaxPutBytes)
        payload.resize(sizeof request + request.sum_bytes() + request.bytes);
    }
    constexpr std::size_t kFirstSlab = sizeof(protocol::LookupHead);
    if (header.type == Type::lookup && payload.size() >= kFirstSlab + sizeof header.slab)
      std::memcpy(&payload[kFirstSlab], &header.slab, sizeof header.slab);
    replace(payload, kOwnRegion, own_.region.id);
    replace(payload, kOthersRegion, others_.region.id);
  }

  void send_frame(Line& line, std::string_view frame) {
    auto header = take<Header>(frame);
    header.magic = protocol::kMagic;
    std::string payload(frame);
    complete(header, payload);
    has_sent_marks_ |= payload.find(kMarks) != std::string::npos;
    may_refuse([&] { check_reply(line.call(header, payload)); });
  }

  void check_reply(std::string_view reply) const {
    require(has_sent_marks_ || reply.find(kMarks) == std::string::npos,
            "no reply has the other tenant's bytes");
  }

  void check_other() {
    require(
        other_->ask<RegionReply>(Type::open, RegionRequest{.name = "r"}).region == others_.region,
        "the other tenant's record is unchanged");
    require(other_->call({.type = Type::read, .slab = others_.slab, .blocks = 1})
                .ends_with(std::string(codec::kBlockBytes, '\xA7')),
            "the other tenant's block is unchanged");
    ValueRequest value = test::value_request(kOwn, "key", kValueBytes);
    value.store = others_.store;
    require(other_->call({.type = Type::value_get}, raw_text(value))
                .ends_with(std::string(kValueBytes, '\xA7')),
            "the other tenant's value is unchanged");
  }

  const NodeSettings settings_ = node_settings();
  const protocol::Secret secret_ = protocol::Secret::read(*settings_.secret_file);
  node::Node node_{settings_, node::Reach::pool};
  const transport::SocketAddress local_ = transport::local_address(node_.self().id);
  const transport::SocketAddress tcp_ = test::socket_address(node_.self().address);
  std::uint64_t pool_ = 0;
  Goods own_;
  Goods others_;
  std::optional<Line> other_;
  bool has_sent_marks_ = false;
};

std::string frame(const Header& header, std::string_view payload = {}) {
  return raw_text(header).append(payload).append(kCut);
}

template <class Request>
std::string control(Type type, const Request& request) {
  return frame({.type = type}, protocol::encode(request));
}

std::vector<std::string> frames_about(std::uint64_t whose, std::uint64_t region,
                                      std::uint64_t lease) {
  std::vector<std::string> all;
  for (const Type type : {Type::read, Type::reread, Type::write, Type::map, Type::survey,
                          Type::install, Type::credit, Type::rdma_grant, Type::pull})
    all.push_back(frame({.type = type, .epoch = 1, .slab = whose, .blocks = 17}));
  for (const Type type : {Type::attach, Type::open, Type::grow, Type::publish, Type::revise,
                          Type::release, Type::share, Type::remove, Type::list, Type::status}) {
    all.push_back(control(type, RegionRequest{.session = 1,
                                              .region = region,
                                              .name = "r",
                                              .lease = lease,
                                              .size = 5000,
                                              .doubted = {1},
                                              .other = "other"}));
  }
  const protocol::LookupRequest lookup{9, Scalar::float32, {0}, {{0, 0, 1}, {4090}, {7, 0, 1, 2}}};
  all.push_back(frame({.type = Type::lookup, .slab = whose}, transport::text_of(lookup.pack())));
  ValueRequest value = test::value_request(kOwn, "key", kValueBytes);
  value.store = whose;
  for (const std::uint16_t flags : {0, 12}) {
    value.flags = flags;
    all.push_back(frame({.type = Type::value_get}, raw_text(value)));
  }
  value.query = ValueRequest::Query::remove;
  const std::string removal = frame({.type = Type::value_ask}, raw_text(value));
  value.stamp = 2;
  value.flags = ValueRequest::kHandsOver;
  all.push_back(removal + frame({.type = Type::value_put}, raw_text(value)));
  return all;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> frames = frames_about(kOwn, kOwnRegion, 1);
  for (const std::string& each : frames_about(kOthers, kOthersRegion, kOthersLease))
    frames.push_back(each);
  const RegionRequest scratch{.session = 2, .lease = 5, .size = 9000};
  frames.push_back(control(Type::create, scratch) + control(Type::release, scratch));
  const protocol::StoreRequest store{.store = {.name = "t"}, .creates = true};
  frames.push_back(control(Type::store_open, store) + control(Type::store_remove, store));
  frames.push_back(control(Type::tenant, protocol::TenantRequest{.name = "other"}));
  frames.push_back(control(Type::drain, protocol::DrainRequest{}));
  frames.push_back(control(Type::rdma_connect, protocol::RdmaConnect{}));
  frames.push_back(frame({.type = Type::heat}, raw_text(protocol::Heat{1, 1})));
  frames.push_back(frame({.type = Type::value_put}, test::value_payload(kOwn, "small", "value")));

  std::vector<std::string> all;
  all.reserve(frames.size());
  for (const std::string& each : frames) all.push_back(raw_text(frames_by_unix) + each);
  for (const Way way : {frames_by_tls, frames_in_clear})
    all.push_back(raw_text(way) + frames.front() + frames.at(10));
  const std::string hello = encode(protocol::Hello{});
  const Header lead{.type = Type::hello, .payload_bytes = static_cast<std::uint32_t>(hello.size())};
  for (const Way way : {stranger, stream})
    all.push_back(raw_text(way) + raw_text(lead) + hello + raw_text(Header{.type = Type::ping}));
  const transport::Tls opening(protocol::Credential{});
  all.push_back(raw_text(stranger) +
                std::string(transport::text_of({opening.output.data(), opening.output.size()})));
  return all;
}

void run(std::string_view input) {
  // It is left running at the end, when libraries may already have cleaned up.
  static auto* const stage = new std::optional<Stage>;
  static unsigned count = 0;
  if (count++ % kInputsPerNode == 0) stage->emplace();
  (*stage)->play(input);
}

}  // namespace farspan::fuzz
