#include "hosts/trial.h"
#include "support/side_by_side.h"

namespace tutti::test {
namespace {

class TrialTest : public testing::Test {
 public:
  TrialTest(void (*body)(tuttiKind_t), tuttiKind_t kind) : body_(body), kind_(kind) {}

 private:
  void TestBody() override {
    if (kind_ == tuttiKindDevice && gpu_count() == 0) {
      GTEST_SKIP() << (TUTTI_HAS_CUDA ? "This machine has no GPU." : "This build has no CUDA.");
    }
    body_(kind_);
  }

  void (*body_)(tuttiKind_t);
  tuttiKind_t kind_;
};

struct Trial {
  std::string name;
  void (*body)(tuttiKind_t);
  const char* file;
  int line;
};

std::vector<Trial>& trials() {
  static std::vector<Trial> all;
  return all;
}

void register_trials(const char* prefix, tuttiKind_t kind) {
  // One skipped test says enough.
  const bool stands_in = kind == tuttiKindDevice && gpu_count() == 0;
  for (const Trial& trial : trials()) {
    const std::string suite = prefix + (stands_in ? "Everything" : trial.name);
    testing::RegisterTest(suite.c_str(), "Holds", nullptr, nullptr, trial.file, trial.line,
                          [&trial, kind] { return new TrialTest(trial.body, kind); });
    if (stands_in) return;
  }
}

}  // namespace

bool add_trial(const char* name, void (*body)(tuttiKind_t), const char* file, int line) {
  trials().push_back({name, body, file, line});
  return true;
}

}  // namespace tutti::test

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  tutti::test::register_trials("Host_", tuttiKindHost);
  tutti::test::register_trials("Gpu_", tuttiKindDevice);
  // CUDA starts one process at a time, so suites side by side would only time out.
  return tutti::test::run_suites_side_by_side(16, 1);
}
