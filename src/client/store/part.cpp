#include "client/store/part.hpp"

#include <cstring>

#include "base/units.hpp"
#include "client/pool.hpp"

namespace farspan::client {
namespace {

/// What even the smallest counts for, which bounds their number.
constexpr std::size_t kLeastPartWeight = 8_KiB;

std::size_t room_for(const Cut& cut) { return round_up(cut.bytes, codec::kBlockBytes); }

}  // namespace

Part::Part(Shift& shift, Visit& visit, Cut cut, std::byte* staging)
    : Call(shift, *visit.keeper, visit.fallback.exists),
      visit_(visit),
      cut_(std::move(cut)),
      cipher_(shift.batch().directory().cipher()),
      request_(visit.task.request),
      staging_(staging),
      data_(staging != nullptr ? staging : cut_.direct) {
  if (data_ == nullptr && cut_.bytes != 0)
    data_ = loan_.take(shift.lane().buffers(), room_for(cut_));
  const codec::Framing framing = shift.batch().directory().framing();
  request_.offset = framing.stored(cut_.offset);
  request_.bytes = framing.stored(cut_.bytes);
  header.blocks = std::max<std::size_t>(divide_up(request_.bytes, codec::kBlockBytes), 1);
  wire_ = cipher_ != nullptr && cut_.bytes != 0
              ? ciphertext_.take(shift.lane().buffers(), header.blocks * codec::kBlockBytes)
              : data_;
  weight = std::max<std::size_t>(cut_.bytes, kLeastPartWeight);
  ++visit.parts;
}

Part::~Part() {
  if (staging_ != nullptr) shift_.port().give_back_staging(staging_, room_for(cut_));
}

const transport::rdma::Registered* Part::keys() {
  if (keeper_.peer.transport() != Transport::rdma || cipher_ != nullptr) return nullptr;
  Pool& pool = shift_.batch().directory().pool();
  if (staging_ != nullptr) return shift_.port().staging_keys(*pool.network().fabric());
  if (cut_.direct != nullptr && !enrolled_) enrolled_ = pool.registry().find(bytes(), nullptr);
  return enrolled_ ? enrolled_->keys.get() : nullptr;
}

codec::ValueCipher::Place Part::place_in(protocol::ValueFacts entry) const {
  return {{request_.digest, visit_.task.request.seed}, entry.stamp, entry.size, request_.offset};
}

void Part::encrypt() const {
  if (cipher_ != nullptr)
    cipher_->encrypt(place_in({request_.stamp, request_.size}), {data_, cut_.bytes}, wire_);
}

bool Part::decrypt(protocol::ValueFacts facts, std::size_t size) const {
  return cipher_ == nullptr || cipher_->decrypt(place_in(facts), {wire_, size}, data_);
}

void Part::copy_on_host(device::Direction direction) const {
  for (const Item& piece : cut_.pieces) {
    std::byte* own = data_ + (piece.offset - cut_.offset);
    direction == device::Direction::to_device ? std::memcpy(piece.data, own, piece.size)
                                              : std::memcpy(own, piece.data, piece.size);
  }
}

void Part::copy_with_device(device::Direction direction) {
  is_copying_ = true;
  shift_.port().copy(direction, cut_.pieces, cut_.offset, staging_, *this);
}

void Part::on_copied(const Error* error) {
  is_copying_ = false;
  if (const std::optional<Error> aborted = aborted_) return finish(&*aborted);
  error != nullptr ? finish(error) : go_on();
}

void Part::abort(const Error& error) {
  if (is_copying_) {
    aborted_ = error;
    return;
  }
  withdraw();
  finish(&error);
}

void Part::finish(const Error* error) {
  if (error != nullptr) shift_.decide(visit_, error);
  shift_.end_part(visit_);
  end();
}

std::unique_ptr<Call> next_part(Shift& shift, Visit& visit) {
  const Task& task = visit.task;
  const bool is_put = task.kind == Task::Kind::put;
  if (!visit.cutter) {
    const Directory& directory = shift.batch().directory();
    // Ciphertext is to be still cached when it is decrypted.
    const bool is_small = is_put || !shift.is_on_host() || directory.cipher() != nullptr;
    visit.cutter.emplace(task.spans, task.request.size, shift.is_on_host(),
                         is_small ? protocol::kMaxPutBytes : protocol::kMaxGetBytes,
                         directory.framing());
  }
  // The head of a split value has no bytes.
  if (task.spans.empty()) return make_put(shift, visit, {}, nullptr);
  std::byte* staging = nullptr;
  if (!shift.is_on_host()) {
    staging = shift.port().take_staging(room_for(Cutter(*visit.cutter).next()));
    if (staging == nullptr) return nullptr;
  }
  return (is_put ? make_put : make_get)(shift, visit, visit.cutter->next(), staging);
}

}  // namespace farspan::client
