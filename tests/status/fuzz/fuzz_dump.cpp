// A libFuzzer target for dumps and notices, and for all that `tutti status` does with a dump.
#include "status/explain_dump.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto bytes = std::as_bytes(std::span(data, size));
  try {
    size % 2 == 0 ? void(tutti::wire::parse_dump(bytes)) : void(tutti::wire::parse_notice(bytes));
  } catch (const tutti::Error&) {  // Refusing is right.
  }
  tutti::cli::status::explain_dump(bytes.subspan(std::min(size, sizeof(tutti::wire::Seal))));
  return 0;
}
