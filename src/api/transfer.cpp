#include "farspan/transfer.hpp"

#include "api/handle.hpp"
#include "client/region.hpp"

namespace farspan {

const std::shared_ptr<client::Mailbox>& client::mailbox_of(const Notifier& notifier) {
  usable(notifier.mailbox_);
  return notifier.mailbox_;
}

Notifier::Notifier() : mailbox_(std::make_shared<client::Mailbox>()) {}

int Notifier::fd() const { return usable(mailbox_).fd(); }

std::vector<std::uint64_t> Notifier::take() { return usable(mailbox_).take(); }

Transfer::Transfer(std::shared_ptr<client::Region> region,
                   std::shared_ptr<client::Operation> operation)
    : region_(std::move(region)), operation_(std::move(operation)) {}

Transfer& Transfer::operator=(Transfer&& other) noexcept {
  if (this != &other) {
    cancel();
    operation_ = std::move(other.operation_);
    region_ = std::move(other.region_);
  }
  return *this;
}

Transfer::~Transfer() { cancel(); }

void Transfer::wait() const {
  if (!operation_) return;
  usable(region_);
  operation_->wait_until();
  operation_->check();
}

bool Transfer::wait_for(Duration limit) const {
  if (!operation_) return true;
  usable(region_);
  return operation_->done() || operation_->wait_until(*Deadline(limit).time());
}

bool Transfer::ready() const { return wait_for({}); }

void Transfer::cancel() const noexcept {
  if (operation_ && !region_->is_inherited()) operation_->cancel();
}

void Transfer::notify(const Notifier& notifier, std::uint64_t tag) const {
  const auto& mailbox = client::mailbox_of(notifier);
  if (!operation_) return mailbox->put(tag);
  usable(region_);
  operation_->notify(mailbox, tag);
}

std::optional<TransferTimes> Transfer::times() const {
  return operation_ ? operation_->times() : std::nullopt;
}

}  // namespace farspan
