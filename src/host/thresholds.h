// Every size and time that decides how fast the host executor runs. None changes a result.
#pragma once

#include <chrono>
#include <cstddef>

#include "schedule/schedule.h"

namespace tutti::host {

// The board holds this many calls per rank, which bounds how far a rank may run ahead. Where ranks
// share cores, half as many calls go by between two context switches.
inline constexpr size_t kBoardDepth = 256;
// Payloads of more than kSmallPayloadBytes have fewer places, so that they stay in the cache.
inline constexpr size_t kSmallPayloadBytes = 1 << 10;
inline constexpr size_t kLargePayloadDepth = 16;
// Calls that do not run ahead take turns on this many payloads, so few pages are faulted in.
inline constexpr size_t kInStepPayloads = 4;
// The most that a rank puts on the board for one call. Two processes use all of it, as slots need
// more meetings. Each rank reads every payload, so their sum is limited too.
inline constexpr size_t kPayloadBytes = 64 << 10;
inline constexpr size_t kAllPayloadsBytes = 512 << 10;
// A schedule costs several cache misses for each peer, one after the other, and a second meeting.
// One-shot wins until all payloads add up to this, and longer where a meeting costs a context
// switch per rank.
inline constexpr size_t kOneShotBytes = 64 << 10;
inline constexpr size_t kCrowdedOneShotBytes = 192 << 10;
// Two threads read each other's inputs from here on, which takes a second meeting.
inline constexpr size_t kThreadPairOneShotBytes = 8 << 10;
// One-shot repeats all conversions of narrow floats on every rank, which limits the payloads' sum.
// Those of 8-bit floats take seven times as long as those of 16-bit ones.
inline constexpr size_t kNarrowOneShotBytes = 128 << 10;
inline constexpr size_t kSlowNarrowOneShotBytes = 8 << 10;
inline constexpr size_t kCrowdedSlowNarrowOneShotBytes = 32 << 10;
// How much of the next call's payload a rank takes into its cache while it waits for this one.
inline constexpr size_t kPrefetchBytes = 8 << 10;
// How much of each peer's payload is asked for on the way to the reduction's loop.
inline constexpr size_t kEarlyReadBytes = 1 << 10;
// A call that runs ahead is quicker than a cache miss, so it takes a later call's notice.
inline constexpr size_t kPrefetchCalls = 4;

// A rank may be this many Sends ahead of each peer's Recvs. Short ones lie beside their notices,
// while all of those stay within kAllLettersBytes. Longer ones take slots.
inline constexpr size_t kSendDepth = 16;
inline constexpr size_t kLetterBytes = 4 << 10;
inline constexpr size_t kAllLettersBytes = 512 << 10;
// A longer Send waits for its Recv, which costs it little, and so reports a mismatch itself.
inline constexpr size_t kMaxEagerSendBytes = 64 << 10;

// A tagged message of up to this size travels with its tag. A rank's rings for that add up to the
// pool, as far as the limits of one ring allow.
inline constexpr size_t kWholeMessageBytes = 64 << 10;
inline constexpr size_t kFramePoolBytes = 4 << 20;
inline constexpr size_t kMinFrameRingBytes = 4 << 10;
inline constexpr size_t kMaxFrameRingBytes = 512 << 10;
// Sends that end before they are matched may take up this much of each receiver's memory.
inline constexpr size_t kUnmatchedMessageBytes = 2 << 20;
inline constexpr size_t kBytesPerUnmatchedMessage = 256;
// The receiver reports those as matched once they add up to this.
inline constexpr size_t kCreditBatchBytes = 128 << 10;
// The sleep of a thread whose tagged message the network is moving.
inline constexpr std::chrono::microseconds kNetworkNapTime{100};

// A slot for each rank adds up to kRoundBytes: less means more meetings, and more leaves the cache.
// Slots get no smaller than kSlotBytes while a rank's pool stays within kPoolBytes.
inline constexpr size_t kRoundBytes = 256 << 10;
inline constexpr size_t kSlotBytes = 64 << 10;
inline constexpr size_t kPoolBytes = 2 << 20;

// LL and LL128 have slots of their own, which add up to this for a rank.
inline constexpr size_t kLinePoolBytes = 512 << 10;
// A pair of ranks has queues for each channel, so large islands get fewer channels.
inline constexpr size_t kMaxChannelsTimesRanks = 512;

// Across islands a message must be longer to pay for its system calls, and several channels share
// these pools. A call touches only as much of them as its channels and chunks need.
inline constexpr size_t kIslandLinePoolBytes = 2 << 20;
inline constexpr size_t kNetworkStagingBytes = 32 << 20;
inline constexpr size_t kNetworkBuffersPerPeer = 2 * size_t{kQueueDepth};  // In both directions.
// Where a rank has thousands of remote peers, channels give way and the staging grows to keep this.
inline constexpr size_t kMinNetworkSliceBytes = 1 << 10;

// Reading a peer's buffer saves a copy, but the peer must wait to hear that the reading is over.
inline constexpr size_t kMinDirectReadBytes = 4 << 10;
inline constexpr size_t kMinKernelReadBytes = 256 << 10;
// Up to this many ranks, each getter reduces the whole message rather than a part of it.
inline constexpr int kMaxWholeReduceRanks = 2;
// A fault is noticed between slices. The kernel's fixed cost for each is a few microseconds.
inline constexpr size_t kReadSliceBytes = 1 << 20;

// Outputs bypass the cache once all ranks' outputs together fill this share of it.
inline constexpr double kBypassCacheShare = 0.5;

// A stager tries bypassing the cache after kCopiesPerTrial slow copies in a row. That must gain a
// lot, as the reader then has to go to memory.
inline constexpr size_t kMinTimedBytes = 8 << 10;
inline constexpr double kSlowNanosecondsPerByte = 0.11;
inline constexpr double kMinBypassGain = 1.7;
inline constexpr int kCopiesPerTrial = 3;
inline constexpr int kCopiesPerVerdict = 200;

// A wait spins, unless ranks outnumber cores. Then it yields, and then it sleeps. There even the
// last rank of a core to post gains nothing by spinning: the slower core sets the pace. Three
// quarters of a small call's time there go to context switches, of which it needs 3 and makes 3.5
// on a core with 4 ranks.
inline constexpr int kSpins = 100;
// In each spin, a small call looks at the board this often, which is cheaper than a whole turn.
inline constexpr int kLooksPerSpin = 16;
// Between announcing sleep and sleeping, where wakers do not fence. A few microseconds.
inline constexpr int kLastLooks = 50;
inline constexpr int kMinYields = 8;
// After this many yields in a row that a rank on the same core gained nothing from, it sleeps.
inline constexpr int kMaxFutileYields = 2;
inline constexpr std::chrono::microseconds kYieldTime{1000};
inline constexpr std::chrono::microseconds kYieldTimeUnderQuota{20};
// Yields that lose the core to others for this long stop yielding for a multiple of their time.
inline constexpr std::chrono::microseconds kSlowYieldTime{1000};
inline constexpr int kPausePerSlowYield = 8;
inline constexpr std::chrono::milliseconds kMaxYieldPause{100};
// The longest sleep where not everything that could end a wait can wake it.
inline constexpr std::chrono::microseconds kNapTime{1000};

}  // namespace tutti::host
