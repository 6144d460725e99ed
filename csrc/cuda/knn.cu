// k nearest neighbours: search.cuh finds them, and this writes them out.
#include "cuda/search.cuh"

namespace rx {
namespace {

template <class T>
struct KnnWriter {
  Knn<T> args;

  __device__ void operator()(int64_t b, int64_t q, const Candidates<T>& found) const {
    const Search<T>& search = args.search;
    const int64_t first = (b * search.queries.size + q) * search.k;
    const T spare = q < search.queries.length(b) ? infinity<T>() : 0;
    for (int j = lane_id(); j < search.k; j += kWarp) {
      args.distances[first + j] = j < found.size ? bit_cast<T>(found.entries[j].key) : spare;
      args.indices[first + j] = j < found.size ? int64_t{found.entries[j].index} : -1;
    }
  }
};

}  // namespace

template <class T>
void knn(const Context& context, const Knn<T>& args) {
  search_neighbors(context, args.search, KnnWriter<T>{args});
}
RX_INSTANTIATE(knn, Knn)

}  // namespace rx
