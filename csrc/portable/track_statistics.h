// One team does it all, since every channel needs the count of batches before it changes.
#pragma once

#include "kernels.h"

namespace rx {

template <class T>
void track_statistics(const Context& context, const TrackStatistics<T>& args) {
  for_each_team(
      context, 1, RX_LAMBDA(Team team, int64_t) {
        const double rows = args.statistics[2 * args.channels];
        if (rows < 2) return;
        const int64_t batches = *args.batches + 1;
        const double step = args.momentum < 0 ? 1.0 / batches : args.momentum,
                     unbias = rows / (rows - 1);
        for (int64_t c = team.rank(); c < args.channels; c += Team::kSize) {
          const Statistics s = Statistics::load(args.statistics, args.channels, c);
          args.mean[c] += step * (s.mean - args.mean[c]);
          args.variance[c] += step * (s.variance * unbias - args.variance[c]);
        }
        team.sync();
        if (team.rank() == 0) *args.batches = batches;
      });
}
RX_INSTANTIATE(track_statistics, TrackStatistics)

}  // namespace rx
