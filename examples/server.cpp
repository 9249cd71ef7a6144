// Two hosts, with no MPI and no launcher: this one makes the unique id, and a socket carries it.
//   node1$ build/bin/example_server --port 8066 --nranks 8
//   node2$ build/bin/example_client --hostname node1 --port 8066 --nranks 8
// Whoever gets the id can join the job. --hostname limits the server to one of its addresses.
#include "two_hosts.h"

namespace {

int listen_at(const char* hostname, int port) {
  addrinfo* addresses = look_up(hostname, port);
  int listener = -1;
  for (const addrinfo* each = addresses; each != nullptr && listener < 0; each = each->ai_next) {
    listener = socket(each->ai_family, SOCK_STREAM, 0);
    const int yes = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    if (listener >= 0 &&
        (bind(listener, each->ai_addr, each->ai_addrlen) != 0 || listen(listener, 8) != 0)) {
      close(listener);
      listener = -1;
    }
  }
  freeaddrinfo(addresses);
  return listener;
}

// Gives the client's number of ranks. Callers that are no client are passed over.
int welcome_client(int listener, const Welcome& welcome) {
  for (;;) {
    const int caller = accept(listener, nullptr, nullptr);
    if (caller < 0) quit("Accepting the client", std::strerror(errno));
    Greeting greeting;
    const bool welcomed =
        receive_message(caller, greeting, 5) &&
        std::memcmp(greeting.magic, Greeting().magic, sizeof(greeting.magic)) == 0 &&
        greeting.nranks >= 1 && greeting.nranks <= kMostLocalRanks && send_message(caller, welcome);
    close(caller);
    if (welcomed) return greeting.nranks;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const Options options =
      parse_options(argc, argv, "[--hostname OWN_ADDRESS] [--port PORT] [--nranks N]");
  // IPv6's wildcard takes IPv4 clients too, where the system has IPv6.
  int listener = listen_at(options.hostname == nullptr ? "::" : options.hostname, options.port);
  if (listener < 0 && options.hostname == nullptr) listener = listen_at(nullptr, options.port);
  if (listener < 0) quit("Listening", std::strerror(errno));
  std::fprintf(stderr, "Waiting for the client on port %d\n", options.port);

  Welcome welcome{{}, options.nranks};
  CHECK(ncclGetUniqueId(&welcome.id));
  const int client_nranks = welcome_client(listener, welcome);
  close(listener);
  return run_ranks(welcome.id, 0, options.nranks, options.nranks + client_nranks);
}
