#include "control/bootstrap/founding_vigil.h"

#include "base/log.h"
#include "control/messages/secret.h"
#include "control/messages/wording.h"

namespace tutti {
namespace {

constexpr double kLateNewsSeconds = 0.25;

}  // namespace

FoundingVigil::FoundingVigil(Hub& hub, const Convocation& convocation)
    : hub_(hub),
      convocation_(convocation),
      next_report_seconds_(convocation.settings.stall_seconds),
      host_rank_(convocation.venue.path.back().rank) {
  FoundingReport report;
  report.meeting = public_name_of(convocation.key);
  report.parent = convocation.parent != nullptr ? convocation.parent->id() : 0;
  report.purpose = convocation.purpose;
  report.rank = convocation.rank;
  report.size = int(convocation.ranks.size());
  const ControlLock lock = lock_control();
  hub.desk().introduce(convocation.card.member);
  entry_ = hub.desk().begin_founding(std::move(report));
}

FoundingVigil::~FoundingVigil() {
  const ControlLock lock = lock_control();
  hub_.desk().end_founding(entry_);
}

void FoundingVigil::end_round() { note_absent({}, 0, ""); }

void FoundingVigil::dump(const std::string& reason) {
  const ControlLock lock = lock_control();
  hub_.desk().dump(convocation_.settings.dump_folder, entry_->report.meeting, convocation_.rank,
                   reason, nullptr);
}

void FoundingVigil::note_absent(const std::vector<int>& ranks, size_t total,
                                std::string silent_host) {
  const ControlLock lock = lock_control();
  FoundingReport& report = entry_->report;
  report.absent = ranks;
  report.absent_count = int(std::max(total, ranks.size()));
  report.silent_host = std::move(silent_host);
  if (ranks.empty()) return;
  Distraction distraction{fmt::format("{} for {}", report.purpose, list_ranks(ranks, total)), {}};
  const RankSession* parent = convocation_.parent;
  for (const int rank :
       std::span(ranks).first(std::min(ranks.size(), WaitReport::kMaxAbsentListed))) {
    if (parent == nullptr || !parent->roster().has(rank)) continue;
    distraction.awaited_processes.push_back(parent->member(rank).process_key);
    // Its neighbours, who would tell of its death, may all have left.
    if (rank == ranks.front() && seconds_since(since_) > 1) parent->site().inquiries().probe(rank);
  }
  hub_.note_wait(nullptr, distraction);
}

void FoundingVigil::also_watch(Attendance& attendance, FoundingVigil& its_vigil) noexcept {
  main_attendance_ = &attendance;
  main_vigil_ = &its_vigil;
}

void FoundingVigil::check() {
  if (convocation_.cancellation.cancelled() ||
      (convocation_.parent != nullptr && convocation_.parent->aborted())) {
    fail(ncclInvalidUsage, "{} was aborted", convocation_.purpose);
  }
  if (main_attendance_ != nullptr) main_attendance_->throw_if_called_off(*main_vigil_);
  const ControlLock lock = lock_control();
  hub_.throw_if_caller_missed(since_);  // That may have been a new neighbour, which now waits.
}

std::optional<Fault> FoundingVigil::departure_of(int rank) const {
  const RankSession* parent = convocation_.parent;
  if (parent == nullptr || !parent->roster().has(rank)) return std::nullopt;
  const HostBlock& block = parent->site().block();
  auto first = block.fault();
  const std::string& mark = convocation_.excuse_mark;
  const bool is_split = !mark.empty();
  if (first && is_split && first->message.find(mark) != std::string::npos) return first;
  if (!block.standing(rank).gone()) {
    // A Split's first round needs all of the parent's ranks, so this one may have failed in it.
    const bool has_lost_one = first && is_split && parent->roster().has(first->culprit) &&
                              block.standing(first->culprit).fails_all();
    return has_lost_one ? first : std::nullopt;
  }
  // A rank that left because of the parent's fault only passes it on.
  const std::vector<int>& ranks = convocation_.ranks;
  if (first && parent->roster().has(first->culprit) &&
      (is_split || size_t(seat_of(first->culprit, ranks)) < ranks.size())) {
    const Standing culprit = block.standing(first->culprit);
    // Another host's fault can arrive before this one has seen its own rank die.
    const bool relays =
        first->code == ncclRemoteError && block.standing(rank).presence == Presence::Quit;
    if (relays && culprit.presence == Presence::Present) return first;
    if (culprit.gone()) rank = first->culprit;
  }
  Fault fault = departure_fault(parent->roster(), rank, block.standing(rank));
  fault.message += ", and is missing from " + convocation_.purpose;
  return fault;
}

void FoundingVigil::still_silent(const wire::Node& node) {
  const int rank = rank_at(node);
  if (const auto fault = departure_of(rank); fault && strikes_.is_out(rank, {})) {
    throw FaultError(*fault);
  }
  note_absent({}, 0, name_of(node));
  keep_time(name_of(node) + ", which does not answer", rank, true);
}

void FoundingVigil::still_absent(const wire::Absent& absent) {
  const std::vector<int>& ranks = convocation_.ranks;
  const auto rank_in = [&](int seat) { return size_t(seat) < ranks.size() ? ranks[seat] : -1; };
  if (absent.host_seat >= 0) host_rank_ = rank_in(absent.host_seat);
  // Any other guest may have been stopped since it arrived.
  const int reporter = absent.host_seat >= 0 ? host_rank_ : rank_in(absent.first_present_seat);
  wait_for(ranks_in_seats(absent, ranks), size_t(absent.count), reporter == convocation_.rank);
}

void FoundingVigil::wait_for(const std::vector<int>& ranks, size_t total, bool reports) {
  note_absent(ranks, total, "");
  if (ranks.empty()) return;
  for (const int rank : ranks) {
    const auto fault = departure_of(rank);
    if (fault && strikes_.is_out(rank, {})) throw FaultError(*fault);
  }
  keep_time(
      fmt::format("{}; every rank must call it, and {}", list_ranks(ranks, total), kGroupAdvice),
      ranks.front(), reports);
}

void FoundingVigil::keep_time(const std::string& whom, int culprit, bool reports) {
  const Settings& settings = convocation_.settings;
  const double waited = seconds_since(since_);
  const std::string stall = fmt::format("{} has waited {:.1f} s on rank {} for {}",
                                        convocation_.purpose, waited, convocation_.rank, whom);
  if (settings.timeout_seconds > 0 && waited >= settings.timeout_seconds) {
    throw FaultError(timeout_fault(culprit, settings.timeout_seconds, stall));
  }
  if (reports && settings.stall_seconds > 0 && waited >= next_report_seconds_) {
    next_report_seconds_ = 2 * waited + settings.stall_seconds;
    log::alert("stall: {}", stall);
    dump("stall: " + stall);
  }
}

std::string FoundingVigil::name_of(const wire::Node& node) const {
  if (rank_at(node) == node.rank) return node.name;
  return fmt::format("rank {}, {}", rank_at(node), node.name);
}

bool FoundingVigil::may_hear_why_it_left(int rank) const {
  if (main_attendance_ != nullptr) return true;
  const RankSession* parent = convocation_.parent;
  if (parent == nullptr || !parent->roster().has(rank)) return false;
  const HostBlock& block = parent->site().block();
  const Standing standing = block.standing(rank);
  return !standing.gone() || (standing.presence == Presence::Quit && !block.failed());
}

Fault FoundingVigil::explain_loss_of(const wire::Node& node, const LinkEnd& end) {
  // It may have left over another rank's fault, and news of that comes by another way.
  const int rank = rank_at(node);
  const Moment start = ControlClock::now();
  while (may_hear_why_it_left(rank) && seconds_since(start) < kLateNewsSeconds) {
    std::this_thread::sleep_for(kControlTick / 10);
    check();
  }
  if (auto fault = departure_of(rank)) return std::move(*fault);
  const bool by_id = node.key.occasion == Occasion::Init;
  const bool at_fixed_address = by_id && convocation_.venue.may_open_late;
  ncclResult_t code = ncclRemoteError;
  std::string cause = "it died or exited";
  if (end.cause == LinkEnd::Cause::Incompatible) {
    code = ncclInvalidUsage;
    cause = "it speaks another protocol";
  } else if (end.cause == LinkEnd::Cause::Unreachable) {
    cause = "it is unreachable; check NCCL_SOCKET_IFNAME and firewalls";
  } else if (end.cause == LinkEnd::Cause::Foreign && at_fixed_address) {
    code = ncclInvalidUsage;
    cause =
        "it runs NVIDIA's NCCL, or another program has that port; a job cannot mix NCCL with "
        "Tutti, so load Tutti in every process";
  } else if (end.cause == LinkEnd::Cause::Rejected && at_fixed_address) {
    code = ncclInvalidUsage;
    cause = fmt::format(
        "TUTTI_SECRET differs, or the user's key does, or another program has that port; {}",
        kSecretAdvice);
  } else if (end.cause == LinkEnd::Cause::Rejected && by_id) {
    cause =
        "the unique id has been used already, or init has failed there, or the key for encryption "
        "differs (ncclSetEncryption, or TUTTI_ENCRYPT and TUTTI_SECRET)";
  } else if (end.cause != LinkEnd::Cause::Closed && by_id) {
    cause = "it has exited, or the unique id has been used already, or init has failed there";
  }
  return {code, rank,
          fmt::format("{} failed at {}: {} ({})", convocation_.purpose, name_of(node), cause,
                      end.detail)};
}

}  // namespace tutti
