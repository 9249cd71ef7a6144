// The server and the client of examples/, with 8 ranks each.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hosts/cluster.h"
#include "hosts/trial.h"

namespace tutti::test {
namespace {

void expect_example_passes(tuttiKind_t kind, Placement placement, const char* address, int port) {
  const bool on_gpu = kind == tuttiKindDevice;
  placement.environment.insert(
      placement.environment.end(),
      {{"TUTTI_DEVICE", on_gpu ? "gpu" : "host"}, {"EXAMPLES", folder_of_program()}});
  run_world(placement, [&](Worker& worker) {
    const std::string command =
        fmt::format("exec \"$EXAMPLES/example_{}\" --hostname {} --port {} --nranks 8",
                    worker.drives(0) ? "server" : "client", address, port);
    EXPECT_EQ(std::system(command.c_str()), 0);
    worker.barrier();
    EXPECT_THAT(
        lines_of(worker.board().log_of_round(), "PASS"),
        testing::AllOf(testing::SizeIs(2), testing::Each(fmt::format("PASS: 16 ranks on the {}",
                                                                     on_gpu ? "GPU" : "CPU"))));
  });
}

int free_loopback_port() {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t bytes = sizeof(address);
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  EXPECT_EQ(bind(fd, reinterpret_cast<sockaddr*>(&address), bytes), 0);
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &bytes);
  close(fd);
  return ntohs(address.sin_port);
}

}  // namespace

TRIAL(ExampleOnTwoHosts) {
  const Cluster cluster({});
  REQUIRE_CLUSTER(cluster);
  expect_example_passes(kind, cluster.place(tuttiKindHost, {0, 1}), "10.77.0.1", 8066);
}

TRIAL(ExampleOnTwoHostIds) {
  expect_example_passes(kind, {.processes = 2, .hosts = {0, 1}}, "127.0.0.1", free_loopback_port());
}

}  // namespace tutti::test
