#include "control/process/status_desk.h"

#include <set>

#include "base/log.h"
#include "control/process/hub.h"
#include "transport/shared_memory.h"

namespace tutti {
namespace {

// Of communicators, and of ranks that are still founding one.
constexpr size_t kMostInNotice = 16;
constexpr size_t kMostInDump = 32;
constexpr size_t kMostInAnswer = 256;

// Of a timeline, between two questions.
constexpr size_t kMostEventsOfSite = size_t{1} << 16;
constexpr size_t kMostEventsInAnswer = size_t{1} << 20;

constexpr size_t kContactsInNotice = 7;
constexpr size_t kContactsInAnswer = 40;

}  // namespace

void StatusDesk::introduce(const Member& self) {
  const bool is_news = self.host_key != self_.host_key || !notice_;
  self_ = self;
  if (is_news) post_notice();
}

StatusDesk::Entry StatusDesk::begin_founding(FoundingReport report) {
  const auto entry = foundings_.insert(foundings_.end(), {std::move(report)});
  if (foundings_.size() <= kMostInNotice) post_notice();
  return entry;
}

void StatusDesk::end_founding(Entry entry) noexcept {
  foundings_.erase(entry);
  if (foundings_.size() < kMostInNotice) post_notice();
}

void StatusDesk::residents_have_changed() noexcept {
  if (hub_.residents().size() <= kMostInNotice) post_notice();
}

void StatusDesk::post_notice() noexcept {
  try {
    const ByteString bytes =
        wire::to_notice(status(kMostInNotice, Detail::Outline, kContactsInNotice));
    if (!notice_) notice_ = create_shared_memory(kNoticeName, 0);
    // Each time, as that also checks RLIMIT_FSIZE, past which the write would end the process.
    const size_t capacity = std::max(notice_capacity_, bytes.size());
    resize_shared_memory(notice_.get(), capacity);
    notice_capacity_ = capacity;
    if (pwrite(notice_.get(), bytes.data(), bytes.size(), 0) < 0) fail_with_errno("writing");
  } catch (const std::exception& error) {
    log::info(log::Subsystem::Init, "tutti status may not find this process: {}", error.what());
  }
}

void StatusDesk::answer(Link& link, const wire::AskStatus& question) {
  if (link.is_with_another_user()) return link.close();
  wire::Status answer = status(kMostInAnswer, Detail::Process, kContactsInAnswer);
  const std::vector<Resident*> residents = pick_residents(kMostInAnswer, nullptr, Detail::Process);
  for (Resident* resident : residents) {
    const size_t room = std::min(kMostEventsOfSite, kMostEventsInAnswer / residents.size());
    resident->add_activity(answer.activity, question.recorder,
                           question.goes_on_recording ? room : 0);
  }
  answer.clock = nanoseconds_now();
  link.send(wire::Message(std::move(answer)));
  link.close();
}

void StatusDesk::dump(const std::string& folder, uint64_t scope, int rank, std::string reason,
                      Resident* scene) noexcept {
  if (folder.empty()) return;
  try {
    const wire::Dump dump{std::move(reason),
                          describe(pick_residents(kMostInDump, scene, Detail::Process),
                                   Detail::Process, kMostInDump)};
    dumps_.write(folder, fmt::format("tutti-{:016x}-rank{}{}", scope, rank, kDumpSuffix),
                 wire::to_dump(dump));
  } catch (const std::exception& error) {
    log::warn("no dump was written: {}", error.what());
  }
}

std::vector<Resident*> StatusDesk::pick_residents(size_t most, Resident* first,
                                                  Detail detail) const {
  std::vector<Resident*> residents;
  for (const auto& [key, resident] : hub_.residents()) {
    // A notice is written often, so it does not look for the ones that matter most.
    if (detail == Detail::Outline && residents.size() == most) break;
    residents.push_back(resident.get());
  }
  if (residents.size() <= most) return residents;
  std::stable_partition(residents.begin(), residents.end(),
                        [](const Resident* each) { return each->is_troubled(); });
  std::stable_partition(residents.begin(), residents.end(),
                        [&](const Resident* each) { return each == first; });
  residents.resize(most);
  return residents;
}

ProcessReport StatusDesk::describe(const std::vector<Resident*>& residents, Detail detail,
                                   size_t most_foundings) const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  ProcessReport report{self_, uint64_t(now / std::chrono::milliseconds(1)), {}, {}};
  for (Resident* resident : residents) report.communicators.push_back(resident->report(detail));
  for (const Founding& founding : foundings_) {
    if (report.foundings.size() == most_foundings) break;
    report.foundings.emplace_back(founding.report).milliseconds =
        milliseconds_since(founding.since);
  }
  if (detail == Detail::Process) hub_.meetings().report(report.foundings);
  return report;
}

wire::Status StatusDesk::status(size_t most, Detail detail, size_t contacts_each) const {
  const std::vector<Resident*> residents = pick_residents(most, nullptr, detail);
  wire::Status status{describe(residents, detail, most),
                      {{self_, 0, hub_.endpoint(self_.host_key, {})}}};
  std::set<std::pair<uint64_t, size_t>> listed;
  for (const Resident* resident : residents) {
    for (Card& card : resident->contacts(contacts_each)) {
      if (listed.emplace(card.member.process_key, card.endpoint.addresses.size()).second) {
        status.contacts.push_back(std::move(card));
      }
    }
  }
  return status;
}

}  // namespace tutti
