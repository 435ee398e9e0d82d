// A pipelining client of memcached's meta protocol.
//
//     bench-store-memcached PORT

#include "contenders/connection.hpp"
#include "loop/driver.hpp"
#include "stores/loop.hpp"

namespace farspan::bench {
namespace {

class Memcached final : public StoreClient {
 public:
  explicit Memcached(std::uint16_t port) : connection_(port, Waiting::sleep) {
    connection_.set_read_ahead(512);
  }

  std::string version() override {
    connection_.queue_text("version\r\n");
    connection_.flush();
    return fmt::format("memcached {}", connection_.line().substr(sizeof "VERSION"));
  }

  void start(unsigned /*slot*/, const Request& request) override {
    std::string_view command = request.verb == Verb::remove ? "md " : "mg ";
    std::string ending = request.verb == Verb::get ? " v\r\n" : "\r\n";
    if (request.verb == Verb::put) {
      command = "ms ";
      ending = fmt::format(" {}\r\n", request.value_bytes);
    }
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
      connection_.queue_text(command);
      connection_.queue_text(request.keys[i]);
      connection_.queue_text(ending);
      if (request.verb == Verb::put) connection_.queue_value(request.value(i));
    }
    connection_.flush();
  }

  void wait(unsigned /*slot*/, const Request& request) override {
    const bool gets = request.verb == Verb::get;
    const std::string expected = gets ? fmt::format("VA {}", request.value_bytes) : "HD";
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
      connection_.expect(expected);
      if (gets) connection_.bulk(request.value(i));
    }
  }

 private:
  Connection connection_;
};

void run(Words& arguments) {
  Memcached client(arguments.next<std::uint16_t>("the server's port"));
  const Pages arena = huge_private(kArenaBytes);
  take_turns(client, {arena.data(), arena.size()});
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
