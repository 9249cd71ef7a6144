#include "tuning/selection.h"

#include <string>
#include <vector>

#include "base/error.h"
#include "base/settings_forms.h"

namespace tutti {
namespace {

class SelectionParser {
 public:
  SelectionParser(const char* setting, std::string_view text, std::vector<const char*> names)
      : setting_(setting), text_(text), names_(std::move(names)) {}

  Selection parse() const {
    Selection selection;
    selection.fill({all_names(), false});
    const std::vector<std::string_view> entries = split_list(text_, ';');
    for (size_t i = 0; i < entries.size(); ++i) {
      const size_t colon = entries[i].find(':');
      if (colon != std::string_view::npos) {
        const size_t kind = find_collective(trim_blanks(entries[i].substr(0, colon)));
        selection[kind] = {parse_list(trim_blanks(entries[i].substr(colon + 1))), true};
      } else if (i == 0) {
        selection.fill({parse_list(entries[i]), false});
      } else {
        fail(ncclInvalidUsage,
             "{}={}: \"{}\" names no collective, which only the first entry may omit; write it "
             "like allreduce:{}",
             setting_, text_, entries[i], entries[i]);
      }
    }
    return selection;
  }

 private:
  size_t find(std::string_view word, const char* what, size_t count, auto&& name_at) const {
    std::string known;
    for (size_t i = 0; i < count; ++i) {
      if (upper_case(word) == upper_case(name_at(i))) return i;
      known += fmt::format("{}{}", i > 0 ? ", " : "", name_at(i));
    }
    fail(ncclInvalidUsage, "{}={}: unknown {} \"{}\"; use one of {}", setting_, text_, what, word,
         known);
  }

  size_t find_collective(std::string_view word) const {
    return find(word, "collective", kScheduledCollectiveCount,
                [](size_t i) { return name_of(Collective(i)); });
  }

  unsigned all_names() const { return (1U << names_.size()) - 1; }

  unsigned parse_list(std::string_view list) const {
    const bool inverted = list.starts_with('^');
    unsigned listed = 0;
    for (const std::string_view word : split_list(list.substr(inverted ? 1 : 0))) {
      listed |= 1U << find(word, "name", names_.size(), [&](size_t i) { return names_[i]; });
    }
    const unsigned allowed = inverted ? all_names() & ~listed : listed;
    if (allowed == 0) {
      fail(ncclInvalidUsage, "{}={}: an entry leaves nothing to use; allow at least one name",
           setting_, text_);
    }
    return allowed;
  }

  const char* setting_;
  std::string_view text_;
  std::vector<const char*> names_;
};

}  // namespace

Selection parse_algorithms(std::string_view text) {
  std::vector<const char*> names(kAlgorithmCount);
  for (size_t i = 0; i < names.size(); ++i) names[i] = name_of(Algorithm(i));
  names.insert(names.end(), {"CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"});
  return SelectionParser("NCCL_ALGO", text, std::move(names)).parse();
}

Selection parse_protocols(std::string_view text) {
  using enum Protocol;
  return SelectionParser("NCCL_PROTO", text, {name_of(LL), name_of(LL128), name_of(Simple)})
      .parse();
}

}  // namespace tutti
