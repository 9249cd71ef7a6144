#pragma once

#include "chaos/ledger.h"

namespace tutti::test::chaos {

// Plays one rank's part in the ledger's run as a careful program would: it checks every result
// that it is told to trust, and at the first error gives up all its communicators.
void play(const Setting& setting, Ledger& ledger, Rank& rank, Buffer& buffer);

}  // namespace tutti::test::chaos
