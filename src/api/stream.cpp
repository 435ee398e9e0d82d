#include "paging/stream.hpp"

#include "api/handle.hpp"

namespace farspan {

void Chunk::use_in(Queue queue) const {
  usable(std::shared_ptr<paging::Stream>(frame_, stream_)).use_in(index_, queue);
}

Stream::Stream(std::shared_ptr<paging::Stream> state) : state_(std::move(state)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  if (this != &other) {
    const Stream replaced(std::move(*this));
    state_ = std::move(other.state_);
  }
  return *this;
}

Stream::~Stream() {
  if (state_ && !state_->is_inherited()) state_->abandon();
}

std::optional<Chunk> Stream::next() {
  const auto piece = usable(state_).next();
  if (!piece) return std::nullopt;
  // The deleter keeps the stream's state, and with it the frame, until the last copy is gone.
  auto let_go = [state = state_, index = piece->index](std::byte* /*frame*/) {
    if (!state->is_inherited()) state->let_go(index);
  };
  return Chunk({piece->frame.data, std::move(let_go)}, *state_, piece->range, piece->index);
}

bool Stream::wait_for(Duration limit) { return usable(state_).wait_until(*Deadline(limit).time()); }

void Stream::close() {
  usable(state_).write_back_kept();
  state_->close();
}

StreamStats Stream::stats() const { return usable(state_).stats(); }

}  // namespace farspan
