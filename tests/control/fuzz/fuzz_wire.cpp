// A libFuzzer target for the unique id and the wire messages.
#include "control/wire_laws.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (!tutti::test::parsers_are_faithful(std::as_bytes(std::span(data, size)))) __builtin_trap();
  return 0;
}
