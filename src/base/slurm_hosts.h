#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti {

// gpu07, gpu08, gpu12 and login for Slurm's "gpu[07-08,12],login". Stops at 65,536 hosts.
std::vector<std::string> expand_slurm_hosts(std::string_view list);

}  // namespace tutti
