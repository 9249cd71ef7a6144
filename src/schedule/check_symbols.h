// The values that the checker moves in place of data.
#pragma once

#include "schedule/check_specification.h"

namespace tutti::check {

// Nothing yet, a rank's input segment, or a combination of other symbols.
struct Symbol {
  int rank = -1;
  int segment = -1;
  int combination = -1;

  bool is_combination() const noexcept { return combination >= 0; }
  bool operator==(const Symbol&) const = default;
};

class Symbols {
 public:
  explicit Symbols(const Claim& claim);

  // One rounding.
  Symbol combine(std::span<const Symbol> operands);
  // Counts repeats too.
  size_t contributions(Symbol symbol) const;
  bool same_expression(Symbol a, Symbol b) const;
  // Why the symbol is not the origin's data, or null.
  const char* mismatch(Symbol symbol, Origin origin);

 private:
  struct Combination {
    size_t first_operand;
    size_t operand_count;
    size_t contributions;
    std::optional<int> proven_for_segment;
  };

  std::span<const Symbol> operands_of(Symbol symbol) const;
  bool holds_each_rank_once(Symbol symbol, int segment) const;
  bool computes(Symbol symbol, const Expression& expression) const;

  size_t ranks_;
  std::optional<Expression> required_;
  std::vector<Combination> combinations_;
  std::vector<Symbol> operands_;
};

}  // namespace tutti::check
