#include "chaos/process.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "chaos/player.h"
#include "support/child.h"
#include "support/system.h"

namespace tutti::test::chaos {
namespace {

ProcessRecord* own_record = nullptr;

// What the process holds, by sort. What CUDA takes on first use is left out.
std::multiset<std::string> holdings(tuttiKind_t kind) {
  std::multiset<std::string> held;
  for (const std::string& fd : entries_of("/proc/self/fd")) {
    std::array<char, 256> target{};
    if (readlink(("/proc/self/fd/" + fd).c_str(), target.data(), target.size() - 1) < 0) continue;
    const std::string name = target.data();
    const bool may_be_cudas = name.starts_with("/dev/") || name.starts_with("pipe:") ||
                              name.find("eventfd") != std::string::npos ||
                              name.starts_with("/memfd:virtual-gpu");
    if (kind == tuttiKindDevice && may_be_cudas) continue;
    held.insert("descriptor " + (name.starts_with("socket:") ? "socket" : name));
  }
  for (const std::string& thread : entries_of("/proc/self/task")) {
    const std::string name = contents_of("/proc/self/task/" + thread + "/comm");
    if (!name.starts_with("cuda")) held.insert("thread");
  }
  if (kind == tuttiKindHost) {
    for (const std::string& line : lines_of(contents_of("/proc/self/maps"), "/memfd:")) {
      held.insert("mapping " + line.substr(line.find("/memfd:")));
    }
  }
  return held;
}

// What a thread needs to play a rank. Making it on a GPU is too slow to repeat for each run.
struct Desk {
  Desk(tuttiKind_t kind, int number)
      : rank(number, kind == tuttiKindDevice),
        plain(rank, kind == tuttiKindDevice ? Memory::Device : Memory::Pageable, kMaxImageBytes) {
    if (kind == tuttiKindHost) shared.emplace(rank, Memory::LibraryHost, kMaxImageBytes);
  }

  Rank rank;
  Buffer plain;
  std::optional<Buffer> shared;
};

class Process {
 public:
  Process(const Setting& setting, Ledger& ledger, int index)
      : setting_(setting), ledger_(ledger), index_(index) {
    for (int i = 0; i < most_ranks_per_process(setting); ++i)
      desks_.emplace_back(setting.kind, index + i);
    open_streams();
    at_start_ = holdings(setting.kind);
  }

  void take_part() {
    const Plan plan(setting_, ledger_.seed);
    Environment variables = plan.variables;
    variables.emplace_back("NCCL_HOSTID", plan.hosts[index_]);
    const Environment earlier = exchange_environment(variables);
    std::vector<std::thread> threads;
    for (const int rank : plan.ranks_in(index_)) {
      Desk& desk = desks_[threads.size()];
      desk.rank.renumber(rank);
      Buffer& buffer = plan.library_memory ? *desk.shared : desk.plain;
      threads.emplace_back(play, std::cref(setting_), std::ref(ledger_), std::ref(desk.rank),
                           std::ref(buffer));
    }
    for (std::thread& thread : threads) thread.join();

    // The maker of an id listens on after a failed init, to tell ranks that come late.
    const bool listens_on = plan.fatal_stage == 0 && plan.process_of[plan.id_maker] == index_;
    ProcessRecord& record = ledger_.processes[index_];
    open_streams();
    if (!holds_within(listens_on ? 0.05 : with_slack(1), [&] { return leaks().empty(); })) {
      if (!listens_on) store_text(record.leak, leaks());
      record.spent = true;
    }
    exchange_environment(earlier);
  }

 private:
  // A host stream has a thread, and one that failed is gone.
  void open_streams() {
    for (Desk& desk : desks_) {
      for (const Lane lane : {Lane::First, Lane::Second}) desk.rank.stream(setting_.kind, lane);
    }
  }

  std::string leaks() const {
    std::multiset<std::string> extra = holdings(setting_.kind);
    for (const std::string& item : at_start_) extra.extract(item);
    std::string text;
    for (const std::string& item : extra) text += item + "; ";
    return text;
  }

  const Setting& setting_;
  Ledger& ledger_;
  int index_;
  std::deque<Desk> desks_;
  std::multiset<std::string> at_start_;
};

}  // namespace

void serve(const Setting& setting, Ledger& ledger, int process) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  signal(SIGPIPE, SIG_DFL);
  dup2(ledger.board.log_fd, STDOUT_FILENO);
  dup2(ledger.board.log_fd, STDERR_FILENO);
  take_board(ledger.board);
  own_record = &ledger.processes[process];
  std::thread([] {}).join();  // ThreadSanitizer starts a thread of its own with the first.
  Process self(setting, ledger, process);
  for (;;) {
    std::atomic<bool>& busy = ledger.processes[process].busy;
    ledger.board.round_bell.wait_until([&] { return busy.load(); });
    self.take_part();
    busy = false;
  }
}

// Comes between the library and libc, so that the test knows without asking the library whether
// anybody can have heard of this process.
extern "C" [[gnu::visibility("default")]] ssize_t sendmsg(int fd, const msghdr* message,
                                                          int flags) {
  static const auto next = reinterpret_cast<decltype(&::sendmsg)>(dlsym(RTLD_NEXT, "sendmsg"));
  const ssize_t sent = next(fd, message, flags);
  if (sent > 0 && own_record != nullptr)
    own_record->has_spoken.store(true, std::memory_order_relaxed);
  return sent;
}

}  // namespace tutti::test::chaos
