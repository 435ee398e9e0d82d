#pragma once

#include <random>

#include "pool/fixture.hpp"

namespace farspan::test {

class Paging : public EveryTransport {};
/// For what does not depend on the transport.
class PagingOnTcp : public EveryTransport {};

/// A region of this size in which each 64-bit word is its own number.
inline Region numbered(Pool& pool, std::uint64_t size, const CreateOptions& options = {}) {
  std::vector<std::uint64_t> words(size / 8);
  for (std::uint64_t i = 0; i < words.size(); ++i) words[i] = i;
  Region region = pool.create("numbered", size, options);
  region.write(0, words).wait();
  return region;
}

inline bool is_numbered(const Pin& pin) {
  const auto words = pin.as<std::uint64_t>();
  return words.front() == pin.offset() / 8 && words.back() == (pin.offset() + pin.size()) / 8 - 1;
}

// The kernel orders a program's accesses to a mapping with its write-backs, where the thread
// sanitizer cannot see it. So it is not shown these.
[[gnu::no_sanitize("thread"), gnu::noinline]] inline std::uint64_t peek(const Mapping& mapping,
                                                                        std::uint64_t offset) {
  return *reinterpret_cast<volatile std::uint64_t*>(mapping.data() + offset);
}

[[gnu::no_sanitize("thread"), gnu::noinline]] inline void poke(const Mapping& mapping,
                                                               std::uint64_t offset,
                                                               std::uint64_t word) {
  *reinterpret_cast<volatile std::uint64_t*>(mapping.data() + offset) = word;
}

inline std::uint64_t stored_word(const Region& region, std::uint64_t offset) {
  std::uint64_t word = 0;
  region.read(offset, {&word, sizeof word}).wait();
  return word;
}

}  // namespace farspan::test
