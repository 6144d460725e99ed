// Normals. A point's neighbours go from search.h straight into its covariance, and those wait until
// there is one for each lane of a vector, whose eigenvectors are then found together.
#include "kernels/estimate_normals.h"
#include "common/covariance.h"
#include "cpu/search.h"

namespace rx {
namespace {

template <class T>
class NormalWriter {
 public:
  explicit NormalWriter(const EstimateNormals<T>& args) : args_(args) {}
  NormalWriter(const NormalWriter&) = delete;
  ~NormalWriter() { flush(); }

  void operator()(int64_t b, int64_t q, const Candidates<Int<T>>& found) {
    const Search<T>& search = args_.search;
    const int64_t row = search.queries.first(b) + q;
    if (q >= search.queries.length(b)) return store_point(args_.normals, row, {});
    const Scatter<double> own = scatter_about(load_point(search.queries.xyz, row),
                                              search.points.of(b), found.indices.get(), found.size);
    set_lane(scatter_.sum, own.sum);
    set_lane(scatter_.squares, own.squares);
    set_lane(scatter_.crossed, own.crossed);
    counts_[waiting_] = found.size;
    rows_[waiting_] = row;
    if (++waiting_ == kLanes<double>) flush();
  }

 private:
  using V = Vec<double>;

  void set_lane(Vec3<V>& lanes, Vec3<double> value) const {
    lanes.x[waiting_] = value.x;
    lanes.y[waiting_] = value.y;
    lanes.z[waiting_] = value.z;
  }

  void flush() {
    if (waiting_ == 0) return;
    const Vec3<V> normal = Eigensystem<V>::of(scatter_, counts_).axes[2];
    for (int i = 0; i < waiting_; ++i)
      store_point(args_.normals, rows_[i], {T(normal.x[i]), T(normal.y[i]), T(normal.z[i])});
    waiting_ = 0;
  }

  const EstimateNormals<T>& args_;
  Scatter<V> scatter_{};
  V counts_{};
  int64_t rows_[kLanes<double>];
  int waiting_ = 0;
};

}  // namespace

template <class T>
void estimate_normals(const Context& context, const EstimateNormals<T>& args) {
  search_neighbors(context, args.search, [&] { return NormalWriter<T>(args); });
}
RX_INSTANTIATE(estimate_normals, EstimateNormals)

}  // namespace rx
