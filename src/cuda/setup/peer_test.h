// The driver reports peer access also where ACS or an IOMMU drops the traffic. So init sends data
// over every link between two GPUs before it trusts it.
#pragma once

#include "cuda/memory/arena.h"
#include "cuda/rank/context.h"

namespace tutti::cuda {

// All ranks call this together. Gives those of `peers` whose words arrived here, both when they
// wrote them and when this rank read them. The mailboxes must be cleared afterwards.
RankSet test_peer_links(Session& session, const Context& context, const Arena& arena,
                        RankSet peers);

}  // namespace tutti::cuda
