#include "control/session/seat.h"

namespace tutti {

void Seat::plan_callbacks(bool failed, bool tick, Errands& errands) {
  if (!observed_) return;
  const bool fault =
      (failed || stopped != Presence::Present) && !std::exchange(told_of_fault_, true);
  if (!fault && !tick) return;
  errands.emplace_back([self = shared_from_this(), fault, tick] {
    const std::shared_lock lock(self->observer_mutex_);
    if (self->observer_ == nullptr) return;
    if (fault) self->observer_->on_fault();
    if (tick) self->observer_->on_tick();
  });
}

void Seat::sample_connections(Nanoseconds now) noexcept {
  constexpr size_t kMostInOneTick = 16;
  for (size_t left = std::min(connections.size(), kMostInOneTick); left > 0; --left) {
    Connection& connection = connections[next_sampled_++ % connections.size()];
    connection.meter.take_sample(connection.stream->fd(), now);
  }
}

std::vector<LinkFigures> Seat::links(Nanoseconds now) const {
  std::vector<LinkFigures> measured;
  for (const Connection& each : connections) {
    if (const auto figures = each.meter.figures(each.peer, now)) measured.push_back(*figures);
  }
  return join_connections(measured);
}

void Seat::set_observer(SessionObserver* observer) noexcept {
  {
    const std::unique_lock lock(observer_mutex_);
    observer_ = observer;
  }
  const ControlLock lock = lock_control();
  observed_ = observer != nullptr;
  told_of_fault_ = false;
}

void Seat::serve(const std::shared_ptr<Link>& link, wire::Request request, const SharedFd& fd) {
  servers_.remove_if([](Server& server) {
    if (server.done) server.thread.join();
    return server.done;
  });
  // The thread inherits the control thread's blocked signals.
  std::list<Server> started(1);
  Server& server = started.front();
  server.thread =
      std::thread([this, &server, link, fd = fd, request = std::move(request)]() mutable {
        const auto reply = answer(request, std::exchange(fd, nullptr));
        const ControlLock lock = lock_control();
        if (reply) link->send(*reply);
        link->close();
        server.done = true;
      });
  servers_.splice(servers_.end(), started);
}

std::optional<wire::Message> Seat::answer(const wire::Request& request, const SharedFd& fd) {
  const std::shared_lock lock(observer_mutex_);
  if (observer_ == nullptr) return std::nullopt;
  try {
    return wire::Answer{observer_->on_request(request.from, request.body, own_copy_of(fd))};
  } catch (const Error& error) {
    return wire::Failure{{error.code(), request.to, error.what()}};
  } catch (const std::exception& error) {
    return wire::Failure{{ncclInternalError, request.to, error.what()}};
  }
}

void Seat::finish_requests() noexcept {
  for (Server& server : servers_) server.thread.join();
  servers_.clear();
}

}  // namespace tutti
