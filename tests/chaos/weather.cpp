#include "chaos/weather.h"

#include <fmt/core.h>
#include <sched.h>

#include <array>

#include "support/namespaces.h"
#include "support/options.h"

namespace tutti::test::chaos {
namespace {

// A new namespace takes its ports from this range.
constexpr int kLowestPort = 32768;
constexpr int kHighestPort = 60999;
constexpr std::array kGustNames{"reset", "outage", "one-way loss"};

}  // namespace

std::vector<Gust> choose_weather(Random& random) {
  using enum Gust::Kind;
  std::vector<Gust> weather;
  const bool only_resets = random.one_in(2);
  for (int left = 1 + random.below(only_resets ? 12 : 4); left > 0; --left) {
    Gust gust{only_resets ? Reset : random.pick(std::array{Reset, Outage, OneWayLoss})};
    gust.after = random.fraction() * random.pick(std::array{1e-3, 1e-2, 5e-2});
    gust.lasts = gust.kind == Reset ? 0 : 0.15 * random.fraction();
    const bool spares_some = gust.kind == OneWayLoss || (gust.kind == Reset && random.one_in(2));
    const int half = (kHighestPort - kLowestPort) / 2;
    gust.first_port = kLowestPort + (spares_some ? random.below(half) : 0);
    gust.last_port = spares_some ? gust.first_port + half : kHighestPort;
    weather.push_back(gust);
  }
  return weather;
}

std::string describe_weather(const std::vector<Gust>& weather) {
  std::string text;
  for (const Gust& gust : weather) {
    text += fmt::format(" {} after {:.1f} ms for {:.0f} ms;", kGustNames[size_t(gust.kind)],
                        gust.after * 1e3, gust.lasts * 1e3);
  }
  return text;
}

bool enter_open_air() {
  // The rule for local addresses comes first, unless it is moved.
  return enter_own_namespaces(CLONE_NEWNET) &&
         run_ip("link set lo up\nrule add pref 2 lookup local\nrule del pref 0");
}

void blow(const std::vector<Gust>& weather, const std::atomic<bool>& is_over) {
  for (const Gust& gust : weather) {
    sleep_seconds(gust.after);
    if (is_over) return;
    if (gust.kind == Gust::Kind::Reset) {
      reset_connections(
          fmt::format("sport \\>= :{} and sport \\<= :{}", gust.first_port, gust.last_port));
      continue;
    }
    run_ip(fmt::format("rule add pref 1 dport {}-{} unreachable", gust.first_port, gust.last_port));
    sleep_seconds(gust.lasts);
    run_ip("rule del pref 1");
  }
}

}  // namespace tutti::test::chaos
