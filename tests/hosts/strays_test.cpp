// What a port scanner or a health check would do to the listeners of a job.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <optional>
#include <thread>

#include "hosts/trial.h"

namespace tutti::test {
namespace {

// Those on which this very process listens, on loopback.
std::set<uint16_t> own_ports() {
  std::set<uint16_t> ports;
  for (const std::string& name : entries_of("/proc/self/fd")) {
    int listens = 0;
    socklen_t flag_bytes = sizeof(listens);
    sockaddr_in address{};
    socklen_t address_bytes = sizeof(address);
    // Plain system calls, since the descriptors' owners may close them meanwhile.
    syscall(SYS_getsockopt, std::stoi(name), SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_bytes);
    syscall(SYS_getsockname, std::stoi(name), &address, &address_bytes);
    if (listens != 0 && address.sin_family == AF_INET &&
        address.sin_addr.s_addr == htonl(INADDR_LOOPBACK)) {
      ports.insert(address.sin_port);
    }
  }
  return ports;
}

// Visits each listener of this process as soon as it opens.
class Strays {
 public:
  Strays()
      : thread_([this] {
          for (std::set<uint16_t> seen; !done_; sleep_seconds(0.002)) {
            for (const uint16_t port : own_ports()) {
              if (seen.insert(port).second) visit(port);
            }
          }
        }) {}

  int ports_visited() const { return ports_visited_; }

  void expect_all_sent_away() {
    done_ = true;
    thread_.join();
    for (const int fd : connections_) {
      char byte = 0;
      ssize_t received = -1;
      EXPECT_TRUE(holds_within(last_visit_ + 9 + with_slack(1) - now_seconds(), [&] {
        received = recv(fd, &byte, 1, MSG_DONTWAIT);
        return received >= 0 || errno != EAGAIN;
      })) << "a stray connection stays open";
      EXPECT_LE(received, 0) << "a stray connection got data";
      close(fd);
    }
  }

 private:
  void visit(uint16_t port) {
    if (call(port, "")) {
      close(connections_.back());
      connections_.pop_back();
    }
    bool listens =
        call(port, "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n") && call(port, "abc");
    for (int i = 0; i < 100 && listens; ++i) listens = call(port, "");
    last_visit_ = now_seconds();
    ++ports_visited_;
  }

  bool call(uint16_t port, std::string_view greeting) {
    const sockaddr_in address{AF_INET, port, {htonl(INADDR_LOOPBACK)}, {}};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
      close(fd);
      return false;
    }
    send(fd, greeting.data(), greeting.size(), MSG_NOSIGNAL);
    connections_.push_back(fd);
    return true;
  }

  std::atomic<bool> done_{false};
  std::atomic<int> ports_visited_{0};
  std::vector<int> connections_;
  double last_visit_ = 0;
  std::thread thread_;
};

double seconds_to_init_and_work(Worker& worker, std::optional<Communicator>& comm) {
  const double start = now_seconds();
  comm.emplace(worker);
  verify(*comm, {{.count = 3}, {.count = 100'000}});
  return now_seconds() - start;
}

}  // namespace

TRIAL(F13_StraysOnEveryPort) {
  const Placement placement{
      .kind = kind, .processes = 4, .environment = {{"NCCL_DEBUG", "WARN"}}, .hosts = {0, 0, 1, 1}};
  run_world(placement, [](Worker& worker) {
    std::optional<Communicator> comm;
    const double usual = seconds_to_init_and_work(worker, comm);
    comm.reset();

    Strays strays;
    EXPECT_LT(seconds_to_init_and_work(worker, comm), usual + with_slack(1));
    EXPECT_TRUE(holds_within(with_slack(1), [&] { return strays.ports_visited() > 0; }));
    // Connections open on first use, so these come in among the strays.
    verify_works(*comm, 0.5);
    strays.expect_all_sent_away();
    verify_works(*comm, 0.2);
    EXPECT_LT(lines_of(worker.board().log_of_round()).size(), 40);
  });
}

}  // namespace tutti::test
