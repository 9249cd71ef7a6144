#include "audit/unknown_fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "audit/words.h"

namespace tutti::cli {
namespace {

constexpr size_t kMostUnknownFields = 16, kMostTallies = 256;

bool has_any_of(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](std::string_view part) { return text.find(part) != text.npos; });
}

// "num" and "err" for "#num_err" and "numErr".
std::vector<std::string> words_in_name(std::string_view name) {
  std::vector<std::string> words;
  char before = ' ';
  for (const char c : name) {
    if (is_letter(c)) {
      if (!is_letter(before) || (before >= 'a' && c < 'a')) words.emplace_back();
      words.back() += char(c | ' ');
    }
    before = c;
  }
  return words;
}

bool is_a_pass(std::string_view word) {
  return is_one_of(word,
                   {"ok", "okay", "pass", "passed", "valid", "correct", "verified", "success"});
}

bool looks_like_an_error(std::string_view name, std::string_view value) {
  const std::string word = plain_name_of(value);
  for (const char* start : {"fail", "error", "wrong", "mismatch", "incorrect", "corrupt"}) {
    if (word.starts_with(start)) return true;
  }
  if (word == "bad") return true;
  if (may_count_errors(name)) {
    if (const auto number = read_number(value))
      return !number->is_missing && number->figure.value != 0;
    return !is_a_pass(word) && !is_one_of(word, {"", "none", "null", "no", "false"});
  }
  if (word == "0") {
    const std::vector<std::string> words = words_in_name(name);
    return !words.empty() && is_a_pass(words.back());
  }
  return is_one_of(word, {"false", "no"}) &&
         has_any_of(plain_name_of(name), {"valid", "correct", "pass", "ok", "verif", "success"});
}

// nccl-tests and rccl-tests write these, and none of them bears on an audit.
bool is_familiar(std::string_view name) {
  return is_one_of(plain_name_of(name.substr(0, name.find('.'))),
                   {"timestamp", "algo", "proto", "nchannels", "numcycle", "nodes", "rankspernode",
                    "actualiterations", "experimentname", "outofplaceperiter", "inplaceperiter"});
}

void tally_value(FieldTally& tally, uint64_t line, std::string_view value) {
  const std::string word = plain_name_of(value);
  if (is_one_of(word, {"", "na", "null", "skipped"})) return;
  ++tally.values;
  if (const auto number = read_number(value); !number) {
    is_a_pass(word) ? void(++tally.passes) : tally.other_words.add(line, value);
  } else if (number->figure.value == 0) {
    ++tally.zeros;
  } else if (number->is_whole) {
    tally.counts.add(line, value);
  }
}

}  // namespace

std::string plain_name_of(std::string_view name) {
  std::string plain;
  for (const char c : name) {
    if (is_letter(c) || is_digit(c)) plain += char(c | ' ');
  }
  return plain;
}

bool may_count_errors(std::string_view name) {
  const std::string plain = plain_name_of(name);
  const std::vector<std::string> words = words_in_name(name);
  const auto has_word = [&](std::initializer_list<std::string_view> wanted) {
    return std::any_of(words.begin(), words.end(),
                       [&](auto& word) { return is_one_of(word, wanted); });
  };
  // Neither a standard error nor the "err" in perRank is one.
  const bool names_errors = has_any_of(plain, {"error", "errs", "errc", "nerr"}) ||
                            plain.ends_with("err") || has_word({"err", "errno"});
  return (names_errors && !has_any_of(plain, {"std"})) ||
         has_word({"fault", "faults", "nan", "nans"}) ||
         has_any_of(plain, {"wrong", "fail", "mismatch", "bad", "invalid", "incorrect", "corrupt",
                            "outofbounds", "oob"});
}

void screen_unknown_field(RunFacts& facts, uint64_t line, std::string_view name,
                          std::string_view value) {
  if (looks_like_an_error(name, value)) {
    facts.possible_errors.add(line, fmt::format("\"{}\" is {}", name, value));
  } else if (!is_familiar(name) &&
             (facts.tallies.size() < kMostTallies || facts.tallies.contains(name))) {
    tally_value(facts.tallies[std::string(name)], line, value);
  }
}

void add_unknown_field(RunFacts& facts, uint64_t line, std::string_view name,
                       std::string_view value) {
  screen_unknown_field(facts, line, name, value);
  if (!is_familiar(name) && facts.unknown_fields.size() < kMostUnknownFields) {
    facts.unknown_fields.insert(excerpt_of(name));
  }
}

Sighting possible_errors_in(const RunFacts& facts) {
  Sighting all = facts.possible_errors;
  for (const auto& [name, tally] : facts.tallies) {
    const bool is_mostly_zero = 2 * tally.zeros > tally.values;
    if (!is_mostly_zero && tally.passes == 0) continue;
    Sighting odd = tally.other_words;
    odd.merge(tally.counts);
    odd.text = fmt::format("\"{}\" is {} where other rows {}", excerpt_of(name), odd.text,
                           is_mostly_zero ? "have 0" : "pass");
    all.merge(odd);
  }
  return all;
}

}  // namespace tutti::cli
