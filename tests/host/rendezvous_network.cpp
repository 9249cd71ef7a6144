#include "host/rendezvous_network.h"

#include <algorithm>

namespace tutti::host::test {

class RendezvousNetwork::End final : public Network {
 public:
  End(RendezvousNetwork& shared, Session& session)
      : shared_(shared), session_(session), rank_(session.rank()) {}

  const char* name() const noexcept override { return "Rendezvous"; }
  bool reaches_gpu_memory() const noexcept override { return false; }
  NetworkMemory register_memory(std::byte*, size_t, MemoryPlace, int) override { return {}; }

  uint64_t send(Route route, Label label, Payload payload) noexcept override {
    return post({rank_, route.peer, route.lane}, &Pipe::sends, {label, payload});
  }
  uint64_t receive(Route route, Label label, Payload payload) noexcept override {
    return post({route.peer, rank_, route.lane}, &Pipe::receives, {label, payload});
  }
  uint64_t sent(Route route) const noexcept override {
    return seen({rank_, route.peer, route.lane});
  }
  uint64_t received(Route route) const noexcept override {
    return seen({route.peer, rank_, route.lane});
  }

  bool progress() noexcept override {
    std::unique_lock lock(shared_.mutex_);
    const bool moves = has_work();
    for (auto& [key, own] : pipes_) {
      Pipe& pipe = *own.pipe;
      if (pipe.is_matched() && shared_.random_() % 2 == 0) {
        if (const auto mismatch = deliver(key, pipe)) {
          lock.unlock();
          session_.raise(*mismatch);
          return false;
        }
      }
      own.seen = pipe.delivered;
    }
    return moves;
  }

  void sleep(std::chrono::microseconds at_most) noexcept override {
    std::unique_lock lock(shared_.mutex_);
    shared_.changed_.wait_for(lock, at_most, [&] { return woken_ || has_work(); });
    woken_ = false;
  }

  void wake() noexcept override {
    const std::lock_guard lock(shared_.mutex_);
    woken_ = true;
    shared_.changed_.notify_all();
  }

  void stop() noexcept override {
    const std::lock_guard lock(shared_.mutex_);
    ++shared_.stops;
    for (auto& [key, own] : pipes_) {
      (std::get<0>(key) == rank_ ? own.pipe->sends : own.pipe->receives).clear();
    }
  }

 private:
  using Key = std::tuple<int, int, int>;
  struct OwnPipe {
    Pipe* pipe = nullptr;
    uint64_t seen = 0;
  };

  uint64_t post(Key key, std::deque<Posted> Pipe::*queue, const Posted& message) {
    const std::lock_guard lock(shared_.mutex_);
    const bool is_staged = message.payload.memory != NetworkMemory::Unregistered;
    (is_staged ? shared_.staged_bytes : shared_.direct_bytes) += message.payload.bytes;
    shared_.lanes_used = std::max<int>(shared_.lanes_used, std::get<2>(key) + 1);
    Pipe& pipe = *(pipes_[key].pipe = &shared_.pipes_[key]);
    (pipe.*queue).push_back(message);
    if (pipe.is_matched()) shared_.changed_.notify_all();
    return pipe.delivered + (pipe.*queue).size();
  }

  uint64_t seen(Key key) const { return pipes_.at(key).seen; }

  bool has_work() const {
    return std::any_of(pipes_.begin(), pipes_.end(), [](const auto& entry) {
      return entry.second.pipe->is_matched() || entry.second.seen != entry.second.pipe->delivered;
    });
  }

  std::optional<Mismatch> deliver(Key key, Pipe& pipe) {
    const Posted from = pipe.sends.front();
    const Posted to = pipe.receives.front();
    pipe.sends.pop_front();
    if (from.label.call_number != to.label.call_number ||
        !stamps_agree(from.label.stamp, to.label.stamp) || from.payload.bytes != to.payload.bytes) {
      return Mismatch{to.label.call_number, std::get<0>(key), from.label.stamp, std::get<1>(key),
                      to.label.stamp};
    }
    pipe.receives.pop_front();
    std::copy_n(from.payload.data, from.payload.bytes, to.payload.data);
    ++pipe.delivered;
    shared_.changed_.notify_all();
    return std::nullopt;
  }

  RendezvousNetwork& shared_;
  Session& session_;
  int rank_;
  std::map<Key, OwnPipe> pipes_;
  bool woken_ = false;
};

std::unique_ptr<Network> RendezvousNetwork::open(Session& session) {
  return std::make_unique<End>(*this, session);
}

}  // namespace tutti::host::test
