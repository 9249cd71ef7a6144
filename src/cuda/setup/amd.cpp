#include "cuda/setup/amd.h"

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "base/poll_until.h"
#include "cuda/faults/board.h"
#include "cuda/submit/encoder.h"
#include "cuda/submit/launch.h"
#include "protocol/gpu_plan.h"

namespace tutti::cuda {
namespace {

// The GPU may first have to finish the program's own kernels.
constexpr std::chrono::minutes kPatienceForTrial{1};

struct Trial {
  const char* name;
  size_t count;  // It tells the trials apart in the tuner's table.
  Choice choice;

  size_t bytes() const { return count * sizeof(float); }
};

constexpr std::array kTrials{Trial{"one-shot", 101, {Algorithm::OneShot, Protocol::LL}},
                             Trial{"LL", 3001, {Algorithm::Direct, Protocol::LL}},
                             Trial{"Simple", 4001, {Algorithm::Direct, Protocol::Simple}},
                             Trial{"LL128", 5001, {Algorithm::Direct, Protocol::LL128}}};
constexpr size_t kTrialBufferBytes = 32 << 10;

// RCCL too uses LL128 only on machines that it knows, or where this says so.
bool asks_for_ll128() {
  const char* text = std::getenv("RCCL_LL128_FORCE_ENABLE");
  return text != nullptr && std::string_view(text) == "1";
}

Tuner tuner_for_trials(const Placement& alone) {
  Tuner tuner(Fabric{.medium = alone.medium, .layout = Layout::on_one_host(alone.ranks())}, {});
  ChoiceTable table;
  for (const CallClass calls : kCallClasses) {
    SizeRanges& ranges = table[calls];
    if (calls.kind == Collective::AllReduce) {
      for (const Trial& trial : kTrials) ranges.push_back({trial.bytes(), trial.choice});
    }
    ranges.push_back({SIZE_MAX, {}});
  }
  tuner.adopt(std::move(table));
  return tuner;
}

// Runs calls on the communicator's own memory, as if the island were all of it, and counts none.
class TrialRunner {
 public:
  TrialRunner(Island& island, const Context& context, Arena& arena, Placement alone)
      : island_(island), context_(context), arena_(arena), regions_(island, context, nullptr) {
    alone.whole_ranks = alone.ranks();
    Tuner tuner = tuner_for_trials(alone);
    Plans plans(tuner,
                {Layout::on_one_host(island.size()), island.rank(), [](int rank) { return rank; }},
                alone);
    const size_t plan_bytes = round_up(plans.gpu_bytes(), kPartUnit);
    arena.allocate_states(island, kPartUnit + plan_bytes + 2 * kTrialBufferBytes);
    View view = arena.view(island.rank());
    view.salt = ~island.id();
    view.spans_hosts = false;
    view.whole_ranks = island.size();
    auto* const state = reinterpret_cast<std::byte*>(view.state_of(island.rank()));
    input_ = state + round_up(view.geometry.plans_at, kPartUnit) + plan_bytes;
    const std::vector<std::byte> code = plans.take_resident_code();
    encoder_.emplace(island, view, alone, std::move(tuner), std::move(plans),
                     PlainBuffers::Unreachable, regions_, Headroom{});
    context.fill(state, 0, view.geometry.plans_at);
    context.upload(state + view.geometry.plans_at, code);
    clear_meeting_places();
    // A kernel that fails is to end, not to hold its stream.
    write_board(board().verdict, Verdict::Release);
  }

  // The two types run different kernels.
  bool passes_everywhere(const Trial& trial) {
    const bool integers_pass = passes<uint32_t>(trial, DataType::Uint32);
    return all_agree(island_, passes<float>(trial, DataType::Float32) && integers_pass);
  }

  // Leaves the memory as a new communicator expects it, once no rank's kernel runs.
  void clear_meeting_places() const {
    const View& view = encoder_->view();
    const auto clear = [&](std::byte* of_all, size_t bytes) {
      if (of_all != nullptr && bytes > 0) context_.fill(of_all + island_.rank() * bytes, 0, bytes);
    };
    clear(view.mailboxes, view.geometry.mailbox_bytes);
    clear(view.staging, view.geometry.staging_bytes);
    if (encoder_->placement().uses_host_memory()) {
      clear(view.host_mailboxes, view.geometry.mailbox_bytes);
      clear(view.host_staging, view.geometry.staging_bytes);
    }
    context_.finish();
    board() = {};
    write_board(arena_.board().tripped, 0);
    island_.barrier();
  }

 private:
  RankBoard& board() const { return arena_.board().ranks[island_.rank()]; }

  // The sums are small whole numbers, and so exact in any order.
  template <typename Element>
  bool passes(const Trial& trial, DataType type) {
    const auto term = [&](int rank, size_t index) {
      return Element((index * size_t(2 * rank + 1) + trial.count) % 1009 + 1);
    };
    std::vector<Element> values(trial.count);
    std::vector<Element> sums(trial.count);
    for (size_t index = 0; index < trial.count; ++index) {
      values[index] = term(island_.rank(), index);
      for (int rank = 0; rank < island_.size(); ++rank) sums[index] += term(rank, index);
    }
    std::byte* const output = input_ + kTrialBufferBytes;
    context_.upload(input_, std::as_bytes(std::span(values)));
    context_.fill(output, 0, trial.bytes());
    context_.finish();
    run({.kind = Collective::AllReduce,
         .type = type,
         .input = input_,
         .output = output,
         .count = trial.count,
         .scalar = {}});
    context_.download(std::as_writable_bytes(std::span(values)), output);
    context_.finish();
    return values == sums;
  }

  void run(const Call& call) {
    const Call* const first = &call;
    const RankCalls calls{&*encoder_, {&first, 1}};
    launch_collectives({context_, stream_.get(), false, 0}, {&calls, 1});
    const auto has_ended = [&] {
      return driver::runtime().query_stream(stream_.get()) != driver::kNotReady;
    };
    poll_until([&] { return has_ended() || island_.failed(); }, kPatienceForTrial);
    if (!has_ended()) write_board(board().failed, 1);
    if (!poll_until(has_ended, kPatienceForTrial)) {
      fail(ncclUnhandledCudaError, "rank {}: a test kernel does not end on its GPU",
           island_.whole().rank());
    }
    island_.throw_if_failed();
  }

  Island& island_;
  const Context& context_;
  Arena& arena_;
  OwnRegions regions_;
  std::optional<Encoder> encoder_;
  driver::OwnedStream stream_ = driver::create_stream();
  std::byte* input_ = nullptr;  // The output follows it.
};

}  // namespace

Settings settings_for_amd(Settings settings) {
  // Processes run side by side on an AMD GPU, and HIP has long left a stream's waits out of graphs.
  settings.gpu_wait = GpuWait::Kernel;
  // The program's buffers are cached, so a running kernel may not see what a peer has written.
  settings.single_copy = false;
  settings.windows = false;
  return settings;
}

void warn_of_untried_hardware(const Session& session) {
  constexpr const char* kWarning =
      "this library has never run on AMD hardware, only on simulated GPUs; check your results";
  static std::atomic<bool> has_warned = false;
  if (session.rank() == 0 && !has_warned.exchange(true)) return log::alert("{}", kWarning);
  log::info(log::Subsystem::Init, "Note: {}", kWarning);
}

bool try_protocols(Island& island, const Context& context, Arena& arena, const Placement& placement,
                   bool links_keep_rows_whole) {
  bool uses_ll128 = all_agree(island, links_keep_rows_whole && asks_for_ll128());
  // Ranks that share a context might share a hardware queue too, where their trials would hang.
  if (island.size() == 1 ||
      !all_agree(island, arena.ranks_in_context_of(island.rank()) == only(island.rank()))) {
    return uses_ll128 && island.size() == 1;
  }
  TrialRunner runner(island, context, arena, placement);
  for (const Trial& trial : kTrials) {
    const bool is_ll128 = trial.choice.protocol == Protocol::LL128;
    if (is_ll128 && !uses_ll128) continue;
    if (trial.choice.algorithm == Algorithm::OneShot && placement.spans_hosts()) continue;
    if (runner.passes_everywhere(trial)) {
      log::info(log::Subsystem::Init, "A test all-reduce with {} gave the right sums", trial.name);
    } else if (is_ll128) {
      uses_ll128 = false;
      if (island.rank() == 0) log::alert("LL128 is not used, as a test all-reduce with it failed");
    } else {
      fail(ncclUnhandledCudaError,
           "rank {}: a test all-reduce with {} failed on this host's AMD GPUs, on which Tutti has "
           "never run; try NCCL_P2P_DISABLE=1, or use RCCL",
           island.whole().rank(), trial.name);
    }
  }
  runner.clear_meeting_places();
  return uses_ll128;
}

}  // namespace tutti::cuda
