// On a CPU, the team that portable/README.md describes is one thread.
#pragma once

namespace rx {

struct Team {
  static constexpr int kSize = 1;
  int rank() const { return 0; }
  template <class U>
  U sum(U value) const {
    return value;
  }
  void sync() const {}
};

}  // namespace rx
