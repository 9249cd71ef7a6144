#include "common/command.h"

#include <algorithm>

#include "common/units.h"
#include "plugin/environment.h"
#include "topo/picture.h"
#include "topology/describe.h"
#include "topology/discovery.h"
#include "topology/formats.h"

namespace tutti::cli {
namespace {

constexpr int kMostPicturedRanks = 512;

// A fault in one host of a rack must show, whichever host is pictured.
std::vector<std::string> describe_other_hosts(const std::vector<topology::Machine>& hosts,
                                              size_t shown) {
  const auto name_of_host = [&](size_t host) {
    const std::string& hash = hosts[host].host_hash;
    return fmt::format("host {}{}", host, hash.empty() ? "" : " (host_hash " + hash + ")");
  };
  std::vector<std::string> notes{
      fmt::format("the file describes {} hosts. This is {}; --file-host N shows another",
                  hosts.size(), name_of_host(shown))};
  for (size_t host = 0; host < hosts.size(); ++host) {
    if (host == shown) continue;
    const std::string summary = topology::summary_of(hosts[host]);
    if (summary != topology::summary_of(hosts[shown])) {
      notes.push_back(fmt::format("{} differs: it has {}", name_of_host(host), summary));
    }
    for (const std::string& line : topology::describe_uneven_nvlinks(hosts[host])) {
      notes.push_back(fmt::format("in {}, {}", name_of_host(host), line));
    }
  }
  return notes;
}

topology::Machine machine_in_file(const std::string& path, size_t host) {
  const std::vector<topology::Machine> hosts = topology::read_topology_hosts(path);
  if (host >= hosts.size()) {
    refuse("--file-host: the file describes {}, counted from 0", counted(hosts.size(), "host"));
  }
  topology::Machine machine = hosts[host];
  if (hosts.size() > 1) {
    for (std::string& note : describe_other_hosts(hosts, host))
      machine.notes.push_back(std::move(note));
  }
  const auto unknown = machine.all_of(topology::Device::Kind::Unknown).size();
  if (unknown > 0) {
    machine.notes.push_back(
        fmt::format("the file does not say what {} of its devices are; on the machine itself, run "
                    "NCCL_TOPO_FILE=FILE tutti topo",
                    unknown));
  }
  if (!machine.knows_nvlinks && machine.all_of(topology::Device::Kind::Gpu).size() > 1) {
    machine.notes.emplace_back("the file lists no NVLinks; a job adds any that NVML reports");
  }
  machine.knows_nvlinks = true;
  return machine;
}

class TopoCommand : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Show a machine's GPUs, links and NICs, and the rings and trees over them";
    usage.notes =
        "Without a file it shows this machine, as hwloc, NVML and NCCL_TOPO_FILE describe it. The\n"
        "routes are for one rank per GPU, in the order of bus ids, and follow NCCL_P2P_LEVEL.";
    usage.examples = {"tutti topo", "tutti topo --hosts 2 machine.xml",
                      "tutti topo --dot | dot -Tsvg > topology.svg"};
    usage.text("FILE", "FILE", "XML from `lstopo machine.xml`, or an NCCL topology file", file_);
    usage.flag("--dot,--graphviz", "Print a Graphviz graph", wants_graphviz_);
    usage.option("--hosts", "N", "Route a job on so many of these machines (1)", hosts_,
                 integer_in(1, kMostPicturedRanks));
    usage.option("--file-host", "N", "Show this host of a file that has several (0)", file_host_,
                 integer_in(0, int(topology::kMostTopologyHosts) - 1));
    usage.option("--gpus", "LIST", "Use only these GPUs, such as 0,2,5 (all)", numbers_,
                 [](const std::string& text) { return split_list(text); });
  }

  Exit run(Format format) override {
    if (wants_graphviz_ && format == Format::Json) refuse("give --dot or --json, not both");
    if (file_host_ > 0 && file_.empty()) refuse("--file-host needs a FILE");
    load_environment();
    const Settings settings = read_settings();
    topology::Machine machine =
        file_.empty() ? own_machine(settings) : machine_in_file(file_, size_t(file_host_));
    for (std::string& note : topology::describe_uneven_nvlinks(machine)) {
      machine.notes.push_back(std::move(note));
    }
    std::vector<std::string> gpus = chosen_gpus(machine);
    if (gpus.size() * size_t(hosts_) > kMostPicturedRanks) {
      refuse("--hosts: that makes more than the limit of {} ranks; give fewer hosts, or --gpus",
             kMostPicturedRanks);
    }
    auto picture = picture_of(std::move(machine), std::move(gpus), hosts_, settings);
    if (file_.empty()) add_rdma_ports(picture, settings);
    if (format == Format::Json) {
      print_json(topology_json(picture));
    } else {
      fmt::print("{}", wants_graphviz_ ? topology_graphviz(picture) : topology_text(picture));
    }
    return Exit::Clean;
  }

 private:
  // A job would go on without a bad NCCL_TOPO_FILE, but here it is what the user came to check.
  static topology::Machine own_machine(const Settings& settings) {
    if (!settings.topology_file.empty() && !topology::described_machine(settings)) {
      refuse("NCCL_TOPO_FILE cannot be used; correct the file, or unset the variable");
    }
    return *topology::this_machine(settings);
  }

  std::vector<std::string> chosen_gpus(const topology::Machine& machine) const {
    std::vector<std::string> all = machine.all_of(topology::Device::Kind::Gpu);
    std::sort(all.begin(), all.end());
    if (numbers_.empty()) return all;
    if (all.empty())
      refuse("--gpus: the machine has no GPUs; leave the option out, or give a FILE that has some");
    std::vector<std::string> chosen;
    for (const std::string& number : numbers_) {
      try {
        chosen.push_back(all[size_t(parse_integer(number, 0, int(all.size()) - 1))]);
      } catch (const InputError& error) {
        refuse("--gpus: {}; list GPUs with commas, as in 0,1", error.what());
      }
    }
    return chosen;
  }

  std::string file_;
  bool wants_graphviz_ = false;
  int hosts_ = 1, file_host_ = 0;
  std::vector<std::string> numbers_;
};

}  // namespace

std::unique_ptr<Command> make_topo_command() { return std::make_unique<TopoCommand>(); }

}  // namespace tutti::cli
