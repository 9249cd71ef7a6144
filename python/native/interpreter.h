// The GIL, and Python's signal handlers while the main thread waits outside Python.
#pragma once

#include <nanobind/nanobind.h>

namespace tutti::python {

namespace nb = nanobind;

// Unlike nanobind's own, these two park a daemon thread that asks for the GIL of an interpreter
// that is ending. Python before 3.14 would unwind it, which ends the process in C++.
class WithoutGil {
 public:
  WithoutGil() noexcept : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

class WithGil {
 public:
  WithGil() noexcept;
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

void set_main_thread(unsigned long ident) noexcept;
bool is_main_thread() noexcept;

// A tuttiInterruptCheck_t: runs the handlers, and says whether one has raised. Needs no GIL.
int check_for_interrupt() noexcept;

// The rest need the GIL. An interrupt is an exception that waits for the main thread's call to end.
void interrupt_with(nb::handle exception);
bool is_interrupted() noexcept;
nb::object take_interrupt();
// Calls a function that is to raise nothing. If it does, as after Ctrl-C, that is an interrupt.
void call_quietly(nb::handle function) noexcept;

}  // namespace tutti::python
