// `tutti busbw`: one measurement, restated as time, algbw and busbw.
#include "common/command.h"

#include <cmath>
#include <optional>

#include "common/benchmark.h"
#include "common/json.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

constexpr const char* kRestatement = "This restates your measurement. It predicts nothing.";

class BusbwCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Convert between a time, algbw and busbw";
    usage.notes =
        "Give one of --time, --algbw and --busbw. algbw is size / time, what a program sees.\n"
        "busbw is algbw x the collective's factor, and only it compares with a link's rate.";
    usage.examples = {
        "tutti busbw --collective all_reduce --ranks 8 --bytes 1G --time 5ms",
        "tutti busbw --collective all_gather --ranks 16 --bytes 256M --busbw 400Gb/s"};
    usage
        .option("--collective", "NAME", "all_reduce, all_gather, broadcast and so on", collective_,
                parse_benchmark)
        .suggest(benchmark_names())
        .required();
    usage.option("--ranks", "N", "Ranks in the collective", ranks_, integer_in(1, 1 << 30))
        .required();
    usage.option("--bytes", "SIZE", "The larger of one rank's send and receive buffers", bytes_,
                 parse_size);
    usage.option("--time", "TIME", "Measured time of one call", seconds_, parse_time);
    usage.option("--algbw", "RATE", "Measured algbw; a bare number is GB/s", algbw_, parse_rate);
    usage.option("--busbw", "RATE", "Measured busbw; a bare number is GB/s", busbw_, parse_rate);
  }

  Exit run(Format format) override {
    const char* given = seconds_ ? "time" : algbw_ ? "algbw" : "busbw";
    check_options(given);
    const double factor = bus_factor(collective_, ranks_);
    if (!algbw_) algbw_ = seconds_ ? double(*bytes_) / *seconds_ : *busbw_ / factor;
    if (!busbw_) busbw_ = *algbw_ * factor;
    if (!seconds_ && bytes_) seconds_ = double(*bytes_) / *algbw_;
    if (!std::isfinite(*algbw_ + *busbw_ + seconds_.value_or(0) * 1e6)) {
      refuse("--{} is out of range", given);
    }
    format == Format::Json ? print_as_json(given, factor) : print_as_text(given, factor);
    return Exit::Clean;
  }

 private:
  void check_options(const char* given) const {
    if (int(seconds_.has_value()) + int(algbw_.has_value()) + int(busbw_.has_value()) != 1) {
      refuse("give exactly one of --time, --algbw and --busbw");
    }
    if (seconds_ && !bytes_) refuse("--time needs --bytes, the size that moved in that time");
    if (busbw_ && ranks_ == 1) {
      refuse("one rank has factor 0, so no time follows from --busbw; give --algbw or --time");
    }
    if (seconds_ == 0.0 || algbw_ == 0.0 || busbw_ == 0.0) refuse("--{} must be above 0", given);
  }

  const char* derivation() const {
    return ranks_ == 1 ? "One rank has no wire, so the factor is 0 for every collective."
                       : bus_factor_reason(collective_);
  }
  const char* formula() const { return ranks_ == 1 ? "0" : bus_factor_formula(collective_); }

  void print_as_json(const char* given, double factor) const {
    print_json(Json::object({{"version", 1},
                             {"collective", name_of(collective_)},
                             {"ranks", ranks_},
                             {"bytes", bytes_},
                             {"given", given},
                             {"time_us", seconds_ ? Json(*seconds_ * 1e6) : Json()},
                             {"algbw", *algbw_ / 1e9},
                             {"busbw", *busbw_ / 1e9},
                             {"factor", factor},
                             {"formula", formula()},
                             {"derivation", derivation()},
                             {"note", kRestatement}}));
  }

  void print_as_text(std::string_view given, double factor) const {
    const auto rate = [](double bytes_per_second) {
      const double value = bytes_per_second / 1e9;
      return value >= 1 ? fmt::format("{:.2f} GB/s", value) : fmt::format("{:.3g} GB/s", value);
    };
    const auto row = [&](const char* name, const std::string& value, const char* source) {
      fmt::print("  {:<7} {:<14} {}\n", name, value, name == given ? "measured" : source);
    };
    fmt::print("{} on {} rank{}", name_of(collective_), ranks_, ranks_ == 1 ? "" : "s");
    if (bytes_) fmt::print(", {} ({} bytes)", format_size(double(*bytes_)), *bytes_);
    fmt::print("\n");
    if (seconds_) row("time", format_time(*seconds_), "size / algbw");
    row("algbw", rate(*algbw_), given == "time" ? "size / time" : "busbw / factor");
    row("busbw", rate(*busbw_), "algbw x factor");
    row("factor", fmt::format("{:.6g}", factor), formula());
    fmt::print("{}\n{}\n", derivation(), kRestatement);
  }

  Benchmark collective_ = Benchmark::AllReduce;
  int ranks_ = 1;
  std::optional<uint64_t> bytes_;
  std::optional<double> seconds_, algbw_, busbw_;
};

}  // namespace

std::unique_ptr<Command> make_busbw_command() { return std::make_unique<BusbwCommand>(); }

}  // namespace tutti::cli
