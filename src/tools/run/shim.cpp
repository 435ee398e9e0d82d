// Preloaded into the program. It sends large allocations to the far heap, which it loads only when
// the first one comes: shells and other small processes then pay nothing, and get no C++ runtime
// that could clash with their own.

#include <asm/fcntl.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "tools/run/terms.hpp"

namespace farspan::run {
namespace {

std::size_t threshold = SIZE_MAX;
std::array<char, PATH_MAX> heap_path{};

/// The variables of Farspan as the process was started, which the program may go on to change.
std::array<const char*, 64> settings{};

pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
bool has_tried = false;  // Guarded by `starting`.
/// This process's, and before it those of the processes that it was forked from.
std::array<HeapCalls, 8> heaps{};
std::atomic<std::size_t> heap_count{0};
std::atomic<HeapCalls*> own_heap{nullptr};

[[gnu::tls_model("initial-exec")]] thread_local bool is_starting = false;
[[gnu::tls_model("initial-exec")]] thread_local bool is_looking_up = false;

void say(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

/// The function that the program would have had without this library. Null while that is being
/// looked up, for which the dynamic linker may want memory that it can do without.
template <class Function>
Function* next(std::atomic<Function*>& known, const char* name) {
  if (Function* function = known.load(std::memory_order_relaxed)) return function;
  if (is_looking_up) return nullptr;
  is_looking_up = true;
  known = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  is_looking_up = false;
  return known;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FARSPAN_NEXT(name, Type)                        \
  [] {                                                  \
    static std::atomic<std::add_pointer_t<Type>> known; \
    return next(known, name);                           \
  }()
// NOLINTEND(bugprone-macro-parentheses)

HeapCalls* heap_of(const void* data) {
  const std::size_t count = heap_count.load(std::memory_order_acquire);
  for (std::size_t i = 0; i < count; ++i) {
    if (reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(heaps[i].begin) <
        heaps[i].size)
      return &heaps[i];
  }
  return nullptr;
}

/// The threads that serve faults must never meet one. Others that they start inherit the name.
bool goes_far(std::size_t size) {
  if (size < threshold || is_starting) return false;
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return !std::string_view(name.data()).starts_with("farspan-");
}

void start_heap() {
  is_starting = true;
  void* library = dlopen(heap_path.data(), RTLD_NOW | RTLD_LOCAL);
  const auto start =
      reinterpret_cast<StartHeap>(library == nullptr ? nullptr : dlsym(library, kStartHeapSymbol));
  const std::size_t count = heap_count;
  if (start == nullptr || count == heaps.size()) {
    say("farspan: large allocations will fail: ");
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text for each thread.
    say(start == nullptr ? dlerror() : "the process was forked too many times over");
    say("\n");
  } else if (start(settings.data(), &heaps[count])) {
    heap_count = count + 1;
    own_heap = &heaps[count];
  }
  is_starting = false;
}

void* allocate_far(std::size_t size, std::size_t alignment) {
  const int before = errno;
  if (own_heap == nullptr) {
    pthread_mutex_lock(&starting);
    if (!has_tried) start_heap();
    has_tried = true;
    pthread_mutex_unlock(&starting);
  }
  const HeapCalls* heap = own_heap;
  void* data = heap == nullptr ? nullptr : heap->allocate(size, alignment);
  errno = data == nullptr ? ENOMEM : before;
  return data;
}

void explain_fault(int number, siginfo_t* facts, void* /*context*/) {
  const HeapCalls* heap = facts->si_code > 0 ? heap_of(facts->si_addr) : nullptr;
  if (heap != nullptr && heap != own_heap) {
    say("farspan: a forked child touched its parent's far memory, which it does not inherit; have "
        "the program start its workers afresh (in Python, by the \"spawn\" method), or raise "
        "--threshold\n");
  }
  signal(number, SIG_DFL);
  raise(number);
}

void forget_parents_heap() {
  starting = PTHREAD_MUTEX_INITIALIZER;
  has_tried = false;
  if (own_heap.exchange(nullptr) == nullptr) return;
  struct sigaction action {};
  if (sigaction(SIGSEGV, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action.sa_sigaction = explain_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

[[gnu::constructor]] void set_up() {
  const char* text = std::getenv(kThresholdVariable);  // NOLINT(concurrency-mt-unsafe)
  Dl_info self{};
  if (text == nullptr || dladdr(&threshold, &self) == 0) return;
  const auto folder = static_cast<int>(std::string_view(self.dli_fname).rfind('/') + 1);
  std::snprintf(heap_path.data(), heap_path.size(), "%.*s%s", folder, self.dli_fname, kHeapFile);
  for (std::size_t i = 0, count = 0; environ[i] != nullptr && count + 1 < settings.size(); ++i) {
    if (std::string_view(environ[i]).starts_with("FARSPAN_"))
      settings[count++] = strdup(environ[i]);
  }
  pthread_atfork(nullptr, nullptr, forget_parents_heap);
  threshold = std::max<std::size_t>(std::strtoull(text, nullptr, 10), 1);
}

[[gnu::destructor]] void finish() {
  if (const HeapCalls* heap = own_heap) heap->report();
}

}  // namespace

// They have other names here, so that neither the headers nor the compiler know them.
#pragma GCC visibility push(default)
void* far_malloc(std::size_t size) asm("malloc");
void* far_calloc(std::size_t count, std::size_t size) asm("calloc");
void far_free(void* data) asm("free");
void* far_realloc(void* data, std::size_t size) asm("realloc");
std::size_t far_usable_size(void* data) asm("malloc_usable_size");
int far_posix_memalign(void** data, std::size_t alignment, std::size_t size) asm("posix_memalign");
void* far_memalign(std::size_t alignment, std::size_t size) asm("memalign");
void* far_aligned_alloc(std::size_t alignment, std::size_t size) asm("aligned_alloc");
int far_madvise(void* data, std::size_t size, int advice) asm("madvise");
int far_mlockall(int flags) asm("mlockall");
int far_mprotect(void* data, std::size_t size, int protection) asm("mprotect");
int far_fcntl(int fd, int command, ...) asm("fcntl");
int far_fcntl64(int fd, int command, ...) asm("fcntl64");
int far_checked_open(const char* path, int flags) asm("__open_2");
int far_checked_open64(const char* path, int flags) asm("__open64_2");
int far_checked_openat(int folder, const char* path, int flags) asm("__openat_2");
int far_checked_openat64(int folder, const char* path, int flags) asm("__openat64_2");
int far_open(const char* path, int flags, ...) asm("open");
int far_open64(const char* path, int flags, ...) asm("open64");
int far_openat(int folder, const char* path, int flags, ...) asm("openat");
int far_openat64(int folder, const char* path, int flags, ...) asm("openat64");
#pragma GCC visibility pop

void* far_malloc(std::size_t size) {
  if (goes_far(size)) return allocate_far(size, 1);
  auto* own = FARSPAN_NEXT("malloc", void*(std::size_t));
  return own == nullptr ? nullptr : own(size);
}

void* far_calloc(std::size_t count, std::size_t size) {
  std::size_t total = 0;
  if (!__builtin_mul_overflow(count, size, &total) && goes_far(total))
    return allocate_far(total, 1);
  auto* own = FARSPAN_NEXT("calloc", void*(std::size_t, std::size_t));
  return own == nullptr ? nullptr : own(count, size);
}

void far_free(void* data) {
  if (const HeapCalls* heap = heap_of(data)) {
    const int before = errno;
    if (heap == own_heap) heap->free(data);
    errno = before;
  } else if (auto* own = FARSPAN_NEXT("free", void(void*))) {
    own(data);
  }
}

std::size_t far_usable_size(void* data) {
  const HeapCalls* heap = heap_of(data);
  if (heap == nullptr) return FARSPAN_NEXT("malloc_usable_size", std::size_t(void*))(data);
  // A parent's cannot be told, and ends as any use of it does.
  return heap == own_heap ? heap->size_of(data) : *static_cast<volatile char*>(data);
}

void* far_realloc(void* data, std::size_t size) {
  const HeapCalls* heap = heap_of(data);
  if (heap == nullptr && !goes_far(size)) {
    auto* own = FARSPAN_NEXT("realloc", void*(void*, std::size_t));
    return own == nullptr ? nullptr : own(data, size);
  }
  if (heap != nullptr && heap == own_heap && size >= threshold && heap->resize_in_place(data, size))
    return data;
  void* moved = size == 0 ? nullptr : far_malloc(size);
  if (data == nullptr || (moved == nullptr && size != 0)) return moved;
  if (size != 0) std::memcpy(moved, data, std::min(size, far_usable_size(data)));
  far_free(data);
  return moved;
}

int far_posix_memalign(void** data, std::size_t alignment, std::size_t size) {
  if (!goes_far(size) || alignment < sizeof(void*) || (alignment & (alignment - 1)) != 0) {
    return FARSPAN_NEXT("posix_memalign", int(void**, std::size_t, std::size_t))(data, alignment,
                                                                                 size);
  }
  void* made = allocate_far(size, alignment);
  if (made != nullptr) *data = made;
  return made == nullptr ? ENOMEM : 0;
}

void* far_memalign(std::size_t alignment, std::size_t size) {
  if (goes_far(size) && (alignment & (alignment - 1)) == 0) return allocate_far(size, alignment);
  return FARSPAN_NEXT("memalign", void*(std::size_t, std::size_t))(alignment, size);
}

void* far_aligned_alloc(std::size_t alignment, std::size_t size) {
  if (goes_far(size) && (alignment & (alignment - 1)) == 0) return allocate_far(size, alignment);
  return FARSPAN_NEXT("aligned_alloc", void*(std::size_t, std::size_t))(alignment, size);
}

/// Any advice but to drop pages may be ignored, and some would undo what far memory relies on.
int far_madvise(void* data, std::size_t size, int advice) {
  const HeapCalls* heap = heap_of(data);
  const std::size_t page = sysconf(_SC_PAGESIZE);
  if (heap == nullptr || heap != own_heap || reinterpret_cast<std::uintptr_t>(data) % page != 0) {
    return FARSPAN_NEXT("madvise", int(void*, std::size_t, int))(data, size, advice);
  }
  if (advice == MADV_DONTNEED || advice == MADV_FREE)
    heap->discard(data, (size + page - 1) / page * page);
  return 0;
}

/// It would otherwise touch all the addresses of the far heap.
int far_mlockall(int flags) { return FARSPAN_NEXT("mlockall", int(int))(flags | MCL_ONFAULT); }

/// A page has to be readable to be written back.
int far_mprotect(void* data, std::size_t size, int protection) {
  const HeapCalls* heap = heap_of(data);
  if (heap != nullptr && heap != own_heap) return 0;
  return FARSPAN_NEXT("mprotect", int(void*, std::size_t, int))(
      data, size, heap == nullptr ? protection : protection | PROT_READ);
}

// A disk that writes to a page by itself would not be seen to, and could write to one that has been
// evicted. So files go through the page cache.
#define FARSPAN_MODE_AFTER(flags)                                                  \
  va_list rest;                                                                    \
  va_start(rest, flags);                                                           \
  const bool creates = ((flags)&O_CREAT) != 0 || ((flags)&O_TMPFILE) == O_TMPFILE; \
  const unsigned mode = creates ? va_arg(rest, unsigned) : 0;                      \
  va_end(rest)

int far_open(const char* path, int flags, ...) {
  FARSPAN_MODE_AFTER(flags);
  return FARSPAN_NEXT("open", int(const char*, int, ...))(path, flags & ~O_DIRECT, mode);
}

int far_open64(const char* path, int flags, ...) {
  FARSPAN_MODE_AFTER(flags);
  return FARSPAN_NEXT("open64", int(const char*, int, ...))(path, flags & ~O_DIRECT, mode);
}

int far_openat(int folder, const char* path, int flags, ...) {
  FARSPAN_MODE_AFTER(flags);
  return FARSPAN_NEXT("openat", int(int, const char*, int, ...))(folder, path, flags & ~O_DIRECT,
                                                                 mode);
}

int far_openat64(int folder, const char* path, int flags, ...) {
  FARSPAN_MODE_AFTER(flags);
  return FARSPAN_NEXT("openat64", int(int, const char*, int, ...))(folder, path, flags & ~O_DIRECT,
                                                                   mode);
}

int far_checked_open(const char* path, int flags) { return far_open(path, flags, 0); }
int far_checked_open64(const char* path, int flags) { return far_open64(path, flags, 0); }
int far_checked_openat(int folder, const char* path, int flags) {
  return far_openat(folder, path, flags, 0);
}
int far_checked_openat64(int folder, const char* path, int flags) {
  return far_openat64(folder, path, flags, 0);
}

#define FARSPAN_FCNTL(name)                                                        \
  va_list rest;                                                                    \
  va_start(rest, command);                                                         \
  auto argument = va_arg(rest, std::uintptr_t);                                    \
  va_end(rest);                                                                    \
  if (command == F_SETFL && is_on_disk(fd)) argument &= ~std::uintptr_t{O_DIRECT}; \
  return FARSPAN_NEXT(name, int(int, int, ...))(fd, command, argument)

int far_fcntl(int fd, int command, ...) { FARSPAN_FCNTL("fcntl"); }
int far_fcntl64(int fd, int command, ...) { FARSPAN_FCNTL("fcntl64"); }

}  // namespace farspan::run
