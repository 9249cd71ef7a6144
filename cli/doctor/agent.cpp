#include "doctor/agent.h"

#include <cstdlib>

#include "control/rpc/dialler.h"
#include "doctor/examination.h"
#include "doctor/transfer.h"
#include "transport/interfaces.h"

namespace tutti::cli::doctor {
namespace {

// Rank 0 bounds each of its steps, and keepalives show its death. This is for a stopped one.
constexpr double kLongestIdleSeconds = 3600;
constexpr double kLongestOrderSeconds = 3600;

double seconds_in(const Json& order) {
  return std::clamp(order["seconds"].number().value_or(0), 0.0, kLongestOrderSeconds);
}

std::vector<SocketAddress> addresses_in(const Json& callee) {
  std::vector<SocketAddress> addresses;
  for (const Json& text : callee["addresses"].items()) {
    if (addresses.size() == kMaxCandidateAddresses) break;
    addresses.push_back(resolve_comm_id(text.text().value_or(""), SocketFamily::Any));
  }
  return addresses;
}

Json error_answer(const std::string& error) { return Json::object({{"error", error}}); }

}  // namespace

Json make_card(const Options& options, const Launcher& launcher) {
  const Member self = identify_this_process(options.settings).member;
  const char* node = std::getenv("SLURMD_NODENAME");
  return Json::object({{"protocol", kDoctorProtocol},
                       {"rank", launcher.process},
                       {"processes", launcher.processes},
                       {"host", self.host_name},
                       {"host_key", std::to_string(self.host_key)},
                       {"node", node == nullptr ? self.host_name : node},
                       {"settings", facts_as_json(comparable_settings())}});
}

Exit Agent::serve(const Json& card) {
  for (Json answer = card;;) {
    coordinator_.send(answer, deadline_in(options_.timeout_seconds));
    const Json order = coordinator_.receive(deadline_in(kLongestIdleSeconds));
    const std::optional<std::string> verb = order["do"].text();
    if (verb == "examine") {
      answer = examine();
    } else if (verb == "connect") {
      answer = connect(order);
    } else if (verb == "send" || verb == "receive") {
      answer = transfer(order);
    } else {
      return integer_from(order["status"]) == 0 ? Exit::Clean : Exit::Findings;
    }
  }
}

Token Agent::token_of_caller(uint64_t host) const {
  Token token = token_from(derive_key(key_of(job_token_), fmt::format("host {}", host)));
  token[0] = host;
  return token;
}

Json Agent::examine() {
  const Examination found = examine_this_host(options_);
  entrance_ = std::make_unique<Entrance>(random_key(),
                                         [this](uint64_t host) { return token_of_caller(host); });
  Json::Array addresses;
  try {
    std::vector<SocketAddress> chosen;
    for (const Interface& each :
         choose_interfaces(list_interfaces(), options_.settings).interfaces) {
      chosen.push_back(each.address);
    }
    for (const SocketAddress& address : entrance_->listen_on(chosen)) {
      addresses.emplace_back(to_string(address));
    }
  } catch (const Error&) {
    addresses.clear();  // The checks say why, and callers find that it has no address.
  }
  return Json::object({{"checks", checks_as_json(found.checks)},
                       {"facts", facts_as_json(found.facts)},
                       {"addresses", addresses}});
}

// All connections are opened at once, so that however many fail, the job waits only once.
Json Agent::connect(const Json& order) {
  if (!entrance_) return {};
  const double seconds = seconds_in(order);
  const Json::Array& callees = order["callees"].items();
  Json::Array outcomes;
  std::map<size_t, Dialler> diallers;
  for (size_t index = 0; index < callees.size(); ++index) {
    const Endpoint endpoint{1, 0, token_of_caller(uint64_t(integer_from(order["host"], 0))),
                            addresses_in(callees[index])};
    const std::string place = endpoint.addresses.empty() ? "" : to_string(endpoint.addresses[0]);
    outcomes.push_back(error_answer(fmt::format("{}: no answer within {} s", place, seconds)));
    diallers.emplace(index, Dialler(endpoint, {0, kTransferPatienceSeconds}));
  }
  const auto callers = size_t(integer_from(order["callers"], 0));
  for (const Moment deadline = deadline_in(seconds);
       (!diallers.empty() || inward_.size() < callers) && ControlClock::now() < deadline;) {
    PollSet set;
    for (size_t index = 0; index < callees.size(); ++index) {
      const auto found = diallers.find(index);
      if (found == diallers.end()) continue;
      Dialler& dialler = found->second;
      if (Socket socket = dialler.advance().socket) {
        outward_.emplace(integer_from(callees[index]["host"]), std::move(socket));
        outcomes[index] = Json::object({{"address", dialler.address()}});
        diallers.erase(found);
      } else if (const auto& failure = dialler.failure()) {
        outcomes[index] = error_answer(failure->detail);
        diallers.erase(found);
      } else {
        dialler.add_to(set);
      }
    }
    for (Entrance::Guest& guest : entrance_->admit(set)) {
      inward_.emplace(int(guest.token[0]), std::move(guest.socket));
    }
  }
  entrance_.reset();
  return Json::object({{"callees", outcomes}});
}

Json Agent::transfer(const Json& order) {
  const bool sends = order["do"].text() == "send";
  std::map<int, Channel>& channels = sends ? outward_ : inward_;
  const auto found = channels.find(integer_from(order["peer"]));
  if (found == channels.end()) return error_answer("the connection is gone");
  const double seconds = seconds_in(order);
  const Moment deadline = deadline_in(seconds + kTransferPatienceSeconds);
  try {
    if (sends) return Json::object({{"latency", send_stream(found->second, seconds, deadline)}});
    return Json::object({{"rate", receive_stream(found->second, deadline)}});
  } catch (const Error& error) {
    channels.erase(found);
    return error_answer(fmt::format("connected, but a transfer failed: {}", error.what()));
  }
}

}  // namespace tutti::cli::doctor
