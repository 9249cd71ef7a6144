// Host names with the number lists of cluster schedulers, as in gpu[01-16,20].
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti {

// gpu07, gpu08, gpu12 and login for Slurm's "gpu[07-08,12],login". Stops at 65,536 hosts.
std::vector<std::string> expand_slurm_hosts(std::string_view list);

// Matches the whole name, or its part before the first dot, in any case. Besides number lists, the
// pattern may use the shell's wildcards.
bool host_matches(std::string_view pattern, std::string_view host);

}  // namespace tutti
