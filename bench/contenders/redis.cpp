// A pipelining Redis client.
//
//     bench-redis WORKING_SET keys|ranges PORT
//
// `keys` uses GET and SET with one key a block; `ranges` uses GETRANGE and SETRANGE on one string.

#include <vector>

#include "contenders/resp.hpp"
#include "loop/driver.hpp"

namespace farspan::bench {
namespace {

class Redis final : public Contender {
 public:
  Redis(std::uint16_t port, std::uint64_t working_set, bool keys)
      : connection_(port, Waiting::poll), working_set_(working_set), keys_(keys) {
    if (keys) return;
    connection_.queue({"SETRANGE", "s", std::to_string(working_set - 1), "x"});
    connection_.flush();
    connection_.reply();
  }

  std::string version() override { return connection_.version(); }

  bool lay_out(std::size_t size) override {
    if (!keys_ || size == value_size_) return false;
    if (value_size_ != 0) delete_keys();
    value_size_ = size;
    return true;
  }

  void begin(const Cell& cell) override {
    cell_ = cell;
    buffers_.resize(cell.depth);
    // Small values are cheaper to copy than to fetch with a system call each.
    connection_.set_read_ahead(cell.size <= 16_KiB ? 256_KiB : 512);
  }

  void start(unsigned slot, std::span<const std::uint64_t> offsets, std::byte* buffer) override {
    const std::string first = std::to_string(offsets[0]);
    buffers_[slot] = {buffer, cell_.size};
    if (cell_.op == Op::read && keys_) {
      connection_.queue({"GET", first});
    } else if (cell_.op == Op::read) {
      connection_.queue({"GETRANGE", "s", first, std::to_string(offsets[0] + cell_.size - 1)});
    } else if (keys_) {
      connection_.queue({"SET", first}, buffers_[slot]);
    } else {
      connection_.queue({"SETRANGE", "s", first}, buffers_[slot]);
    }
    if (cell_.ends_group(slot)) connection_.flush();
  }

  void wait(unsigned slot) override {
    if (cell_.op == Op::write) {
      connection_.reply();
      return;
    }
    const std::size_t size = connection_.bulk_size();
    if (size != cell_.size)
      fail(ErrorCode::protocol, "Redis sent {} of {} bytes", size, cell_.size);
    connection_.bulk(buffers_[slot]);
  }

 private:
  /// Not by FLUSHALL, which makes Redis return its memory and so breaks up its huge pages.
  void delete_keys() {
    for (std::uint64_t offset = 0; offset < working_set_;) {
      unsigned sent = 0;
      for (; sent < 1024 && offset < working_set_; ++sent, offset += value_size_) {
        connection_.queue({"DEL", std::to_string(offset)});
      }
      connection_.flush();
      for (; sent > 0; --sent) connection_.reply();
    }
  }

  Resp connection_;
  std::uint64_t working_set_;
  bool keys_;
  std::size_t value_size_ = 0;
  Cell cell_;
  std::vector<std::span<std::byte>> buffers_;
};

void run(Words& arguments) {
  const auto working_set = arguments.next<std::uint64_t>("the working set in bytes");
  const bool keys = arguments.either("keys", "ranges");
  Redis contender(arguments.next<std::uint16_t>("the server's port"), working_set, keys);
  take_turns(contender, working_set);
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
