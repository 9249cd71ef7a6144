#include "schedule/check_symbols.h"

#include <algorithm>

namespace tutti::check {

Symbols::Symbols(const Claim& claim) : ranks_(size_t(claim.layout.ranks())) {
  if (claim.keeps_order) required_ = ordered_reduction(claim.layout);
}

Symbol Symbols::combine(std::span<const Symbol> operands) {
  size_t total = 0;
  for (const Symbol operand : operands) total += contributions(operand);
  combinations_.push_back({operands_.size(), operands.size(), total, {}});
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  return {.combination = int(combinations_.size()) - 1};
}

size_t Symbols::contributions(Symbol symbol) const {
  return symbol.is_combination() ? combinations_[symbol.combination].contributions : 1;
}

std::span<const Symbol> Symbols::operands_of(Symbol symbol) const {
  if (!symbol.is_combination()) return {};
  const Combination& combination = combinations_[symbol.combination];
  return std::span(operands_).subspan(combination.first_operand, combination.operand_count);
}

bool Symbols::same_expression(Symbol a, Symbol b) const {
  if (a == b || !a.is_combination()) return a == b;
  const auto left = operands_of(a);
  const auto right = operands_of(b);
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [this](Symbol x, Symbol y) { return same_expression(x, y); });
}

bool Symbols::holds_each_rank_once(Symbol symbol, int segment) const {
  if (contributions(symbol) != ranks_) return false;
  std::vector<bool> seen(ranks_);
  for (std::vector<Symbol> open{symbol}; !open.empty();) {
    const Symbol next = open.back();
    open.pop_back();
    if (next.is_combination()) {
      for (const Symbol operand : operands_of(next)) open.push_back(operand);
    } else if (next.segment != segment || seen[next.rank]) {
      return false;
    } else {
      seen[next.rank] = true;
    }
  }
  return true;
}

bool Symbols::computes(Symbol symbol, const Expression& expression) const {
  const auto operands = operands_of(symbol);
  return symbol.rank == expression.rank &&
         std::equal(operands.begin(), operands.end(), expression.operands.begin(),
                    expression.operands.end(),
                    [this](Symbol x, const Expression& y) { return computes(x, y); });
}

const char* Symbols::mismatch(Symbol symbol, Origin origin) {
  if (symbol == Symbol{}) return "is never written";
  if (origin.rank != kEveryRank) {
    return symbol == Symbol{origin.rank, origin.segment} ? nullptr : "holds the wrong data";
  }
  if (!symbol.is_combination()) return "is not reduced";
  std::optional<int>& proven = combinations_[symbol.combination].proven_for_segment;
  if (proven == origin.segment) return nullptr;
  if (!holds_each_rank_once(symbol, origin.segment)) return "does not hold each contribution once";
  if (required_ && !computes(symbol, *required_)) return "is not reduced in the claimed order";
  proven = origin.segment;
  return nullptr;
}

}  // namespace tutti::check
