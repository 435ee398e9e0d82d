// A pipelining client of Redis as a key-value store.
//
//     bench-store-redis PORT

#include "contenders/resp.hpp"
#include "stores/loop.hpp"

namespace farspan::bench {
namespace {

class Redis final : public StoreClient {
 public:
  explicit Redis(std::uint16_t port) : connection_(port, Waiting::sleep) {
    connection_.set_read_ahead(512);
  }

  std::string version() override { return connection_.version(); }

  void start(unsigned /*slot*/, const Request& request) override {
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
      const std::string_view key = request.keys[i];
      if (request.verb == Verb::put) {
        connection_.queue({"SET", key}, request.value(i));
      } else if (request.verb == Verb::get) {
        connection_.queue({"GET", key});
      } else {
        connection_.queue({request.verb == Verb::exists ? "EXISTS" : "DEL", key});
      }
    }
    connection_.flush();
  }

  void wait(unsigned /*slot*/, const Request& request) override {
    std::string expected = request.verb == Verb::put ? "+OK" : ":1";
    if (request.verb == Verb::get) expected = fmt::format("${}", request.value_bytes);
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
      connection_.expect(expected);
      if (request.verb == Verb::get) connection_.bulk(request.value(i));
    }
  }

 private:
  Resp connection_;
};

void run(Words& arguments) {
  Redis client(arguments.next<std::uint16_t>("the server's port"));
  const Pages arena = huge_private(kArenaBytes);
  take_turns(client, {arena.data(), arena.size()});
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
