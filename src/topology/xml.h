// The elements and attributes of an XML text, each element with its line for error messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::topology {

struct XmlElement {
  std::string name;
  int line = 0;
  std::vector<std::pair<std::string, std::string>> attributes;
  std::vector<XmlElement> children;
  std::string text;

  // Empty if absent.
  std::string_view operator[](std::string_view attribute) const;
  [[noreturn]] void reject(std::string_view why) const;
};

// Gives the outermost elements, of which files that were joined have several. Throws
// ncclInvalidArgument, with the line. A DTD is skipped, never followed.
std::vector<XmlElement> parse_xml(std::string_view text);

}  // namespace tutti::topology
