#include "run/labelled_pipe.h"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>

#include "base/error.h"
#include "common/output.h"

namespace tutti::cli {
namespace {

constexpr size_t kReadBytes = size_t{64} << 10;
constexpr size_t kLongestLine = size_t{1} << 20;  // Also the most that a pipe holds.

bool write_fully(int destination, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(destination, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(size_t(written));
    } else if (errno == EAGAIN) {
      pollfd room{destination, POLLOUT, 0};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

// Just past the first line's end, or 0. Progress bars end their lines with a carriage return.
size_t first_line_length(std::string_view text) {
  const size_t end = text.find_first_of("\r\n");
  if (end == std::string_view::npos) return 0;
  if (text[end] == '\n') return end + 1;
  if (end + 1 == text.size()) return 0;
  return end + (text[end + 1] == '\n' ? 2 : 1);
}

}  // namespace

LabelledPipe::LabelledPipe(std::string label, int destination)
    : label_(std::move(label)), destination_(destination) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("making a pipe");
  outlet_ = Fd(ends[0]);
  inlet_ = Fd(ends[1]);
  fcntl(outlet_.get(), F_SETFL, O_NONBLOCK);
}

bool LabelledPipe::forward() {
  if (!outlet_) return false;
  std::array<char, kReadBytes> bytes;
  const ssize_t got = read(outlet_.get(), bytes.data(), bytes.size());
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got > 0) {
    pending_.append(bytes.data(), size_t(got));
  } else {
    outlet_.reset();
  }
  write_lines(got <= 0);
  if (pending_.size() >= kLongestLine) write_lines(true);
  return got > 0;
}

void LabelledPipe::finish() {
  for (size_t reads = 0; reads <= kLongestLine / kReadBytes && forward();) ++reads;
  write_lines(true);
}

void LabelledPipe::write_lines(bool with_unfinished) {
  std::string labelled;
  std::string_view rest = pending_;
  while (const size_t length = first_line_length(rest)) {
    labelled.append(label_).append(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  if (with_unfinished && !rest.empty()) {
    labelled.append(label_).append(rest).append("\n");
    rest = {};
  }
  pending_.erase(0, pending_.size() - rest.size());
  if (write_fully(destination_, labelled)) return;
  if (errno != EPIPE)
    print_error("run", fmt::format("output of {}is lost: {}", label_, std::strerror(errno)));
  // The rank then meets a broken pipe, as it would if it wrote there itself.
  outlet_.reset();
}

}  // namespace tutti::cli
