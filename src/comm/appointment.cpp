#include "comm/appointment.h"

#include "base/thread.h"
#include "comm/failure.h"
#include "comm/setup.h"

namespace tutti::comm {

Appointment::~Appointment() { cancel(ncclInvalidUsage, "another call in its group failed"); }

void Appointment::cancel() noexcept {
  const Failure failure = current_failure();
  cancel(failure.code, failure.message);
}

void Appointment::cancel(ncclResult_t code, const char* reason) noexcept try {
  if (is_settled_.exchange(true)) return;
  const Uncancellable uncancellable;
  const ReserveAccess reserve;
  excuse_(current_settings(), Error(code, reason));
} catch (const std::exception&) {  // The others then see a rank that is late.
}

}  // namespace tutti::comm
