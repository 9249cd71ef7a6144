#include "interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <utility>

namespace tutti::python {
namespace {

std::atomic<unsigned long> main_thread{0};
// Only the main thread uses these two.
PyObject* interrupt = nullptr;
bool is_in_handler = false;

// Not inlined: into a noexcept function, its clean-up would become a call of std::terminate.
template <typename Take>
[[gnu::noinline]] void take_gil_or_park(Take take) {
  struct Parking {
    ~Parking() {
      while (!is_passed) pause();
    }
    volatile bool is_passed = false;
  } parking;
  take();
  parking.is_passed = true;
}

}  // namespace

WithoutGil::~WithoutGil() {
  take_gil_or_park([this] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() noexcept {
  take_gil_or_park([this] { state_ = PyGILState_Ensure(); });
}

void set_main_thread(unsigned long ident) noexcept { main_thread = ident; }

bool is_main_thread() noexcept { return pthread_self() == main_thread; }

int check_for_interrupt() noexcept {
  if (!is_main_thread() || is_in_handler) return 0;
  const WithGil gil;
  is_in_handler = true;
  const bool has_raised = PyErr_CheckSignals() != 0;
  is_in_handler = false;
  if (has_raised) interrupt_with(nb::python_error().value());
  return interrupt != nullptr ? 1 : 0;
}

void interrupt_with(nb::handle exception) {
  Py_XDECREF(std::exchange(interrupt, exception.inc_ref().ptr()));
}

// A handler's own calls, inside the one that it ends, leave the interrupt to that one.
bool is_interrupted() noexcept {
  return is_main_thread() && interrupt != nullptr && !is_in_handler;
}

nb::object take_interrupt() {
  return is_interrupted() ? nb::steal(std::exchange(interrupt, nullptr)) : nb::none();
}

void call_quietly(nb::handle function) noexcept {
  try {
    function();
  } catch (nb::python_error& error) {
    is_main_thread() ? interrupt_with(error.value()) : error.discard_as_unraisable(function);
  }
}

}  // namespace tutti::python
