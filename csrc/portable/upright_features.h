// A team takes a query, and its members the neighbours.
#pragma once

#include "kernels/upright_features.h"

namespace rx {

// Four columns, which a CPU moves as one vector.
template <class T>
struct FourColumns {
  T values[4];
};

template <class T>
void upright_features(const Context& context, const UprightFeatures<T>& args) {
  using Four = FourColumns<T>;
  for_each_team(
      context, args.batch * args.count, RX_LAMBDA(Team team, int64_t query) {
        const int64_t parts = args.columns / 4, k = args.k, size = args.size;
        const Four* const cloud =
            reinterpret_cast<const Four*>(args.places) + query / args.count * size * parts;
        const Four* const invariant = reinterpret_cast<const Four*>(args.invariant) + query * k;
        const Four center = reinterpret_cast<const Four*>(args.queries)[query];
        const int64_t* const indices = args.indices + query * k;
        const T radius = args.radii[query];
        Four* const rows = reinterpret_cast<Four*>(args.rows) + query * k * (parts + 2);
        for (int64_t j = team.rank(); j < k; j += Team::kSize) {
          const int64_t index = indices[j];
          const bool is_real = index >= 0 && index < size;
          Four* const row = rows + j * (parts + 2);
          Four offset = is_real ? cloud[index * parts] : Four{};
          row[0] = offset;
          if (parts == 2) row[1] = is_real ? cloud[index * parts + 1] : Four{};
          for (int c = 0; c < 4; ++c)
            offset.values[c] = (offset.values[c] - center.values[c]) / radius;
          row[parts] = offset;
          row[parts + 1] = invariant[j];
        }
      });
}
RX_INSTANTIATE(upright_features, UprightFeatures)

}  // namespace rx
