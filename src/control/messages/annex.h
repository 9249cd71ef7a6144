#pragma once

#include "base/error.h"
#include "control/messages/identity.h"
#include "transport/poll_set.h"
#include "transport/stream/stream.h"

namespace tutti {

// Has the control thread open connections that speak another protocol than its own. That thread
// calls everything here, with the control mutex.
class Annex {
 public:
  virtual ~Annex() = default;

  // What callers on the process's listeners must know to reach this annex.
  virtual const Token& token() const noexcept = 0;
  virtual void admit(Connection connection) = 0;
  virtual void out_of_descriptors(const Error& error) = 0;

  virtual void add_to(PollSet& set) = 0;
  virtual void advance(const PollSet& set) = 0;
};

}  // namespace tutti
