// What the JSON reports and rccl-tests' records share: their numbers, and the keys of a row.
#pragma once

#include <optional>
#include <vector>

#include "audit/report.h"
#include "common/json.h"

namespace tutti::cli {

// Each also takes a number that is written as text.
std::optional<Figure> figure_in(const Json& json);
std::optional<int> integer_within(const Json& json, int least);

// The members of an object. It remembers which were read, so that no other is passed over unseen.
class JsonFields {
 public:
  explicit JsonFields(const Json& object)
      : members_(object.members()), is_taken_(members_.size()) {}

  // Names are in lower case, and match whatever a key's case and punctuation. Null if absent.
  const Json& take(std::initializer_list<std::string_view> names);

  // Empty without a size.
  std::optional<Row> take_leading_columns(uint64_t line);
  // Empty if the time is none.
  std::optional<Timing> take_timing(const Json& time);

  // Looks among the other members for anything that may count errors.
  void screen_rest(RunFacts& facts, uint64_t line) const;
  // The same, and lists them as unused.
  void report_rest(RunFacts& facts, uint64_t line) const;

 private:
  std::optional<size_t> find(std::initializer_list<std::string_view> names) const;

  const Json::Object& members_;
  std::vector<bool> is_taken_;
};

}  // namespace tutti::cli
