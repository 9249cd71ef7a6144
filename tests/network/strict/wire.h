// A network plugin for tests. It moves bytes over loopback, and takes every liberty that the
// interface allows: calls that have to be repeated, sends that wait for their receive, and GPU data
// that appears only when flushed. A breach of the calling contract is printed, and fails the call.
//
// STRICT_NET_GPU=cuda or =pretend claims GPU memory; the latter takes host memory for it.
// STRICT_NET_FAIL=init, devices, regMr or test makes that function fail; =gpu, only GPU memory's
// regMr. STRICT_NET_ORDERED shows GPU data without a flush, and STRICT_NET_FORCE_FLUSH sets that
// property. STRICT_NET_TUNES makes init set NCCL's variables, as a cloud's plugin does.
// STRICT_NET_CLASS is the traffic class that must be passed; without it, none may be.
// STRICT_NET_TOPOLOGY puts the cards on the PCI bus, and init sets NCCL_TOPO_FILE to its value.
#pragma once

#include <nccl_net.h>

#include <atomic>
#include <deque>
#include <list>
#include <string_view>
#include <vector>

namespace strict {

// Of the whole process. Tests find it with dlsym, as ncclNetPluginCounts.
struct Counts {
  std::atomic<size_t> receives{0};  // Posted.
  std::atomic<size_t> receive_bytes{0};
  std::atomic<size_t> flushes{0};
  std::atomic<size_t> registered_bytes{0};
  std::atomic<size_t> connections_across_rails{0};
};
Counts& counts();

struct Failure {
  ncclResult_t code;
};

void require(bool holds, const char* rule);
bool is_set_to(const char* variable, std::string_view value);
void fail_if_asked(const char* function);

// Copies to or from GPU memory without waiting for kernels. `gpu` is whichever end lies there.
void copy_with_gpu(void* to, const void* from, size_t bytes, const void* gpu);

struct Region {
  char* data;
  size_t bytes;
  int kind;
};

class Connection;

struct Request {
  Connection* connection = nullptr;
  bool in_flight = false;
  bool is_flush = false;
  bool is_done = false;
  char* data = nullptr;
  size_t bytes = 0;  // A receive's room, and then what has arrived.
  bool on_gpu = false;
  std::vector<char> frame;  // The length, and then the bytes.
  size_t moved = 0;
};

class Connection {
 public:
  Connection(int socket, bool sends) : socket_(socket), sends_(sends) {}
  Connection(const Connection&) = delete;
  ~Connection();

  Region* add_region(void* data, size_t bytes, int kind);
  void remove_region(const void* region);
  void check_closing(bool as_sender) const;

  // Both may give null.
  Request* post(bool sends, void* data, size_t bytes, const void* region);
  Request* flush(void* data, size_t bytes, const void* region);
  bool test(Request& request);

 private:
  struct Hidden {
    char* data;
    std::vector<char> frame;
  };

  const Region& region_around(void* data, size_t bytes, const void* region) const;
  Request& claim_request();
  bool take_credit();
  bool move(Request& request);

  const int socket_;
  const bool sends_;
  unsigned posts_ = 0;
  std::list<Region> regions_;
  std::vector<Request> requests_ = std::vector<Request>(NCCL_NET_MAX_REQUESTS);
  std::deque<Request*> on_the_wire_;
  std::vector<Hidden> unflushed_;
};

}  // namespace strict
