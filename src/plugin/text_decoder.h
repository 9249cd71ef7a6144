// Turns the bytes of a file into UTF-8. Only a byte-order mark selects another encoding.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tutti {

inline constexpr std::string_view kReplacementCharacter = "\ufffd";

// What becomes of a byte that is not valid UTF-8. A path or a secret has to keep its bytes.
enum class StrayBytes : uint8_t { Keep, Replace };

class TextDecoder {
 public:
  explicit TextDecoder(StrayBytes strays) : strays_(strays) {}

  // Takes a file in pieces of any size, and gives the text that is complete so far. Throws
  // ncclInvalidArgument for UTF-16 or UTF-32 that has no mark.
  std::string decode(std::string_view bytes, bool is_last);

 private:
  struct CloseConverter {
    void operator()(void* converter) const noexcept;
  };

  void open_converter();
  std::string convert_pending(bool is_last);
  void refuse_unmarked_wide_text(std::string_view text);

  StrayBytes strays_;
  std::unique_ptr<void, CloseConverter> converter_;
  size_t unit_bytes_ = 0;  // 0 until the mark has been looked for.
  std::string pending_;
  uint64_t offset_ = 0, last_zero_ = 0;
  int alternating_zeros_ = 0;
};

}  // namespace tutti
