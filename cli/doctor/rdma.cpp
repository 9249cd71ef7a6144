// What the built-in verbs transport would make of this host.
#include <fmt/core.h>

#include "control/setup/verbs_cards.h"
#include "doctor/system.h"

namespace tutti::cli::doctor {
namespace {

Check check_port(const verbs::Port& port) {
  const std::string message = port.name() + ": " + port.describe();
  if (port.is_usable()) return {Status::Ok, "rdma", message};
  return {Status::Note, "rdma", message,
          port.attributes.state == IBV_PORT_ACTIVE
              ? "check the NCCL_IB_ settings against show_gids"
              : "if it should be active, run ibstat, and check the cable and the subnet manager"};
}

void check_gpu_direct(const Settings& settings, const std::vector<std::string>& gpus,
                      Checks& checks) {
  for (size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    const VerbsCards choice = choose_verbs_cards(settings, gpus[gpu]);
    Check check{Status::Ok, "rdma", fmt::format("GPU {} uses {}", gpu, choice.describe_gpu_use())};
    if (!choice.why_no_gpu_direct.empty()) {
      check.status = Status::Note;
      check.fix =
          "GPUDirect needs a card within NCCL_NET_GDR_LEVEL, and either NVIDIA's open kernel "
          "modules or modprobe nvidia-peermem";
    }
    checks.push_back(std::move(check));
  }
}

}  // namespace

Checks check_rdma(const std::vector<RdmaPort>& listed, const Settings& settings,
                  const std::vector<std::string>& gpus) {
  const verbs::FoundPorts found = verbs::find_ports(settings);
  if (listed.empty() && found.ports.empty()) {
    return {{Status::Ok, "rdma", "there is no RDMA device"}};
  }
  Checks checks;
  for (const verbs::Port& port : found.ports) checks.push_back(check_port(port));
  const std::string why_none = choose_verbs_cards(settings, "").why_none;
  if (why_none.empty()) {
    check_gpu_direct(settings, gpus, checks);
  } else if (has_active_efa(listed)) {
    checks.push_back(
        {Status::Note, "rdma", "active ports: " + describe_active_ports(listed), kEfaAdvice});
  } else {
    const bool is_loss = !settings.ib_disable && !describe_active_ports(listed).empty();
    checks.push_back({is_loss ? Status::Problem : Status::Note, "rdma",
                      "without a plugin, jobs use TCP: " + why_none,
                      "RDMA needs an active port, the packages libibverbs1 and ibverbs-providers, "
                      "and in a container /dev/infiniband"});
  }
  return checks;
}

}  // namespace tutti::cli::doctor
