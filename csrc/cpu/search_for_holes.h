// Neighbours of a query that is not finite, such as a hole in a depth image. Its every distance is
// infinite or NaN, so no box could shut a point out. But the answer depends only on which of its
// coordinates are infinite, so it is found once for each such pattern.
#pragma once

#include <optional>
#include <vector>

#include "cpu/candidates.h"

namespace rx {

template <class T>
class HoleSearcher {
 public:
  using I = Int<T>;

  HoleSearcher(const T* xyz, int64_t size, int64_t k) : xyz_(xyz), size_(size), k_(k) {}

  Candidates<I>& operator()(Vec3<T> query) {
    if (!found_) found_.emplace(k_);
    int pattern = 0;
    for (int a = 0; a < 3; ++a)
      pattern = 3 * pattern + (query[a] == infinity<T>()) + 2 * (query[a] == -infinity<T>());
    if (query.x != query.x || query.y != query.y || query.z != query.z) pattern = 0;
    Answer& answer = answers_[pattern];
    if (answer.keys.empty()) answer = scan(query, pattern == 0);
    found_->assign(answer.keys.data(), answer.indices.data(), answer.keys.size());
    return *found_;
  }

 private:
  struct Answer {
    std::vector<I> keys, indices;
  };

  // The first points at an infinite distance, and if those are too few, the first at NaN.
  Answer scan(Vec3<T> query, bool is_nan) const {
    Answer answer;
    for (const I key : {I(distance_key(infinity<T>())), I(kNanKey<T>)}) {
      if (is_nan && key != I(kNanKey<T>)) continue;
      for (int64_t i = 0; i < size_ && int64_t(answer.indices.size()) < k_; ++i)
        if (I(distance_key(squared_distance(load_point(xyz_, i), query))) == key)
          answer.indices.push_back(i);
      answer.keys.resize(answer.indices.size(), key);
    }
    return answer;
  }

  const T* xyz_;
  int64_t size_, k_;
  Answer answers_[27];
  std::optional<Candidates<I>> found_;
};

}  // namespace rx
