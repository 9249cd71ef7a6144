#include "topology/xml.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "plugin/text_file.h"

namespace tutti::topology {
namespace {

constexpr int kDeepestNesting = 128;
constexpr int kMostElements = 500'000;
constexpr std::string_view kXmlBlanks = " \t\r\n";

// Empty for an unknown one.
std::string spell_entity(std::string_view name) {
  constexpr std::pair<std::string_view, char> kNamed[] = {
      {"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}};
  for (const auto& [known, character] : kNamed) {
    if (name == known) return {character};
  }
  if (!name.starts_with('#')) return "";
  const bool is_hex = name.starts_with("#x");
  unsigned code = 0;
  std::from_chars(name.data() + (is_hex ? 2 : 1), name.data() + name.size(), code,
                  is_hex ? 16 : 10);
  return code == 0 || code > 0x10ffff ? "" : as_utf8(code);
}

// NCCL takes a stray ampersand as it is.
std::string without_entities(std::string_view text) {
  constexpr size_t kLongestEntity = 12;
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t length = text[at] == '&' ? text.substr(at, kLongestEntity).find(';') : text.npos;
    const std::string meaning =
        length == text.npos ? "" : spell_entity(text.substr(at + 1, length - 1));
    if (meaning.empty()) {
      plain += text[at];
    } else {
      plain += meaning;
      at += length;
    }
  }
  return plain;
}

class XmlParser {
 public:
  explicit XmlParser(std::string_view text) : rest_(text) {}

  XmlElement document() {
    skip_blanks_and_asides();
    if (rest_.empty()) fail(ncclInvalidArgument, "it is empty");
    if (!rest_.starts_with('<')) reject("this is not XML");
    XmlElement root = element(0);
    skip_blanks_and_asides();
    if (!rest_.empty()) reject(fmt::format("there is more after </{}>", root.name));
    return root;
  }

 private:
  [[noreturn]] void reject(std::string_view why) const {
    fail(ncclInvalidArgument, "line {}: {}", line_, why);
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += int(std::count(taken.begin(), taken.end(), '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool take_if(std::string_view start) {
    return rest_.starts_with(start) && !take(start.size()).empty();
  }

  std::string_view take_through(std::string_view end) {
    const size_t at = rest_.find(end);
    if (at == rest_.npos) reject(fmt::format("the closing {} is missing", end));
    return take(at + end.size()).substr(0, at);
  }

  void skip_blanks() { take(rest_.find_first_not_of(kXmlBlanks)); }

  // A comment, a processing instruction or a DOCTYPE.
  bool skip_aside() {
    if (take_if("<!--")) {
      take_through("-->");
    } else if (take_if("<?")) {
      take_through("?>");
    } else if (take_if("<!DOCTYPE")) {
      take(rest_.find_first_of("[>"));
      if (take_if("[")) take_through("]");
      take_through(">");
    } else {
      return false;
    }
    return true;
  }

  void skip_blanks_and_asides() {
    do {
      skip_blanks();
    } while (skip_aside());
  }

  // With a prefix, only the part after it.
  std::string name() {
    constexpr size_t kLongestName = 200;
    const std::string_view word = take(rest_.find_first_of(" \t\r\n=/><\"'"));
    if (word.empty() || word.size() > kLongestName) {
      reject(rest_.empty() ? "the file ends inside a tag" : "a name is expected");
    }
    skip_blanks();
    return std::string(word.substr(word.rfind(':') + 1));
  }

  void add_attribute(XmlElement& to) {
    std::string key = name();
    const bool has_value = take_if("=");
    skip_blanks();
    if (!has_value || !(rest_.starts_with('"') || rest_.starts_with('\''))) {
      reject(fmt::format("the attribute {} needs a value in straight quotes", key));
    }
    to.attributes.emplace_back(std::move(key), without_entities(take_through(take(1))));
    skip_blanks();
  }

  XmlElement element(int depth) {
    if (depth > kDeepestNesting) reject(fmt::format("it nests deeper than {}", kDeepestNesting));
    if (++elements_ > kMostElements) reject(fmt::format("it has over {} elements", kMostElements));
    XmlElement found;
    found.line = line_;
    take(1);
    found.name = name();
    while (!take_if(">")) {
      if (take_if("/>")) return found;
      add_attribute(found);
    }
    while (!take_if("</")) add_content(found, depth);
    if (const std::string closing = name(); closing != found.name || !take_if(">")) {
      reject(
          fmt::format("</{}> does not close the <{}> of line {}", closing, found.name, found.line));
    }
    return found;
  }

  void add_content(XmlElement& to, int depth) {
    if (rest_.empty()) to.reject("it is never closed");
    if (take_if("<![CDATA[")) {
      to.text += take_through("]]>");
    } else if (!rest_.starts_with('<')) {
      to.text += without_entities(take(rest_.find('<')));
    } else if (!skip_aside()) {
      to.children.push_back(element(depth + 1));
    }
  }

  std::string_view rest_;
  int line_ = 1;
  int elements_ = 0;
};

}  // namespace

std::string_view XmlElement::operator[](std::string_view attribute) const {
  for (const auto& [key, value] : attributes) {
    if (key != attribute) continue;
    const size_t start = std::min(value.find_first_not_of(kXmlBlanks), value.size());
    return std::string_view(value).substr(start, value.find_last_not_of(kXmlBlanks) + 1 - start);
  }
  return {};
}

void XmlElement::reject(std::string_view why) const {
  fail(ncclInvalidArgument, "line {}: <{}>: {}", line, name, why);
}

XmlElement parse_xml(std::string_view text) { return XmlParser(text).document(); }

}  // namespace tutti::topology
