#include "transport/plugin_trial.h"

#include <chrono>
#include <thread>

#include "base/log.h"
#include "base/standard_descriptors.h"

namespace tutti {
namespace {

class LoopConnection {
 public:
  explicit LoopConnection(NetPlugin& plugin) noexcept : plugin_(plugin) {}
  LoopConnection(const LoopConnection&) = delete;
  ~LoopConnection() {
    if (sender_ != nullptr) plugin_.close_sender(sender_);
    if (receiver_ != nullptr) plugin_.close_receiver(receiver_);
    if (listener_ != nullptr) plugin_.close_listener(listener_);
  }

  // Gives the receiving end.
  void* open(int device) {
    constexpr int kMostTries = 5000;
    constexpr std::chrono::microseconds kPause{200};
    const StandardDescriptorGuard guard;
    listener_ = plugin_.listen(device, handle_);
    for (int tries = 0; tries < kMostTries; ++tries) {
      if (sender_ == nullptr) sender_ = plugin_.connect(device, handle_);
      if (receiver_ == nullptr) receiver_ = plugin_.accept(listener_);
      if (sender_ != nullptr && receiver_ != nullptr) return receiver_;
      std::this_thread::sleep_for(kPause);
    }
    fail(ncclSystemError, "it does not answer itself");
  }

 private:
  NetPlugin& plugin_;
  NetHandle handle_;
  void* listener_ = nullptr;
  void* sender_ = nullptr;
  void* receiver_ = nullptr;
};

}  // namespace

void try_gpu_memory(NetPlugin& plugin, int device, void* data, size_t bytes, int dma_buffer) {
  LoopConnection loop(plugin);
  void* connection = nullptr;
  try {
    connection = loop.open(device);
  } catch (const Error& error) {
    return log::info(log::Subsystem::Net, "NET/{} : GPU memory is untried on card {}, as {}",
                     plugin.name(), device, error.what());
  }
  plugin.deregister(connection, plugin.register_memory(connection, data, bytes, true, dma_buffer));
}

}  // namespace tutti
