// Reading and printing quantities. Each parser throws InputError, and none takes a negative value.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::cli {

// Bytes. K, M, G, T and KiB to TiB are binary, as in nccl-tests; KB to TB are decimal.
uint64_t parse_size(std::string_view text);
// Seconds, from ns, us, ms, s or min. A unit is needed, but for 0.
double parse_time(std::string_view text);
// Bytes per second, from 25GB/s, 20GiB/s, 200Gb/s, 200Gbit or 200Gbps. A bare number is GB/s.
double parse_rate(std::string_view text);
// A fraction, from 5% or 0.05.
double parse_fraction(std::string_view text);
int parse_integer(std::string_view text, int least, int most);

// A parser for Usage::option.
inline auto integer_in(int least, int most) {
  return [=](std::string_view text) { return parse_integer(text, least, most); };
}

// The position of text among the choices, whatever its case and its dashes or underscores.
size_t parse_choice(std::string_view text, const std::vector<std::string_view>& choices);
std::vector<std::string> split_list(std::string_view text, char separator = ',');

std::string counted(uint64_t count, const char* noun);  // "1 row", "2 rows"
std::string format_size(double bytes);                  // "8 B", "1.5 KiB", "256 MiB"
std::string format_time(double seconds);                // "850 ns", "12.3 us", "5 ms"
std::string format_rate(double bytes_per_second);       // "12.3 MB/s", "376 GB/s"

}  // namespace tutti::cli
