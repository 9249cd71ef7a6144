// What tests ask of the operating system.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace tutti::test {

// Zeroed memory that children will share. Pages cost nothing until they are touched.
void* map_shared(size_t bytes);

std::string read_from(int fd, size_t offset);
// Empty if the file cannot be read.
std::string contents_of(const std::string& path);
std::vector<std::string> lines_of(const std::string& text, const std::string& holding = "");
std::set<std::string> entries_of(const std::string& folder);
std::string folder_of_program();

// As Tutti's messages give it: NCCL_HOSTID, or else the machine's.
std::string host_name();
std::string describe_exit(int status);
// Of a process or thread, as in /proc: 'S' sleeps, and 'T' is stopped.
char state_of(int id);

}  // namespace tutti::test
