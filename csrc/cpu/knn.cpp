// k nearest neighbours: search.h finds them, and this writes them out.
#include "cpu/search.h"

namespace rx {

template <class T>
void knn(const Context& context, const Knn<T>& args) {
  const Search<T>& search = args.search;
  search_neighbors(context, search, [&] {
    return [&](int64_t b, int64_t q, const Candidates<Int<T>>& found) {
      const int64_t first = (b * search.queries.size + q) * search.k, count = found.size;
      memcpy(args.distances + first, found.keys.get(), count * sizeof(T));
      std::copy_n(found.indices.get(), count, args.indices + first);
      if (count == search.k) return;
      const T spare = q < search.queries.length(b) ? infinity<T>() : 0;
      std::fill_n(args.distances + first + count, search.k - count, spare);
      std::fill_n(args.indices + first + count, search.k - count, -1);
    };
  });
}
RX_INSTANTIATE(knn, Knn)

}  // namespace rx
