// However a rank's init fails, the ranks that wait for it are told.
#include <netinet/in.h>
#include <sys/socket.h>

#include <list>

#include "guest/job.h"

namespace tutti::guest {
namespace {

enum class Meeting { UniqueId, CommId, Launcher };

struct InitCall {
  int size = 2;
  int rank;
  tuttiKind_t kind = tuttiKindHost;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  bool spoils_group = false;
};

struct Mistake {
  const char* words;  // Of the message that the other rank gets.
  void (*make)(InitCall&);
  bool needs_arguments = false;
};

const Mistake kMistakes[] = {
    {"GPU", [](InitCall& call) { call.kind = tuttiKindDevice; }},
    {"GPU", [](InitCall& call) { call.kind = tuttiKind_t(TUTTI_KIND_WITHOUT_GPU); }},
    {"blocking", [](InitCall& call) { call.config.blocking = 7; }},
    {"group", [](InitCall& call) { call.spoils_group = true; }},
    {"outside", [](InitCall& call) { call.rank = 5; }, true},
    {"outside", [](InitCall& call) { call.size = -1; }, true}};

// A loopback port that stays this test's own, as long as whoever listens there asks to reuse it.
std::string reserve_address() {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t length = sizeof address;
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), length), 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &length);
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

class Joiner {
 public:
  Joiner(Rank& rank, Meeting meeting, const std::string& address) : meeting_(meeting) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    if (meeting == Meeting::CommId) setenv("NCCL_COMM_ID", address.c_str(), 1);
    setenv("RANK", std::to_string(rank.number).c_str(), 1);
    setenv("WORLD_SIZE", "2", 1);
    setenv("LOCAL_WORLD_SIZE", "2", 1);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    setenv("MASTER_PORT", address.substr(address.find(':') + 1).c_str(), 1);
    id_ = rank.next_id();
  }

  ncclResult_t join(const InitCall& call, ncclComm_t& comm) const {
    ncclGroupStart();
    const ncclResult_t result =
        meeting_ == Meeting::Launcher
            ? tuttiCommInitFromEnv(&comm, call.kind, &call.config)
            : tuttiCommInitRank(&comm, call.size, id_, call.rank, call.kind, &call.config);
    if (call.spoils_group) tuttiBarrier(nullptr, nullptr);
    const ncclResult_t ended = ncclGroupEnd();
    return result == ncclSuccess ? ended : result;
  }

 private:
  Meeting meeting_;
  ncclUniqueId id_{};
};

void fail_init(Rank& rank, const Joiner& joiner, const Mistake& mistake, int failing) {
  InitCall call{.rank = rank.number};
  ncclComm_t comm = nullptr;
  if (rank.number == failing) {
    sleep_seconds(0.2);
    mistake.make(call);
    EXPECT_NE(joiner.join(call, comm), ncclSuccess);
  } else {
    EXPECT_EQ(joiner.join(call, comm), ncclRemoteError);
    EXPECT_THAT(tuttiGetThreadError(nullptr), HasSubstr("gave up during init"));
    EXPECT_THAT(tuttiGetThreadError(nullptr), HasSubstr(mistake.words));
    EXPECT_TRUE(mistake.needs_arguments || culprit() == failing);
  }
  rank.barrier();  // So it is not the rank's exit that tells.
}

TEST(FailedInit, ReachesTheRanksThatWait) {
  for (const Meeting meeting : {Meeting::UniqueId, Meeting::CommId, Meeting::Launcher}) {
    std::list<Job> jobs;
    for (const Mistake& mistake : kMistakes) {
      for (const int failing : {0, 1}) {
        // A rank that does not know that it is rank 0 of two does not listen at the address.
        const bool is_host = meeting == Meeting::CommId && failing == 0;
        if (mistake.needs_arguments && (meeting == Meeting::Launcher || is_host)) continue;
        const std::string address = reserve_address();
        jobs.emplace_back(Hosts{0, 0}, [&](Rank& rank) {
          fail_init(rank, Joiner(rank, meeting, address), mistake, failing);
        });
      }
    }
    SCOPED_TRACE(int(meeting));
    for (Job& job : jobs) job.expect_success();
  }
}

TEST(FailedInit, LeavesAllRanksFreeToFallBackOnTheCpu) {
  std::list<Job> jobs;
  for (const Meeting meeting : {Meeting::UniqueId, Meeting::Launcher}) {
    const std::string address = reserve_address();
    jobs.emplace_back(Hosts{0, 0}, [&](Rank& rank) {
      const Joiner joiner(rank, meeting, address);
      ncclComm_t comm = nullptr;
      EXPECT_NE(joiner.join({.rank = rank.number, .kind = tuttiKindDevice}, comm), ncclSuccess);
      rank.barrier();
      ASSERT_OK(joiner.join({.rank = rank.number}, comm));
      expect_sum(comm);
    });
  }
  for (Job& job : jobs) job.expect_success();
}

TEST(FailedInit, NamesTheRankThatIsShortOfDescriptors) {
  for (const Hosts& hosts : kOneHostAndTwo) {
    for (int spare = 1; spare <= 12; ++spare) {
      SCOPED_TRACE(spare);
      run_job(hosts, [&](Rank& rank) {
        const ncclUniqueId id = rank.next_id();
        if (rank.number == 1) {
          set_limit(RLIMIT_NOFILE, 200);
          int last = 0;
          for (int fd = 0; fd >= 0; fd = dup(STDOUT_FILENO)) last = fd;
          for (int freed = 0; freed < spare; ++freed) close(last--);
        }
        ncclComm_t comm = nullptr;
        if (ncclCommInitRank(&comm, 2, id, rank.number) != ncclSuccess) {
          EXPECT_THAT(tuttiGetThreadError(nullptr), HasSubstr("RLIMIT_NOFILE"));
          EXPECT_TRUE(rank.number == 1 || culprit() == 1) << tuttiGetThreadError(nullptr);
        }
        rank.barrier();
      });
    }
  }
}

}  // namespace
}  // namespace tutti::guest
