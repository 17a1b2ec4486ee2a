// Paged attention. A block takes a tile of queries through one page at a time. Its warps divide the positions
// for the scores and the dimensions for the values, and read the rows straight into the tensor cores.
#include "ops/cuda/kernels/caches.cuh"

namespace sluice::cuda {
namespace {

constexpr int kPage = static_cast<int>(kPageTokens);
constexpr int kAttendWarps = kPage / 8;
constexpr int kAttendThreads = kAttendWarps * kLanes;

SLUICE_DEVICE int row_width(const CacheShape& shape) {
  return max(shape.key_dim, shape.value_start + shape.value_dim);
}

// One key/value head's rows of a page.
struct HeadPage {
  SLUICE_DEVICE HeadPage(const CacheShape& shape, std::uint8_t* page, int kv_head)
      : first(page + shape.first_byte + kv_head * shape.head_bytes), row_bytes(shape.row_bytes) {}

  SLUICE_DEVICE std::uint8_t* row(int slot) const { return first + slot * row_bytes; }
  SLUICE_DEVICE float* marks() const { return reinterpret_cast<float*>(row(kPage)); }

  std::uint8_t* first;
  int row_bytes;
};

// One warp handles each head of a token.
template <class Cache>
__global__ void store(StoreCall call) {
  const CacheShape& shape = call.shape;
  const RowPlace place = call.places[block_x()];
  const HeadPage page(shape, place.page, block_y());
  const int width = row_width(shape);
  const auto value = [&](int dim) -> float {
    if (dim < shape.key_dim) return call.keys[place.row][block_y() * shape.key_dim + dim];
    return dim < width ? call.values[place.row][block_y() * shape.value_dim + dim - shape.key_dim] : 0;
  };
  Word top = 0;
  SLUICE_UNROLL_BY_4 for (int dim = lane(); dim < width; dim += kLanes) {
    top = max(top, magnitude_bits(value(dim)));
  }
  const bool fits = max_lanes(top) <= magnitude_bits(Cache::kLargest);
  for (int first = 0; first < width; first += kLanes)
    Cache::store(page.row(place.slot), width, first + lane(), fits ? value(first + lane()) : 0);
  if (lane() == 0) page.marks()[place.slot] = fits ? 0 : not_a_number();
}

// A tile's queries of one key/value head, and the pages that any of them sees.
struct Queries {
  SLUICE_DEVICE Queries(const AttendCall& given, int tile_index, int head)
      : call(given),
        tile(given.tiles[tile_index]),
        kv_head(head),
        index(tile_index * given.shape.kv_heads + head),
        first_page(first_seen(position(0)) / kPage),
        last_page(position(tile.queries - 1) / kPage) {}

  SLUICE_DEVICE int position(int query) const {
    return min(tile.position + (tile.first_query + query) / call.group, static_cast<int>(call.last_position));
  }
  SLUICE_DEVICE int first_seen(int at) const {
    if (call.window != 0 && at >= call.window) return at + 1 - call.window;
    return call.skips_first != 0 && at > 0 ? 1 : 0;
  }
  // Returns the strand's first page, or an index past the last page if the strand has none.
  SLUICE_DEVICE int first_of(int strand) const {
    return first_page + ((strand - first_page) & (kStrands - 1));
  }

  SLUICE_DEVICE float* in(Rows rows, int dim, int query) const {
    const int at = tile.first_query + query;
    return rows[tile.first_row + at / call.group] + (kv_head * call.group + at % call.group) * dim;
  }
  // Returns what a query adds to the score of the position `at`, which it must see.
  SLUICE_DEVICE float bias(int query, int at) const {
    const int distance = position(query) - at;
    if (distance >= call.bias_distances) return 0;
    const float* state = in(call.bias_states, call.bias_dim, min(query, tile.queries - 1));
    float sum = 0;
    SLUICE_UNROLL_BY_4 for (int i = 0; i < call.bias_dim; ++i) sum =
        fmaf(load<float>(state + i), load<float>(call.bias_table[distance] + i), sum);
    return sum;
  }
  // Returns the softmax weight of a query's sink, given its maximum score.
  SLUICE_DEVICE float sink(int query, float top) const {
    return call.sinks.data == nullptr ? 0 : expf(*in(call.sinks, 1, query) - top);
  }
  // Returns a query's partial result for a strand: its weighted values, and then its Softmax.
  SLUICE_DEVICE float* partial(int query, int strand) const {
    return call.partials + static_cast<std::size_t>((index * kTileQueries + query) * kStrands + strand) *
                               partial_floats(call.shape.value_dim);
  }

  const AttendCall& call;
  QueryTile tile;
  int kv_head;
  int index;
  int first_page;
  int last_page;
};

// The rows that a tile takes at once. They are one page of the KV cache, or as many of the positions that a
// sparse tile has selected.
class TileRows {
 public:
  SLUICE_DEVICE TileRows(const Queries& queries, int index)
      : queries_(queries), first_(index * kPage), page_(page_at(first_)) {}

  // Counts only the positions that the tile attends to.
  SLUICE_DEVICE int nth(int slot) const { return first_ + slot; }

  // A slot past the token's own gives some position in the cache.
  SLUICE_DEVICE int position(int slot) const {
    if (!is_sparse()) return nth(slot);
    const int shift = queries_.call.group_shift;
    const int group = nth(slot) >> shift;
    const int within = nth(slot) - (group << shift);
    if (group < queries_.call.top_k) return (load<int>(queries_.tile.selected + group) << shift) + within;
    return static_cast<int>(queries_.tile.cached_position) - max(queries_.position(0) - nth(slot), 0);
  }

  SLUICE_DEVICE const std::uint8_t* row(int slot) const {
    if (!is_sparse()) return page_.row(slot);
    const int at = position(slot);
    return page_at(at).row(at % kPage);
  }

  // Returns the marks of four slots, from a multiple of four on.
  SLUICE_DEVICE Vec<float, 4> marks(int slot) const {
    if (!is_sparse()) return load<Vec<float, 4>>(page_.marks() + slot);
    Vec<float, 4> all;
    SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
      const int at = position(slot + i);
      all[i] = load<float>(page_at(at).marks() + at % kPage);
    }
    return all;
  }

 private:
  SLUICE_DEVICE bool is_sparse() const { return queries_.tile.selected != nullptr; }
  SLUICE_DEVICE HeadPage page_at(int at) const {
    return {queries_.call.shape, queries_.tile.pages[at / kPage], queries_.kv_head};
  }

  const Queries& queries_;
  int first_;
  HeadPage page_;
};

// The online softmax state: the maximum score so far, and the sum of exp(score - top). Masked positions leave
// it unchanged.
struct Softmax {
  // Merges `other` into this state, and returns the factors that rescale its weighted values and the other's.
  SLUICE_DEVICE Vec<float, 2> merge(const Softmax& other) {
    const float both = fmaxf(top, other.top);
    const Vec<float, 2> factors = {expf(top - both), expf(other.top - both)};
    top = both;
    sum = blend(factors, sum, other.sum);
    return factors;
  }

  static SLUICE_DEVICE float blend(const Vec<float, 2>& factors, float own, float other) {
    return fmaf(own, factors[0], other * factors[1]);
  }

  float top = -3e38F;
  float sum = 0;
};

// The strides keep the lanes of one read on different banks.
template <class Element>
struct AttendMemory {
  static constexpr int query_stride(int key_dim) { return (key_dim + 63) / 64 * 64 + 32; }
  static constexpr std::size_t bytes(int key_dim) {
    return sizeof(AttendMemory) + kTileQueries * sizeof(Element) * query_stride(key_dim);
  }
  SLUICE_DEVICE Element* query(int index, int key_dim) {
    return reinterpret_cast<Element*>(this + 1) + index * query_stride(key_dim);
  }

  Vec<float, kPage + 8> scores[kTileQueries];
  Vec<Element, kPage + 16> weights[kTileQueries];
  Softmax softmax[kTileQueries];
  float rescales[kTileQueries];  // factors for the sums from before the last page
};

// One thread block's attention work. Each lane sums kDims value dimensions for the tensor cores, so that a
// warp has 8 * kDims.
template <class Cache, int kDims>
class AttentionBlock {
 public:
  using Local = typename Cache::Local;
  using Memory = AttendMemory<typename Local::Element>;
  // Entry r of [j] is for query g + 8 * (r / 2), and for dim(j, r).
  using Values = Vec<Vec<float, 4>, kDims>;

  SLUICE_DEVICE explicit AttentionBlock(const Queries& queries)
      : queries_(queries), shape_(queries.call.shape), memory_(*shared_memory<Memory>()) {
    for (int query = warp(); query < kTileQueries; query += kAttendWarps) {
      const float* given =
          queries.in(queries.call.queries, shape_.key_dim, min(query, queries.tile.queries - 1));
      SLUICE_UNROLL_BY_4 for (int at = lane(); at < shape_.key_dim; at += kLanes) {
        memory_.query(query, shape_.key_dim)[at] = Local::narrow(load<float>(given + at));
      }
    }
    __syncthreads();
  }

  static SLUICE_DEVICE int dim(int j, int r) { return (8 * warp() + lane() % 4 * 2 + r % 2) * kDims + j; }
  static SLUICE_DEVICE int query(int half) { return lane() / 4 + 8 * half; }
  // The result is valid from the end of one take_strand() until the next.
  SLUICE_DEVICE Softmax softmax(int half) const { return memory_.softmax[query(half)]; }

  // The strand must have a page.
  SLUICE_DEVICE Values take_strand(int strand) {
    Values values = {};
    Softmax own;
    SLUICE_KEEP_LOOP for (int at = queries_.first_of(strand); at <= queries_.last_page; at += kStrands) {
      const TileRows page(queries_, at);
      score(page);
      __syncthreads();
      weigh(page, own);
      __syncthreads();
      if (8 * warp() * kDims < shape_.value_dim) add_values(page, values);
    }
    return values;
  }

 private:
  using Math = typename Cache::Math;
  template <int kWords>
  using Operand = typename Math::template Operand<kWords>;

  template <int kCount>
  static SLUICE_DEVICE auto read_local(const typename Local::Element* at, bool exists = true) {
    using Run = typename Local::template Run<kCount>;
    return exists ? *reinterpret_cast<const Run*>(at) : Run{};
  }

  template <int kCount>
  SLUICE_DEVICE auto read_cached(const std::uint8_t* row, int at, bool exists) const {
    return exists ? Cache::template read<kCount>(row, row_width(shape_), at)
                  : typename Cache::template Run<kCount>{};
  }

  SLUICE_DEVICE void score(const TileRows& page) {
    const int key_dim = shape_.key_dim;
    const std::uint8_t* row = page.row(8 * warp() + lane() / 4);
    for (int at = lane() % 4 * 128; at < shape_.row_bytes; at += 4 * 128) prefetch(row + at);
    Vec<float, 4> sums = {};
    SLUICE_UNROLL_BY_4 for (int first = 0; first < key_dim; first += 32) {
      const int at = first + lane() % 4 * 8;
      const auto key = read_cached<8>(row, at, at < key_dim);
      const auto low = read_local<8>(memory_.query(query(0), key_dim) + at, at < key_dim);
      const auto high = read_local<8>(memory_.query(query(1), key_dim) + at, at < key_dim);
      SLUICE_UNROLL for (int step = 0; step < 2; ++step) {
        Operand<4> a;
        Operand<2> b;
        SLUICE_UNROLL for (int i = 0; i < 2; ++i) {
          set_along(a, 2 * i, low, 2 * step + i);
          set_along(a, 2 * i + 1, high, 2 * step + i);
          set_along(b, i, key, 2 * step + i);
        }
        Math::multiply(a, b, sums);
      }
    }
    SLUICE_UNROLL for (int r = 0; r < 4; ++r) {
      memory_.scores[query(r / 2)][8 * warp() + lane() % 4 * 2 + r % 2] = sums[r];
    }
  }

  // Sixteen threads share a query, and keep its Softmax in `own`.
  SLUICE_DEVICE void weigh(const TileRows& page, Softmax& own) {
    const int index = thread_index() / 16;
    const int slot = thread_index() % 16 * 4;
    const int last = queries_.position(index);
    const int first = queries_.first_seen(last);
    Vec<float, 4> scores = page.marks(slot);
    float top = own.top;
    SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
      scores[i] = first <= page.position(slot + i) && page.nth(slot + i) <= last
                      ? fmaf(memory_.scores[index][slot + i], queries_.call.scale, scores[i]) +
                            queries_.bias(index, page.nth(slot + i))
                      : minus_infinity();
      top = fmaxf(top, scores[i]);
    }
    top = max_lanes<1, 16>(top);
    float sum = 0;
    SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
      const float weight = expf(scores[i] - top);
      memory_.weights[index][slot + i] = Local::narrow(weight);
      sum += weight;
    }
    const float rescale = expf(own.top - top);
    own = {top, fmaf(own.sum, rescale, sum_lanes<1, 16>(sum))};
    if (slot != 0) return;
    memory_.softmax[index] = own;
    memory_.rescales[index] = rescale;
  }

  SLUICE_DEVICE void add_values(const TileRows& page, Values& values) const {
    SLUICE_UNROLL for (int i = 0; i < 4 * kDims; ++i) values[i / 4][i % 4] *=
        memory_.rescales[query(i % 4 / 2)];
    const int at = (8 * warp() + lane() / 4) * kDims;
    SLUICE_KEEP_LOOP for (int slot = lane() % 4 * 4; slot < kPage; slot += 16) {
      typename Cache::template Run<kDims> rows[4];
      SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
        rows[i] = read_cached<kDims>(page.row(slot + i), shape_.value_start + at, at < shape_.value_dim);
      }
      Operand<4> a;
      SLUICE_UNROLL for (int r = 0; r < 4; ++r) {
        set_along(a, r, read_local<4>(&memory_.weights[query(r % 2)][slot]), r / 2);
      }
      SLUICE_UNROLL for (int j = 0; j < kDims; ++j) {
        Operand<2> b;
        set_across(b, 0, rows[0], rows[1], j);
        set_across(b, 1, rows[2], rows[3], j);
        Math::multiply(a, b, values[j]);
      }
    }
  }

  const Queries& queries_;
  const CacheShape& shape_;
  Memory& memory_;
};

// Calls write(half, dim, j, r) for each of a thread's values that exists.
template <class Block, int kDims, class Write>
SLUICE_DEVICE void for_each_value(const Queries& queries, Write write) {
  SLUICE_UNROLL for (int i = 0; i < 4 * kDims; ++i) {
    const int r = i / kDims;
    const int dim = Block::dim(i % kDims, r);
    if (Block::query(r / 2) < queries.tile.queries && dim < queries.call.shape.value_dim)
      write(r / 2, dim, i % kDims, r);
  }
}

template <class Cache, int kDims>
__global__ void __launch_bounds__(kAttendThreads, 1) whole(const __grid_constant__ AttendCall call) {
  using Block = AttentionBlock<Cache, kDims>;
  // The last tiles have the most to do, so they start first.
  const Queries queries(call, static_cast<int>(gridDim.x - 1 - blockIdx.x), block_y());
  Block block(queries);
  typename Block::Values totals = {};
  Softmax softmax[2];
  SLUICE_KEEP_LOOP for (int strand = 0; strand < kStrands; ++strand) {
    if (queries.first_of(strand) > queries.last_page) continue;
    const typename Block::Values values = block.take_strand(strand);
    const Vec<float, 2> factors[2] = {softmax[0].merge(block.softmax(0)), softmax[1].merge(block.softmax(1))};
    SLUICE_UNROLL for (int i = 0; i < 4 * kDims; ++i) {
      totals[i / 4][i % 4] = Softmax::blend(factors[i % 4 / 2], totals[i / 4][i % 4], values[i / 4][i % 4]);
    }
  }
  for_each_value<Block, kDims>(queries, [&](int half, int dim, int j, int r) {
    queries.in(call.out, call.shape.value_dim, Block::query(half))[dim] =
        totals[j][r] / (softmax[half].sum + queries.sink(Block::query(half), softmax[half].top));
  });
}

template <class Cache, int kDims>
__global__ void __launch_bounds__(kAttendThreads, 1) one_strand(const __grid_constant__ AttendCall call) {
  using Block = AttentionBlock<Cache, kDims>;
  const Queries queries(call, block_x(), block_y());
  if (queries.first_of(block_z()) > queries.last_page) return;
  Block block(queries);
  const typename Block::Values values = block.take_strand(block_z());
  for_each_value<Block, kDims>(queries, [&](int half, int dim, int j, int r) {
    float* partial = queries.partial(Block::query(half), block_z());
    partial[dim] = values[j][r];
    if (dim == 0) *reinterpret_cast<Softmax*>(partial + call.shape.value_dim) = block.softmax(half);
  });
}

// Merges the strands' partial results, with one thread for each value dimension of a query.
__global__ void __launch_bounds__(kMaxValueDim) merge(const __grid_constant__ AttendCall call) {
  constexpr int kInFlight = 8;
  const Queries queries(call, block_x(), block_y());
  const int value_dim = call.shape.value_dim;
  if (block_z() >= queries.tile.queries || thread_index() >= value_dim) return;
  Softmax softmax;
  float total = 0;
  SLUICE_KEEP_LOOP for (int first = 0; first < kStrands; first += kInFlight) {
    Softmax parts[kInFlight];
    float values[kInFlight] = {};
    SLUICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      if (queries.first_of(first + i) > queries.last_page) continue;
      const float* partial = queries.partial(block_z(), first + i);
      parts[i] = load<Softmax>(partial + value_dim);
      values[i] = load<float>(partial + thread_index());
    }
    SLUICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      if (queries.first_of(first + i) <= queries.last_page)
        total = Softmax::blend(softmax.merge(parts[i]), total, values[i]);
    }
  }
  queries.in(call.out, value_dim, block_z())[thread_index()] =
      total / (softmax.sum + queries.sink(block_z(), softmax.top));
}

template <class Action>
Launch with_cache(KvCacheType type, Action action) {
  if (type == KvCacheType::kF32) return action(F32Rows());
  return type == KvCacheType::kQ16 ? action(F16Rows()) : action(ByteRows());
}

template <class Cache, int kDims = 2>
Launch attend(const AttendCall& call, std::size_t tiles, bool is_split) {
  if constexpr (kPage * kDims < kMaxValueDim) {
    if (call.shape.value_dim > 8 * kAttendWarps * kDims)
      return attend<Cache, 2 * kDims>(call, tiles, is_split);
  }
  return {is_split ? entry<one_strand<Cache, kDims>>() : entry<whole<Cache, kDims>>(),
          {tiles, static_cast<std::size_t>(call.shape.kv_heads), is_split ? std::size_t{kStrands} : 1},
          kAttendThreads,
          AttentionBlock<Cache, kDims>::Memory::bytes(call.shape.key_dim),
          call};
}

}  // namespace

Launch store_kv(KvCacheType type, const StoreCall& call, std::size_t rows) {
  return with_cache(type, [&](auto cache) {
    return Launch(entry<store<decltype(cache)>>(), {rows, static_cast<std::size_t>(call.shape.kv_heads)},
                  kLanes, 0, call);
  });
}

Launch attend_whole(KvCacheType type, const AttendCall& call, std::size_t tiles) {
  return with_cache(type, [&](auto cache) { return attend<decltype(cache)>(call, tiles, false); });
}

std::array<Launch, 2> attend_split(KvCacheType type, const AttendCall& call, std::size_t tiles) {
  return {with_cache(type, [&](auto cache) { return attend<decltype(cache)>(call, tiles, true); }),
          Launch(entry<merge>(), {tiles, static_cast<std::size_t>(call.shape.kv_heads), kTileQueries},
                 round_up(call.shape.value_dim, kLanes), 0, call)};
}

}  // namespace sluice::cuda
