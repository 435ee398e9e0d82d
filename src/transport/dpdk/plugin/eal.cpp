// Starts DPDK's environment, and keeps it from taking over the process.

#include "transport/dpdk/plugin/eal.hpp"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <rte_log.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <thread>
#include <utility>

#include "transport/dpdk/plugin/port.hpp"

namespace farspan::transport::dpdk::plugin {
namespace {

/// Like all state here it is never destroyed, since DPDK's threads outlive `main`.
struct Log {
  std::mutex mutex;
  std::string text;
};

Log& kept_log() {
  static Log& log = *new Log;
  return log;
}

ssize_t keep_line(void* /*cookie*/, const char* line, std::size_t size) {
  constexpr std::size_t kMostBytes = 600;
  const std::lock_guard lock(kept_log().mutex);
  std::string& text = kept_log().text;
  if (text.size() > kMostBytes) text.clear();
  text.append(line, size);
  return static_cast<ssize_t>(size);
}

class Eal final : public Library {
 public:
  void start(const std::vector<std::string>& arguments) override {
    rte_openlog_stream(fopencookie(nullptr, "w", {nullptr, keep_line, nullptr, nullptr}));
    words_ = arguments;
    for (std::string& word : words_) pointers_.push_back(word.data());
    pointers_.push_back(nullptr);
    if (rte_eal_init(static_cast<int>(words_.size()), pointers_.data()) < 0)
      refuse("start DPDK", rte_errno);
    if (rte_eth_dev_count_avail() == 0) refuse("find the port", ENODEV);
  }

  Nic& open(const NicOptions& options) override { return *ports_.emplace_back(open_port(options)); }

 private:
  /// DPDK keeps pointers into its arguments.
  std::vector<std::string> words_;
  std::vector<char*> pointers_;
  std::vector<std::unique_ptr<Nic>> ports_;
};

/// Its descriptor is always readable, so the thread comes back as soon as it has seen to the rest.
void rest(void* leash) {
  thread_local std::unique_lock held(*static_cast<std::mutex*>(leash), std::defer_lock);
  if (held) held.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  held.lock();
}

}  // namespace

void refuse(const std::string& action, int error) {
  std::string said;
  {
    const std::lock_guard lock(kept_log().mutex);
    said = std::exchange(kept_log().text, {});
  }
  while (!said.empty() && (said.back() == '\n' || said.back() == '.')) said.pop_back();
  for (std::size_t at = 0; (at = said.find('\n', at)) != std::string::npos;)
    said.replace(at, 1, " / ");
  throw std::runtime_error("cannot " + action + ": " + (said.empty() ? rte_strerror(error) : said));
}

std::mutex& leash_interrupt_thread() {
  static std::mutex& leash = *[] {
    auto mutex = std::make_unique<std::mutex>();
    rte_intr_handle* handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
    const int always = eventfd(1, EFD_CLOEXEC);
    if (handle == nullptr || always < 0) refuse("watch DPDK's interrupts", ENOMEM);
    rte_intr_fd_set(handle, always);
    rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT);
    const int result = rte_intr_callback_register(handle, rest, mutex.get());
    rte_intr_instance_free(handle);
    check(result, "watch DPDK's interrupts");
    return mutex.release();
  }();
  return leash;
}

}  // namespace farspan::transport::dpdk::plugin

extern "C" __attribute__((visibility("default"))) farspan::transport::dpdk::Library*
farspan_dpdk_1() {
  static auto* const library = new farspan::transport::dpdk::plugin::Eal;
  return library;
}
