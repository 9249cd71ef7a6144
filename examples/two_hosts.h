// What the server and the client share: their options, their messages, and their ranks' work.
#pragma once

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <thread>

#include "platform.h"

constexpr int kMostLocalRanks = 256;

struct Options {
  const char* hostname = nullptr;
  int port = 8066;
  int nranks = 4;  // On this host.
};

inline Options parse_options(int argc, char** argv, const char* usage) {
  const auto refuse = [&] {
    std::fprintf(stderr, "Usage: %s %s\n  PORT is 1 to 65535 (8066), and N is 1 to %d (4).\n",
                 argv[0], usage, kMostLocalRanks);
    std::exit(2);
  };
  const auto number = [&](const char* text, long most) {
    char* end = nullptr;
    const long value = std::strtol(text, &end, 10);
    if (*end != '\0' || value < 1 || value > most) refuse();
    return int(value);
  };
  Options options;
  for (int i = 1; i < argc; i += 2) {
    const std::string flag = i + 1 < argc ? argv[i] : "";
    if (flag == "--hostname") {
      options.hostname = argv[i + 1];
    } else if (flag == "--port") {
      options.port = number(argv[i + 1], 65535);
    } else if (flag == "--nranks") {
      options.nranks = number(argv[i + 1], kMostLocalRanks);
    } else {
      refuse();
    }
  }
  return options;
}

// Free the list with freeaddrinfo.
inline addrinfo* look_up(const char* hostname, int port) {
  addrinfo wanted{};
  wanted.ai_flags = AI_PASSIVE;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(hostname, std::to_string(port).c_str(), &wanted, &found);
  if (error != 0) quit("Looking up the host name", gai_strerror(error));
  return found;
}

// The client's message, and the server's answer.
struct Greeting {
  char magic[8] = "tutti 1";
  int nranks = 0;
};
struct Welcome {
  ncclUniqueId id;  // All 128 bytes count: it is no string.
  int server_nranks;
};

template <typename Message>
bool send_message(int socket, const Message& message) {
  return send(socket, &message, sizeof(message), MSG_NOSIGNAL) == ssize_t(sizeof(message));
}

template <typename Message>
bool receive_message(int socket, Message& message, int seconds) {
  const timeval patience{seconds, 0};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  return recv(socket, &message, sizeof(message), MSG_WAITALL) == ssize_t(sizeof(message));
}

// Runs ranks `first` to `first + count - 1` of `total`, a thread each, and gives the exit status.
// Rank r holds r + 1. All sum their values, and then take the last rank's.
inline int run_ranks(const ncclUniqueId& id, int first, int count, int total) {
  constexpr size_t kCount = 1 << 18;
  // Memory is made and read while no rank runs, as that waits for a GPU which ranks may share.
  std::vector<float*> values(count);
  std::vector<float*> sums(count);
  for (int local = 0; local < count; ++local) {
    select_device(local);
    values[local] = make_floats(kCount, float(first + local + 1));
    sums[local] = make_floats(kCount, 0);
  }

  std::vector<std::thread> threads;
  for (int local = 0; local < count; ++local) {
    threads.emplace_back([&, local] {
      select_device(local);
      cudaStream_t stream = make_stream();
      ncclComm_t comm = nullptr;
      CHECK(ncclCommInitRank(&comm, total, id, first + local));
      CHECK(ncclAllReduce(values[local], sums[local], kCount, ncclFloat, ncclSum, comm, stream));
      CHECK(
          ncclBroadcast(values[local], values[local], kCount, ncclFloat, total - 1, comm, stream));
      synchronize(stream);
      ncclResult_t state = ncclSuccess;
      CHECK(ncclCommGetAsyncError(comm, &state));
      CHECK(state);
      CHECK(ncclCommDestroy(comm));
      destroy_stream(stream);
    });
  }
  for (std::thread& thread : threads) thread.join();

  bool right = true;
  for (int local = 0; local < count; ++local) {
    right = right && all_equal(sums[local], kCount, float(total * (total + 1)) / 2) &&
            all_equal(values[local], kCount, float(total));
    CHECK(ncclMemFree(values[local]));
    CHECK(ncclMemFree(sums[local]));
  }
  return conclude(right, total);
}
