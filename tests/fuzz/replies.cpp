// Gives any bytes to the decoders of messages and tokens, and as a node's replies to a real link.

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <future>

#include "base/system.hpp"
#include "base/units.hpp"
#include "fuzz/harness.hpp"
#include "protocol/encoding.hpp"
#include "protocol/rdma.hpp"
#include "protocol/stores.hpp"
#include "protocol/tenants.hpp"
#include "protocol/values.hpp"
#include "transport/caller.hpp"
#include "transport/socket.hpp"

namespace farspan::fuzz {
namespace {

using namespace protocol;

/// The first byte of an input.
enum Kind : char { message = 'm', token = 't', value = 'v', stream = 's' };

/// What a client does with a layout: it finds the column and the block of each of its blocks.
void follow(const RegionReply& reply) {
  const RegionRecord& record = reply.region;
  check_layout(record);
  require(record.blocks() >= divide_up(record.size, codec::kBlockBytes), "a layout covers it all");
  const std::vector<Column> columns = record.columns();
  for (std::size_t extent = 0; extent < record.extents.size(); ++extent) {
    const codec::Striping& striping = record.extents[extent].striping;
    for (const std::uint64_t block : {std::uint64_t{0}, striping.blocks / 2, striping.blocks - 1}) {
      const auto place = striping.locate(block);
      const auto column = std::find_if(columns.begin(), columns.end(), [&](const Column& each) {
        return each.extent == extent && each.index == place.column;
      });
      require(column != columns.end() && place.run != 0 &&
                  place.block + place.run <= column->blocks * record.redundancy.data(),
              "each block lies in a column");
    }
  }
}

void follow(const StoreReply& reply) {
  const Owners owners(reply);
  for (const auto& choice : {owners.now(reply.store.id), owners.before(reply.store.id)}) {
    for (const std::uint32_t place : choice) require(place < reply.nodes.size(), "it has an owner");
  }
}

void follow(const StoreRequest& request) { check_request(request); }
void follow(const auto& /*message*/) {}

template <class... Messages>
struct Codecs {
  static std::vector<std::string> samples() { return {encode(Messages{})...}; }

  static void read(std::uint8_t number, std::string_view text) {
    constexpr std::array kReaders{&read_as<Messages>...};
    kReaders.at(number % kReaders.size())(text);
  }

  template <class Message>
  static void read_as(std::string_view text) {
    const auto decoded = decode<Message>(text);
    const std::string again = encode(decoded);
    require(encode(decode<Message>(again)) == again, "a message survives another trip");
    follow(decoded);
  }
};

using EveryMessage = Codecs<RegionReply, StoreReply, PoolStatus, RdmaOffer, RdmaAccept, RdmaGrant,
                            RdmaConnect, Hello, SlabGrant, SlabList, SlabOrder, DrainReply,
                            DrainRequest, TenantReply, TenantRequest, StoreRequest, RegionRequest,
                            CatalogRequest, CatalogReply, CatalogLocation>;

void read_token(std::string_view text) {
  if (const auto identity = Identity::parse(text))
    require(identity->text() == text, "an identity has one text");
  const std::string path = temporary("token");
  write_file(path, text);
  may_refuse([&] { static_cast<void>(Secret::read(path)); });
  require(text.find(Credential::read_token(path).token()) != std::string::npos,
          "a token has one text");
}

void read_value(std::string_view text) {
  may_refuse([&] {
    require(parse_get(transport::bytes_of(text)).bytes <= kMaxGetBytes, "a get is bounded");
  });
  const ValuePart part = parse_put(transport::bytes_of(text));
  require(part.request.offset + part.bytes.size() <= part.request.size &&
              sizeof part.request + part.sums.size() + part.bytes.size() == text.size(),
          "a part lies within its value and its payload");
}

/// The tag of a new link's request with this number, if `earlier` ones are unanswered.
constexpr std::uint32_t tag_of(std::uint32_t number, std::uint32_t earlier) {
  return number * 512 + earlier;
}

/// The fuzzer's own alarm interrupts a wait now and then.
bool has_input(const Descriptor& socket, int patience_ms) {
  pollfd wanted{socket.get(), POLLIN, 0};
  return TEMP_FAILURE_RETRY(poll(&wanted, 1, patience_ms)) == 1;
}

/// A link sends a hello, then a request with a landing and one without. `greeting` and `rest` are
/// the answers, after which the node closes. The link must close too.
void answer_link(std::string_view greeting, std::string_view rest) {
  static const auto kNode = transport::Endpoint::local("fake", random_id());
  static const Descriptor kListener = transport::listen_on(kNode.addresses.front());
  std::vector<std::byte> trailer(sizeof(codec::Trailer));
  std::vector<std::byte> block(64);
  transport::Caller caller({.timeout = 20s});
  std::array calls{caller.start(kNode, {.type = Type::read,
                                        .header = {.blocks = 1},
                                        .landing = {std::span(trailer), std::span(block)}}),
                   caller.start(kNode, {.type = Type::status})};

  require(has_input(kListener, 20'000), "the link connects");
  Descriptor socket(accept4(kListener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  std::array<char, 1024> heard{};
  const auto hear_and_say = [&](std::string_view bytes, int patience_ms) {
    if (has_input(socket, patience_ms)) recv(socket.get(), heard.data(), heard.size(), 0);
    send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  };
  hear_and_say(greeting, 20'000);
  // The link says nothing if it waits for more of the greeting.
  hear_and_say(rest, 10);
  shutdown(socket.get(), SHUT_WR);
  while (recv(socket.get(), heard.data(), heard.size(), 0) > 0) {
  }
  caller.cancel_all();
  for (auto& call : calls) may_refuse([&] { call.get(); });
  // It has come again if it was cut off before it could send.
  while (has_input(kListener, 0)) socket = Descriptor(accept(kListener.get(), nullptr, nullptr));
}

std::string reply(Header header, std::string_view payload) {
  header.payload_bytes = payload.size();
  return std::string(reinterpret_cast<const char*>(&header), sizeof header).append(payload);
}

}  // namespace

std::vector<std::string> seeds() {
  const NodeRef node{5, "a:1"};
  RegionReply region{.region = {.size = 3_MiB, .redundancy = "2+1"}, .others = {node}};
  region.region.extents = {{{1024, 512, 2}, 0, {{1, node, 0, 2}, {2, node, 1, 0}}}};
  const StoreReply store{{.copies = 2}, {{node, 1, "x"}, {{6, "b:1"}, 9, "y", true}}};
  PoolStatus status;
  status.nodes.emplace_back();
  status.regions.emplace_back();
  status.stores.emplace_back();
  status.tenants.emplace_back().tokens.emplace_back();

  std::vector<std::string> samples = EveryMessage::samples();
  samples.at(0) = encode(region);
  samples.at(1) = encode(store);
  samples.at(2) = encode(status);
  samples.at(3) = encode(RdmaOffer{{{"nic", true, 1, {{"::1", 64}}}}});
  std::vector<std::string> all;
  all.reserve(samples.size());
  for (char number = 0; const std::string& sample : samples)
    all.push_back(std::string{message, number++} + sample);

  const Credential credential{{Role::tenant, "ann", 7, 1}};
  all.push_back(static_cast<char>(token) + credential.token() + "\n");
  all.push_back(static_cast<char>(token) + credential.identity.text());
  const ValueRequest put{.stamp = 1, .size = 4, .bytes = 4};
  all.push_back(static_cast<char>(value) +
                std::string(reinterpret_cast<const char*>(&put), sizeof put) + "the sum:data");

  const std::string hello = static_cast<char>(stream) +
                            reply({.type = Type::hello, .tag = tag_of(1, 0)}, encode(Hello{})) +
                            std::string(kCut);
  const Header read{.type = Type::read, .tag = tag_of(2, 0)};
  const Header other{.type = Type::status, .tag = tag_of(3, 1)};
  all.push_back(hello + reply(read, std::string(112, 'x')) + reply(other, "{}"));
  all.push_back(hello + reply(other, "{}") +
                reply({.type = Type::read, .status = 3, .tag = read.tag}, "a refusal"));
  return all;
}

void run(std::string_view input) {
  may_refuse([&] {
    switch (take<char>(input)) {
      case token: return read_token(input);
      case value: return read_value(input);
      case stream: {
        const std::string_view greeting = take_part(input);
        return answer_link(greeting, input);
      }
      default: {
        const auto number = take<std::uint8_t>(input);
        return EveryMessage::read(number, input);
      }
    }
  });
}

}  // namespace farspan::fuzz
