// One process's part in a job: it does what rank 0's coordinator orders. Messages are JSON objects.
//
//   Order, as "do"             With                       Answer
//   (none: the first message)                             the card: who this is, and its settings
//   examine                    key                        checks, facts, addresses
//   connect                    callees, callers, seconds  for each callee: address or error
//   send, receive              peer, seconds              latency, or rate; or error
//   finish                     status                     none
#pragma once

#include <map>
#include <memory>

#include "doctor/options.h"
#include "doctor/report.h"
#include "meeting/channel.h"
#include "meeting/entrance.h"

namespace tutti::cli::doctor {

// Changes whenever these messages do.
inline constexpr int kDoctorProtocol = 1;
// How much longer than planned a transfer may take.
inline constexpr double kTransferPatienceSeconds = 10;

class Agent {
 public:
  Agent(const Options& options, const Token& job_token, Socket coordinator)
      : options_(options), coordinator_(std::move(coordinator)), job_token_(job_token) {}

  // Returns the job's verdict. Throws Error if the coordinator is lost.
  Exit serve(const Json& card);

 private:
  Json examine();
  Json connect(const Json& order);
  Json transfer(const Json& order);
  Token token_of_caller(uint64_t host) const;

  const Options& options_;
  Channel coordinator_;
  const Token job_token_;
  std::unique_ptr<Entrance> entrance_;
  std::map<int, Channel> outward_;  // By the other host.
  std::map<int, Channel> inward_;
};

// A process's first message.
Json make_card(const Options& options, const Launcher& launcher);

}  // namespace tutti::cli::doctor
