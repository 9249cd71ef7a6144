// One rank of a device communicator.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "control/executor.h"
#include "cuda/faults/wait_sampler.h"
#include "cuda/memory/allocations.h"
#include "cuda/memory/resources.h"
#include "cuda/memory/team_memory.h"
#include "cuda/proxy/uplink.h"
#include "cuda/submit/crew.h"
#include "cuda/submit/delegation.h"
#include "cuda/submit/encoder.h"
#include "driver/probe.h"

namespace tutti::cuda {

// What the ranks have found out about each other.
struct Surroundings {
  std::unique_ptr<Island> island;
  Fabric fabric;
  Placement placement;
  ResourcesHandle resources;
  std::shared_ptr<Crew> crew;
  PlainBuffers plain_buffers = PlainBuffers::Unreachable;
  int team_size = 1;  // Of an LSA team.
  std::string bus_id;
  std::unique_ptr<Network> network;  // Only where there are other islands.
  std::optional<Tuner> tuner;
  Plans plans;
  std::vector<std::byte> resident_code;
};

class GpuExecutor final : public Executor, public SessionObserver {
 public:
  // All ranks construct theirs together. The context must be current.
  GpuExecutor(Context& context, Surroundings surroundings, const Settings& settings);
  GpuExecutor(const GpuExecutor&) = delete;
  GpuExecutor& operator=(const GpuExecutor&) = delete;
  ~GpuExecutor() override;

  void check_buffer(const void* buffer, size_t bytes, const char* argument,
                    void* stream) const override;
  double predict_seconds(const Call& call) const noexcept override;
  std::optional<Choice> choice_for(const Call& call) const noexcept override;
  void poll() noexcept override { watch_.poll(); }
  bool idle() noexcept override;
  bool calls_have_ended() noexcept override;
  void drain() override;
  void stop() noexcept override;
  void note_fault_returned() noexcept override { hold().note_fault_returned(); }
  void register_buffer(void* buffer, size_t bytes) override;
  void deregister_buffer(void* buffer, size_t bytes) override;
  void add_window(uint32_t number, void* buffer, size_t bytes) override;
  void remove_window(uint32_t number) override;
  bool relays_puts() const noexcept override { return view_.spans_hosts; }
  SymmetricMemory* symmetric_memory() noexcept override { return team_memory_.get(); }
  void suspend() override;
  void resume() override;
  MemoryUse memory_use() const noexcept override;

  void on_fault() noexcept override;
  void on_tick() noexcept override;
  uint64_t on_request(int from, std::span<const std::byte> message, Fd fd) override;

  Session& session() const noexcept { return session_; }
  Island& island() const noexcept { return *island_; }
  Context& context() const noexcept { return resources_->context; }
  StreamOrder& order() const noexcept { return resources_->order; }
  Crew& crew() const noexcept { return *crew_; }
  const Encoder& encoder() const noexcept { return encoder_; }
  const TeamMemory& team_memory() const noexcept { return *team_memory_; }
  RelayPage* relay_page() const noexcept { return uplink_->puts().page_for_gpu(); }
  Delegation* delegation() const noexcept { return delegation_.get(); }

  // Brackets a submission, which stop() waits for. Beginning after stop() throws.
  void begin_submitting();
  void end_submitting() noexcept;

  // Brackets a launch of collectives outside a capture. Where the GPU is time-sliced, the second
  // may wait a few milliseconds for them to end.
  void before_collectives() noexcept;
  void linger() noexcept;

  // Lets peers reach a captured call's buffers where that is safe, as if they were registered.
  void register_for_graph(const Call& call);

  // So many calls are about to be enqueued outside a capture.
  void expect_announcements(size_t calls) noexcept;

  // Counted on the CPU, so replays are missing. Only for messages.
  void record(const Call& call) noexcept;
  // For the statistics, of a call that is not being captured.
  void count(const Call& call) noexcept;
  uint64_t collectives_issued() const noexcept { return collectives_issued_; }
  uint64_t transfers_issued(const Call& like) const noexcept;

 private:
  Hold& hold() const noexcept { return *resources_->hold; }
  void prepare_memory(std::span<const std::byte> plans) const;
  void clear_staging() const;
  bool shares_buffers() const noexcept;
  void unmap_unused_buffers();
  void poison_kernels() noexcept;

  std::unique_ptr<Island> island_;
  Session& session_;
  const Placement placement_;
  ResourcesHandle resources_;
  const View view_;
  const std::shared_ptr<Crew> crew_;
  Watch watch_;
  OwnRegions regions_;
  const Encoder encoder_;
  std::unique_ptr<Delegation> delegation_;
  std::unique_ptr<TeamMemory> team_memory_;
  std::unique_ptr<Uplink> uplink_;
  std::optional<SampledRank> sampled_;
  driver::MemoryProbe probe_;
  bool reaches_pageable_memory_;
  int reserved_threads_;
  bool registers_for_graphs_;
  std::optional<FreeWatch> free_watch_;

  std::mutex submitting_;  // Also guards regions_, which any thread may change.
  bool stopped_ = false;
  bool lingers_ = false;
  std::chrono::steady_clock::time_point last_return_;
  uint64_t collectives_issued_ = 0;
  std::vector<uint64_t> sends_issued_, receives_issued_;
};

}  // namespace tutti::cuda
