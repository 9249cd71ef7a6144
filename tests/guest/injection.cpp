#include "guest/injection.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

namespace tutti::guest {
namespace {

constexpr int kSiteFrames = 9;  // Three are those of this file.

std::atomic<Injection*> active_injection = nullptr;
constinit thread_local bool is_deciding = false;

void print_stack(const char* title) {
  std::array<void*, 24> frames{};
  if (write(STDOUT_FILENO, title, std::strlen(title)) < 0) return;
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDOUT_FILENO);
}

uint64_t hash_of_stack() {
  std::array<void*, kSiteFrames> frames{};
  backtrace(frames.data(), frames.size());
  uint64_t hash = 0;
  for (void* frame : frames) {
    // The place within its page is the same in every run, so a seed always picks the same sites.
    hash = (hash ^ hash >> 31 ^ reinterpret_cast<uintptr_t>(frame) % 4096) * 0x9e3779b97f4a7c15;
  }
  return hash | 1;
}

void record(Injection& injection, CallSite site) {
  for (size_t place = site.hash >> 40;; ++place) {
    place %= Injection::kMostSites;
    uint64_t known = 0;
    if (injection.hashes[place].compare_exchange_strong(known, site.hash))
      injection.functions[place] = site.function;
    if (known == 0 || known == site.hash) return;
  }
}

bool should_fail(const char* function) {
  Injection* const injection = active_injection;
  if (injection == nullptr || std::exchange(is_deciding, true)) return false;
  const int saved_errno = errno;
  bool fails = false;
  const bool records = injection->target.function == nullptr;
  if (injection->has_struck) {
    fails = injection->persists && injection->target.function == function;
  } else if (records || injection->target.function == function) {
    const uint64_t hash = hash_of_stack();
    if (records) record(*injection, {hash, function});
    if (hash == injection->target.hash) {
      fails = !injection->has_struck.exchange(true);
      print_stack("The call that fails:\n");
    }
  }
  errno = saved_errno;
  is_deciding = false;
  return fails;
}

long note_success(const char* function, long result) {
  Injection* const injection = active_injection;
  if (injection != nullptr && result > 0 && std::strcmp(function, "sendmsg") == 0)
    injection->has_sent = true;
  return result;
}

}  // namespace

void inject(Injection* injection) {
  hash_of_stack();  // Its first use loads a library.
  for (const int crash : {SIGABRT, SIGSEGV}) {
    std::signal(crash, [](int signal) {
      active_injection = nullptr;
      print_stack("The crash:\n");
      _exit(128 + signal);
    });
  }
  active_injection = injection;
}

}  // namespace tutti::guest

// Each is given its C name only as a symbol, so it need not match the header's declaration. All
// their arguments are passed as whole registers. NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_FAILING(name, next, failure, error)                                             \
  extern "C" [[gnu::visibility("default")]] long failing_##name(long, long, long, long, long, \
                                                                long) __asm__(#name);         \
  long failing_##name(long a, long b, long c, long d, long e, long f) {                       \
    static constexpr char kName[] = #name;                                                    \
    if (tutti::guest::should_fail(kName)) return errno = error, failure;                      \
    return tutti::guest::note_success(                                                        \
        kName, reinterpret_cast<decltype(&failing_##name)>(next)(a, b, c, d, e, f));          \
  }
#define TUTTI_FAILING_ALLOCATION(name, next)    \
  extern "C" void real_##name() __asm__(#next); \
  TUTTI_FAILING(name, reinterpret_cast<void*>(real_##name), 0, ENOMEM)
#define TUTTI_FAILING_CALL(name, failure, error)         \
  static void* next_##name() {                           \
    static constinit std::atomic<void*> next = nullptr;  \
    if (next == nullptr) next = dlsym(RTLD_NEXT, #name); \
    return next;                                         \
  }                                                      \
  TUTTI_FAILING(name, next_##name(), failure, error)
// NOLINTEND(bugprone-macro-parentheses)

TUTTI_FAILING_ALLOCATION(malloc, __libc_malloc)
TUTTI_FAILING_ALLOCATION(calloc, __libc_calloc)
TUTTI_FAILING_ALLOCATION(aligned_alloc, __libc_memalign)
TUTTI_FAILING_CALL(pthread_create, EAGAIN, EAGAIN)
TUTTI_FAILING_CALL(mmap, -1, ENOMEM)
TUTTI_FAILING_CALL(madvise, -1, EPERM)
TUTTI_FAILING_CALL(memfd_create, -1, EMFILE)
TUTTI_FAILING_CALL(ftruncate, -1, ENOSPC)
TUTTI_FAILING_CALL(fallocate, -1, EPERM)
TUTTI_FAILING_CALL(fstat, -1, ENOMEM)
TUTTI_FAILING_CALL(open, -1, EMFILE)
TUTTI_FAILING_CALL(read, -1, EIO)
TUTTI_FAILING_CALL(pwrite, -1, ENOSPC)
TUTTI_FAILING_CALL(fcntl, -1, EMFILE)
TUTTI_FAILING_CALL(ioctl, -1, EPERM)
TUTTI_FAILING_CALL(eventfd, -1, EMFILE)
TUTTI_FAILING_CALL(socket, -1, EMFILE)
TUTTI_FAILING_CALL(bind, -1, ENOMEM)
TUTTI_FAILING_CALL(listen, -1, ENOBUFS)
TUTTI_FAILING_CALL(connect, -1, EPERM)
TUTTI_FAILING_CALL(accept4, -1, EMFILE)
TUTTI_FAILING_CALL(setsockopt, -1, EPERM)
TUTTI_FAILING_CALL(getsockopt, -1, EPERM)
TUTTI_FAILING_CALL(getsockname, -1, ENOBUFS)
TUTTI_FAILING_CALL(getpeername, -1, ENOBUFS)
TUTTI_FAILING_CALL(getifaddrs, -1, ENOMEM)
TUTTI_FAILING_CALL(sendmsg, -1, ENOBUFS)
TUTTI_FAILING_CALL(recvmsg, -1, ENOMEM)
TUTTI_FAILING_CALL(recv, -1, ENOMEM)
TUTTI_FAILING_CALL(ppoll, -1, ENOMEM)
TUTTI_FAILING_CALL(getrandom, -1, EPERM)
TUTTI_FAILING_CALL(process_vm_readv, -1, EPERM)
TUTTI_FAILING_CALL(sched_getaffinity, -1, EPERM)
