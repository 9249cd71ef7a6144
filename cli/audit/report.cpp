#include "audit/report.h"

#include <algorithm>

#include "audit/words.h"
#include "common/output.h"

namespace tutti::cli {
namespace {

constexpr double kExact = 1e-12, kSingle = 1e-5, kCoarse = 1e-2;
constexpr std::array<ElementType, 25> kElementTypes{{
    {"float", 4, kSingle},      {"double", 8, kExact},    {"half", 2, kCoarse},
    {"bfloat16", 2, kCoarse},   {"int8", 1, kExact},      {"uint8", 1, kExact},
    {"int32", 4, kExact},       {"uint32", 4, kExact},    {"int64", 8, kExact},
    {"uint64", 8, kExact},      {"f8e4m3", 1, kCoarse},   {"f8e5m2", 1, kCoarse},
    {"char", 1, kExact},        {"int", 4, kExact},       {"float16", 2, kCoarse},
    {"float32", 4, kSingle},    {"float64", 8, kExact},   {"bf16", 2, kCoarse},
    {"fp16", 2, kCoarse},       {"fp32", 4, kSingle},     {"fp64", 8, kExact},
    {"fp8_e4m3", 1, kCoarse},   {"fp8_e5m2", 1, kCoarse}, {"float8e4m3", 1, kCoarse},
    {"float8e5m2", 1, kCoarse},
}};

}  // namespace

void Sighting::add(uint64_t at, std::string_view what) {
  if (count++ > 0) return;
  line = at;
  text = excerpt_of(what);
}

void Sighting::merge(const Sighting& other) {
  const uint64_t total = count + other.count;
  if (count == 0 || (other.count > 0 && other.line < line)) *this = other;
  count = total;
}

void RunFacts::add_host(std::string_view host) {
  constexpr size_t kMostRunHosts = 4096;
  if (!host.empty() && hosts.size() < kMostRunHosts) hosts.insert(excerpt_of(host));
}

const ElementType* find_element_type(std::string_view name) {
  for (const ElementType& type : kElementTypes) {
    if (same_word(name, type.name)) return &type;
  }
  return nullptr;
}

std::optional<Redop> find_redop(std::string_view name) {
  constexpr std::array kNames{"none", "sum", "prod", "max", "min", "avg", "mulsum"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (same_word(name, kNames[i])) return Redop(i + 1);
  }
  return std::nullopt;
}

std::optional<Benchmark> find_benchmark(std::string_view name) {
  name = name.substr(0, name.rfind("_perf"));
  name.remove_prefix(name.find_last_of("/=':") + 1);
  const auto letters_of = [](std::string_view text) {
    std::string letters(text);
    std::erase_if(letters, [](char c) { return c == '_' || c == '-'; });
    return letters;
  };
  if (same_word(letters_of(name), "allreducebias")) return Benchmark::AllReduce;  // RCCL's.
  for (int i = 0; i < kBenchmarkCount; ++i) {
    if (same_word(letters_of(name), letters_of(name_of(Benchmark(i))))) return Benchmark(i);
  }
  return std::nullopt;
}

std::string excerpt_of(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string excerpt;
  for (const char c : one_line(text.substr(0, 4 * kLongest))) {
    const bool ends_c1_control = excerpt.ends_with('\xc2') && static_cast<unsigned char>(c) < 0xa0;
    if (ends_c1_control) {
      excerpt.pop_back();
    } else if (c != ' ' || !(excerpt.empty() || excerpt.back() == ' ')) {
      excerpt += c;
    }
  }
  if (excerpt.ends_with(' ')) excerpt.pop_back();
  return excerpt.size() <= kLongest ? excerpt : excerpt.substr(0, kLongest) + "...";
}

}  // namespace tutti::cli
