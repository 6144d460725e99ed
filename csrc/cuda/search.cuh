// Neighbour search, for knn and group: a warp a query, handing its sorted neighbours to a Writer.
//
// A small float cloud sits in shared memory and its distances in registers. The warp guesses a
// radius that admits a little over k points, compacts those, and sorts only them. Any other cloud
// streams past a list that is cut back to the best k whenever it fills: all of it, or through the
// Tree only the tiles that can matter.
#pragma once

#include "cuda/candidates.cuh"
#include "kernels.h"

namespace rx {

constexpr int kSearchWarps = 8, kListRoom = 128;

// The room that stream_nearest needs, and the size at which it cuts its list.
RX_HOST_DEVICE int64_t cut_size(int64_t k) { return k + max<int64_t>(k / 2, 16); }
RX_HOST_DEVICE int64_t list_room(int64_t k) { return cut_size(k) + kWarp; }

// source(bound, visit) offers entries to visit, and may skip those that are not before bound.
template <class T, class Source>
__device__ void stream_nearest(Candidates<T>& found, int k, Source source) {
  Entry<T> bound = Entry<T>::last();
  int64_t limit = k;  // take a bound as soon as there is one
  source(bound, [&](Entry<T> entry) {
    found.append(entry, entry < bound);
    if (found.size < limit) return;
    found.partial_sort(k);
    bound = found.entries[k - 1], limit = cut_size(k);
  });
}

// Fills `found` with at least the k nearest, unless too many points tie for the last places.
template <int kEach>
__device__ bool collect_within_radius(const float4* cloud, Vec3<float> query, int k, int size,
                                      Candidates<float>& found) {
  uint32_t keys[kEach], nearest = kNanKey<float>;
#pragma unroll
  for (int j = 0; j < kEach; ++j) {
    const float4 p = cloud[j * kWarp + lane_id()];
    keys[j] = distance_key(squared_distance(Vec3<float>{p.x, p.y, p.z}, query));
    nearest = min(nearest, keys[j]);
  }
  const int most = min<int>(round_up(k + 16, kWarp), kListRoom);
  const float wanted = 0.5f * (k + most);
  // On a surface the count grows as the squared radius, and a lane's nearest is about the 32nd.
  float guess = warp_sum(bit_cast<float>(nearest)) * wanted / (kWarp * kWarp);
  if (size <= most) guess = infinity<float>();
  uint32_t low = 0, high = kNanKey<float>;  // too few keys are below `low`, too many below `high`
  for (int round = 0; high - low > 1; ++round) {
    uint32_t limit = bit_cast<uint32_t>(guess);
    if (round >= 4 || limit <= low || limit >= high) limit = low + (high - low) / 2;
    int mine = 0;
#pragma unroll
    for (int j = 0; j < kEach; ++j) mine += keys[j] < limit;
    const int count = warp_sum(mine);
    if (count >= k && count <= most) {
      Entry<float>* to = found.entries + warp_sum_before(mine);
#pragma unroll
      for (int j = 0; j < kEach; ++j)
        if (keys[j] < limit) *to++ = {uint32_t(j * kWarp + lane_id()), keys[j]};
      found.size = count;
      return true;
    }
    (count < k ? low : high) = limit;
    guess = bit_cast<float>(limit) * wanted / max(count, 1);
  }
  return false;
}

template <int kEach, class Writer>
__global__ __launch_bounds__(kSearchWarps* kWarp,
                             kEach > 32 ? 1 : 2) void search_in_registers(Search<float> search,
                                                                          int blocks_per_cloud,
                                                                          Writer write) {
  __shared__ float4 cloud[kEach * kWarp];
  __shared__ Entry<float> lists[kSearchWarps][kListRoom];
  const int64_t b = blockIdx.x / blocks_per_cloud, asked = search.queries.length(b);
  const int size = search.points.length(b), k = min<int64_t>(search.k, size);
  for (int i = threadIdx.x; i < kEach * kWarp; i += kSearchWarps * kWarp) {
    const Vec3<float> p =
        i < size ? search.points.point(b, i) : Vec3<float>{not_a_number<float>(), 0, 0};
    cloud[i] = {p.x, p.y, p.z, 0};
  }
  __syncthreads();
  for (int64_t q = blockIdx.x % blocks_per_cloud * kSearchWarps + warp_id();
       q < search.queries.size; q += blocks_per_cloud * kSearchWarps) {
    Candidates<float> found{lists[warp_id()]};
    if (q < asked && k > 0) {
      const Vec3<float> query = search.queries.point(b, q);
      if (!collect_within_radius<kEach>(cloud, query, k, size, found))
        stream_nearest(
            found, k, [&](const auto&, auto visit) { scan_cloud(search.points, b, query, visit); });
      found.partial_sort(k);
    }
    write(b, q, found);
    warp_sync();
  }
}

// With `in_tree_order` the queries are the tree's own points, and neighbouring warps share its
// tiles.
template <class T, bool kIndexed, class Writer>
__global__ __launch_bounds__(kSearchWarps* kWarp, sizeof(T) == 4 ? 3 : 2) void search_by_streaming(
    Search<T> search, Tree<T> tree, bool in_tree_order, Entry<T>* long_lists, int64_t room,
    Writer write) {
  __shared__ Entry<T> lists[kSearchWarps][kListRoom];
  __shared__ typename Tree<T>::Path paths[kIndexed ? kSearchWarps : 1];
  const int64_t warp = thread_number() / kWarp, queries = search.queries.size;
  for (int64_t row = warp; row < search.batch * queries; row += int64_t{gridDim.x} * kSearchWarps) {
    const int64_t b = row / queries, size = search.points.length(b);
    const int k = min(search.k, size);
    int64_t q = row - b * queries;
    if (kIndexed && in_tree_order && q < size) q = tree.point(b, q).index;
    Candidates<T> found{long_lists ? long_lists + warp * room : lists[warp_id()]};
    if (q < search.queries.length(b) && k > 0) {
      const Vec3<T> query = search.queries.point(b, q);
      stream_nearest(found, k, [&](const Entry<T>& bound, auto visit) {
        if constexpr (kIndexed)
          tree.search(b, query, bound, paths[warp_id()], visit);
        else
          scan_cloud(search.points, b, query, visit);
      });
      found.partial_sort(k);
    }
    write(b, q, found);
    warp_sync();
  }
}

// Calls write(b, query, neighbours) on a whole warp for every query, padded ones too. The
// neighbours are Candidates, nearest first, and the writer may change them.
template <class T, class Writer>
void search_neighbors(const Context& context, const Search<T>& search, Writer write) {
  const int64_t batch = search.batch, size = search.points.size, queries = search.queries.size;
  if (batch * queries == 0) return;
  const int64_t room = list_room(min(search.k, size)), threads = kSearchWarps * kWarp;
  const int64_t resident = 8 * multiprocessors(context);
  if constexpr (sizeof(T) == 4) {
    if (size <= 64 * kWarp && room <= kListRoom) {
      // Few enough blocks that each one's copy of the cloud serves several queries.
      const int per_cloud = clamp(resident / batch, 1, ceil_div(queries, kSearchWarps));
      const auto kernel = size <= 8 * kWarp    ? search_in_registers<8, Writer>
                          : size <= 16 * kWarp ? search_in_registers<16, Writer>
                          : size <= 32 * kWarp ? search_in_registers<32, Writer>
                                               : search_in_registers<64, Writer>;
      return launch(context, kernel, batch * per_cloud, threads, search, per_cloud, write);
    }
  }
  int64_t blocks = min(ceil_div(batch * queries, kSearchWarps), 16 * resident);
  Entry<T>* long_lists = nullptr;
  if (room > kListRoom) {
    blocks = clamp((1 << 23) / (room * kSearchWarps), 1, min(blocks, resident));
    long_lists = context.scratch<Entry<T>>(blocks * kSearchWarps * room);
  }
  const bool indexed = tree_pays(batch, queries, size);
  const bool is_own = search.queries.xyz == search.points.xyz && queries == size;
  launch(context,
         indexed ? search_by_streaming<T, true, Writer> : search_by_streaming<T, false, Writer>,
         blocks, threads, search,
         indexed ? Tree<T>::build(context, batch, search.points) : Tree<T>{}, is_own, long_lists,
         room, write);
}

}  // namespace rx
