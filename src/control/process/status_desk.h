// What a process tells `tutti status`. It answers on a link, and keeps a notice in a memory file,
// which only its own user can open through /proc. The notice says how to reach it and some of its
// peers, and so serves even while the process is stopped. Everything here needs the control mutex.
#pragma once

#include <list>

#include "control/process/dump_writer.h"
#include "control/rpc/link.h"

namespace tutti {

class Hub;
class Resident;

inline constexpr const char* kNoticeName = "tutti-status";

class StatusDesk {
 public:
  struct Founding {
    FoundingReport report;
    Moment since = ControlClock::now();
  };
  using Entry = std::list<Founding>::iterator;

  explicit StatusDesk(Hub& hub) : hub_(hub) {}

  void introduce(const Member& self);
  Entry begin_founding(FoundingReport report);
  void end_founding(Entry entry) noexcept;
  void residents_have_changed() noexcept;

  void answer(Link& link, const wire::AskStatus& question);
  // Writes the file `folder`/tutti-`scope`-rank`rank`.dump, soon. `scene` may be null.
  void dump(const std::string& folder, uint64_t scope, int rank, std::string reason,
            Resident* scene) noexcept;
  DumpWriter& dumps() noexcept { return dumps_; }

 private:
  ProcessReport describe(const std::vector<Resident*>& residents, Detail detail,
                         size_t most_foundings) const;
  wire::Status status(size_t most, Detail detail, size_t contacts_each) const;
  std::vector<Resident*> pick_residents(size_t most, Resident* first, Detail detail) const;
  void post_notice() noexcept;

  Hub& hub_;
  Member self_{};
  std::list<Founding> foundings_;
  Fd notice_;
  size_t notice_capacity_ = 0;
  DumpWriter dumps_;
};

}  // namespace tutti
