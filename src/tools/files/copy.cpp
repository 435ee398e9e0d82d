#include "tools/files/copy.hpp"

#include <array>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "base/text.hpp"

namespace farspan::files {
namespace {

constexpr std::size_t kPieceBytes = 4_MiB;
constexpr std::size_t kPieces = 8;

/// `publish` has the last word; this only spares the user an upload that is bound to fail.
void refuse_taken_name(Pool& pool, std::string_view name) {
  try {
    (void)pool.open(name);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::not_found) return;
    // One that is encrypted is refused for want of its key. A refused token fails `list` too.
    if (error.code() == ErrorCode::denied) static_cast<void>(pool.list());
    if (error.code() != ErrorCode::lost && error.code() != ErrorCode::denied) throw;
  }
  fail(ErrorCode::already_exists, "a region named {} already exists; remove it first", quote(name));
}

std::uint64_t upload(Pool& pool, std::string_view name, const CreateOptions& options, Input& input,
                     const OnProgress& on_progress) {
  const Pages memory = Pages::anonymous(kPieces * kPieceBytes);
  const auto piece = [&](std::size_t index) { return memory.data() + index * kPieceBytes; };
  // A region cannot shrink, so the claimed size counts only if the first piece does not refute it.
  std::size_t count = input.read({piece(0), kPieceBytes});
  Region region = pool.create_scratch(count < kPieceBytes ? count : input.claimed_size(), options);

  std::array<Transfer, kPieces> writes;
  std::uint64_t size = 0;
  for (std::size_t index = 0; count != 0;) {
    if (size + count > region.size()) region.grow(size + count);
    writes.at(index) = region.write(size, {piece(index), count});
    size += count;
    on_progress(size);
    if (count < kPieceBytes) break;
    index = (index + 1) % kPieces;
    writes.at(index).wait();
    count = input.read({piece(index), kPieceBytes});
  }
  if (size != region.size()) {
    fail(ErrorCode::invalid_argument, "the file ended after {} of its {} bytes", size,
         region.size());
  }
  region.publish(name);
  return size;
}

}  // namespace

std::uint64_t put(Pool& pool, std::string_view name, const CreateOptions& options, Input& input,
                  const OnProgress& on_progress) {
  refuse_taken_name(pool, name);
  return with_context([&] { return "cannot put " + quote(name); },
                      [&] { return upload(pool, name, options, input, on_progress); });
}

void get(const Region& region, Output& output, const OnProgress& on_progress) {
  for (const Chunk& chunk :
       region.stream({.budget = kPieces * kPieceBytes, .chunk_bytes = kPieceBytes})) {
    output.write({chunk.data(), chunk.size()});
    on_progress(chunk.offset() + chunk.size());
  }
  output.commit();
}

}  // namespace farspan::files
