#include "status/timeline.h"

#include <csignal>
#include <filesystem>

#include "common/input_error.h"
#include "common/output.h"
#include "common/units.h"
#include "status/show.h"

namespace tutti::cli::status {
namespace {

// About 130 MB of JSON, which a browser still opens.
constexpr size_t kMostTimelineEvents = 1'000'000;
constexpr timespec kPauseBetweenQuestions{0, 200'000'000};

// Exact, since a rounded end could leave the slice that it lies in.
std::string microseconds_text(Nanoseconds time) {
  return fmt::format("{}.{:03}", time / 1000, time % 1000);
}

class Timeline {
 public:
  size_t events() const noexcept { return events_; }

  void add(const Evidence& evidence) {
    for (const auto& [host, offset] : evidence.clock_offsets) {
      Nanoseconds& least = offsets_.try_emplace(host, offset).first->second;
      least = std::min(least, offset);
    }
    for (const Silence& each : evidence.silences) silent_.insert(each.process.process_key);
    for (const Job& job : assemble_jobs(evidence)) {
      for (const Communicator& communicator : job.communicators) {
        for (const auto& [rank, activity] : communicator.activity) add(communicator, activity);
      }
    }
  }

  std::string to_json() const {
    Nanoseconds origin = INT64_MAX;
    for (const auto& [key, track] : tracks_) {
      for (const TimelineEvent& event : track.events)
        origin = std::min(origin, start_of(event, track));
    }
    std::string text;
    std::map<uint64_t, size_t> processes;
    size_t thread =
        tracks_.size();  // Perfetto takes a thread with a process's number for its first.
    for (const auto& [key, track] : tracks_) {
      const auto [rank, communicator] = key;
      const auto [process, is_new] =
          processes.try_emplace(track.process.process_key, processes.size() + 1);
      const auto name = [&, pid = process->second](const char* what, size_t tid,
                                                   const std::string& value) {
        text += fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}},)"
                            "\n",
                            what, pid, tid, Json(value).dump());
      };
      if (is_new)
        name("process_name", 0,
             fmt::format("{} pid {}", track.process.host_name, track.process.pid));
      const std::string title = fmt::format("rank {} of {}", rank, id_text(communicator));
      const size_t calls = ++thread;
      const size_t gpu_waits = ++thread;
      name("thread_name", calls, title);
      if (std::ranges::any_of(track.events, is_gpu_wait))
        name("thread_name", gpu_waits, title + ", GPU");
      for (const TimelineEvent& event : track.events) {
        text += fmt::format(R"({{"ph":"X","pid":{},"tid":{},"ts":{},"dur":{},{}}},)"
                            "\n",
                            process->second, is_gpu_wait(event) ? gpu_waits : calls,
                            microseconds_text(start_of(event, track) - origin),
                            microseconds_text(event.duration), describe(event, rank, track.ranks));
      }
    }
    if (!text.empty()) text.erase(text.size() - 2, 1);
    return R"({"displayTimeUnit":"ns","traceEvents":[)"
           "\n" +
           text + "]}\n";
  }

  void print_summary(const std::string& path) const {
    int ranks = 0;  // A rank has a track in each of its communicators.
    for (const auto& [key, track] : tracks_) ranks = std::max(ranks, track.ranks);
    fmt::print("Wrote {} of {} to {}; open it at https://ui.perfetto.dev\n",
               counted(events_, "event"), counted(size_t(ranks), "rank"), path);
    if (dropped_ != 0) {
      print_error("status", fmt::format("the timeline has gaps: {} came too quickly to be kept",
                                        counted(dropped_, "more event")));
    }
    if (!silent_.empty()) {
      print_error(
          "status",
          fmt::format("{} of the job's processes did not always answer; `tutti status` says why",
                      silent_.size()));
    }
    if (events_ == 0)
      print_error("status",
                  "no call ended in that time; `tutti status` says what the ranks are doing");
  }

 private:
  struct Track {
    Member process;
    int ranks;
    std::vector<TimelineEvent> events = {};
  };

  static bool is_gpu_wait(const TimelineEvent& event) {
    return event.type == TimelineEvent::Type::GpuWait;
  }

  static std::string describe(const TimelineEvent& event, int rank, int ranks) {
    const char* const call = name_of(event.kind);
    if (event.type == TimelineEvent::Type::Wait)
      return fmt::format(R"("cat":"wait","name":"waiting","args":{{"rank":{}}})", rank);
    const bool is_call = event.type == TimelineEvent::Type::Call;
    return fmt::format(R"("cat":"{}","name":"{}{}","args":{{"rank":{},"calls":{},"bytes":{}}})",
                       is_call              ? "call"
                       : is_gpu_wait(event) ? "wait"
                                            : "enqueue",
                       is_call              ? ""
                       : is_gpu_wait(event) ? "waiting in "
                                            : "enqueue ",
                       call, rank, event.calls, event.bytes * segments_of(event.kind, ranks));
  }

  Nanoseconds start_of(const TimelineEvent& event, const Track& track) const {
    return event.start + offsets_.at(track.process.host_key);
  }

  void add(const Communicator& communicator, const RankActivity& activity) {
    const Recording& recording = activity.recording;
    if (recording.is_taken)
      refuse("another command is recording this job; try again a few seconds after it has ended");
    const Member process = communicator.report_on(activity.rank).member;
    if (!offsets_.contains(process.host_key)) return;
    auto& events =
        tracks_.try_emplace({activity.rank, communicator.id}, Track{process, communicator.size})
            .first->second.events;
    events.insert(events.end(), recording.events.begin(), recording.events.end());
    events_ += recording.events.size();
    dropped_ += recording.dropped;
  }

  std::map<std::pair<int, uint64_t>, Track> tracks_;
  std::map<uint64_t, Nanoseconds> offsets_;
  std::set<uint64_t> silent_;
  size_t events_ = 0;
  uint64_t dropped_ = 0;
};

}  // namespace

void record_timeline(int pid, double seconds, double timeout_seconds, const std::string& path) {
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  if (access(path.c_str(), W_OK) != 0 && access(folder.c_str(), W_OK) != 0)
    refuse("cannot write {}: {}; name a file in a folder that you can write to", path,
           std::strerror(errno));
  sigset_t interrupts;
  sigemptyset(&interrupts);
  sigaddset(&interrupts, SIGINT);
  sigaddset(&interrupts, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &interrupts, nullptr);

  Timeline timeline;
  wire::AskStatus question{random_key() | 1, true};
  timeline.add(ask_job(pid, timeout_seconds, question));
  const Nanoseconds start = nanoseconds_now();
  while (question.goes_on_recording) {
    const bool is_interrupted = sigtimedwait(&interrupts, nullptr, &kPauseBetweenQuestions) > 0;
    const double passed = to_seconds(nanoseconds_now() - start);
    const bool is_full = timeline.events() >= kMostTimelineEvents;
    question.goes_on_recording = !is_interrupted && !is_full && passed < seconds;
    const std::optional<Evidence> evidence = ask_job_again(pid, timeout_seconds, question);
    if (evidence) timeline.add(*evidence);
    if (evidence && !is_full) continue;
    print_error("status", fmt::format("{} after {:.1f} s",
                                      is_full ? "the timeline was full" : "the job ended", passed));
    break;
  }
  write_file(path, timeline.to_json());
  timeline.print_summary(path);
}

}  // namespace tutti::cli::status
