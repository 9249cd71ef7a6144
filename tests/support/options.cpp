#include "support/options.h"

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "driver/probe.h"

namespace tutti::test {
namespace {

double number_from(const char* variable, double fallback) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return fallback;
  char* end = nullptr;
  const double value = std::strtod(text, &end);
  if (end != text && *end == '\0' && value >= 0) return value;
  std::fprintf(stderr, "%s must be a number from 0 up, not \"%s\"\n", variable, text);
  _exit(2);
}

int count_gpus_in_child() {
  constexpr int kUnusable = 255;
  const pid_t child = fork();
  if (child == 0) {
    try {
      _exit(driver::device_count());
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(kUnusable);
    }
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status)) return -1;
  return WEXITSTATUS(status) == kUnusable ? -1 : WEXITSTATUS(status);
}

}  // namespace

const Options& options() {
  static const Options values{
      .full = number_from("TUTTI_TEST_FULL", 0) != 0,
      .verbose = number_from("TUTTI_TEST_VERBOSE", 0) != 0,
      .seed = uint64_t(number_from("TUTTI_TEST_SEED", 1)),
      .share = number_from("TUTTI_TEST_SHARE", kSanitized ? 0.1 : 1),
      .slack = number_from("TUTTI_TEST_SLACK", kSanitized ? 20 : 5),
      .restarts = int(number_from("TUTTI_TEST_RESTARTS", 2)),
      .jobs = int(number_from("TUTTI_TEST_JOBS", 0)),
  };
  return values;
}

double timeout_seconds(tuttiKind_t kind) {
  const bool prompt = kind == tuttiKindDevice && !options().full && !gpus_are_virtual();
  return number_from("TUTTI_TEST_TIMEOUT", prompt ? 5 : 60);
}

int gpu_count() {
  static const int count = TUTTI_HAS_CUDA ? count_gpus_in_child() : 0;
  return count;
}

bool gpus_are_virtual() { return std::getenv("VIRTUAL_GPUS") != nullptr; }

bool gpus_are_virtual_amd() {
  const char* machine = std::getenv("VIRTUAL_GPUS_MACHINE");
  return machine != nullptr && std::string_view(machine) == "xgmi";
}

double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void sleep_seconds(double seconds) {
  const double deadline = now_seconds() + seconds;
  while (now_seconds() < deadline) {
    std::this_thread::sleep_for(std::chrono::duration<double>(deadline - now_seconds()));
  }
}

}  // namespace tutti::test
