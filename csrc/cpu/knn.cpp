// k nearest neighbours: the searches find them, and this writes them out.
#include "kernels/knn.h"
#include "cpu/search.h"
#include "cpu/search_by_product.h"

namespace rx {
namespace {

template <class T>
RX_HOST_DEVICE void write_row(const Knn<T>& args, int64_t b, int64_t q, const Int<T>* keys,
                              const Int<T>* indices, int64_t count) {
  const Search<T>& search = args.search;
  const int64_t first = (search.queries.first(b) + q) * search.k, base = search.points.base(b);
  memcpy(args.distances + first, keys, count * sizeof(T));
  int64_t* __restrict const out = args.indices + first;
  for (int64_t j = 0; j < count; ++j) out[j] = base + indices[j];
  if (count == search.k) return;
  const T spare = q < search.queries.length(b) ? infinity<T>() : 0;
  std::fill_n(args.distances + first + count, search.k - count, spare);
  std::fill_n(out + count, search.k - count, -1);
}

// Keeps each of a block's queries' nearest so far, as the chunks of points go by.
template <class T>
class BlockOfLists {
 public:
  using I = Int<T>;
  using Scanner = ProductScanner<T>;

  BlockOfLists(const Knn<T>& args, int64_t b)
      : args_(args),
        b_(b),
        k_(min(args.search.k, args.search.points.length(b))),
        keys_(Scanner::kBlock * k_),
        indices_(Scanner::kBlock * k_),
        found_(k_ + Scanner::kChunk) {}

  void operator()(Scanner& scanner, int64_t first, int count) {
    const Search<T>& search = args_.search;
    int64_t sizes[Scanner::kBlock] = {};
    scanner.scan(search.queries.row(b_, first), count, [&](int i) {
      I *const keys = &keys_[i * k_], *const indices = &indices_[i * k_];
      // Later points lose ties, so a full list wants only keys below its last.
      const bool full = sizes[i] == k_;
      const I limit = full ? keys[k_ - 1] : I(search.limit());
      double reach = limit < I(kNanKey<T>) ? bit_cast<T>(limit) : infinity<T>();
      if (!full) reach = min(reach, scanner.reach_of(k_));
      if (limit == 0) return;
      found_.assign(keys, indices, sizes[i]);
      scanner.collect(reach, limit, found_);
      if (found_.size == sizes[i]) return;
      found_.partial_sort(k_);
      sizes[i] = found_.size;
      std::copy_n(found_.keys.get(), sizes[i], keys);
      std::copy_n(found_.indices.get(), sizes[i], indices);
    });
    for (int i = 0; i < count; ++i)
      write_row(args_, b_, first + i, &keys_[i * k_], &indices_[i * k_], sizes[i]);
  }

 private:
  const Knn<T>& args_;
  int64_t b_, k_;
  Buffer<I> keys_, indices_;
  Candidates<I> found_;
};

}  // namespace

template <class T>
void knn(const Context& context, const Knn<T>& args) {
  const Search<T>& search = args.search;
  if (search.points.dimensions == 3)
    return search_neighbors(context, search, [&] {
      return [&](int64_t b, int64_t q, const Candidates<Int<T>>& found) {
        write_row(args, b, q, found.keys.get(), found.indices.get(), found.size);
      };
    });
  for_each_cloud(context, search.batch, search.queries, search.points, [&](int64_t b, int threads) {
    scan_by_product(search, b, threads, [&] { return BlockOfLists<T>(args, b); });
    const Int<T> none = 0;
    for (int64_t q = search.queries.length(b); q < search.queries.span(b); ++q)
      write_row(args, b, q, &none, &none, 0);
  });
}
RX_INSTANTIATE(knn, Knn)

}  // namespace rx
