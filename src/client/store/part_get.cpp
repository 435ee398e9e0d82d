// The bytes of a get come in the node's reply, or the client reads them where that says they lie.
// Either way they may have been evicted meanwhile, so what does not match is asked for once more,
// and the node then copies it while it cannot be.

#include <sys/stat.h>

#include <cstring>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/store/part.hpp"

namespace farspan::client {
namespace {

using protocol::ValueFacts;
using protocol::ValueRequest;

/// What is copied from a window at a time, and verified while it is cached.
constexpr std::size_t kWindowStepBytes = 32_KiB;

/// From this size a batch is not expected to be read from the processor's cache.
constexpr std::uint64_t kUncachedBytes = 1_MiB;

class GetPart final : public Part {
 public:
  GetPart(Shift& shift, Visit& visit, Cut cut, std::byte* staging)
      : Part(shift, visit, std::move(cut), staging) {
    header.type = protocol::Type::value_get;
    request_.seed = 0;
    if (!std::exchange(visit.has_begun, true)) request_.flags |= ValueRequest::kCounts;
    const Peer& peer = keeper_.peer;
    if (peer.transport() == Transport::shm) {
      window_ = keeper_.window();
      request_.flags |= ValueRequest::kLocate | (window_ ? 0 : ValueRequest::kWantsWindow);
    } else if (peer.transport() == Transport::rdma && (peer.has_rails() || peer.is_asked_for())) {
      request_.flags |= ValueRequest::kLocate;
    }
    payload[0] = std::as_bytes(std::span(&request_, 1));
    landing = {std::as_writable_bytes(std::span(&head_, 1))
                   .first(protocol::get_head_bytes(request_.sum_bytes())),
               {bytes().data(), bytes().size()}};
    if (cut_.direct != nullptr && cipher_ == nullptr && shift.batch().bytes() >= kUncachedBytes)
      piece_bytes = codec::kChunkBytes;
  }

  void start() override { submit(); }

 private:
  /// One stretch, by RDMA.
  class Read final : public transport::Exchange {
   public:
    Read(GetPart& part, protocol::RdmaRange range, std::span<std::byte> to)
        : part_(part), grant_(protocol::RdmaGrant{.blocks = std::move(range)}) {
      header = {.type = protocol::Type::read,
                .blocks = static_cast<std::uint16_t>(divide_up(to.size(), codec::kBlockBytes))};
      exact_bytes = to.size();
      landing[1] = to;
      grant = &grant_;
      memory = part.keys();
      alert = part.alert;
      patient_since = part.patient_since;
      is_prefetch = part.is_prefetch;
    }

    bool is_out = true;

   private:
    void on_reply(transport::Reply& /*reply*/) override { part_.on_read(*this, nullptr); }
    void on_failure(const Error& error) override { part_.on_read(*this, &error); }
    void on_late() override { part_.on_late(); }
    void on_silence(const Error& error) override { part_.abort(error); }

    GetPart& part_;
    transport::rdma::Grant grant_;
  };

  /// The bytes of the cut that the entry has.
  [[nodiscard]] std::size_t real_bytes() const {
    return std::min<std::uint64_t>(
        request_.bytes,
        head_.facts.size - std::min<std::uint64_t>(head_.facts.size, request_.offset));
  }

  /// `fresh` has the bytes from `verified_` on, unless they are in place.
  void verify_up_to(std::size_t landed, const std::byte* fresh = nullptr) {
    const std::size_t end =
        landed >= real_bytes() ? real_bytes() : landed - landed % codec::kChunkBytes;
    if (end <= verified_ || !is_intact_) return;
    const auto* sums =
        reinterpret_cast<const std::byte*>(&head_.sums.at(verified_ / codec::kChunkBytes));
    is_intact_ =
        codec::ValueSums(visit_.task.request.seed, head_.facts.stamp, head_.facts.size)
            .match(request_.offset + verified_,
                   {fresh != nullptr ? fresh : bytes().data() + verified_, end - verified_}, sums);
    verified_ = end;
  }

  /// After a broken connection the bytes land a second time.
  void prepare() override {
    verified_ = 0;
    is_intact_ = true;
  }

  void on_progress(std::size_t landed) override {
    if (landed > landing[0].size()) verify_up_to(landed - landing[0].size());
  }

  /// Stores that bypass the cache spare reading the caller's memory before it is overwritten.
  void on_pieces(std::size_t offset, transport::Bytes pieces) override {
    for (std::size_t at = 0; at < pieces.size(); at += codec::kChunkBytes) {
      const std::size_t size = std::min(codec::kChunkBytes, pieces.size() - at);
      verify_up_to(offset + at + size, pieces.data() + at);
      codec::copy_past_cache(bytes().data() + offset + at, pieces.data() + at, size);
    }
  }

  void on_reply(transport::Reply& reply) override {
    if (!reply.is_brief) return on_landed();
    try {
      transport::Bytes rest = reply.payload;
      take(rest, &head_.facts, sizeof head_.facts);
      if (rest.empty()) return on_absent();
      take(rest, head_.sums.data(), request_.sum_bytes());
      if (reply.descriptor) keeper_.set_window(window_ = map_window(reply.descriptor));
      fetch(rest);
    } catch (const std::exception&) {
      reads_.clear();
      return on_failure(current_error());
    }
    if (reads_.empty()) return on_landed();
    for (Read& read : reads_) link_.submit(read);
  }

  void take(transport::Bytes& rest, void* out, std::size_t size) const {
    if (rest.size() < size) refuse_reply();
    if (size != 0) std::memcpy(out, rest.data(), size);
    rest = rest.subspan(size);
  }

  [[noreturn]] void refuse_reply() const {
    fail(ErrorCode::protocol, "node {} sent a malformed answer to a get", keeper_.peer.name());
  }

  static std::shared_ptr<const Pages> map_window(const Descriptor& file) {
    struct stat facts {};
    if (fstat(file.get(), &facts) != 0) fail_errno("look at a store's memory");
    return std::make_shared<Pages>(Pages::shared(file.get(), facts.st_size, false));
  }

  /// Copies from the window, or prepares the reads.
  void fetch(transport::Bytes locations) {
    std::size_t done = 0;
    while (!locations.empty()) {
      protocol::ValueLocation at;
      take(locations, &at, sizeof at);
      if (at.bytes == 0 || at.bytes > real_bytes() - done || at.keys > protocol::kMaxRdmaNics)
        refuse_reply();
      if (keeper_.peer.transport() != Transport::shm) {
        protocol::RdmaRange range{at.address, std::vector<std::uint32_t>(at.keys)};
        take(locations, range.keys.data(), at.keys * sizeof(std::uint32_t));
        reads_.emplace_back(*this, std::move(range), std::span(bytes().data() + done, at.bytes));
        done += at.bytes;
        continue;
      }
      if (!window_ || at.address > window_->size() || at.bytes > window_->size() - at.address)
        refuse_reply();
      for (std::size_t within = 0; within < at.bytes; within += kWindowStepBytes) {
        const std::size_t size = std::min(kWindowStepBytes, at.bytes - within);
        std::memcpy(bytes().data() + done, window_->data() + at.address + within, size);
        verify_up_to(done += size);
      }
    }
    if (done != real_bytes()) refuse_reply();
  }

  /// A read whose key has been revoked goes to the node, which knows no such slab.
  void on_read(Read& read, const Error* error) {
    read.is_out = false;
    if (error != nullptr && error->code() != ErrorCode::lost) return abort(*error);
    if (error != nullptr) is_intact_ = false;
    if (std::any_of(reads_.begin(), reads_.end(), std::mem_fn(&Read::is_out))) return;
    reads_.clear();
    on_landed();
  }

  void withdraw() override {
    if (reads_.empty()) link_.withdraw(*this);
    for (Read& read : reads_) {
      if (read.is_out) link_.withdraw(read);
    }
  }

  /// Returns whether this part, and all before it, have found one and the same entry.
  bool agrees() {
    ValueFacts& known = visit_.verdict.facts;
    if (visit_.is_decided && !visit_.verdict.error) return false;
    if (head_.facts.is_there() && (!known.is_there() || known.stamp == head_.facts.stamp)) {
      known = head_.facts;
      return true;
    }
    known = {};
    shift_.decide(visit_, nullptr);
    return false;
  }

  void on_absent() {
    if (agrees()) {
      visit_.verdict.is_misfit = true;
      shift_.decide(visit_, nullptr);
    }
    finish(nullptr);
  }

  void on_landed() {
    const std::uint64_t end =
        cut_.direct != nullptr ? cut_.offset + cut_.bytes : cut_.pieces.back().end();
    const std::uint64_t size = visit_.task.request.size;
    const std::uint64_t held = shift_.batch().directory().framing().plain(head_.facts.size);
    if (end > held || (size != 0 && size != head_.facts.size)) return on_absent();
    verify_up_to(request_.bytes);
    if (!is_intact_) return ask_again();
    if (!decrypt(head_.facts, real_bytes()))
      return refuse_bytes(
          "match their checksum but not their key: they have been changed or moved");
    keeper_.peer.bytes_read.add(real_bytes());
    if (!agrees()) return finish(nullptr);
    if (!shift_.is_on_host()) return copy_with_device(device::Direction::to_device);
    copy_on_host(device::Direction::to_device);
    finish(nullptr);
  }

  void refuse_bytes(std::string_view cause) {
    visit_.verdict.facts = head_.facts;
    on_failure(
        make_error(ErrorCode::corrupt, "its bytes on node {} {}", keeper_.peer.name(), cause));
  }

  void ask_again() {
    if (request_.flags == ValueRequest::kCarefully)
      return refuse_bytes("do not match their checksum");
    request_.flags = ValueRequest::kCarefully;
    submit();
  }

  void go_on() override { finish(nullptr); }

  struct Head {
    ValueFacts facts;
    std::array<std::uint64_t, codec::chunks_in(protocol::kMaxGetBytes)> sums;
    std::array<std::byte, 32> padding;
  } head_;
  std::shared_ptr<const Pages> window_;
  std::list<Read> reads_;
  std::size_t verified_ = 0;
  bool is_intact_ = true;
};

}  // namespace

std::unique_ptr<Call> make_get(Shift& shift, Visit& visit, Cut cut, std::byte* staging) {
  return std::make_unique<GetPart>(shift, visit, std::move(cut), staging);
}

}  // namespace farspan::client
