#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "control/messages/identity.h"
#include "control/setup/survey.h"
#include "control/setup/survey_log.h"
#include "control/setup/survey_table.h"
#include "plugin/tuner_plugin.h"

namespace tutti {
namespace {

struct TableDigests {
  uint64_t own;
  uint64_t measured;
  uint64_t advised;
};

uint64_t digest_of(const ChoiceTable& table) {
  std::vector<uint64_t> words;
  for (const CallClass calls : kCallClasses) {
    for (const auto& [up_to_bytes, choice] : table[calls]) {
      words.insert(words.end(), {up_to_bytes, uint64_t(choice.algorithm), uint64_t(choice.protocol),
                                 uint64_t(choice.channels), choice.chunk_bytes});
    }
  }
  return hash_bytes(std::as_bytes(std::span(words)));
}

// 0 if none does.
int first_rank_to_differ(const std::vector<TableDigests>& all, uint64_t TableDigests::*digest) {
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].*digest != all[0].*digest) return int(rank);
  }
  return 0;
}

// Sees each new size of call: logs its choice, and shows it to the plugin, whose answer should be
// the one in the table. It keeps the plugin's context for as long as the tuner lives.
class CallWatcher {
 public:
  CallWatcher(std::unique_ptr<Advisor> plugin, const Tuner& own) : plugin_(std::move(plugin)) {
    if (plugin_) consultation_.emplace(*plugin_, own);
  }

  Consultation* consultation() { return consultation_ ? &*consultation_ : nullptr; }
  void stop_consulting() { consultation_.reset(); }
  void expect(const ChoiceTable& agreed) { agreed_ = agreed; }

  void see(CallClass calls, size_t bytes, const Choice& choice) noexcept {
    const Collective kind = calls.kind;
    const uint64_t key =
        (uint64_t(bytes) << 5 | uint64_t(calls.order_matters) << 4 | uint64_t(kind)) + 1;
    std::atomic<uint64_t>& seen = seen_[key % seen_.size()];
    if (seen.load(std::memory_order_relaxed) == key) return;
    seen.store(key, std::memory_order_relaxed);
    log_choice_of_call(kind, bytes, choice);
    const std::lock_guard guard(mutex_);
    if (!consultation_ || bytes == 0) return;
    if (consultation_->decide(calls, bytes) == look_up(agreed_[calls], bytes)) return;
    if (std::exchange(has_warned_, true)) return;
    log::alert(
        "TUNER/Plugin: its answer for {} of {} bytes is not what it gave for the sizes around at "
        "init; the choice that all ranks agreed on then stands",
        name_of(kind), bytes);
  }

 private:
  std::unique_ptr<Advisor> plugin_;
  ChoiceTable agreed_;
  std::optional<Consultation> consultation_;
  std::array<std::atomic<uint64_t>, 251> seen_{};  // A prime, as sizes are often powers of two.
  std::mutex mutex_;
  bool has_warned_ = false;
};

std::optional<ChoiceTable> advised_table(Consultation& consultation) {
  const QuietTunerPlugin quiet;
  std::optional<ChoiceTable> table = consultation.tabulate();
  if (!table) {
    log::alert(
        "TUNER/Plugin: its answers do not follow from a call's size alone, so ranks could "
        "not agree on them; Tutti's own cost model chooses");
  } else if (consultation.has_failed_before()) {
    log::warn(
        "TUNER/Plugin: getCollInfo fails for some calls; Tutti's own cost model chooses those");
  }
  return table;
}

enum class TableAgreement { OnOwn, OnMeasured, OnAdvised };

// The last of the tables, each built on the one before, that is the same on all ranks.
TableAgreement compare_tables(Session& session, const TableDigests& digests) {
  const auto all = session.all_gather(digests);
  if (const int rank = first_rank_to_differ(all, &TableDigests::own); rank != 0) {
    fail(ncclInvalidUsage,
         "ranks 0 and {} would choose different algorithms; use one version of Tutti on all ranks",
         rank);
  }
  const auto speaks = [&](int rank) { return session.rank() == 0 || session.rank() == rank; };
  if (const int rank = first_rank_to_differ(all, &TableDigests::measured); rank != 0) {
    if (speaks(rank)) {
      log::alert(
          "TUTTI_TUNING_FILE gives ranks 0 and {} different choices, so all keep to the cost "
          "model; give all ranks the same table",
          rank);
    }
    return TableAgreement::OnOwn;
  }
  const int rank = first_rank_to_differ(all, &TableDigests::advised);
  if (rank != 0 && speaks(rank)) {
    log::alert(
        "TUNER/Plugin: ranks 0 and {} got different advice, so no rank follows any; give all ranks "
        "the same NCCL_TUNER_PLUGIN and the same files for it",
        rank);
  }
  return rank == 0 ? TableAgreement::OnAdvised : TableAgreement::OnMeasured;
}

}  // namespace

Tuner agree_on_tuner(Session& session, const Fabric& fabric, const Settings& settings,
                     const std::function<ChoiceTable(const ChoiceTable&)>& fit) {
  Tuner tuner(fabric, settings);
  if (session.size() == 1) return tuner;
  const ChoiceTable own = tuner.table();
  tuner.adopt(table_with_measurements(tuner, settings));
  const auto watcher = std::make_shared<CallWatcher>(
      open_tuner_plugin(settings, tuner.cluster(), session.id()), tuner);
  Consultation* const consultation = watcher->consultation();
  const auto advised = consultation != nullptr ? advised_table(*consultation) : std::nullopt;
  const TableAgreement agreement = compare_tables(
      session,
      {digest_of(own), digest_of(tuner.table()), digest_of(advised.value_or(tuner.table()))});
  if (agreement == TableAgreement::OnOwn) tuner.adopt(own);
  log_overruling(session.rank(), "TUTTI_TUNING_FILE", tuner, own, tuner.table());
  if (agreement == TableAgreement::OnAdvised && advised) {
    log_overruling(session.rank(), "the tuner plugin", tuner, tuner.table(), *advised);
    tuner.adopt(*advised);
    watcher->expect(*advised);
  } else {
    watcher->stop_consulting();
  }
  if (fit) tuner.adopt(fit(tuner.table()));
  log_channels(session.rank(), fabric, tuner);
  log_choices(session.rank(), tuner);
  if (consultation != nullptr || log::enabled(log::Subsystem::Tuning)) {
    tuner.set_observer([watcher](CallClass calls, size_t bytes, const Choice& choice) {
      watcher->see(calls, bytes, choice);
    });
  }
  return tuner;
}

}  // namespace tutti
