// What /proc tells of another process. Each gives nothing where it is gone or may not be read.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace tutti {

pid_t parent_of_process(pid_t process);
std::vector<std::string> arguments_of_process(pid_t process);
// "NAME=value" entries, as they were when the program started.
std::vector<std::string> environment_of_process(pid_t process);

}  // namespace tutti
