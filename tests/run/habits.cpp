// Usage: habits leaves|profiles|guards|forgets
//
// Fills a large block and checks it, while doing one thing that few programs do.

#include <pthread.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kPages = 8192;
constexpr std::size_t kGuard = 3001;

volatile char* samples = nullptr;
bool guards = false;

void* work(void* /*unused*/) {
  auto* block = static_cast<volatile char*>(std::aligned_alloc(kPage, kPages * kPage));
  const auto protect = [&](std::size_t page, int protection) {
    if (guards && mprotect(const_cast<char*>(block + page * kPage), kPage, protection) != 0)
      std::abort();
  };
  protect(kGuard, PROT_NONE);
  bool is_right = true;
  for (int pass = 0; pass < 3; ++pass) {
    for (std::size_t page = 0; page < kPages; ++page) {
      if (page == kGuard) continue;
      is_right &= block[page * kPage] == pass;
      block[page * kPage] = static_cast<char>(pass + 1);
    }
  }
  std::puts(is_right ? "right" : "wrong");
  return nullptr;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string_view habit = argv[1];
  guards = habit == "guards";
  if (habit == "forgets") clearenv();  // NOLINT(concurrency-mt-unsafe)
  if (habit == "profiles") {
    samples = static_cast<char*>(std::calloc(kPages, kPage));
    std::signal(SIGPROF, [](int /*number*/) {
      static std::size_t count = 0;
      samples[(count += 97) % kPages * kPage] = 1;
    });
    const itimerval often{{0, 1000}, {0, 1000}};
    setitimer(ITIMER_PROF, &often, nullptr);
  }
  pthread_t worker{};
  pthread_create(&worker, nullptr, work, nullptr);
  habit == "leaves" ? pthread_exit(nullptr) : static_cast<void>(pthread_join(worker, nullptr));
}
