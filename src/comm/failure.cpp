#include "comm/failure.h"

#include <new>
#include <system_error>

#include "base/error.h"
#include "control/session/attendance.h"

namespace tutti::comm {

Failure current_failure() noexcept {
  try {
    throw;
  } catch (const FaultError& error) {
    return {error.code(), error.what(), error.culprit()};
  } catch (const Error& error) {
    return {error.code(), error.what()};
  } catch (const std::bad_alloc&) {
    return {ncclSystemError, "out of host memory"};
  } catch (const std::system_error& error) {
    return {ncclSystemError, error.what()};
  } catch (const std::exception& error) {
    return {ncclInternalError, error.what()};
  } catch (...) {
    return {ncclInternalError, "unexpected exception; report this as a bug"};
  }
}

}  // namespace tutti::comm
