#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <gmock/gmock.h>
#include <tutti.h>

#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

#include "abi/symbols.h"

namespace tutti::abi_test {
namespace {

std::string contents_of(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

int entries_in(const char* path) {
  DIR* folder = opendir(path);
  int count = 0;
  while (readdir(folder) != nullptr) ++count;
  closedir(folder);
  return count;
}

// What the dynamic linker reads of a library.
struct Linkage {
  std::set<std::string> exports;
  std::vector<std::string> needed;
  std::string soname;
  bool stays_loaded = false;
};

template <typename T>
std::vector<T> table_at(const std::string& file, size_t offset, size_t bytes) {
  std::vector<T> table(bytes / sizeof(T));
  std::memcpy(table.data(), &file.at(offset), bytes);
  return table;
}

Linkage read_linkage() {
  const std::string file = contents_of(TUTTI_LIBRARY);
  const auto header = table_at<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr)).front();
  const auto sections =
      table_at<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  Linkage linkage;
  for (const Elf64_Shdr& section : sections) {
    const auto name = [&](size_t at) { return &file[sections[section.sh_link].sh_offset + at]; };
    if (section.sh_type == SHT_DYNSYM) {
      for (const auto& symbol : table_at<Elf64_Sym>(file, section.sh_offset, section.sh_size)) {
        if (symbol.st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) {
          linkage.exports.insert(name(symbol.st_name));
        }
      }
    }
    if (section.sh_type != SHT_DYNAMIC) continue;
    for (const auto& entry : table_at<Elf64_Dyn>(file, section.sh_offset, section.sh_size)) {
      if (entry.d_tag == DT_NEEDED) linkage.needed.emplace_back(name(entry.d_un.d_val));
      if (entry.d_tag == DT_SONAME) linkage.soname = name(entry.d_un.d_val);
      if (entry.d_tag == DT_FLAGS_1) linkage.stays_loaded = (entry.d_un.d_val & DF_1_NODELETE) != 0;
    }
  }
  return linkage;
}

std::set<std::string> promised_symbols() {
  std::set<std::string> symbols{"ncclResetDebugInitInternal"};
  for (const std::string name : kNcclSymbols) symbols.insert({"nccl" + name, "pnccl" + name});
  for (const std::string name : kTuttiSymbols) symbols.insert("tutti" + name);
  return symbols;
}

template <typename Function>
Function* look_up(const std::string& name) {
  static void* const library = dlopen(TUTTI_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function*>(dlsym(library, name.c_str()));
}
#define ENTRY(name) look_up<decltype(name)>(#name)

// GoogleTest runs a suite named so before any other, while the library is not loaded yet.
TEST(LoadingDeathTest, StartsNoThreadOpensNoFileAndTouchesNoGpu) {
  const int threads = entries_in("/proc/self/task");
  const int descriptors = entries_in("/proc/self/fd");
  ASSERT_NE(dlopen(TUTTI_LIBRARY, RTLD_NOW | RTLD_LOCAL), nullptr) << dlerror();
  int version = 0;
  EXPECT_EQ(ENTRY(ncclGetVersion)(&version), ncclSuccess);
  EXPECT_EQ(version, 23203);
  EXPECT_STREQ(ENTRY(ncclGetLastError)(nullptr), "");
  EXPECT_EQ(entries_in("/proc/self/task"), threads);
  EXPECT_EQ(entries_in("/proc/self/fd"), descriptors);
  EXPECT_THAT(contents_of("/proc/self/maps"), testing::Not(testing::HasSubstr("libcuda")));
}

TEST(Library, ExportsWhatItPromisesAndNothingElse) {
  EXPECT_THAT(read_linkage().exports, testing::ContainerEq(promised_symbols()));
  for (const std::string name : kNcclSymbols) {
    EXPECT_NE(look_up<void()>("nccl" + name), nullptr) << name;
    EXPECT_EQ(look_up<void()>("nccl" + name), look_up<void()>("pnccl" + name)) << name;
  }
}

TEST(Library, TakesNcclsPlaceAndNeedsNoCuda) {
  const Linkage linkage = read_linkage();
  EXPECT_EQ(linkage.soname, "libnccl.so.2");
  EXPECT_TRUE(linkage.stays_loaded);
  EXPECT_THAT(linkage.needed, testing::Each(testing::Not(testing::ContainsRegex("libcu|libnv"))));
}

TEST(Library, HasEverySymbolInItsManual) {
  const std::string manual = contents_of(TUTTI_API_DOC);
  for (const std::string name : kNcclSymbols) {
    EXPECT_THAT(manual, testing::HasSubstr("`" + name + "`"));
  }
  for (const std::string name : kTuttiSymbols) {
    EXPECT_THAT(manual, testing::HasSubstr("`tutti" + name + "`"));
  }
}

TEST(Library, SaysWhatItDoesNotSupport) {
  const auto unsupported = testing::ContainsRegex("^Gin.*Requirement$|LeInfo$");
  int refused = 0;
  for (const std::string name : kNcclSymbols) {
    if (!testing::Value(name, unsupported)) continue;
    EXPECT_EQ(look_up<ncclResult_t(void*)>("nccl" + name)(nullptr), ncclInvalidUsage) << name;
    EXPECT_THAT(ENTRY(ncclGetLastError)(nullptr), testing::StartsWith("nccl" + name + ": Tutti "));
    ++refused;
  }
  EXPECT_EQ(refused, 6);
  const ncclEncryptionConfig_t plain = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  EXPECT_EQ(ENTRY(ncclSetEncryption)(&plain), ncclSuccess);
}

TEST(Library, TellsClientsThatHostRanksHaveNoDeviceApi) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  ncclComm_t comms[2] = {};
  ASSERT_EQ(ENTRY(tuttiCommInitAll)(comms, 2, nullptr, tuttiKindHost, nullptr), ncclSuccess);
  struct Properties {
    size_t size = 40;
    unsigned magic = NCCL_API_MAGIC;
    unsigned version = NCCL_VERSION(2, 29, 2);
    int rank = 9, ranks = 9, cuda_device = 9, nvml_device = 9;
    bool device_api = true, multimem = true;
    alignas(8) int beyond_the_struct = 9;
  } properties;
  const auto query = look_up<ncclResult_t(ncclComm_t, void*)>("ncclCommQueryProperties");
  EXPECT_EQ(query(comms[1], &properties), ncclSuccess);
  EXPECT_EQ(properties.rank, 1);
  EXPECT_EQ(properties.ranks, 2);
  EXPECT_FALSE(properties.device_api || properties.multimem);
  EXPECT_EQ(properties.beyond_the_struct, 9);
  properties.magic = 0;
  EXPECT_EQ(query(comms[1], &properties), ncclInvalidUsage);

  struct Team {
    int size, rank, stride;
  };
  const Team world = look_up<Team(ncclComm_t)>("ncclTeamWorld")(comms[1]);
  EXPECT_THAT(world, testing::FieldsAre(2, 1, 1));
  EXPECT_THAT(look_up<Team(ncclComm_t)>("ncclTeamLsa")(comms[1]), testing::FieldsAre(1, 0, 1));
  EXPECT_EQ(look_up<int(ncclComm_t, Team, int)>("ncclTeamRankToWorld")(comms[1], world, 0), 0);
  for (ncclComm_t comm : comms) EXPECT_EQ(ENTRY(ncclCommDestroy)(comm), ncclSuccess);
}

}  // namespace
}  // namespace tutti::abi_test
