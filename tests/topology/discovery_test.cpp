#include "topology/discovery.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <fstream>
#include <random>
#include <sstream>

#include "base/error.h"
#include "bench/shell.h"
#include "machines.h"
#include "topology/describe.h"
#include "topology/formats.h"
#include "topology/nearest.h"
#include "topology/routes.h"

namespace tutti::topology::discovery_test {
namespace {

using made_up::gpu_id;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

// A switch with a GPU and an InfiniBand card on NUMA node 33, and a board's video chip.
constexpr const char* kHwlocSample = R"(<?xml version="1.0"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0"><object type="Machine" nodeset="0x00000002,0x00000001">
 <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0300 [1a03:2000] [0000:0000] 41"/>
 <object type="Package" nodeset="0x00000002,"><object type="Bridge" bridge_type="0-1">
  <object type="Bridge" pci_busid="0000:80:01.0"><object type="Bridge" pci_busid="0000:81:00.0">
   <object type="Bridge" pci_busid="0000:82:00.0">
    <object type="PCIDev" pci_busid="0000:83:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1">
     <info name="PCIDevice" value='a "b" \n &amp;lt; &#233;&#10;c'/></object></object>
   <object type="Bridge" pci_busid="0000:82:04.0">
    <object type="PCIDev" pci_busid="0000:84:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00">
     <object type="OSDev" name="mlx5_0" osdev_type="3"/>
     <object type="OSDev" name="ib0" osdev_type="2"/></object></object>
  </object></object></object></object>
</object></topology>)";

TEST(Formats, HwlocGivesSwitchesNodesAndNames) {
  const Machine machine = parse_topology(kHwlocSample);
  EXPECT_THAT(outline_of(machine), ElementsAre("CPU/33", "+ PCI/0000:81:00.0",
                                               "  + GPU/0000:83:00.0 a \"b\" \\n &lt; é\nc",
                                               "  + NIC/0000:84:00.0 mlx5_0 (RDMA)"));
  EXPECT_EQ(pci_path(machine, "0000:83:00.0", "0000:84:00.0"), Path::Pix);
}

TEST(Formats, RealMachines) {
  const std::string folder = TUTTI_SAMPLE_TOPOLOGIES;
  if (!std::ifstream(folder + "/dgx2.xml")) GTEST_SKIP() << "no sample topologies in " << folder;
  const Machine dgx = read_topology_file(folder + "/dgx2.xml");
  const std::vector<std::string> sixteen = dgx.all_of(Device::Kind::Gpu);
  ASSERT_EQ(sixteen.size(), 16U);
  EXPECT_EQ(dgx.all_of(Device::Kind::NvSwitch).size(), 12U);
  EXPECT_THAT(dgx.find(sixteen[9])->nvlinks, ElementsAre(Pair(kNvSwitches, 150e9)));
  for (const auto& [other, path] :
       {std::pair(1, Path::Pix), {2, Path::Pxb}, {4, Path::Phb}, {8, Path::Sys}}) {
    EXPECT_EQ(pci_path(dgx, sixteen[0], sixteen[other]), path);
  }
  EXPECT_EQ(plan_routes(dgx, sixteen, {}, false).wiring, Wiring::Full);

  const Machine power = read_topology_file(folder + "/power8-nvlink.xml");
  const std::vector<std::string> four = power.all_of(Device::Kind::Gpu);
  ASSERT_EQ(four.size(), 4U);
  EXPECT_THAT(power.find(four[0])->nvlinks, ElementsAre(Pair(four[1], 40e9), Pair(kCpuEnd, 40e9)));
  const HostRoutes routes = plan_routes(power, {{four[0], four[2], four[1], four[3]}}, {}, false);
  EXPECT_EQ(routes.wiring, Wiring::PartialMesh);
  EXPECT_THAT(routes.rings, ElementsAre(ElementsAre(0, 2, 1, 3)));
}

TEST(Formats, BadTextIsAnErrorThatNamesTheLine) {
  std::string deep;
  for (int i = 0; i < 100'000; ++i) deep += "<system>";
  for (int i = 0; i < 100'000; ++i) deep += "</system>";
  const std::pair<std::string, const char*> cases[] = {
      {" \n", "it is empty"},
      {"{}", "not XML"},
      {"<graphs/>", "NCCL_TOPO_DUMP_FILE"},
      {"<html/>", "expected hwloc's <topology> or NCCL's <system>"},
      {"<system/>", "no <cpu>"},
      {"<system>\n<cpu>\n</system>", "line 3: an element above is not closed"},
      {"<system><cpu numaid=0/></system>", "needs a value in straight quotes"},
      {"<system><cpu numaid='x'/></system>", "numaid is \"x\""},
      {"<system><cpu>\n<pci busid='3b'/></cpu></system>", "line 2: <pci>: busid is \"3b\""},
      {deep, "deeper"},
  };
  for (const auto& [text, expected] : cases) {
    const std::string& xml = text;
    EXPECT_THAT([&] { parse_topology(xml); }, testing::ThrowsMessage<Error>(HasSubstr(expected)));
  }
}

TEST(Formats, SeededDamageIsReadOrRefused) {
  std::mt19937 random(6);
  int read = 0;
  for (int round = 0; round < 400; ++round) {
    std::string text = round % 2 == 0 ? kHwlocSample : made_up::eight_gpus(made_up::cube_mesh);
    text[random() % text.size()] = text[random() % text.size()];
    if (round % 5 == 0) text.erase(random() % text.size(), random() % 200);
    try {
      const Machine machine = parse_topology(text);
      EXPECT_GE(outline_of(machine).size(), machine.devices.size());
      ++read;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ncclInvalidArgument);
    }
  }
  EXPECT_TRUE(read > 40 && read < 360) << read;
}

std::string gpu_xml(int gpu, const std::string& links = "") {
  return fmt::format(R"(<pci busid="{}"><gpu sm="90">{}</gpu></pci>)", gpu_id(gpu), links);
}

// Two hosts of two GPUs, of which the last has lost its links.
std::string rack_xml() {
  const std::string links = R"(<nvlink target="fffffff:ff:ff.0" count="18"/>)";
  return fmt::format(R"(<system><cpu host_hash="0xb" numaid="0">{0}</cpu>
      <cpu host_hash="0xa" numaid="0">{0}</cpu><cpu host_hash="0xb" numaid="1">{1}</cpu>
      <cpu host_hash="0xa" numaid="1">{2}</cpu></system>)",
                     gpu_xml(0, links), gpu_xml(1, links), gpu_xml(1));
}

TEST(Formats, ADumpOfSeveralHostsKeepsThemApart) {
  const std::vector<Machine> hosts = parse_topology_hosts(rack_xml());
  ASSERT_EQ(hosts.size(), 2U);
  EXPECT_EQ(hosts[1].host_hash, "0xa");
  EXPECT_EQ(path_between(hosts[0], gpu_id(0), gpu_id(1)), Path::Nvl);
  EXPECT_EQ(path_between(hosts[1], gpu_id(0), gpu_id(1)), Path::Sys);
  EXPECT_EQ(parse_topology_hosts(R"(<system><cpu/><cpu host_hash="0x1"/></system>)").size(), 1U);
  EXPECT_THAT(parse_topology(rack_xml()).notes, ElementsAre(HasSubstr("2 hosts")));
  EXPECT_EQ(parse_topology_hosts(rack_xml() + made_up::eight_gpus(made_up::no_links)).size(), 3U);
}

TEST(Formats, ALinkFromAGpuToItselfLeavesTheRealOnes) {
  const std::string loop = fmt::format(R"(<nvlink target="{}" tclass="0x03"/>)", gpu_id(0));
  Machine machine = parse_topology(made_up::eight_gpus(made_up::cube_mesh));
  overlay(machine, parse_topology("<system><cpu>" + gpu_xml(0, loop) + "</cpu></system>"));
  EXPECT_EQ(machine.find(gpu_id(0))->nvlinks.size(), 4U);
  EXPECT_THAT(machine.notes, ElementsAre(HasSubstr("to themselves")));
}

TEST(Formats, VirtualInterfacesBelongToNoCpuAndComeLast) {
  const auto machine_with = [](const std::string& cards) {
    return parse_topology(fmt::format(
        R"(<system><cpu numaid="2">{0}</cpu><cpu numaid="5">{0}{1}</cpu></system>)",
        R"(<nic><net name="docker0"/><net name="bond0"/><net name="cali7"/></nic>)", cards));
  };
  const std::string ethernet = R"(<pci busid="0:22:0.0"><nic><net name="e" port="0"/></nic></pci>)";
  const std::string rdma = R"(<pci busid="0:23:0.0"><nic><net name="r" port="1"/></nic></pci>)";
  EXPECT_EQ(machine_with("").numa_node_of("bond0"), kNoNumaNode);
  EXPECT_THAT(outline_of(machine_with("")), testing::Contains("On no one CPU"));
  EXPECT_THAT(data_nics(machine_with("")), ElementsAre("bond0"));
  EXPECT_THAT(data_nics(machine_with(ethernet)), ElementsAre("0000:22:00.0"));
  EXPECT_THAT(data_nics(machine_with(ethernet + rdma)), ElementsAre("0000:23:00.0"));
}

TEST(Formats, NcclAttributesKeepTheirMeaning) {
  const Machine machine = parse_topology(fmt::format(
      R"(<!-- caf{} --><system><cpu numaid="0" arch="x86_64" vendor="AuthenticAMD">
      <pci busid="0:1:0.0"><pcilink target="0:2:0.0"/>{}</pci><pci busid="0:2:0.0">{}</pci>
      <pci busid="0:3:0.0" class="0x030000" vendor="0x1a03"/><pci busid="0:4:0.0" class="0x02"/>
      </cpu></system>)",
      '\xe9', gpu_xml(0), gpu_xml(1)));
  EXPECT_EQ(machine.cpu_vendor, kAmdVendor);
  EXPECT_EQ(pci_path(machine, gpu_id(1), gpu_id(0)), Path::Pxb);
  EXPECT_THAT(machine.all_of(Device::Kind::Gpu), ElementsAre(gpu_id(0), gpu_id(1)));
  EXPECT_THAT(machine.all_of(Device::Kind::Nic), ElementsAre("0000:04:00.0"));
}

TEST(Discovery, NvmlGivesLinksAndRefusals) {
  Machine machine;
  add_nvml_survey(machine, driver::survey_with_nvml("libno-such-nvml.so"));
  EXPECT_FALSE(machine.knows_nvlinks);
  EXPECT_THAT(machine.notes, ElementsAre(HasSubstr("cannot be loaded")));
  add_nvml_survey(machine, driver::survey_with_nvml(FAKE_NVML));
  ASSERT_THAT(machine.all_of(Device::Kind::Gpu), ElementsAre(gpu_id(0), gpu_id(2), gpu_id(3)));
  const Device& first = *machine.find(gpu_id(0));
  EXPECT_EQ(first.name, "Fake 10");
  EXPECT_THAT(first.nvlinks, ElementsAre(Pair(gpu_id(2), 50e9), Pair(kNvSwitches, 25e9)));
  EXPECT_THAT(first.refused_peers, ElementsAre(gpu_id(3)));
  EXPECT_EQ(path_between(machine, gpu_id(0), gpu_id(3)), Path::Phb);
  for (const int gpu : {0, 2, 3}) EXPECT_EQ(machine.find(gpu_id(gpu))->has_c2c, gpu == 3);
}

// Cloud files give places only, and some leave the GPUs out.
TEST(Discovery, APartialFileMovesDevicesAndKeepsWhatTheyAre) {
  Machine machine = parse_topology(made_up::eight_gpus(made_up::cube_mesh));
  overlay(machine, parse_topology(R"(<!-- <cpu> --><system version="1"><cpu numaid="1">
      <pci busid="FFFF:FF:00.0"><pci busid="00000000:83:00.0"/></pci></cpu></system>)"));
  EXPECT_EQ(machine.numa_node_of(gpu_id(1)), 1);
  EXPECT_EQ(machine.find(made_up::nic_id(3))->kind, Device::Kind::Nic);
  EXPECT_EQ(pci_path(machine, gpu_id(1), made_up::nic_id(3)), Path::Pix);
  EXPECT_EQ(path_between(machine, gpu_id(0), gpu_id(4)), Path::Nvl);
}

TEST(Discovery, HwlocAgreesWithSysfsAndLeavesNothingLoaded) {
  EXPECT_THROW(survey_with_hwloc("libno-such-hwloc.so"), Error);
  Machine machine;
  try {
    machine = survey_with_hwloc();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const Machine listed = survey_sysfs();
  for (const Device::Kind kind : {Device::Kind::Gpu, Device::Kind::Nic}) {
    EXPECT_THAT(machine.all_of(kind), testing::UnorderedElementsAreArray(listed.all_of(kind)));
  }
  std::stringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  EXPECT_THAT(maps.str(), testing::Not(HasSubstr("libhwloc")));
  EXPECT_EQ(getenv("HWLOC_PLUGINS_PATH"), nullptr);
}

std::string with_file(const std::string& xml, const char* script) {
  return fmt::format("cat > m.xml <<'END'\n{}\nEND\n{}", xml, script);
}

TEST(TopoCommand, ShowsAFileInThreeForms) {
  const std::string mesh = made_up::eight_gpus(made_up::cube_mesh);
  const std::string text = cli::run_script(with_file(mesh, "tutti topo m.xml")).output;
  for (const char* part : {"8 GPUs with NVLink, 4 NICs", "*SYS", "Rings", "Trees", "uses Ring"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  const cli::Json json =
      cli::run_script(with_file(mesh, "tutti topo --json --hosts 2 --gpus 0,1,5 m.xml")).json();
  EXPECT_EQ(json["wiring"].text(), "partial_mesh");
  EXPECT_EQ(json["gpus"].items().at(2)["nearest_nic"].text(), made_up::nic_id(2));
  EXPECT_EQ(json["rings"].items().at(0).items().size(), 6U);
  EXPECT_THAT(cli::run_script(with_file(kHwlocSample, "tutti topo --dot m.xml")).output,
              HasSubstr(R"(\na \"b\" \\n &amp;lt; é c", shape=box])"));
}

TEST(TopoCommand, NamesAMissingLinkInAnyHostOfARack) {
  const std::string missing = "GPU " + gpu_id(1) + " has no NVLink";
  EXPECT_THAT(cli::run_script(with_file(rack_xml(), "tutti topo m.xml")).output,
              HasSubstr("in host 1 (host_hash 0xa), " + missing));
  EXPECT_THAT(cli::run_script(with_file(rack_xml(), "tutti topo --file-host 1 m.xml")).output,
              testing::AllOf(HasSubstr("Note: " + missing), HasSubstr("*SYS")));
  EXPECT_EQ(cli::run_script(with_file(rack_xml(), "tutti topo --file-host 2 m.xml")).status, 2);
}

TEST(TopoCommand, HonoursSettingsAndRefusesBadInputInOneLine) {
  const std::string pcie = made_up::eight_gpus(made_up::no_links);
  const auto wiring_for = [&](const char* script) {
    return cli::run_script(with_file(pcie, script)).json()["wiring"].text();
  };
  EXPECT_EQ(wiring_for("tutti topo --json m.xml"), "pcie");
  EXPECT_EQ(wiring_for("NCCL_P2P_LEVEL=4 tutti topo --json m.xml"), "full");
  EXPECT_THAT(cli::run_script(with_file(pcie, "NCCL_TOPO_FILE=m.xml tutti topo")).output,
              HasSubstr("m.xml (NCCL XML)"));
  for (const char* script : {"tutti topo none.xml", "tutti topo .", "tutti topo /dev/zero",
                             "tutti topo --gpus 8 m.xml", "tutti topo --dot --json"}) {
    const cli::Outcome outcome = cli::run_script(with_file(pcie, script));
    EXPECT_EQ(outcome.status, 2) << script;
    EXPECT_EQ(std::count(outcome.errors.begin(), outcome.errors.end(), '\n'), 1) << outcome.errors;
  }
}

}  // namespace
}  // namespace tutti::topology::discovery_test
