// The tokens of ranks that meet with no unique id, and the key for encryption.
#pragma once

#include "control/messages/identity.h"

namespace tutti {

// The value of TUTTI_SECRET that lets anyone in.
inline constexpr std::string_view kNoSecret = "none";

// The same for all who have one secret and name one occasion. The secret is TUTTI_SECRET, or else
// the user's key, which is made on first use. Throws if there is no place to keep that.
Token token_of_secret(std::string_view occasion, const Settings& settings);
// Where ranks whose tokens differ should look.
inline constexpr std::string_view kSecretAdvice =
    "set TUTTI_SECRET to one value on every host, or share the file ~/.config/tutti/key";

// For ncclSetEncryption, which holds for the process. Empty turns it off.
void set_pre_shared_key(std::string_view key);
// Whether data between hosts is encrypted. Control traffic always is.
bool encrypts_data(const Settings& settings);
// A unique id may pass through a launcher's store in the clear. So with a pre-shared key, or with
// TUTTI_ENCRYPT and TUTTI_SECRET, the token in the id is not enough to join.
Token token_for_joining(const Token& of_id, const Settings& settings);

}  // namespace tutti
