#include "transport/rdma/memory.hpp"

#include <sys/mman.h>

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::transport::rdma {
namespace {

/// Only completions are relied on, never the order in which bytes land.
constexpr int kAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;

constexpr std::size_t kSmallestLoan = 64;

[[noreturn]] void fail_to_register(const Adapter& adapter, std::size_t size, bool is_on_gpu,
                                   int number) {
  const bool is_full = number == ENOMEM || number == EAGAIN;
  const std::string limit = !is_on_gpu && (is_full || number == EPERM) ? describe_memlock() : "";
  fail(is_full ? ErrorCode::no_space : ErrorCode::system, "cannot register {} with {}: {}{}{}",
       format_size(size), adapter.name, errno_text(number), limit.empty() ? "" : "; ", limit);
}

}  // namespace

Registered::Registered(const Domain& domain, Buffer memory, const Options& options)
    : fabric_(domain.fabric),
      memory_(memory),
      is_on_gpu_(options.is_on_gpu),
      regions_(fabric_.adapters().size()) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  for (std::size_t i = 0; i < fabric_.nics().size(); ++i) {
    if ((options.nics >> i & 1U) == 0) continue;
    nics_ |= 1U << i;
    const Adapter& adapter = *fabric_.nics()[i].adapter;
    auto& region = regions_[adapter.index];
    if (region) continue;
    if (memory.size() > adapter.limits.max_mr_size) {
      fail(ErrorCode::no_space, "{} registers at most {} at once; register {} in pieces",
           adapter.name, format_size(adapter.limits.max_mr_size), format_size(memory.size()));
    }
    ibv_pd* handle = domain.of(adapter);
    region.reset(
        options.dma_buf < 0
            ? verbs().reg_mr(handle, memory.data(), memory.size(), address, kAccess)
            : verbs().reg_dmabuf(handle, 0, memory.size(), address, options.dma_buf, kAccess));
    if (!region) fail_to_register(adapter, memory.size(), is_on_gpu_, errno);
  }
}

protocol::RdmaRange Registered::describe() const {
  protocol::RdmaRange range{reinterpret_cast<std::uintptr_t>(memory_.data())};
  for (const Nic& nic : fabric_.nics()) range.keys.push_back(remote_key(nic));
  return range;
}

Pinned::Pinned(const Domain& domain, std::size_t size, NicSet nics)
    : mapping_(Pages::anonymous(size)), keys_(domain, {mapping_.data(), size}, {.nics = nics}) {
  // After a fork, copy-on-write could move this process off the pages that the NICs know.
  madvise(mapping_.data(), size, MADV_DONTFORK);
}

std::byte* Bounce::Loan::take(Bounce& bounce, std::size_t bytes) {
  give_back();
  bounce_ = &bounce;
  rank_ = std::bit_width(std::max(bytes, kSmallestLoan) - 1);
  auto& spares = bounce.spares_.at(rank_);
  if (spares.empty()) bounce.split_off(rank_);
  data_ = spares.back().data;
  keys_ = spares.back().keys;
  spares.pop_back();
  bounce.lent_ += std::size_t{1} << rank_;
  return data_;
}

void Bounce::Loan::give_back() {
  if (data_ == nullptr) return;
  bounce_->spares_[rank_].push_back({std::exchange(data_, nullptr), keys_});
  bounce_->lent_ -= std::size_t{1} << rank_;
}

/// Halves are never joined again. No size has more of them than were once in use together.
void Bounce::split_off(std::size_t rank) {
  std::size_t from = rank;
  while (from + 1 < spares_.size() && spares_[from].empty()) ++from;
  if (spares_[from].empty()) {
    const Pinned& chunk = chunks_.emplace_back(domain_, kChunkBytes);
    spares_[from].push_back({chunk.data(), &chunk.keys()});
  }
  for (; from > rank; --from) {
    const Piece whole = spares_[from].back();
    spares_[from].pop_back();
    spares_[from - 1] = {{whole.data + (std::size_t{1} << (from - 1)), whole.keys}, whole};
  }
}

}  // namespace farspan::transport::rdma
