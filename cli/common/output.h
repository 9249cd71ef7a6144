#pragma once

#include <string>
#include <string_view>

namespace tutti::cli {

// The text with control characters as spaces, so that it stays one line and moves no cursor.
std::string one_line(std::string_view text);

// Prints "tutti SUBCOMMAND: message" on stderr, as one line.
void print_error(std::string_view subcommand, std::string_view message);

// Throws InputError if the path holds something other than the kind of file that is to be written,
// as after a forgotten name in `--html *.log`. That kind has one of `starts`, in either case.
void require_replaceable(const std::string& path, std::string_view kind,
                         std::initializer_list<std::string_view> starts);

// Writes a whole file, or throws InputError. A failure leaves an earlier regular file as it was.
void write_file(const std::string& path, std::string_view contents);

}  // namespace tutti::cli
