// measure_network: a few pairs of islands time their link.
#include <algorithm>
#include <cmath>
#include <ctime>
#include <thread>

#include "base/log.h"
#include "control/messages/clock.h"
#include "control/messages/rank_state.h"
#include "control/session/rank_session.h"
#include "control/setup/open_network.h"
#include "transport/shared_memory.h"

namespace tutti {
namespace {

// Two pairs that share a host measure in turn. In a job of more hosts, the pairs share none, and
// measure at once.
constexpr size_t kMostIslandsProbedInTurn = 16;
constexpr int kMostPings = 15;
constexpr int kFewestPings = 3;
constexpr double kPingBudgetSeconds = 0.01;
constexpr uint32_t kVolleyMessages = 16;
// The bulk is doubled until it takes long enough to time, which also gets past TCP's slow start and
// a rate limiter's burst. Every piece is the same memory.
constexpr uint32_t kProbePieceBytes = 128 * 1024;
constexpr uint32_t kMostPieces = 32;
// A card that needs no copy moves that much within a round trip, so its pieces then grow too.
constexpr uint32_t kLargestRegisteredPiece = 1024 * 1024;
constexpr double kLongEnoughSeconds = 0.01;
constexpr double kLongEnoughRoundTrips = 4;
constexpr int kMostBulkTries = 4;
constexpr double kAgreement = 0.15;
constexpr std::chrono::milliseconds kBulkBudget{500};
constexpr double kBulkBudgetInRounds = 4.5;  // Of the largest size.
// Waking from a sleep would count as latency, so a short wait for small messages is spent awake.
// In bulk a sleeper is better off, as it gets its core back sooner on a busy machine.
constexpr double kStayAwakeSeconds = 200e-6;

// One round, as the leading rank announces it. The other rank answers with a copy.
struct ProbeRound {
  uint32_t pieces = 0;  // Sent each way, after the announcement and before the answer.
  uint32_t piece_bytes = 0;
  bool is_last = false;
  std::array<char, 3> padding{};
};

double processor_seconds_of_thread() noexcept {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return double(time.tv_sec) + double(time.tv_nsec) * 1e-9;
}

// Room for the largest piece in each direction.
struct ProbeBuffers {
  ProbeBuffers(Network& network, ProbeMemory wanted) {
    if (wanted == ProbeMemory::Unregistered) return;
    constexpr size_t kBytes = 2 * kLargestRegisteredPiece;
    const auto pages = std::make_shared<Mapping>(map_private_memory(kBytes));
    memory = network.register_memory(pages->get(), kBytes, MemoryPlace::Host, -1);
    if (memory == NetworkMemory::Unregistered) return;
    network.keep(pages);
    base = pages->get();
    piece_bytes = kLargestRegisteredPiece;
  }

  std::vector<std::byte> plain = std::vector<std::byte>(2 * kProbePieceBytes);
  std::byte* base = plain.data();
  uint32_t piece_bytes = kProbePieceBytes;
  NetworkMemory memory = NetworkMemory::Unregistered;
};

class Probe {
 public:
  Probe(Session& session, Network& network, const ProbeBuffers& buffers, int peer)
      : session_(session), network_(network), buffers_(buffers), route_{peer, kSetupLane} {}
  Probe(const Probe&) = delete;
  ~Probe() {
    if (!finished_) network_.stop();  // It must let go of the buffers.
  }

  LinkCosts lead();
  void follow();

 private:
  static constexpr Label kLabel{kSetupCallNumber, Stamp{}};

  static Payload payload_of(ProbeRound& round) noexcept {
    return {reinterpret_cast<std::byte*>(&round), sizeof round};
  }
  void post_pieces(const ProbeRound& round);
  void wait();
  double time_round(ProbeRound round);
  double time_pings(ProbeRound round);
  double time_bulk(ProbeRound round, Moment deadline);
  bool may_try_again(Moment deadline) const noexcept {
    const double largest_round = 2.0 * kMostPieces * buffers_.piece_bytes;
    return ControlClock::now() < deadline && bytes_moved_ < kBulkBudgetInRounds * largest_round;
  }
  double find_bandwidth(double round_trip);

  Session& session_;
  Network& network_;
  const ProbeBuffers& buffers_;
  const Route route_;
  ProbeRound announcement_;
  ProbeRound answer_;
  uint64_t sends_ = 0;
  uint64_t receives_ = 0;
  double bytes_moved_ = 0;  // Both ways.
  bool is_bulk_ = false;    // Not read from the announcement, which the network may be writing.
  bool finished_ = false;
};

void Probe::post_pieces(const ProbeRound& round) {
  is_bulk_ = round.piece_bytes >= kProbePieceBytes;
  const size_t bytes = std::min(round.piece_bytes, buffers_.piece_bytes);
  for (uint32_t piece = 0; piece < std::min(round.pieces, kMostPieces); ++piece) {
    receives_ = network_.receive(route_, kLabel, {buffers_.base, bytes, buffers_.memory});
    sends_ = network_.send(route_, kLabel,
                           {buffers_.base + buffers_.piece_bytes, bytes, buffers_.memory});
    bytes_moved_ += 2 * double(bytes);
  }
}

void Probe::wait() {
  const Moment since = ControlClock::now();
  Moment last_moved = since;
  Moment next_look = since + kControlTick;
  while (network_.sent(route_) < sends_ || network_.received(route_) < receives_) {
    session_.throw_if_failed();
    const Moment now = ControlClock::now();
    if (network_.progress()) {
      last_moved = now;
    } else if (!is_bulk_ && seconds_since(last_moved) < kStayAwakeSeconds) {
      std::this_thread::yield();
    } else if (now < next_look) {
      network_.sleep(kControlTick);
    } else {
      next_look = now + kControlTick;
      session_.still_waiting(
          {Collective::Barrier, kSetupCallNumber, Stamp{}, since, {&route_.peer, 1}});
    }
  }
}

void Probe::follow() {
  do {
    receives_ = network_.receive(route_, kLabel, payload_of(announcement_));
    wait();
    post_pieces(announcement_);
    wait();
    answer_ = announcement_;
    sends_ = network_.send(route_, kLabel, payload_of(answer_));
  } while (!announcement_.is_last);
  wait();
  finished_ = true;
}

double Probe::time_round(ProbeRound round) {
  announcement_ = round;
  const Moment start = ControlClock::now();
  sends_ = network_.send(route_, kLabel, payload_of(announcement_));
  post_pieces(round);
  receives_ = network_.receive(route_, kLabel, payload_of(answer_));
  wait();
  return seconds_since(start);
}

// The least of several times, which is the one that other work disturbed least.
double Probe::time_pings(ProbeRound round) {
  const Moment start = ControlClock::now();
  double least = time_round(round);
  for (int ping = 1; ping < kMostPings; ++ping) {
    if (ping >= kFewestPings && seconds_since(start) > kPingBudgetSeconds) break;
    least = std::min(least, time_round(round));
  }
  return least;
}

// Other work can only add to a time, so the least counts, once two agree or enough are in.
double Probe::time_bulk(ProbeRound round, Moment deadline) {
  double least = time_round(round);
  for (int tries = 1; tries < kMostBulkTries && may_try_again(deadline); ++tries) {
    const double seconds = time_round(round);
    const bool agrees = std::abs(seconds - least) < kAgreement * least;
    least = std::min(least, seconds);
    if (agrees) break;
  }
  return least;
}

double Probe::find_bandwidth(double round_trip) {
  const Moment deadline = ControlClock::now() + kBulkBudget;
  const double long_enough = std::max(kLongEnoughSeconds, kLongEnoughRoundTrips * round_trip);
  for (uint32_t bytes = kProbePieceBytes;; bytes *= 2) {
    const uint32_t pieces = std::min(bytes / kProbePieceBytes, kMostPieces);
    const ProbeRound round{pieces, bytes / pieces};
    double seconds = time_round(round);
    const auto is_conclusive = [&] {
      return seconds > long_enough || bytes == kMostPieces * buffers_.piece_bytes;
    };
    // That first time may have had the last of a rate limiter's burst.
    if (is_conclusive() && may_try_again(deadline)) seconds = time_bulk(round, deadline);
    if (is_conclusive() || ControlClock::now() > deadline) {
      return double(bytes) / std::max(seconds - round_trip, seconds / 4);
    }
  }
}

LinkCosts Probe::lead() {
  time_round({});  // It opens the connection.
  const double round_trip = time_pings({});
  // Each end both sends and receives every message of the volley.
  const double volley = time_pings({kVolleyMessages, 8});
  const double gap = std::max(volley - round_trip, 0.0) / (2 * kVolleyMessages);
  // Before the bulk, which uses up what a rate limiter has saved.
  const double burst = time_pings({1, kBurstBytes});

  bytes_moved_ = 0;
  const double processor_before = processor_seconds_of_thread();
  const double bandwidth = find_bandwidth(round_trip);
  const double processor_seconds = processor_seconds_of_thread() - processor_before;
  time_round({.is_last = true});
  finished_ = true;
  // Past these ranges, the difference of two times says more about their jitter.
  const double speedup = double(kBurstBytes) / bandwidth / std::max(burst - round_trip, burst / 4);
  return {round_trip / 2, std::clamp(gap, 0.125e-6, 16e-6), bandwidth, std::max(speedup, 1.0),
          std::max(bytes_moved_ / std::max(processor_seconds, 1e-6), 2 * bandwidth)};
}

using ProbePair = std::pair<int, int>;  // The first rank leads.

// Of the first ranks of the first island, the last and evenly spaced ones between them.
std::vector<ProbePair> pairs_to_probe(const Layout& layout) {
  std::vector<int> leaders;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    if (layout.host_of_rank[size_t(rank)] == int(leaders.size())) leaders.push_back(rank);
  }
  const size_t last = leaders.size() - 1;
  if (last == 0) return {};
  if (last == 1) return {{leaders[0], leaders[1]}};
  const size_t parts = leaders.size() > kMostIslandsProbedInTurn ? 3 : 2;
  return {{leaders[0], leaders[last / parts]},
          {leaders[last * (parts - 1) / parts], leaders[last]}};
}

// So that noise seldom changes the choice of algorithm between runs.
double round_to_steps(double value, double unit, int steps_per_doubling) {
  return unit *
         std::exp2(std::round(std::log2(value / unit) * steps_per_doubling) / steps_per_doubling);
}

LinkCosts probe_pairs(const std::vector<ProbePair>& pairs, Session& session, Network& network,
                      ProbeMemory memory) {
  LinkCosts measured;
  std::optional<ProbeBuffers> buffers;
  for (const auto& [leader, follower] : pairs) {
    if (session.rank() != leader && session.rank() != follower) continue;
    if (!buffers) buffers.emplace(network, memory);
    if (session.rank() == follower) {
      Probe(session, network, *buffers, leader).follow();
    } else {
      measured = Probe(session, network, *buffers, follower).lead();
    }
  }

  // A collective goes at the pace of its slowest link.
  LinkCosts worst{0, 0, INFINITY, INFINITY, INFINITY};
  for (const LinkCosts& link : session.all_gather(measured)) {
    if (link.bandwidth == 0) continue;
    worst = {std::max(worst.latency, link.latency), std::max(worst.gap, link.gap),
             std::min(worst.bandwidth, link.bandwidth),
             std::min(worst.burst_speedup, link.burst_speedup),
             std::min(worst.socket_bandwidth, link.socket_bandwidth)};
  }
  return {round_to_steps(worst.latency, 1e-6, 2), round_to_steps(worst.gap, 1e-6, 2),
          round_to_steps(worst.bandwidth, 1e9, 2), round_to_steps(worst.burst_speedup, 1, 1),
          round_to_steps(worst.socket_bandwidth, 1e9, 2)};
}

}  // namespace

LinkCosts measure_network(Session& session, Network& network, const Layout& layout,
                          ProbeMemory memory) {
  const std::vector<ProbePair> pairs = pairs_to_probe(layout);
  if (pairs.empty()) return kDefaultNetwork;
  auto& known = dynamic_cast<RankSession&>(session).link_measurement();
  if (!known || known->network != network.name()) {
    known = {network.name(), probe_pairs(pairs, session, network, memory)};
  }
  const LinkCosts& costs = known->costs;
  if (session.rank() == 0) {
    log::info(log::Subsystem::Init | log::Subsystem::Net | log::Subsystem::Tuning,
              "NET/{} : Measured latency {:.1f} us, {:.2f} us per message, {:.3g} GB/s each way "
              "(x{:.0f} in a burst), {:.3g} GB/s per core",
              network.name(), costs.latency * 1e6, costs.gap * 1e6, costs.bandwidth / 1e9,
              costs.burst_speedup, costs.socket_bandwidth / 1e9);
  }
  return costs;
}

}  // namespace tutti
