#include "host/rig.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>

#include "base/error.h"
#include "host/submit/host_executor.h"

namespace tutti::host::test {

struct Rig::Shared {
  std::vector<Member> members;
  std::atomic<bool> failed{false};
  std::atomic<int> requests{0};

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<SessionObserver*> observers;
  // By host, or kEveryHost, and then by round and rank.
  std::map<std::pair<uint64_t, int>, std::map<int, std::vector<std::byte>>> rounds;
  std::optional<Fault> fault;
  std::optional<Mismatch> mismatch;
  std::map<int, ReportedWait> waits;
};

class Rig::FakeSession final : public Session {
 public:
  FakeSession(Shared& shared, int rank) : shared_(shared), rank_(rank) {}

  int rank() const noexcept override { return rank_; }
  int size() const noexcept override { return int(shared_.members.size()); }
  uint64_t id() const noexcept override { return reinterpret_cast<uintptr_t>(&shared_); }
  const Member& member(int rank) const noexcept override { return shared_.members[size_t(rank)]; }

  std::vector<std::byte> all_gather_bytes(std::span<const std::byte> mine) override {
    return gather(kEveryHost, size(), mine);
  }
  std::vector<std::byte> all_gather_on_host(std::span<const std::byte> mine) override {
    return gather(member(rank_).host_key, neighbours_below(size()), mine);
  }

  Fd broadcast_descriptor(int root, int fd) override {
    const auto all = all_gather_on_host(std::as_bytes(std::span(&fd, 1)));
    std::memcpy(&fd, &all[size_t(neighbours_below(root)) * sizeof fd], sizeof fd);
    Fd copy(dup(fd));
    all_gather_on_host({});
    return copy;
  }

  std::optional<uint64_t> request(int peer, std::span<const std::byte> message, int fd) override {
    ++shared_.requests;
    const std::lock_guard lock(shared_.mutex);
    SessionObserver* const observer = shared_.observers[size_t(peer)];
    if (observer == nullptr) return std::nullopt;
    return observer->on_request(rank_, message, Fd(dup(fd)));
  }

  void set_observer(SessionObserver* observer) noexcept override {
    const std::lock_guard lock(shared_.mutex);
    shared_.observers[size_t(rank_)] = observer;
  }

  void raise(const Fault& fault) noexcept override { raise(fault, std::nullopt); }
  void raise(const Mismatch& mismatch) noexcept override {
    raise({ncclInvalidUsage, -1, "mismatch"}, mismatch);
  }
  std::optional<Fault> fault() const override {
    const std::lock_guard lock(shared_.mutex);
    return shared_.fault;
  }
  void throw_if_failed() const override {
    if (const auto first = fault()) throw Error(first->code, first->message);
  }
  bool failed() const noexcept override { return shared_.failed; }

  void record_call(Collective, Stamp, int) noexcept override {}
  void still_waiting(const Wait& wait) noexcept override {
    const std::lock_guard lock(shared_.mutex);
    shared_.waits[rank_] = {
        rank_, wait.kind, wait.call_number, {wait.absent_ranks.begin(), wait.absent_ranks.end()}};
    shared_.changed.notify_all();
  }

 private:
  static constexpr uint64_t kEveryHost = UINT64_MAX;

  int neighbours_below(int rank) const {
    return int(
        std::count_if(shared_.members.begin(), shared_.members.begin() + rank,
                      [&](const Member& m) { return m.host_key == member(rank_).host_key; }));
  }

  std::vector<std::byte> gather(uint64_t host, int ranks, std::span<const std::byte> mine) {
    std::unique_lock lock(shared_.mutex);
    auto& round = shared_.rounds[{host, rounds_[host]++}];
    round[rank_].assign(mine.begin(), mine.end());
    if (int(round.size()) == ranks) shared_.changed.notify_all();
    shared_.changed.wait(lock, [&] { return int(round.size()) == ranks; });
    std::vector<std::byte> all;
    for (const auto& entry : round) all.insert(all.end(), entry.second.begin(), entry.second.end());
    return all;
  }

  void raise(const Fault& fault, const std::optional<Mismatch>& mismatch) noexcept {
    const std::lock_guard lock(shared_.mutex);
    if (shared_.failed) return;
    shared_.fault = fault;
    shared_.mismatch = mismatch;
    shared_.failed = true;
    for (SessionObserver* observer : shared_.observers) {
      if (observer != nullptr) observer->on_fault();
    }
  }

  Shared& shared_;
  int rank_;
  std::map<uint64_t, int> rounds_;
};

Rig::Rig(int ranks, Placement placement, const Settings& settings)
    : Rig(std::vector<int>(size_t(ranks)), placement, settings) {}

Rig::Rig(const Hosts& hosts, const Settings& settings)
    : Rig(hosts, Placement::Processes, settings) {}

Rig::Rig(const std::vector<int>& hosts, Placement placement, const Settings& settings)
    : shared_(std::make_unique<Shared>()), executors_(hosts.size()) {
  const int ranks = int(hosts.size());
  constexpr int kImpossiblePid = INT_MAX;
  shared_->observers.resize(size_t(ranks));
  for (int rank = 0; rank < ranks; ++rank) {
    shared_->members.push_back(
        {uint64_t(hosts[size_t(rank)]), placement == Placement::Threads ? 0 : uint64_t(rank),
         placement == Placement::Containers ? kImpossiblePid : getpid(), "host"});
    sessions_.push_back(std::make_unique<FakeSession>(*shared_, rank));
  }
  const Connect connect = [&](Session& session, const Layout&, const Settings&) {
    return Connection{network_.open(session), kDefaultNetwork};
  };
  on_every_rank([&](int rank) {
    executors_[size_t(rank)] =
        std::make_unique<HostExecutor>(*sessions_[size_t(rank)], settings, connect);
  });
}

Rig::~Rig() = default;

bool Rig::call(int rank, const Call& call) {
  const Task task{&executor(rank), call};
  return submit({&task, 1}) == nullptr;
}

void Rig::on_every_rank(const std::function<void(int)>& body) const {
  std::vector<std::future<void>> threads;
  threads.reserve(sessions_.size());
  for (int rank = 0; rank < ranks(); ++rank) {
    threads.push_back(std::async(std::launch::async, body, rank));
  }
  for (auto& thread : threads) thread.get();
}

void Rig::fail() { sessions_[0]->raise(Fault{ncclRemoteError, 0, "aborted"}); }

std::optional<Fault> Rig::fault() const { return sessions_[0]->fault(); }

std::optional<Mismatch> Rig::mismatch() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->mismatch;
}

ReportedWait Rig::next_wait_of(int rank) {
  std::unique_lock lock(shared_->mutex);
  shared_->waits.erase(rank);
  shared_->changed.wait(lock, [&] { return shared_->waits.contains(rank); });
  return shared_->waits[rank];
}

int Rig::requests() const { return shared_->requests; }

}  // namespace tutti::host::test
