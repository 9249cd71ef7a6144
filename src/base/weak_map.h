#pragma once

#include <map>
#include <memory>

namespace tutti {

// Finds objects that others own. The caller guards it against other threads.
template <typename Key, typename Value>
class WeakMap {
 public:
  // The live object with that key, or else a new one from `make`.
  template <typename Make>
  std::shared_ptr<Value> find_or_make(const Key& key, Make make) {
    // Dead entries go only once the map has doubled, so a call's cost does not grow with it.
    if (entries_.size() >= purge_at_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      purge_at_ = 2 * entries_.size();
    }
    std::weak_ptr<Value>& entry = entries_[key];
    std::shared_ptr<Value> value = entry.lock();
    if (!value) entry = value = make();
    return value;
  }

 private:
  std::map<Key, std::weak_ptr<Value>> entries_;
  size_t purge_at_ = 0;
};

}  // namespace tutti
