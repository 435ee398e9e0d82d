// Farspan's store through its public API, over TCP, against a running `farspan serve`.
//
//     bench-store-farspan URL

#include "farspan/farspan.hpp"

#include <array>
#include <vector>

#include "loop/driver.hpp"
#include "loop/memory.hpp"
#include "stores/loop.hpp"

namespace farspan::bench {
namespace {

/// Points `items` at the request's keys and values.
template <class Item>
std::span<const Item> describe(const Request& request, std::vector<Item>& items) {
  items.resize(request.keys.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    items[i].key = request.keys[i];
    items[i].buffers.assign(1, {request.value(i).data(), request.value_bytes});
  }
  return items;
}

class Farspan final : public StoreClient {
 public:
  explicit Farspan(Store store) : store_(std::move(store)) {}

  std::string version() override { return "Farspan " FARSPAN_BENCH_VERSION; }

  void start(unsigned slot, const Request& request) override {
    switch (request.verb) {
      case Verb::get: ring_[slot] = store_.get(describe(request, gets_)); break;
      case Verb::put: ring_[slot] = store_.put(describe(request, puts_)); break;
      case Verb::exists: ring_[slot] = store_.exists(request.keys); break;
      case Verb::remove: ring_[slot] = store_.remove(request.keys); break;
    }
  }

  void wait(unsigned slot, const Request& request) override {
    using Status = KeyResult::Status;
    const bool puts = request.verb == Verb::put;
    const std::vector<KeyResult> results = ring_[slot].wait();
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
      const KeyResult& result = results.at(i);
      if (result.error) throw Error(*result.error);
      if (result.status != (puts ? Status::stored : Status::hit)) {
        fail(ErrorCode::protocol, "key {} was not {}", request.keys[i], puts ? "stored" : "found");
      }
    }
  }

 private:
  Store store_;
  std::array<Batch, kMaxDepth> ring_;
  std::vector<GetItem> gets_;
  std::vector<PutItem> puts_;
};

void run(Words& arguments) {
  const Pages arena = huge_private(kArenaBytes);  // It outlives the batches.
  Pool pool = connect(arguments.next("the pool's URL"), {.transport = Transport::tcp});
  Farspan client(pool.store("bench"));
  take_turns(client, {arena.data(), arena.size()});
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
