#include "fabric.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

namespace fake_verbs {
namespace {

sockaddr_un address_of(int process) {
  sockaddr_un address{AF_UNIX, {}};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "tutti-fake-verbs-%d", process);
  return address;
}

int open_socket() { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

// A small record may be in use at either end meanwhile. Relaxed ordering lets its end go first.
void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes > 64 || (uintptr_t(to) | uintptr_t(from) | bytes) % 8 != 0) {
    return void(std::memcpy(to, from, bytes));
  }
  for (size_t word = bytes / 8; word-- > 0;) {
    __atomic_store_n(
        reinterpret_cast<uint64_t*>(to) + word,
        __atomic_load_n(reinterpret_cast<const uint64_t*>(from) + word, __ATOMIC_RELAXED),
        __ATOMIC_RELEASE);
  }
}

// The CPU's own loads and stores cannot reach a virtual GPU's memory, but the kernel's can.
void load(const Registration& from, uint64_t address, std::byte* to, size_t bytes) {
  std::byte* const source = from.bytes + (address - from.address);
  if (from.kind != Registration::Kind::PeerMemory) return copy_bytes(to, source, bytes);
  const iovec near{to, bytes}, far{source, bytes};
  require(process_vm_readv(getpid(), &near, 1, &far, 1, 0) == ssize_t(bytes), "unreadable memory");
}

void store(const Registration& to, uint64_t address, const std::byte* from, size_t bytes) {
  std::byte* const target = to.bytes + (address - to.address);
  if (to.kind != Registration::Kind::PeerMemory) return copy_bytes(target, from, bytes);
  const iovec near{const_cast<std::byte*>(from), bytes}, far{target, bytes};
  require(process_vm_writev(getpid(), &near, 1, &far, 1, 0) == ssize_t(bytes), "unwritable memory");
}

void complete(ibv_cq* queue, const QueuePair& pair, uint64_t id, ibv_wc_status status,
              uint32_t immediate = 0) {
  ibv_wc completion{};
  completion.wr_id = id;
  completion.status = status;
  completion.qp_num = pair.qp_num;
  completion.imm_data = immediate;
  static_cast<Completions*>(queue)->add(completion);
}

}  // namespace

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "fake verbs: %s\n", rule);
  std::abort();
}

void Completions::add(const ibv_wc& completion) {
  ring.push() = completion;
  if (!std::exchange(is_armed, false)) return;
  static_cast<Channel*>(channel)->fired.push_back(this);
  eventfd_write(channel->fd, 1);
}

// A forked child starts afresh, and has no part in its parent's wires.
Fabric& Fabric::get() {
  static Fabric* fabric = [] {
    pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                   [] {
                     for (const int socket : fabric->sockets_) ::close(socket);
                     fabric = new Fabric;
                   });
    return new Fabric;
  }();
  return *fabric;
}

void Fabric::open(Context& context) {
  contexts.push_back(&context);
  if (thread_.joinable()) return;
  const int listener = open_socket();
  const sockaddr_un address = address_of(process_);
  bell_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  require(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
              listen(listener, 256) == 0,
          "cannot listen");
  sockets_ = {bell_, listener};
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  thread_ = std::thread([this, listener, bell = bell_] { serve(listener, bell); });
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
}

void Fabric::close(Context& context, std::unique_lock<std::mutex>& lock) {
  std::erase(contexts, &context);
  if (!contexts.empty()) return;
  eventfd_write(bell_, 1);
  lock.unlock();
  thread_.join();
  lock.lock();
  for (const int socket : std::exchange(sockets_, {})) ::close(socket);
  socket_to_.clear();
}

Registration& Fabric::registration(const QueuePair& pair, uint32_t key, uint64_t address,
                                   size_t bytes) {
  const auto found = registrations.find(key);
  require(found != registrations.end() && found->second->pd == pair.pd, "a key is not valid here");
  Registration& memory = *found->second;
  require(address >= memory.address && address + bytes <= memory.address + memory.length,
          "an access leaves its registered memory");
  return memory;
}

void Fabric::posted(QueuePair& pair) {
  if (pair.state == IBV_QPS_ERR) return break_down(pair, IBV_WC_WR_FLUSH_ERR);
  while (!controls().has_delays && transmit(pair)) {
  }
  if (pair.transmitted != pair.sends.tail || pair.fails_at) eventfd_write(bell_, 1);
}

void Fabric::take_a_step() {
  if (!controls().has_delays || pairs.empty()) return;
  transmit(*std::next(pairs.begin(), long(random_() % pairs.size()))->second);
}

void Fabric::doom(QueuePair& pair) const {
  if (pair.fails_at) return;
  pair.fails_at = Clock::now() + std::chrono::milliseconds(controls().retry_milliseconds);
}

// Sends one packet, if there is one and the wire takes it.
bool Fabric::transmit(QueuePair& pair) {
  if (pair.state != IBV_QPS_RTS || pair.transmitted == pair.sends.tail) return false;
  const Work& work = pair.sends.at(pair.transmitted);
  const ibv_send_wr& request = work.request;
  if (request.opcode == IBV_WR_RDMA_READ) {
    read(pair, work);
    return true;
  }
  const uint32_t left = work.local.length - pair.offset;
  uint32_t bytes = std::min(left, Packet::kMostBytes);
  if (controls().has_delays && bytes > 8 && random_() % 3 == 0) {
    bytes = uint32_t(random_() % (bytes / 8) + 1) * 8;
  }
  const Packet packet{.kind = Packet::Kind::Data,
                      .is_last = bytes == left,
                      .has_immediate = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM,
                      .from_card = pair.card,
                      .to = pair.peer_number,
                      .from = pair.qp_num,
                      .number = pair.next_packet,
                      .key = request.wr.rdma.rkey,
                      .bytes = bytes,
                      .immediate = request.imm_data,
                      .address = request.wr.rdma.remote_addr + pair.offset};
  const std::byte* data = work.inlined.data() + pair.offset % work.inlined.size();
  if ((request.send_flags & IBV_SEND_INLINE) == 0 && bytes != 0) {
    const uint64_t address = work.local.addr + pair.offset;
    load(registration(pair, work.local.lkey, address, bytes), address, outgoing_.data(), bytes);
    data = outgoing_.data();
  }

  enum Fault { Lost, Unacknowledged, Late, None } fault = None;
  const int every = controls().fault_every;
  if (every > 0 && packet.is_last && !pair.fails_at && random_() % unsigned(every) == 0) {
    fault = Fault(random_() % None);
  }
  if (is_down[size_t(pair.card)] || (controls().rails_are_apart && pair.card != pair.peer_card)) {
    fault = Lost;
  }
  if (fault != None) doom(pair);
  if (fault == Unacknowledged) pair.is_deaf = true;
  if (fault == Late) {
    pair.fails_at = Clock::now();
    late_.push_back({packet,
                     {data, data + bytes},
                     pair.peer_process,
                     Clock::now() + std::chrono::microseconds(random_() % 20'000)});
  }
  const bool is_local = pair.peer_process == process_;
  const bool travels = fault != Lost && fault != Late;
  if (travels && !is_local && !carry(pair.peer_process, packet, data)) return false;
  counts.bytes_by_card[pair.card] += bytes;
  ++pair.next_packet;
  pair.offset = packet.is_last ? 0 : pair.offset + bytes;
  if (packet.is_last) ++pair.transmitted;
  if (travels && is_local) arrive(packet, data, -1);
  return true;
}

void Fabric::read(QueuePair& pair, const Work& work) {
  require(pair.peer_number == pair.qp_num, "only a card's own memory is read");
  const auto& remote = work.request.wr.rdma;
  const Registration& source =
      registration(pair, remote.rkey, remote.remote_addr, work.local.length);
  require((source.access & pair.access & IBV_ACCESS_REMOTE_READ) != 0, "reading is not allowed");
  registration(pair, work.local.lkey, work.local.addr, work.local.length);
  ++pair.transmitted;
  if (is_down[size_t(pair.card)] || pair.fails_at) return doom(pair);
  ++counts.reads;
  flush_gpu_writes(pair.card);
  acknowledge(pair);
}

void Fabric::flush_gpu_writes(int card) {
  for (const Held& write : std::exchange(lagging_[size_t(card)], {})) {
    store(*registrations.at(write.packet.key), write.packet.address, write.bytes.data(),
          write.bytes.size());
  }
}

// False if the wire is full.
bool Fabric::carry(int process, const Packet& packet, const std::byte* bytes) {
  if (!socket_to_.contains(process)) {
    const int socket = open_socket();
    const sockaddr_un address = address_of(process);
    if (connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      ::close(socket);
      arrive({.kind = Packet::Kind::Loss, .to = packet.from, .from = packet.to}, nullptr, -1);
      return true;
    }
    sockets_.push_back(socket_to_[process] = socket);
    eventfd_write(bell_, 1);
  }
  std::array<iovec, 2> parts{{{const_cast<Packet*>(&packet), sizeof packet},
                              {const_cast<std::byte*>(bytes), packet.bytes}}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return sendmsg(socket_to_[process], &message, MSG_NOSIGNAL) >= 0;
}

void Fabric::arrive(const Packet& packet, const std::byte* bytes, int reply_socket) {
  const auto found = pairs.find(packet.to);
  QueuePair* const pair = found != pairs.end() ? found->second : nullptr;
  const bool is_meant = pair != nullptr && pair->peer_number == packet.from &&
                        (pair->state == IBV_QPS_RTR || pair->state == IBV_QPS_RTS);
  if (packet.kind != Packet::Kind::Data) {
    if (is_meant) packet.kind == Packet::Kind::Loss ? doom(*pair) : acknowledge(*pair);
    return;
  }
  const auto reply = [&](Packet::Kind kind) {
    const Packet answer{.kind = kind, .to = packet.from, .from = packet.to};
    if (reply_socket < 0) return arrive(answer, nullptr, -1);
    while (send(reply_socket, &answer, sizeof answer, MSG_NOSIGNAL) < 0 && errno == EAGAIN) {
      pollfd wait{reply_socket, POLLOUT, 0};
      if (poll(&wait, 1, 1000) == 0) return shutdown(reply_socket, SHUT_RDWR), void();
    }
  };
  if (!is_meant || packet.number != pair->expected_packet || is_down[size_t(pair->card)]) {
    return reply(Packet::Kind::Loss);
  }
  require(pair->peer_card == packet.from_card, "a packet comes from another address than was set");
  ++pair->expected_packet;
  if (packet.bytes != 0) {
    const Registration& target = registration(*pair, packet.key, packet.address, packet.bytes);
    require((target.access & pair->access & IBV_ACCESS_REMOTE_WRITE) != 0,
            "writing is not allowed");
    if (controls().gpu_writes_lag && target.kind != Registration::Kind::Host) {
      lagging_[size_t(pair->card)].push_back({packet, {bytes, bytes + packet.bytes}, 0, {}});
    } else {
      store(target, packet.address, bytes, packet.bytes);
    }
  }
  if (!packet.is_last) return;
  if (packet.has_immediate) {
    require(pair->receives.size() > 0, "no receive is posted, so the sender would stall");
    complete(pair->recv_cq, *pair, pair->receives.pop(), IBV_WC_SUCCESS, packet.immediate);
  }
  reply(Packet::Kind::Acknowledgement);
}

// As on a card, a request's place in the queue is free only after a later completion.
void Fabric::acknowledge(QueuePair& pair) {
  if (pair.is_deaf) return;
  const ibv_send_wr& request = pair.sends.at(pair.acknowledged++).request;
  if ((request.send_flags & IBV_SEND_SIGNALED) == 0) return;
  complete(pair.send_cq, pair, request.wr_id, IBV_WC_SUCCESS);
  pair.sends.head = pair.acknowledged;
}

void Fabric::break_down(QueuePair& pair, ibv_wc_status first_status) {
  pair.state = IBV_QPS_ERR;
  pair.fails_at.reset();
  if (is_dead[size_t(pair.card)]) return;
  for (; pair.acknowledged != pair.sends.tail; ++pair.acknowledged) {
    complete(pair.send_cq, pair, pair.sends.at(pair.acknowledged).request.wr_id,
             std::exchange(first_status, IBV_WC_WR_FLUSH_ERR));
  }
  pair.transmitted = pair.sends.head = pair.sends.tail;
  while (pair.receives.size() > 0) {
    complete(pair.recv_cq, pair, pair.receives.pop(), IBV_WC_WR_FLUSH_ERR);
  }
}

// Says whether there is more to come.
bool Fabric::serve_timers() {
  const Clock::time_point now = Clock::now();
  for (Held& held : std::exchange(late_, {})) {
    if (now < held.until) {
      late_.push_back(std::move(held));
    } else if (held.process == process_) {
      arrive(held.packet, held.bytes.data(), -1);
    } else {
      carry(held.process, held.packet, held.bytes.data());
    }
  }
  bool has_more = !late_.empty();
  for (const auto& [number, pair] : pairs) {
    for (uint64_t packets = random_() % 32; packets > 0 && transmit(*pair);) --packets;
    if (pair->fails_at && now >= *pair->fails_at) break_down(*pair, IBV_WC_RETRY_EXC_ERR);
    has_more |= pair->fails_at || pair->transmitted != pair->sends.tail;
  }
  return has_more;
}

// False once the other process has gone.
bool Fabric::listen_to(int socket) {
  for (int count = 0; count < 64; ++count) {
    Packet packet{};
    std::array<iovec, 2> parts{{{&packet, sizeof packet}, {incoming_.data(), incoming_.size()}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t bytes = recvmsg(socket, &message, MSG_DONTWAIT);
    if (bytes < 0 && errno == ECONNRESET) continue;  // It comes ahead of what is left to read.
    if (bytes <= 0) return bytes < 0 && errno == EAGAIN;
    arrive(packet, incoming_.data(), socket);
  }
  return true;
}

void Fabric::forget(int socket) {
  std::erase_if(socket_to_, [&](const auto& entry) {
    if (entry.second != socket) return false;
    for (const auto& [number, pair] : pairs) {
      if (pair->peer_process == entry.first && pair->acknowledged != pair->sends.tail) doom(*pair);
    }
    return true;
  });
  std::erase(sockets_, socket);
  ::close(socket);
}

void Fabric::serve(int listener, int bell) {
  std::unique_lock lock(mutex);
  for (std::vector<pollfd> waits; !contexts.empty();) {
    const timespec soon{0, 100'000};
    const bool has_more = serve_timers();
    waits.clear();
    for (const int socket : sockets_) waits.push_back({socket, POLLIN, 0});
    lock.unlock();
    ppoll(waits.data(), waits.size(), has_more ? &soon : nullptr, nullptr);
    lock.lock();
    for (const pollfd& wait : waits) {
      eventfd_t rings = 0;
      if (wait.revents == 0) continue;
      if (wait.fd == bell) {
        eventfd_read(bell, &rings);
      } else if (wait.fd == listener) {
        const int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket >= 0) sockets_.push_back(socket);
      } else if (!listen_to(wait.fd)) {
        forget(wait.fd);
      }
    }
  }
}

}  // namespace fake_verbs
