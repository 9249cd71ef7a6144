// Other ranks wait for each call that makes a communicator. However such a call fails before it has
// begun to join them, they are told.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/error.h"
#include "base/memory_reserve.h"
#include "base/settings.h"

namespace tutti::comm {

class Appointment {
 public:
  using Excuse = std::function<void(const Settings&, const Error&)>;

  explicit Appointment(Excuse excuse) : excuse_(std::move(excuse)) {}
  Appointment(const Appointment&) = delete;
  // A job that is dropped with its group ends here.
  ~Appointment();

  // Joining has begun, and that tells the others of any failure itself.
  void keep() noexcept { is_settled_ = true; }
  // With the exception that is being handled.
  void cancel() noexcept;

 private:
  void cancel(ncclResult_t code, const char* reason) noexcept;

  const Excuse excuse_;
  std::atomic<bool> is_settled_ = false;
};

// `body` takes the appointment, and gives it to the job that will keep it.
template <typename Excuse, typename Body>
ncclResult_t with_appointment(const Excuse& excuse, const Body& body) {
  const auto appointment = [&] {
    const ReserveAccess reserve;
    return std::make_shared<Appointment>(excuse);
  }();
  try {
    return body(appointment);
  } catch (...) {
    appointment->cancel();
    throw;
  }
}

}  // namespace tutti::comm
