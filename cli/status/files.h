#pragma once

#include <string>
#include <vector>

#include "control/messages/messages.h"

namespace tutti::cli::status {

// Sorted. Empty, with errno set, if the folder cannot be read.
std::vector<std::string> list_folder(const std::string& path);
// Throws for anything but a regular file of at most 64 MiB, and never waits for a writer.
ByteString read_whole_file(const std::string& path);

}  // namespace tutti::cli::status
