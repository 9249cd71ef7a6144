#include "doctor/job.h"

#include <future>

#include "common/output.h"
#include "control/messages/secret.h"
#include "doctor/agent.h"
#include "doctor/coordinator.h"
#include "meeting/rank_zero.h"
#include "run/process.h"

namespace tutti::cli::doctor {
namespace {

Token token_of_job(const Options& options, const Launcher& launcher) {
  return token_of_secret("tutti doctor " + launcher.job, options.settings);
}

Exit lead_job(const Options& options, const Launcher& launcher, const MeetingPoint& point,
              Format format) {
  allow_descriptors_for(launcher.processes);
  const Json card = make_card(options, launcher);
  const Token token = token_of_job(options, launcher);
  std::unique_ptr<Entrance> entrance = open_entrance(point, token, options.settings);

  const uint64_t own_name = random_key();
  const Socket own_listener = Socket::listen_locally(own_name);
  Agent agent(options, token, Socket::connect_locally(own_name));
  // It ends when the coordinator dismisses it, or is destroyed.
  const auto own_part = std::async(std::launch::async, [&] { return agent.serve(card); });

  Roll roll = call_roll(*entrance, own_listener.accept(), launcher.processes, options.wait_seconds);
  entrance.reset();
  // An absent process gives up soon, and the launcher may then kill this one.
  for (const Check& complaint : roll.complaints) print_error("doctor", complaint.message);
  Coordinator coordinator(options, std::move(roll));
  const Report& report = coordinator.investigate();
  show_report(report, format);
  coordinator.dismiss(report.verdict());
  return report.verdict();
}

Exit follow_job(const Options& options, const Launcher& launcher, const MeetingPoint& point) {
  const Json card = make_card(options, launcher);
  const Token token = token_of_job(options, launcher);
  try {
    // Longer than rank 0 waits, so that it names this process before the launcher ends the job.
    const double seconds = 2 * options.wait_seconds;
    return Agent(options, token, call_on_rank_zero(point, token, seconds, IfRejected::TryAgain))
        .serve(card);
  } catch (const Error& error) {
    print_error("doctor", fmt::format("rank {} on {} is cut off from rank 0 {}: {}; check that "
                                      "host, the firewall and --rendezvous",
                                      launcher.process, card["host"].text().value_or(""),
                                      describe_place(point), error.what()));
    return Exit::Findings;
  }
}

}  // namespace

Exit examine_job(const Options& options, const Launcher& launcher, Format format) {
  const MeetingPoint point = choose_meeting_point(launcher, options.meeting_point);
  return launcher.process == 0 ? lead_job(options, launcher, point, format)
                               : follow_job(options, launcher, point);
}

}  // namespace tutti::cli::doctor
