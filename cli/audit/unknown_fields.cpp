#include "audit/unknown_fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "audit/words.h"

namespace tutti::cli {
namespace {

constexpr size_t kMostUnknownFields = 16;

bool has_any_of(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](std::string_view part) { return text.find(part) != text.npos; });
}

bool looks_like_an_error(std::string_view name, std::string_view value) {
  const std::string word = plain_name_of(value);
  for (const char* start : {"fail", "error", "wrong", "mismatch", "incorrect"}) {
    if (word.starts_with(start)) return true;
  }
  if (!may_count_errors(name)) {
    return is_one_of(word, {"false", "no"}) &&
           has_any_of(plain_name_of(name), {"valid", "correct", "pass", "ok", "verif", "success"});
  }
  if (const auto number = read_number(value))
    return !number->is_missing && number->figure.value != 0;
  return !is_one_of(word, {"", "ok", "pass", "passed", "none", "null", "no", "false"});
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
  // Neither a standard error nor the "err" in perRank is one.
  const bool names_errors =
      has_any_of(plain, {"error", "errs", "errc", "nerr"}) || plain.ends_with("err");
  return (names_errors && !has_any_of(plain, {"std"})) ||
         has_any_of(plain, {"wrong", "fail", "mismatch", "bad", "invalid", "incorrect", "corrupt",
                            "outofbounds", "oob"});
}

void screen_unknown_field(RunFacts& facts, uint64_t line, std::string_view name,
                          std::string_view value) {
  if (looks_like_an_error(name, value)) {
    facts.possible_errors.add(line, fmt::format("\"{}\" is {}", name, value));
  }
}

void add_unknown_field(RunFacts& facts, uint64_t line, std::string_view name,
                       std::string_view value) {
  screen_unknown_field(facts, line, name, value);
  // nccl-tests and rccl-tests write these, and none of them bears on an audit.
  const bool is_familiar =
      is_one_of(plain_name_of(name),
                {"timestamp", "algo", "proto", "nchannels", "numcycle", "nodes", "rankspernode",
                 "actualiterations", "experimentname", "outofplaceperiter", "inplaceperiter"});
  if (!is_familiar && facts.unknown_fields.size() < kMostUnknownFields) {
    facts.unknown_fields.insert(excerpt_of(name));
  }
}

}  // namespace tutti::cli
