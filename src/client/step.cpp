#include "client/step.hpp"

#include "base/fail.hpp"
#include "client/lane.hpp"
#include "client/operation.hpp"
#include "client/region.hpp"

namespace farspan::client {

void Step::start(Job& job, const Segment& segment, Room room) {
  job_ = &job;
  operation_ = &job.operation();
  lane_ = &job.lane();
  segment_ = segment;
  room_ = std::move(room);
  cipher_ = operation_->region().cipher();
  const bool encrypts = cipher_ != nullptr && writes();
  blocks_ = room_.staging != nullptr || encrypts ? room_.staging : segment.whole();
  is_in_place_ = room_.staging == nullptr && blocks_ != nullptr;
  keys_ = is_in_place_ && room_.enrolled ? room_.enrolled->keys.get() : nullptr;
  // A node that was given the keys of staging could read the plaintext there.
  if (room_.staging != nullptr && !encrypts && segment.column->holders().has_rails) {
    keys_ = job.port().staging_keys(lane_->hub().fabric);
  }
  if (is_direct()) {
    state_ = State::fetching;
    return writes() ? sum() : direct_fetch_.start();
  }
  if (blocks_ == nullptr) blocks_ = buffer_.take(lane_->buffers(), segment.bytes());
  const codec::PieceSet wanted = operation_->terms_.writes
                                     ? prepare_for_writing()
                                     : ((1U << segment.width) - 1) << segment.piece;
  if (wanted == 0) return exchange_with_caller();
  state_ = State::fetching;
  fetch_.start(wanted);
}

/// Returns the data pieces whose old bytes are needed. What lies beyond the end of the region is
/// always zeros.
codec::PieceSet Step::prepare_for_writing() {
  if (segment_.whole() != nullptr) return 0;
  codec::PieceSet wanted = 0;
  const std::uint64_t inside = operation_->region_size_ - segment_.offset;
  for (std::uint32_t piece = 0; piece < segment_.width; ++piece) {
    const std::size_t from = segment_.start_of(piece);
    const std::size_t to = from + segment_.piece_bytes();
    std::size_t covered = 0;
    segment_.for_each_part([&](std::size_t offset, std::byte* /*caller*/, std::size_t size) {
      covered += std::clamp(offset + size, from, to) - std::clamp(offset, from, to);
    });
    if (from + covered < std::min(to, inside)) {
      wanted |= 1U << piece;
    } else if (from + covered < to) {
      std::fill(blocks_ + from, blocks_ + to, std::byte{});
    }
  }
  return wanted;
}

bool Step::takes_cargo() const {
  return is_direct() && !writes() && lane_->network().station() != nullptr;
}

bool Step::writes() const { return operation_->terms_.writes; }

/// A read that would sweep the cache clean gains nothing from passing through it.
bool Step::may_bypass_cache() const {
  return is_in_place_ && cipher_ == nullptr && operation_->bytes_ >= 8_MiB;
}

void Step::on_fetched(const Error* error) {
  error != nullptr ? end(error) : exchange_with_caller();
}

void Step::exchange_with_caller() {
  const bool writes = operation_->terms_.writes;
  state_ = State::copying;
  if (room_.staging != nullptr) {
    const auto direction = writes ? device::Direction::to_host : device::Direction::to_device;
    return job_->port().copy(direction, segment_, room_.staging, *this);
  }
  const bool encrypts_from_caller = writes && cipher_ != nullptr && segment_.whole() != nullptr;
  if (!is_in_place_ && !encrypts_from_caller) {
    segment_.for_each_part([&](std::size_t offset, std::byte* caller, std::size_t size) {
      writes ? std::copy_n(caller, size, blocks_ + offset)
             : std::copy_n(blocks_ + offset, size, caller);
    });
  }
  on_copied(nullptr);
}

void Step::sum() {
  state_ = State::copying;
  job_->port().sum(*this);
}

void Step::start_sums(device::Summer& summer) const {
  writes() ? summer.sum(blocks_, codec::kRunBytes, segment_.blocks, room_.sums)
           : direct_fetch_.start_sums(summer, room_.sums);
}

void Step::flush_remote_writes() const { operation_->terms_.backend->flush_remote_writes(); }

void Step::start_over() {
  if (!operation_->failed_) job_->repeat_with_staging(segment_);
  end();
}

void Step::on_copied(const Error* error) {
  if (error != nullptr || operation_->failed_) return end(error);
  if (!writes()) return is_direct() && !direct_fetch_.verify(room_.sums) ? start_over() : succeed();
  try {
    if (cipher_ != nullptr) encrypt();
  } catch (const std::exception&) {
    const Error failure = current_error();
    return end(&failure);
  }
  state_ = State::putting;
  put_.start();
}

/// Once, so that a write that is sent again has the same bytes.
void Step::encrypt() {
  const bool is_collected = room_.staging != nullptr || segment_.whole() == nullptr;
  const std::byte* plain = is_collected ? blocks_ : segment_.whole();
  codec::Cipher::Pass pass(*cipher_);
  seals_.clear();
  for (std::uint32_t piece = 0; piece < segment_.width; ++piece) {
    const codec::Piece own{.data = blocks_ + segment_.start_of(piece), .stride = segment_.stride()};
    for (std::size_t i = 0; i < segment_.blocks; ++i) {
      const std::size_t at = own.block(i) - blocks_;
      seals_.push_back(pass.encrypt_block(segment_.offset + at, plain + at, blocks_ + at));
    }
  }
}

void Step::stop() {
  if (state_ == State::copying) return;
  if (state_ == State::putting) {
    put_.stop();
  } else {
    is_direct() ? direct_fetch_.stop() : fetch_.stop();
  }
  end();
}

void Step::succeed() {
  if (Gateway* gateway = operation_->terms_.gateway)
    gateway->count(room_.obstacle, segment_.bytes());
  end();
}

void Step::end(const Error* error) {
  Job& job = *job_;
  if (error != nullptr) operation_->fail(*error);
  buffer_.give_back();
  if (room_.staging != nullptr) job.port().give_back_staging(room_.staging, segment_.bytes());
  if (room_.sums != nullptr) job.port().give_back_sums(room_.sums, segment_.bytes());
  room_.enrolled.reset();
  job.on_step_ended(*this);
  if (error != nullptr) job.stop();
}

std::string Step::awaited() const {
  if (state_ == State::copying) return "the device";
  if (state_ == State::putting) return put_.awaited();
  return is_direct() ? direct_fetch_.awaited() : fetch_.awaited();
}

}  // namespace farspan::client
