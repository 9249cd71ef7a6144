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
  const std::pair<std::string, const char*> cases[] = {
      {" \n", "it is empty"},
      {"{}", "not XML"},
      {"<graphs/>", "expected hwloc's <topology> or NCCL's <system>"},
      {"<system/>", "no <cpu>"},
      {"<system>\n<cpu>\n</system>", "line 3: </system> does not close the <cpu> of line 2"},
      {"<system><cpu numaid=0/></system>", "numaid needs a value"},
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
