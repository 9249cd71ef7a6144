#include "control/messages/wording.h"
#include "status/figures.h"
#include "status/show.h"

namespace tutti::cli::status {
namespace {

template <typename List, typename Convert>
Json array_of(const List& list, Convert convert) {
  Json::Array items;
  for (const auto& each : list) items.push_back(convert(each));
  return items;
}

Json id_or_null(uint64_t id) { return id == 0 ? Json() : Json(id_text(id)); }
Json rank_or_null(int rank) { return rank < 0 ? Json() : Json(rank); }

Json rank_and_process(int rank, const Member& process) {
  return Json::object({{"rank", rank_or_null(rank)},
                       {"host", process.pid == 0 ? Json() : Json(process.host_name)},
                       {"pid", process.pid == 0 ? Json() : Json(process.pid)}});
}

Json call_json(const CallRecord& call) {
  if (call.number == 0) return {};
  if (call.number == kSetupCallNumber) {
    return Json::object({{"number", nullptr}, {"name", "setup"}});
  }
  const StampFields fields = fields_of(call.stamp);
  const Pattern pattern = pattern_of(call.kind);
  Json json = Json::object({{"number", call.number}, {"name", name_of(call.kind)}});
  if (pattern.reduces) {
    json.add("count", fields.count).add("type", name_of(fields.type)).add("op", name_of(fields.op));
  } else {
    json.add("bytes", fields.count);
    if (!is_plain_bytes(fields.type)) json.add("type", name_of(fields.type));
  }
  if (is_point_to_point(call.kind)) return json.add("peer", call.peer);
  return pattern.root_gives || pattern.root_gets ? json.add("root", fields.root) : json;
}

Json wait_json(const WaitReport& wait) {
  return Json::object({{"call", call_json(wait.call)},
                       {"seconds", wait.milliseconds / 1e3},
                       {"for", wait.absent},
                       {"for_count", wait.absent_count}});
}

Json figures_json(const std::vector<CallFigures>& figures, int ranks) {
  return array_of(figures, [&](const CallFigures& each) {
    return Json::object({{"call", name_of(each.kind)},
                         {"size", each.size},
                         {"count", each.count},
                         {"bytes", each.bytes},
                         {"waiting_seconds", to_seconds(each.waiting)},
                         {"moving_seconds", each.moving ? Json(to_seconds(*each.moving)) : Json()},
                         {"bus_bandwidth", each.bus_bandwidth(ranks)},
                         {"algorithm", each.algorithm ? Json(name_of(*each.algorithm)) : Json()}});
  });
}

Json window_json(const TimeWindow& window) {
  const Period sum = sum_of(window);
  return Json::object({{"seconds", to_seconds(sum.length)},
                       {"share_in_calls", share_in_calls(sum)},
                       {"calls", sum.calls}});
}

Json link_json(const LinkFigures& link) {
  return Json::object({{"peer", link.peer},
                       {"traffic", link.traffic},
                       {"speed", link.speed},
                       {"round_trip_seconds", to_seconds(link.round_trip)}});
}

void add_activity(Json& json, const Communicator& communicator, int rank) {
  const auto found = communicator.activity.find(rank);
  const RankActivity* const own = found == communicator.activity.end() ? nullptr : &found->second;
  json.add("statistics", own ? figures_json(own->figures, communicator.size) : Json())
      .add("recent", own ? array_of(own->windows, window_json) : Json())
      .add("links", own ? array_of(own->links, link_json) : Json());
}

Json rank_json(const RankReport& report, uint64_t most_collectives) {
  const uint64_t collectives = report.tally.collectives;
  return rank_and_process(report.rank, report.member)
      .add("state", state_of(report))
      .add("collectives", report.first_hand || collectives > 0 ? Json(collectives) : Json())
      .add("behind", report.first_hand ? Json(most_collectives - collectives) : Json())
      .add("last_call", call_json(report.tally.last_call))
      .add("wait", report.wait ? wait_json(*report.wait) : Json())
      .add("waits_elsewhere", report.distraction ? Json(report.distraction->text) : Json())
      .add("calls", array_of(report.calls, call_json));
}

Json fault_json(const Fault& fault) {
  return Json::object({{"code", int(fault.code)},
                       {"rank", rank_or_null(fault.culprit)},
                       {"message", fault.message}});
}

Json communicator_json(const Communicator& communicator) {
  const uint64_t most = communicator.most_collectives();
  Json::Array ranks;
  for (int rank = 0; rank < communicator.size; ++rank) {
    ranks.push_back(rank_json(communicator.report_on(rank), most));
    add_activity(ranks.back(), communicator, rank);
  }
  return Json::object(
      {{"id", id_text(communicator.id)},
       {"name", communicator.name().empty() ? Json() : Json(communicator.name())},
       {"size", communicator.size},
       {"fault", communicator.fault ? fault_json(*communicator.fault) : Json()},
       {"statistics", communicator.activity.empty()
                          ? Json()
                          : figures_json(mean_figures(communicator), communicator.size)},
       {"ranks", ranks}});
}

Json founding_json(const Founding& founding) {
  const FoundingReport& view = founding.view;
  const auto rank_entry = [](const auto& entry) {
    return rank_and_process(entry.first, entry.second);
  };
  return Json::object({{"call", view.purpose},
                       {"parent", id_or_null(view.parent)},
                       {"size", view.size},
                       {"seconds", view.milliseconds / 1e3},
                       {"for", view.absent},
                       {"for_count", view.absent_count},
                       {"ranks", array_of(founding.ranks, rank_entry)}});
}

Json suspect_json(const Suspect& suspect) {
  return rank_and_process(suspect.rank, suspect.process)
      .add("communicator", id_or_null(suspect.communicator));
}

Json delay_json(const Delay& delay) {
  return Json::object({{"cause", delay.cause},
                       {"share", delay.share},
                       {"seconds_per_call", delay.seconds_per_call},
                       {"window_seconds", delay.window_seconds}});
}

Json finding_json(const Finding& finding) {
  return Json::object({{"kind", finding.kind},
                       {"problem", finding.is_problem},
                       {"communicator", id_or_null(finding.communicator)},
                       {"text", finding.text},
                       {"details", finding.details},
                       {"delay", finding.delay ? delay_json(*finding.delay) : Json()},
                       {"suspects", array_of(finding.suspects, suspect_json)}});
}

}  // namespace

Json to_json(const Job& job, const Verdict& verdict) {
  return Json::object({{"time", time_text(job.unix_milliseconds)},
                       {"healthy", job.is_live && verdict.is_healthy()},
                       {"findings", array_of(verdict.findings, finding_json)},
                       {"look_at", array_of(verdict.look_at, suspect_json)},
                       {"reports", std::vector(job.reasons.begin(), job.reasons.end())},
                       {"communicators", array_of(job.communicators, communicator_json)},
                       {"starting", array_of(job.foundings, founding_json)}});
}

}  // namespace tutti::cli::status
