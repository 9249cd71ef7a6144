#pragma once

#include "control/executor.h"
#include "host/messages/messenger.h"
#include "host/submit/lane.h"
#include "host/submit/streams.h"

namespace tutti::host {

class HostExecutor final : public Executor, private SessionObserver {
 public:
  // All ranks construct theirs together.
  HostExecutor(Session& session, const Settings& settings, const Connect& connect);
  HostExecutor(const HostExecutor&) = delete;
  HostExecutor& operator=(const HostExecutor&) = delete;
  ~HostExecutor() override;

  static HostExecutor& of(const Task& task) noexcept {
    return *static_cast<HostExecutor*>(task.executor);
  }

  void check_buffer(const void* buffer, size_t bytes, const char* argument,
                    void* stream) const override;
  double predict_seconds(const Call& call) const noexcept override;
  std::optional<Choice> choice_for(const Call& call) const noexcept override;
  void poll() noexcept override;
  bool idle() noexcept override;
  void drain() override;
  void end_messages() noexcept override { messenger_.close(); }
  void stop() noexcept override;
  void note_fault_returned() noexcept override { unblock_streams(*this); }
  // Only a network cares: memory that peers can map is shown to them on first use.
  void register_buffer(void* buffer, size_t bytes) override;
  void deregister_buffer(void* buffer, size_t bytes) override;
  void add_window(uint32_t number, void* buffer, size_t bytes) override {
    messenger_.add_window(number, {static_cast<std::byte*>(buffer), bytes});
  }
  void remove_window(uint32_t number) override { messenger_.remove_window(number); }
  void suspend() override;
  void resume() override;
  MemoryUse memory_use() const noexcept override;

  Session& session() const noexcept { return lane_.context().whole; }
  Lane& lane() noexcept { return lane_; }
  Line& line() noexcept { return line_; }
  Messenger& messenger() noexcept { return messenger_; }

 private:
  friend class Group;

  void cancel_calls() noexcept;
  void on_fault() noexcept override;
  void on_tick() noexcept override { poll(); }
  uint64_t on_request(int from, std::span<const std::byte> message, Fd fd) override;

  Lane lane_;
  Line line_;
  Messenger messenger_{lane_.context(), statistics()};
  driver::MemoryProbe probe_;
  HostExecutor* next_in_group_ = nullptr;
};

}  // namespace tutti::host
