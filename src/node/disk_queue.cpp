#include "node/disk_queue.hpp"

#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace farspan::node {
namespace {

int write_plainly(int fd, const DiskQueue::Transfer& transfer) {
  for (std::size_t at = 0; at < transfer.size;) {
    const ssize_t done = pwrite(fd, transfer.data + at, transfer.size - at,
                                static_cast<off_t>(transfer.offset + at));
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return done < 0 ? errno : EIO;
    at += done;
  }
  return 0;
}

/// After a failure it goes on block by block, so that a bad sector costs only its own.
int read_plainly(int fd, const DiskQueue::Transfer& transfer) {
  int failure = 0;
  for (std::size_t at = 0, step = transfer.size; at < transfer.size;) {
    const std::size_t size = std::min(step, transfer.size - at);
    const ssize_t done =
        pread(fd, transfer.data + at, size, static_cast<off_t>(transfer.offset + at));
    if (done < 0 && errno == EINTR) continue;
    const bool is_whole = done == static_cast<ssize_t>(size);
    if (!is_whole && size > codec::kBlockBytes) {
      step = codec::kBlockBytes;
      continue;
    }
    if (done < 0) failure = errno;
    if (!is_whole) std::memset(transfer.data + at, 0, size);
    at += size;
  }
  return failure;
}

}  // namespace

void DiskQueue::CloseRing::operator()(io_uring* ring) const {
  io_uring_queue_exit(ring);
  delete ring;
}

DiskQueue::DiskQueue()
    : image_(Pages::anonymous(kGroupBytes)), echo_(Pages::anonymous(kGroupBytes)) {}

int DiskQueue::open_ring() {
  auto ring = std::make_unique<io_uring>();
  if (const int result = io_uring_queue_init(std::tuple_size_v<Transfers>, ring.get(), 0);
      result < 0)
    return -result;
  ring_.reset(ring.release());
  // It came with IORING_OP_READ and IORING_OP_WRITE, in Linux 5.6.
  if ((ring_->features & IORING_FEAT_RW_CUR_POS) != 0) return 0;
  ring_.reset();
  return ENOSYS;
}

std::array<bool, 2> DiskQueue::run(int fd, bool writes, const Transfers& transfers) {
  std::array<bool, 2> is_done{};
  if (!ring_) return is_done;
  int wanted = 0;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    const auto [data, offset, size] = transfers.at(i);
    if (size == 0) continue;
    io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
    writes ? io_uring_prep_write(entry, fd, data, size, offset)
           : io_uring_prep_read(entry, fd, data, size, offset);
    entry->user_data = i;
    ++wanted;
  }
  const int submitted = io_uring_submit(ring_.get());
  // The buffers are the kernel's until it has answered, whatever interrupts the wait.
  for (int left = submitted; left > 0;) {
    io_uring_cqe* outcome = nullptr;
    if (io_uring_wait_cqe(ring_.get(), &outcome) != 0) continue;
    const std::size_t index = outcome->user_data;
    is_done.at(index) = outcome->res == static_cast<int>(transfers.at(index).size);
    io_uring_cqe_seen(ring_.get(), outcome);
    --left;
  }
  if (submitted != wanted) {
    // What is left in the ring would go out with the next request.
    ring_.reset();
    log::warning("io_uring refuses requests ({}); one spill queue goes on with pread and pwrite",
                 errno_text(submitted < 0 ? -submitted : EAGAIN));
  }
  return is_done;
}

int DiskQueue::read(int fd, const Transfers& transfers) {
  const auto is_done = run(fd, false, transfers);
  int failure = 0;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    if (is_done.at(i)) continue;
    if (const int number = read_plainly(fd, transfers.at(i))) failure = number;
  }
  return failure;
}

int DiskQueue::write(int fd, bool is_direct, const Transfers& transfers) {
  const auto is_done = run(fd, true, transfers);
  Transfers echoes = transfers;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    if (transfers.at(i).size == 0) continue;
    echoes.at(i).data = echo_.data() + (transfers.at(i).data - image());
    if (is_done.at(i)) continue;
    if (const int number = write_plainly(fd, transfers.at(i))) return number;
  }
  if (!is_direct) {
    if (fdatasync(fd) != 0) return errno;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  }
  if (const int number = read(fd, echoes)) return number;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    const Transfer& sent = transfers.at(i);
    if (sent.size != 0 && std::memcmp(sent.data, echoes.at(i).data, sent.size) != 0) return EBADMSG;
  }
  return 0;
}

}  // namespace farspan::node
