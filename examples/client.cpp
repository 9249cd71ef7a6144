// The second host of server.cpp's job. Its ranks follow the server's, and may be more or fewer.
#include "two_hosts.h"

namespace {

// Waits half a minute for a server that has yet to start.
int connect_to(const char* hostname, int port) {
  addrinfo* addresses = look_up(hostname, port);
  for (int attempt = 0; attempt < 300; ++attempt) {
    for (const addrinfo* each = addresses; each != nullptr; each = each->ai_next) {
      const int server = socket(each->ai_family, SOCK_STREAM, 0);
      if (server < 0) continue;
      if (connect(server, each->ai_addr, each->ai_addrlen) == 0) {
        freeaddrinfo(addresses);
        return server;
      }
      close(server);
    }
    if (errno == ETIMEDOUT) break;
    usleep(100'000);
  }
  quit("Connecting to the server", std::strerror(errno));
}

}  // namespace

int main(int argc, char** argv) {
  const Options options =
      parse_options(argc, argv, "[--hostname SERVER] [--port PORT] [--nranks N]");
  const int server =
      connect_to(options.hostname == nullptr ? "localhost" : options.hostname, options.port);
  Welcome welcome{};
  if (!send_message(server, Greeting{.nranks = options.nranks}) ||
      !receive_message(server, welcome, 60)) {
    quit("Getting the unique id", "what listens on that port did not send one");
  }
  close(server);
  return run_ranks(welcome.id, welcome.server_nranks, options.nranks,
                   welcome.server_nranks + options.nranks);
}
