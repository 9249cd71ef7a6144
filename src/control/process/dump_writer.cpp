#include "control/process/dump_writer.h"

#include <fcntl.h>

#include "base/log.h"
#include "base/standard_descriptors.h"
#include "base/thread.h"
#include "control/process/hub.h"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kDumpPatience{500};

void write_dump_file(const std::string& folder, const std::string& name,
                     std::span<const std::byte> bytes) {
  const std::string draft = fmt::format("{}/.{}.{:x}", folder, name, random_key());
  Fd file = open_descriptor(
      [&] { return open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (!file) fail_with_errno("creating a file");
  for (ssize_t written = 0; !bytes.empty() && written >= 0;) {
    written = ::write(file.get(), bytes.data(), bytes.size());
    if (written > 0) bytes = bytes.subspan(size_t(written));
  }
  // A network file system may report a full disk only at close().
  if (!bytes.empty() || close(file.release()) != 0 ||
      rename(draft.c_str(), fmt::format("{}/{}", folder, name).c_str()) != 0) {
    const int error = errno;
    unlink(draft.c_str());
    errno = error;
    fail_with_errno("writing a file");
  }
}

}  // namespace

void DumpWriter::write(const std::string& folder, const std::string& name, ByteString bytes) {
  queue_->files[{folder, name}] = std::move(bytes);
  queue_->deadline = ControlClock::now() + kDumpPatience;
  if (queue_->has_thread) return;
  start_thread([queue = queue_] { work_off(*queue); }).detach();
  queue_->has_thread = true;
}

void DumpWriter::wait(std::unique_lock<std::mutex>& control_lock) const {
  const Moment deadline = queue_->deadline;
  queue_->emptied.wait_until(control_lock, deadline, [this] { return !queue_->has_thread; });
}

void DumpWriter::work_off(Queue& queue) noexcept {
  static std::atomic<bool> has_warned{false};
  pthread_setname_np(pthread_self(), "tutti-dump");
  ControlLock lock = lock_control();
  while (!queue.files.empty()) {
    const auto file = queue.files.extract(queue.files.begin());
    lock.unlock();
    try {
      write_dump_file(file.key().first, file.key().second, file.mapped());
    } catch (const std::exception& error) {
      if (!has_warned.exchange(true)) {
        log::alert("cannot write a dump to TUTTI_DUMP_DIR={}: {}", file.key().first, error.what());
      }
    }
    lock.lock();
  }
  queue.has_thread = false;
  queue.emptied.notify_all();
}

}  // namespace tutti
