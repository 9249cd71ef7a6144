#include "control/rpc/reconnector.h"

namespace tutti {
namespace {

// Silence shows only when the kernel is asked about a connection, which takes a microsecond or two.
constexpr size_t kTicksPerRound = 4;
constexpr size_t kMostExaminedPerTick = 512;

}  // namespace

Reconnector::Reconnector(Waker& waker, const Doorway& doorway) : waker_(waker), doorway_(doorway) {}

Dialler Reconnector::dialler(const Endpoint& endpoint, const Origin& origin) const {
  return {endpoint, origin, addresses_of(doorway_.shared_listeners())};
}

std::shared_ptr<Stream> Reconnector::open(Connection connection, Encryption encryption) {
  const bool is_tcp = connection.socket.is_tcp();
  auto stream = std::make_shared<Stream>(
      Connection{std::move(connection.socket), connection.key, connection.is_caller}, encryption);
  if (!is_tcp) return stream;
  Repair repair(stream, connection);
  const uint64_t name = repair.token()[0];
  stream->entrust([this, name] { alert(name); });
  entries_.emplace(name, Entry{std::move(repair), doorway_.shared_listeners()});
  return stream;
}

std::optional<Token> Reconnector::find(uint64_t name) const noexcept {
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.repair.stream().is_over()) return std::nullopt;
  return found->second.repair.token();
}

bool Reconnector::admit(Connection& connection, const Token& token) {
  const auto found = entries_.find(token[0]);
  if (found == entries_.end()) return false;
  attended_.insert(token[0]);
  found->second.repair.offer(std::move(connection.socket));
  return true;
}

void Reconnector::clear() noexcept {
  for (auto& [name, entry] : entries_) entry.repair.stream().close();
  entries_.clear();
  attended_.clear();
}

void Reconnector::alert(uint64_t name) noexcept try {
  const std::lock_guard lock(alerts_mutex_);
  alerts_.push_back(name);
  waker_.wake();
} catch (const std::bad_alloc&) {  // The stream's turn to be examined comes soon.
}

void Reconnector::add_to(PollSet& set) const {
  for (const uint64_t name : attended_) entries_.at(name).repair.add_to(set);
}

void Reconnector::examine_some() {
  auto entry = entries_.upper_bound(examined_until_);
  const size_t share = (entries_.size() + kTicksPerRound - 1) / kTicksPerRound;
  for (size_t left = std::min(share, kMostExaminedPerTick); left > 0; --left, ++entry) {
    if (entry == entries_.end()) entry = entries_.begin();
    attended_.insert(examined_until_ = entry->first);
  }
}

void Reconnector::advance(bool tick) {
  if (tick) examine_some();
  {
    const std::lock_guard lock(alerts_mutex_);
    attended_.insert(alerts_.begin(), alerts_.end());
    alerts_.clear();
  }
  std::erase_if(attended_, [this](uint64_t name) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) return true;
    Repair::Need need = Repair::Need::Removal;
    try {
      need = found->second.repair.advance();
    } catch (const std::exception&) {
      found->second.repair.stream().end(ENOMEM);
    }
    if (need == Repair::Need::Removal) entries_.erase(found);
    return need != Repair::Need::Attention;
  });
}

}  // namespace tutti
