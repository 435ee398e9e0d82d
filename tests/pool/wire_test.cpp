// Peers that break the protocol, on both sides of a connection. All of them are this test's own.

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <random>

#include "pool/fixture.hpp"
#include "protocol/encoding.hpp"
#include "protocol/lookups.hpp"
#include "transport/byte_queue.hpp"
#include "transport/socket.hpp"

namespace farspan::test {
namespace {

using protocol::Header;
using protocol::Type;
using ::testing::HasSubstr;

/// A blocking socket that sends whatever it is told to.
class Raw {
 public:
  explicit Raw(const transport::SocketAddress& address) : socket_(transport::open_socket(address)) {
    fcntl(socket_.get(), F_SETFL, 0);
    transport::tune_socket(socket_.get(), address, {});
    EXPECT_EQ(::connect(socket_.get(), address.get(), address.size), 0);
  }
  explicit Raw(Descriptor socket) : socket_(std::move(socket)) {}

  void send_bytes(std::string_view bytes) {
    static_cast<void>(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
  }
  void send_header(const Header& header) {
    send_bytes({reinterpret_cast<const char*>(&header), sizeof header});
  }
  void send(Header header, std::string_view payload = {}) {
    header.payload_bytes = payload.size();
    send_header(header);
    send_bytes(payload);
  }

  /// Nothing if the connection has ended.
  std::optional<std::pair<Header, std::string>> receive() {
    Header header;
    if (!fill(&header, sizeof header)) return std::nullopt;
    std::string payload(header.payload_bytes, '\0');
    if (!fill(payload.data(), payload.size())) return std::nullopt;
    return {{header, payload}};
  }

  /// The reply's payload; a refusal is thrown.
  std::string call(const Header& header, std::string_view payload = {}) {
    send(header, payload);
    const auto [reply, text] = receive().value();
    if (reply.status != 0) throw Error(static_cast<ErrorCode>(reply.status), text);
    return text;
  }
  std::string greet(const protocol::Hello& hello = {}) {
    return call({.type = Type::hello}, encode(hello));
  }

  std::deque<Descriptor> descriptors;

 private:
  bool fill(void* into, std::size_t size) {
    for (iovec part{into, size}; part.iov_len != 0;) {
      const ssize_t got = transport::receive_some(socket_.get(), {&part, 1}, &descriptors);
      if (got < 0) return false;
      part = {static_cast<char*>(part.iov_base) + got, part.iov_len - got};
    }
    return true;
  }

  Descriptor socket_;
};

transport::SocketAddress tcp_address(const std::string& address) {
  return transport::resolve(transport::HostPort::parse(address), 1s).front();
}

/// One node that holds one region, which must be unharmed at the end.
class BadRequests : public EveryTransport {
 protected:
  void SetUp() override {
    start(1);
    Pool pool = connect();
    filled(pool, "r", data);
    Raw raw(tcp_address(cluster->address(0)));
    node = protocol::decode<protocol::Hello>(raw.greet()).node;
    record = protocol::decode<protocol::RegionReply>(
                 raw.call({.type = Type::open}, encode(protocol::RegionRequest{.name = "r"})))
                 .region;
    slab = record.extents.at(0).slabs.at(0).id;
  }

  void TearDown() override { EXPECT_TRUE(same(read_all(connect().open("r")), data)); }

  Raw dial() {
    return Raw(GetParam() == Transport::shm ? transport::local_address(node)
                                            : tcp_address(cluster->address(0)));
  }

  /// The payload of a write of zeros to block 0.
  [[nodiscard]] std::string zeros(codec::Version version) const {
    std::string payload(codec::kStoredBlockBytes, '\0');
    codec::Trailer trailer;
    codec::stamp(Bytes(kBlock).data(), {record.id, 0, 0}, version, {&trailer, 1});
    std::memcpy(payload.data(), &trailer, sizeof trailer);
    return payload;
  }

  const Bytes data = random_bytes(2_MiB, 1);
  std::uint64_t node = 0;
  std::uint64_t slab = 0;
  protocol::RegionRecord record;
};

INSTANTIATE_TEST_SUITE_P(, BadRequests, ::testing::Values(Transport::shm, Transport::tcp),
                         ::testing::PrintToStringParamName());

TEST_P(BadRequests, ForeignBytesGetAnErrorAndAClosedConnection) {
  Raw raw = dial();
  raw.send_bytes("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  EXPECT_THAT(raw.receive().value().second, HasSubstr("not a Farspan request"));
  EXPECT_FALSE(raw.receive());
}

TEST_P(BadRequests, LookupsStayWithinTheirSlabsAndLimits) {
  Raw raw = dial();
  raw.greet();
  const auto ask = [&](std::uint32_t width, const std::vector<protocol::LookupRow>& rows,
                       Scalar type = Scalar::float32, std::size_t cut = 0) {
    const Bytes payload = protocol::LookupRequest{width, type, {slab}, rows}.pack();
    return raw.call({.type = Type::lookup},
                    transport::text_of({payload.data(), payload.size() - cut}));
  };
  constexpr std::uint32_t kLast = 2_MiB - 40;
  EXPECT_EQ(ask(10, {{kLast, 0, 1}}).size(), sizeof(protocol::LookupSeal) + 40);
  EXPECT_ERROR(out_of_range, "is outside its slab", ask(10, {{kLast + 1, 0, 1}}));
  EXPECT_ERROR(out_of_range, "is outside its slab", ask(10, {{UINT32_MAX, 0, 1}}));
  EXPECT_ERROR(protocol, "does not name", ask(10, {{0, 1, 1}}));
  EXPECT_ERROR(protocol, "no width", ask(0, {{0, 0, 1}}));
  EXPECT_ERROR(protocol, "too large", ask(UINT32_MAX, {{0, 0, 1}}));
  EXPECT_ERROR(protocol, "too large", ask(1, std::vector<protocol::LookupRow>(513, {0, 0, 1})));
  EXPECT_ERROR(protocol, "cut short", ask(10, {}));
  EXPECT_ERROR(protocol, "cut short", ask(10, {{0, 0, 0}}));
  EXPECT_ERROR(protocol, "cut short", ask(10, {{0, 0, 1}, {0, 0, 1}}, Scalar::float32, 1));
  EXPECT_ERROR(unsupported, "of type 9", ask(10, {{0, 0, 1}}, Scalar{9}));
}

TEST_P(BadRequests, OversizedRequestIsRefusedBeforeItsPayloadComes) {
  for (const Header& request : {Header{.type = Type::write, .payload_bytes = UINT32_MAX},
                                Header{.type = Type::create, .payload_bytes = 1_MiB}}) {
    Raw raw = dial();
    raw.greet();
    raw.send_header(request);
    EXPECT_THAT(raw.receive().value().second, HasSubstr("over the limit"));
    EXPECT_FALSE(raw.receive());
  }
}

TEST_P(BadRequests, HelloComesFirstAndNegotiatesTheVersion) {
  Raw raw = dial();
  EXPECT_ERROR(protocol, "must be hello", raw.call({.type = Type::list}));
  EXPECT_ERROR(unsupported, "upgrade", raw.greet({.oldest_version = 90, .version = 99}));
  const auto hello =
      protocol::decode<protocol::Hello>(raw.greet({.version = 99, .features = {"new"}}));
  EXPECT_EQ(hello.version, protocol::kWireVersion);
  EXPECT_TRUE(hello.features.empty());
  EXPECT_ERROR(unsupported, "type 200", raw.call({.type = static_cast<Type>(200)}));
}

TEST_P(BadRequests, MalformedControlRequestsAreRefused) {
  Raw raw = dial();
  raw.greet();
  for (const std::string& junk : {std::string(), std::string("{"), std::string(R"({"size":-1})"),
                                  std::string(R"({"name":7})"), std::string(10'000, '[')}) {
    EXPECT_ERROR(protocol, "malformed", raw.call({.type = Type::create}, junk));
  }
  EXPECT_ERROR(protocol, "session", raw.call({.type = Type::create}, "{}"));
  EXPECT_ERROR(invalid_argument, "empty", raw.call({.type = Type::remove}, "{}"));
  EXPECT_ERROR(protocol, "blocks", raw.call({.type = Type::reserve}, R"({"blocks":4000000000})"));
  raw.call({.type = Type::review}, encode(protocol::SlabOrder{record.id}));
}

TEST_P(BadRequests, UndoingACreateStopsOrRemovesItButSparesTheNextWriter) {
  Pool pool = connect();
  std::optional<Raw> raw = dial();
  raw->greet();
  const auto create = [&](const char* name, std::uint64_t lease) {
    raw->call({.type = Type::create}, encode(protocol::RegionRequest{
                                          .session = 1, .name = name, .lease = lease, .size = 1}));
  };
  const auto undo = [&](std::uint64_t lease) {
    raw->call({.type = Type::release},
              encode(protocol::RegionRequest{.lease = lease, .undo = true}));
  };
  undo(1);
  EXPECT_ERROR(cancelled, "given up", create("overtaken", 1));
  create("undone", 2);
  undo(2);
  EXPECT_EQ(pool.status().regions.size(), 1);

  create("taken over", 3);
  raw = dial();  // Hanging up frees its lease.
  raw->greet();
  ASSERT_TRUE(eventually([&] { return !pool.list().back().has_writer; }));
  pool.open("taken over", kForWriting).write(0, Bytes{std::byte{7}}).wait();
  undo(3);
  EXPECT_TRUE(same(read_all(pool.open("taken over")), {std::byte{7}}));
}

TEST_P(BadRequests, APublishThatArrivesAfterALaterGrowIsRefused) {
  Raw raw = dial();
  raw.greet();
  protocol::RegionRequest request{.session = 1, .lease = 1, .size = 1};
  const auto call = [&](Type type) {
    return protocol::decode<protocol::RegionReply>(raw.call({.type = type}, encode(request)))
        .region;
  };
  request.region = call(Type::create).id;
  request.step = 2;
  request.size = 1_MiB;
  call(Type::grow);
  request = {
      .session = 1, .region = request.region, .name = "late", .lease = 1, .step = 1, .size = 1};
  EXPECT_ERROR(cancelled, "later request", call(Type::publish));
}

TEST_P(BadRequests, RangesOutsideASlabAreRefused) {
  Raw raw = dial();
  raw.greet();
  for (const auto& [block, blocks] : std::vector<std::pair<std::uint32_t, std::uint16_t>>{
           {0, 0}, {512, 1}, {511, 2}, {255, 2}, {UINT32_MAX, 2}, {0, 257}, {0, UINT16_MAX}}) {
    const Header request{.type = Type::read, .slab = slab, .block = block, .blocks = blocks};
    EXPECT_ERROR(protocol, "blocks", raw.call(request));
  }
  EXPECT_ERROR(lost, "removed", raw.call({.type = Type::read, .slab = slab + 1, .blocks = 1}));
}

TEST_P(BadRequests, WritesAreAdmittedByEpochVersionAndChecksum) {
  Raw raw = dial();
  raw.greet();
  const Header write{.type = Type::write, .epoch = 1, .slab = slab, .blocks = 1};
  EXPECT_ERROR(protocol, "cannot carry", raw.call(write, "short"));
  EXPECT_ERROR(fenced, "overtaken", raw.call(write, zeros({1, 0})));
  EXPECT_ERROR(protocol, "epoch", raw.call(write, zeros({7, 5})));
  EXPECT_ERROR(fenced, "another writer",
               raw.call({.type = Type::write, .slab = slab, .blocks = 1}, zeros({0, 5})));
  std::string damaged = zeros({1, 5});
  damaged.back() = 1;
  EXPECT_ERROR(corrupt, "damaged", raw.call(write, damaged));
  // A writer that dies in mid-frame changes nothing.
  raw.send_header({.type = Type::write,
                   .payload_bytes = codec::kStoredBlockBytes,
                   .epoch = 1,
                   .slab = slab,
                   .blocks = 1});
  raw.send_bytes(zeros({1, 5}).substr(0, 3000));
}

TEST_P(BadRequests, AMappedSlabIsReadOnly) {
  Raw raw = dial();
  raw.greet();
  if (GetParam() != Transport::shm) {
    EXPECT_ERROR(unsupported, "Unix socket", raw.call({.type = Type::map, .slab = slab}));
    return;
  }
  raw.call({.type = Type::map, .slab = slab});
  const int fd = raw.descriptors.at(0).get();
  EXPECT_EQ(mmap(nullptr, kBlock, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
  EXPECT_EQ(write(fd, "x", 1), -1);
  EXPECT_EQ(ftruncate(fd, 0), -1);
}

TEST_P(BadRequests, AClientThatNeverReadsItsRepliesHoldsUpNobodyElse) {
  Raw raw = dial();
  raw.greet();
  for (int i = 0; i < 100; ++i) raw.send({.type = Type::reread, .slab = slab, .blocks = 256});
  EXPECT_TRUE(same(read_all(connect().open("r")), data));
  for (int i = 0; i < 100; ++i) ASSERT_EQ(raw.receive().value().first.status, 0);
}

TEST_P(BadRequests, RandomFramesAreEachAnswered) {
  Raw raw = dial();
  raw.greet();
  std::mt19937_64 random(1);
  for (std::uint32_t tag = 0; tag < 3000; ++tag) {
    const Bytes junk = random_bytes(random() % 2 == 0 ? 0 : random() % 5000, tag);
    raw.send({.type = static_cast<Type>(random() % 2 == 0 ? 8 + random() % 4 : random()),
              .tag = tag,
              .epoch = static_cast<std::uint32_t>(random() % 3),
              .slab = slab,
              .block = static_cast<std::uint32_t>(random() % 600),
              .blocks = static_cast<std::uint16_t>(random() % 20)},
             transport::text_of(junk));
    ASSERT_EQ(raw.receive().value().first.tag, tag);
  }
}

/// Connects to a server that answers the client's hello with `answer`.
void connect_to_fake(const std::function<void(Raw&, const Header&)>& answer) {
  const Descriptor listener = transport::listen_on(tcp_address("127.0.0.1:0"));
  std::optional<Raw> accepted;
  const std::jthread server([&] {
    pollfd readable{listener.get(), POLLIN, 0};
    poll(&readable, 1, 60'000);
    accepted.emplace(Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)));
    answer(*accepted, accepted->receive().value().first);
  });
  static_cast<void>(farspan::connect(transport::bound_address(listener.get()).numeric().text()));
}

TEST(BadReplies, AreErrorsInTheClient) {
  EXPECT_ERROR(protocol, "does not answer like a Farspan node",
               connect_to_fake([](Raw& raw, auto&) { raw.send_bytes("-ERR\r\n"); }));
  EXPECT_ERROR(protocol, "fits no request", connect_to_fake([](Raw& raw, Header hello) {
                 ++hello.tag;
                 raw.send(hello, "{}");
               }));
  EXPECT_ERROR(protocol, "fits no request", connect_to_fake([](Raw& raw, Header hello) {
                 hello.payload_bytes = UINT32_MAX;
                 raw.send_header(hello);
               }));
  EXPECT_ERROR(denied, "does not say why", connect_to_fake([](Raw& raw, Header hello) {
                 hello.status = static_cast<std::uint8_t>(ErrorCode::denied);
                 raw.send(hello);
               }));
  EXPECT_ERROR(unsupported, "wire version 99", connect_to_fake([](Raw& raw, const Header& hello) {
                 raw.send(hello, R"({"version":99})");
               }));
}

}  // namespace
}  // namespace farspan::test
