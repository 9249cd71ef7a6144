#include "topology/xml.h"

#include <algorithm>
#include <pugixml.hpp>

#include "base/error.h"
#include "base/settings_forms.h"

namespace tutti::topology {
namespace {

constexpr int kDeepestNesting = 128;
constexpr int kMostElements = 500'000;

const char* describe_syntax_error(const pugi::xml_parse_result& result) {
  switch (result.status) {
    case pugi::status_bad_attribute:
      return "an attribute needs a value in straight quotes, or the file is cut off";
    case pugi::status_end_element_mismatch:
      return "an element above is not closed, or the file is cut off";
    default:
      return result.description();
  }
}

std::string without_namespace(std::string_view name) {
  return std::string(name.substr(name.rfind(':') + 1));
}

class ElementCopier {
 public:
  explicit ElementCopier(std::string_view text) : text_(text) {}

  // Offsets must not decrease from call to call.
  int line_at(ptrdiff_t offset) {
    const size_t end = std::clamp(size_t(offset), counted_, text_.size());
    line_ += int(std::count(text_.begin() + counted_, text_.begin() + end, '\n'));
    counted_ = end;
    return line_;
  }

  void copy_content(const pugi::xml_node& from, XmlElement& to, int depth) {
    if (depth > kDeepestNesting) to.reject(fmt::format("it nests deeper than {}", kDeepestNesting));
    for (const pugi::xml_attribute& attribute : from.attributes()) {
      to.attributes.emplace_back(without_namespace(attribute.name()), attribute.value());
    }
    for (const pugi::xml_node& node : from.children()) {
      if (node.type() != pugi::node_element) {
        to.text += node.value();
        continue;
      }
      XmlElement& child = to.children.emplace_back();
      child.name = without_namespace(node.name());
      child.line = line_at(node.offset_debug());
      if (++elements_ > kMostElements) {
        child.reject(fmt::format("the file has over {} elements", kMostElements));
      }
      copy_content(node, child, depth + 1);
    }
  }

 private:
  std::string_view text_;
  size_t counted_ = 0;
  int line_ = 1, elements_ = 0;
};

}  // namespace

std::string_view XmlElement::operator[](std::string_view attribute) const {
  for (const auto& [key, value] : attributes) {
    if (key == attribute) return trim_blanks(value);
  }
  return {};
}

void XmlElement::reject(std::string_view why) const {
  fail(ncclInvalidArgument, "line {}: <{:.200}>: {}", line, name, why);
}

std::vector<XmlElement> parse_xml(std::string_view text) {
  if (trim_blanks(text).empty()) fail(ncclInvalidArgument, "it is empty");
  pugi::xml_document document;
  const pugi::xml_parse_result result =
      document.load_buffer(text.data(), text.size(), pugi::parse_default, pugi::encoding_utf8);
  if (result.status == pugi::status_no_document_element) {
    fail(ncclInvalidArgument,
         "it is not XML; write one with `lstopo machine.xml` or NVIDIA's NCCL_TOPO_DUMP_FILE");
  }
  ElementCopier copier(text);
  if (!result) {
    fail(ncclInvalidArgument, "line {}: {}", copier.line_at(result.offset),
         describe_syntax_error(result));
  }
  XmlElement whole;
  copier.copy_content(document, whole, 0);
  return std::move(whole.children);
}

}  // namespace tutti::topology
