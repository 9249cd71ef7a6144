#include "comm/agreement.h"

#include <algorithm>

#include "base/error.h"
#include "base/settings_agreement.h"
#include "control/messages/identity.h"

namespace tutti::comm {
namespace {

struct Offer {
  uint64_t settings_digest;
  uint32_t settings_length;
  Kind kind;
  bool may_become_host;
  uint16_t unused = 0;  // No byte of a message is left undefined.
};

// Rank 0 is never a newcomer, so its kind is the communicator's.
void agree_on_kind(std::span<const Offer> offers, Setup& setup) {
  const Kind kind = offers.front().kind;
  for (size_t rank = 1; rank < offers.size(); ++rank) {
    const Offer& offer = offers[rank];
    if (offer.kind == kind || (kind == Kind::Host && offer.may_become_host)) continue;
    fail(ncclInvalidUsage,
         "rank 0 is a {} rank, but rank {} is a {} rank; give all ranks the same kind, the same "
         "TUTTI_DEVICE, and either all a GPU or none",
         name_of(kind), rank, name_of(offer.kind));
  }
  if (setup.kind != kind) {
    setup.kind = kind;
    setup.binding = {};
  }
}

std::vector<std::string> gather_texts(Session& session, std::span<const Offer> offers,
                                      std::string mine) {
  size_t longest = 1;
  for (const Offer& offer : offers) longest = std::max<size_t>(longest, offer.settings_length);
  mine.resize(longest);
  const std::vector<std::byte> all = session.all_gather_bytes(std::as_bytes(std::span(mine)));
  std::vector<std::string> texts;
  texts.reserve(offers.size());
  for (const Offer& offer : offers) {
    texts.emplace_back(reinterpret_cast<const char*>(all.data()) + texts.size() * longest,
                       offer.settings_length);
  }
  return texts;
}

}  // namespace

void agree(Session& session, Setup& setup) {
  const std::string& description = setup.shared_settings;
  const std::vector<Offer> offers = session.all_gather(Offer{
      hash_text(description), uint32_t(description.size()), setup.kind, setup.may_become_host});
  agree_on_kind(offers, setup);
  const auto differs = [&](const Offer& offer) {
    return offer.settings_digest != offers.front().settings_digest;
  };
  if (std::none_of(offers.begin(), offers.end(), differs)) return;
  agree_on_settings(setup.settings, gather_texts(session, offers, description));
}

}  // namespace tutti::comm
