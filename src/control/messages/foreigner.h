// Callers that are meant to be ranks of the job, but run NCCL or another version of Tutti.
#pragma once

#include "control/messages/wire.h"

namespace tutti {

struct Foreigner {
  // The first word of the id that it holds, which is token[1]. It has none if it made its own id
  // from NCCL_COMM_ID.
  std::optional<uint64_t> token_word;
  std::string cause;  // To follow "a rank at <address>".
};

// `received` bytes of the hello have arrived. Gives nothing for anyone else, or if it is too soon
// to say.
std::optional<Foreigner> recognise_foreigner(const wire::Hello& hello, size_t received);

}  // namespace tutti
