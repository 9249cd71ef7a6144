// Steps that start in order on one lane: a channel of a collective, or the transfers with one peer
// in one direction. A step need not wait for those before it to finish.
#pragma once

#include <deque>

#include "cuda/proxy/course.h"
#include "cuda/proxy/mover.h"
#include "cuda/proxy/post.h"

namespace tutti::cuda {

// One course over a range of the call's segments. An empty range exchanges labels only.
struct Leg {
  const Call* call;
  const Course* course;
  ByteRange range;
  size_t chunk_bytes;
  Label label;
  bool in_place;  // The call's input and output overlap.
};

class Strand {
 public:
  Strand(Post& post, Mover& mover, int lane) : post_(post), mover_(mover), lane_(lane) {}

  // All legs are added before the first advance().
  void add(const Leg& leg) { legs_.push_back(leg); }

  // Says whether anything happened.
  bool advance();

  bool is_done() const noexcept { return leg_ == legs_.size() && stages_.empty(); }
  // Whether the mover has all that is left to do, so that the kernel may end after it.
  bool is_left_to_the_kernel() const noexcept;

  // The leg that peers are holding up, if any. This adds those peers.
  const Leg* find_absent(std::vector<int>& absent) const;

 private:
  // One step on one slice.
  struct Stage {
    const Leg* leg;
    const CourseStep* step;
    ByteRange slice;
    std::vector<Post::Arrival> arrivals;
    Post::Departure departure;
    uint64_t move = 0;
  };

  bool look_ahead();
  bool start(Stage& stage);
  void finish(const Stage& stage);

  Post& post_;
  Mover& mover_;
  int lane_;
  std::vector<Leg> legs_;

  // The next stage to look ahead to.
  size_t leg_ = 0, slice_at_ = 0, step_ = 0;
  std::deque<Stage> stages_;
  size_t started_ = 0;
};

}  // namespace tutti::cuda
