// Networks of a test's own, and faults in them.
#pragma once

#include <string>

namespace tutti::test {

// Moves this process into new namespaces, such as CLONE_NEWNET. False if it may not.
bool enter_own_namespaces(int sorts);

// Both act on this thread's network namespace, which must be one that the test made.
bool run_ip(const std::string& lines);
// Resets the open TCP connections that match a filter of `ss`, as in "sport > :40000".
void reset_connections(const std::string& filter = "");

}  // namespace tutti::test
