// The peer of Farspan's shared-memory transport: libc's memcpy on a mapped memfd.
//
//     bench-memcpy WORKING_SET

#include <gnu/libc-version.h>

#include <cstring>

#include "loop/driver.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {
namespace {

class Memcpy final : public Contender {
 public:
  explicit Memcpy(std::uint64_t working_set) : memory_(huge_memfd(working_set)) {}

  std::string version() override { return fmt::format("glibc {}", gnu_get_libc_version()); }

  void begin(const Cell& cell) override { cell_ = cell; }

  void start(unsigned /*slot*/, std::span<const std::uint64_t> offsets,
             std::byte* buffer) override {
    for (const std::uint64_t offset : offsets) {
      if (cell_.op == Op::read) {
        std::memcpy(buffer, memory_.data() + offset, cell_.size);
      } else {
        std::memcpy(memory_.data() + offset, buffer, cell_.size);
      }
      buffer += cell_.size;
    }
  }

  void wait(unsigned /*slot*/) override {}

 private:
  Pages memory_;
  Cell cell_;
};

void run(Words& arguments) {
  const auto working_set = arguments.next<std::uint64_t>("the working set in bytes");
  Memcpy contender(working_set);
  take_turns(contender, working_set);
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
