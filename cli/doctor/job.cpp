#include "doctor/job.h"

#include <future>
#include <thread>

#include "common/output.h"
#include "control/messages/secret.h"
#include "doctor/agent.h"
#include "doctor/coordinator.h"
#include "run/process.h"
#include "transport/interfaces.h"

namespace tutti::cli::doctor {
namespace {

Token token_of_job(const Options& options, const bench::Launcher& launcher) {
  return token_of_secret("tutti doctor " + launcher.job, options.settings);
}

SocketAddress address_of_point(const bench::MeetingPoint& point) {
  try {
    return resolve_comm_id(fmt::format("[{}]:{}", point.host, point.port), SocketFamily::Any);
  } catch (const Error&) {
    refuse("cannot find the address of host {}", point.host);
  }
}

std::vector<SocketAddress> addresses_to_listen_on(const bench::MeetingPoint& point,
                                                  const Settings& settings) {
  const SocketAddress named = address_of_point(point);
  if (point.host == ip_text(named) || point.host == "localhost") return {named};
  std::vector<SocketAddress> addresses = addresses_behind_name({named}, settings);
  for (SocketAddress& address : addresses) address.port = named.port;
  return addresses;
}

// Rank 0 may start later than this process.
Socket call_on_rank_zero(const Endpoint& endpoint, double seconds) {
  std::string trouble = "no answer";
  for (const Moment deadline = deadline_in(seconds); ControlClock::now() < deadline;) {
    Dialler dialler(endpoint, {0, kTransferPatienceSeconds});
    while (!dialler.failure() && ControlClock::now() < deadline) {
      if (Socket socket = dialler.advance().socket) return socket;
      PollSet set;
      dialler.add_to(set);
      set.wait(kControlTick);
    }
    if (const auto& failure = dialler.failure()) {
      // That rank 0 has left since says less than that it turned this process away.
      if (trouble.find("secret") == std::string::npos) trouble = failure->detail;
    }
    std::this_thread::sleep_for(kControlTick);
  }
  fail(ncclTimeout, "not reached within {} s ({})", seconds, trouble);
}

// The Unix socket's name, where all processes are on one host.
uint64_t local_name_of(const bench::MeetingPoint& point) {
  return point.host.empty() ? hash_text(point.port, geteuid()) : random_key();
}

Exit lead_job(const Options& options, const bench::Launcher& launcher,
              const bench::MeetingPoint& point, Format format) {
  allow_descriptors_for(launcher.processes);
  const Json card = make_card(options, launcher);
  const Token token = token_of_job(options, launcher);
  std::optional<Entrance> entrance(std::in_place, local_name_of(point),
                                   [&](uint64_t /*name*/) { return token; });
  if (!point.host.empty()) entrance->listen_on(addresses_to_listen_on(point, options.settings));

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

Exit follow_job(const Options& options, const bench::Launcher& launcher,
                const bench::MeetingPoint& point) {
  const Json card = make_card(options, launcher);
  // A Dialler takes the Unix socket of an endpoint whose host key is its own, here 0.
  Endpoint endpoint{0, local_name_of(point), token_of_job(options, launcher), {}};
  if (!point.host.empty()) {
    endpoint.host_key = 1;
    endpoint.addresses = {address_of_point(point)};
  }
  try {
    // Longer than rank 0 waits, so that it names this process before the launcher ends the job.
    return Agent(options, endpoint.token, call_on_rank_zero(endpoint, 2 * options.wait_seconds))
        .serve(card);
  } catch (const Error& error) {
    const std::string place =
        point.host.empty() ? "on this host" : fmt::format("at {}:{}", point.host, point.port);
    print_error("doctor", fmt::format("rank {} on {} is cut off from rank 0 {}: {}; check that "
                                      "host, the firewall and --rendezvous",
                                      launcher.process, card["host"].text().value_or(""), place,
                                      error.what()));
    return Exit::Findings;
  }
}

}  // namespace

Exit examine_job(const Options& options, const bench::Launcher& launcher, Format format) {
  const bench::MeetingPoint point = bench::choose_meeting_point(launcher, options.meeting_point);
  return launcher.process == 0 ? lead_job(options, launcher, point, format)
                               : follow_job(options, launcher, point);
}

}  // namespace tutti::cli::doctor
