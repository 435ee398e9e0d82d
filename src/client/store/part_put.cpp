#include <cstring>

#include "base/fail.hpp"
#include "client/store/part.hpp"

namespace farspan::client {
namespace {

class PutPart final : public Part {
 public:
  PutPart(Shift& shift, Visit& visit, Cut cut, std::byte* staging)
      : Part(shift, visit, std::move(cut), staging) {
    header.type = protocol::Type::value_put;
    exact_bytes = request_.bytes;
    std::memcpy(lead_.data(), &request_, sizeof request_);
    payload = {transport::Bytes(lead_).first(sizeof request_ + request_.sum_bytes()),
               {bytes().data(), bytes().size()}};
    memory = cut_.bytes != 0 ? keys() : nullptr;
  }

  void start() override {
    shift_.is_on_host() || cut_.bytes == 0 ? submit()
                                           : copy_with_device(device::Direction::to_host);
  }

 private:
  void go_on() override { submit(); }

  /// Only now, so that the bytes are still cached when they are sent.
  void prepare() override {
    if (!is_prepared_) gather().compute(request_.offset, bytes(), sums());
  }

  void prepare_in(std::byte* room, codec::Cache cache) override {
    if (is_prepared_) return Part::prepare_in(room, cache);
    gather().copy_and_compute(request_.offset, bytes(), sums(), room, cache);
  }

  /// Fills `bytes()`, and returns what is to sum them.
  codec::ValueSums gather() {
    is_prepared_ = true;
    if (shift_.is_on_host()) copy_on_host(device::Direction::to_host);
    encrypt();
    return {request_.seed, request_.stamp, request_.size};
  }

  std::byte* sums() { return lead_.data() + sizeof request_; }

  void on_reply(transport::Reply& reply) override {
    protocol::ValueFacts facts;
    if (reply.payload.size() != sizeof facts) {
      return on_failure(
          make_error(ErrorCode::protocol, "node {} gave no answer to a put", keeper_.peer.name()));
    }
    std::memcpy(&facts, reply.payload.data(), sizeof facts);
    keeper_.peer.bytes_written.add(request_.bytes);
    if (facts.is_there() && visit_.verdict.facts.stamp != request_.stamp) {
      visit_.verdict.facts = facts;
      shift_.decide(visit_, nullptr);
    }
    finish(nullptr);
  }

  /// The request and its sums.
  std::array<std::byte,
             sizeof request_ + codec::chunks_in(protocol::kMaxPutBytes) * sizeof(std::uint64_t)>
      lead_;
  bool is_prepared_ = false;
};

}  // namespace

std::unique_ptr<Call> make_put(Shift& shift, Visit& visit, Cut cut, std::byte* staging) {
  return std::make_unique<PutPart>(shift, visit, std::move(cut), staging);
}

}  // namespace farspan::client
