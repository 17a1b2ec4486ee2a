#include "ops/cpu/attention_driver.h"

namespace sluice::cpu {
namespace {

// The queries and partial results of this many blocks fit in the L2 cache beside a segment's pages.
constexpr std::size_t kMaxRun = 4;

}  // namespace

AttentionDriver::AttentionDriver(Workers& workers, KvCacheType type)
    : workers_(workers),
      type_(type),
      kernels_(workers.kernels().attention),
      cache_(type == KvCacheType::kF32    ? kernels_.floats
             : type == KvCacheType::kInt8 ? kernels_.bytes
                                          : kernels_.shorts) {}

std::size_t AttentionDriver::work_bytes(const AttentionShape& shape, std::size_t context) const {
  const std::size_t tasks = kTasksPerThread * workers_.count();
  return (workers_.count() * GatheredSegment::work_floats(shape, type_) +
          (tasks + kMaxRun * workers_.count()) * (packed_query_floats(shape) + partial_floats(shape)) +
          (ceil_div(context, kSegmentTokens) + kMaxSharedPrefixes + 1) * partial_floats(shape)) *
         sizeof(float);
}

void AttentionDriver::attend(const AttentionArgs& op, Spans spans) {
  if (plan_.make(op, spans, type_, kernels_.query_lanes) < workers_.count())
    plan_.make(op, spans, type_, kernels_.query_lanes / 2);
  // A block that starts at a later lane of a prefix's result loads whole vectors past its end.
  prefix_results_ = prefix_memory_.take<float>((plan_.prefixes().size() + 1) * partial_floats(op.shape));
  is_in_prefixes_ = true;
  run(plan_.prefixes());
  is_in_prefixes_ = false;
  run(plan_.blocks());
}

void AttentionDriver::append(const KvAppendArgs& op, Spans spans) {
  for (const SpanState& span : spans) {
    workers_.run_light(span.rows, op.shape.kv_heads * op.shape.row_width(),
                       [&](std::size_t token, WorkArea& /*area*/) { cache_.append(op, span, token, type_); });
  }
}

void AttentionDriver::run(Blocks blocks) {
  std::size_t segments = 0;
  for (const Block& block : blocks) segments += block.segments();
  // A block with over half of a thread's fair share would leave the others waiting.
  const std::size_t max_whole = std::max<std::size_t>(1, segments / (2 * workers_.count()));
  const std::size_t wanted_tasks = kTasksPerThread * workers_.count();
  const std::size_t max_run = std::clamp<std::size_t>(blocks.size() / wanted_tasks, 1, kMaxRun);
  runs_.clear();
  long_blocks_.clear();
  for (const Block& block : blocks) {
    if (block.segments() > max_whole) {
      long_blocks_.push_back(&block);
      continue;
    }
    const Blocks last = runs_.empty() ? Blocks() : runs_.back();
    if (last.size() < max_run && last.data() + last.size() == &block && last[0].span == block.span) {
      runs_.back() = {last.data(), last.size() + 1};
    } else {
      runs_.emplace_back(&block, 1);
    }
  }
  workers_.run(runs_.size(), [&](std::size_t i, WorkArea& area) { attend_on_one_thread(runs_[i], area); });

  // Taking only as many as keep the threads busy bounds the memory for partial results.
  for (auto next = long_blocks_.begin(); next != long_blocks_.end();) {
    split_.clear();
    for (std::size_t tasks = 0; next != long_blocks_.end() && tasks < wanted_tasks; ++next) {
      split_.push_back({*next});
      tasks += (*next)->segments();
    }
    attend_by_segments();
  }
}

void AttentionDriver::attend_on_one_thread(Blocks blocks, WorkArea& area) const {
  const AttentionShape& shape = blocks[0].op->shape;
  const ValueRange all{0, shape.value_dim};
  const std::size_t block_floats = packed_query_floats(shape) + partial_floats(shape);
  auto* work = area.take<float>(segment_floats(shape) + partial_floats(shape) + blocks.size() * block_floats);
  float* partial = work + segment_floats(shape);
  const auto total = [&](std::size_t i) { return partial + partial_floats(shape) + i * block_floats; };
  const auto queries = [&](std::size_t i) { return total(i) + partial_floats(shape); };

  std::array<const float*, kMaxRun> so_far{};
  std::size_t first = SIZE_MAX;
  std::size_t end = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    cache_.pack_queries(blocks[i], queries(i));
    so_far[i] = prefix_result(blocks[i]);
    first = std::min(first, blocks[i].first_segment());
    end = std::max(end, blocks[i].end_segment());
  }
  for (std::size_t segment = first; segment < end; ++segment) {
    std::optional<GatheredSegment> gathered;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      if (segment < blocks[i].first_segment() || segment >= blocks[i].end_segment()) continue;
      attend_segment(blocks[i], queries(i), segment, gathered, work,
                     so_far[i] == nullptr ? total(i) : partial);
      if (so_far[i] != nullptr) kernels_.merge(blocks[i], all, so_far[i], partial, total(i));
      so_far[i] = total(i);
    }
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) finish(blocks[i], all, total(i));
}

void AttentionDriver::attend_by_segments() {
  const AttentionShape& shape = split_[0].block->op->shape;
  const std::size_t stride = partial_floats(shape);
  const auto floats = [&](const SplitBlock& split) {
    return packed_query_floats(shape) + split.block->segments() * stride;
  };
  std::size_t total_floats = 0;
  for (const SplitBlock& split : split_) total_floats += floats(split);
  auto* memory = split_memory_.take<float>(total_floats);
  for (SplitBlock& split : split_) {
    split.queries = std::exchange(memory, memory + floats(split));
    split.partials = split.queries + packed_query_floats(shape);
  }

  workers_.run_light(
      split_.size(), split_[0].block->count * shape.key_dim,
      [&](std::size_t i, WorkArea& /*area*/) { cache_.pack_queries(*split_[i].block, split_[i].queries); });
  workers_.run_parts(
      split_, [](const SplitBlock& split) { return split.block->segments(); },
      [&](const SplitBlock& split, std::size_t segment, WorkArea& area) {
        std::optional<GatheredSegment> gathered;
        attend_segment(*split.block, split.queries, split.block->first_segment() + segment, gathered,
                       area.take<float>(segment_floats(shape)), split.partials + segment * stride);
      });

  // Each dimension is merged on its own, in the order of the segments.
  const std::size_t ranges = std::min(shape.value_dim, ceil_div(workers_.count(), split_.size()));
  workers_.run(split_.size() * ranges, [&](std::size_t task, WorkArea& area) {
    const SplitBlock& split = split_[task / ranges];
    const ValueRange range{shape.value_dim * (task % ranges) / ranges,
                           shape.value_dim * (task % ranges + 1) / ranges};
    auto* total = area.take<float>(stride);
    const float* so_far = prefix_result(*split.block);
    for (std::size_t segment = 0; segment < split.block->segments(); ++segment) {
      const float* partial = split.partials + segment * stride;
      if (so_far != nullptr) kernels_.merge(*split.block, range, so_far, partial, total);
      so_far = so_far != nullptr ? total : partial;
    }
    finish(*split.block, range, so_far);
  });
}

std::size_t AttentionDriver::segment_floats(const AttentionShape& shape) const {
  return kSegmentWorkFloats + GatheredSegment::work_floats(shape, type_);
}

void AttentionDriver::attend_segment(const Block& block, const float* queries, std::size_t segment,
                                     std::optional<GatheredSegment>& gathered, float* work,
                                     float* partial) const {
  if (!block.is_sparse) return cache_.attend(block, queries, segment, work, partial);
  if (!gathered || !gathered->serves(block))
    gathered.emplace(block, segment, cache_, work + kSegmentWorkFloats);
  cache_.attend(gathered->view_of(block), queries, segment, work, partial);
}

const float* AttentionDriver::prefix_result(const Block& block) const {
  if (block.prefix == AttentionPlan::kNoPrefix) return nullptr;
  return prefix_results_ + block.prefix * partial_floats(block.op->shape) + block.prefix_lane;
}

void AttentionDriver::finish(const Block& block, ValueRange range, const float* total) const {
  if (!is_in_prefixes_) return kernels_.write_output(block, range, total);
  float* kept = prefix_results_ + (&block - plan_.prefixes().data()) * partial_floats(block.op->shape);
  // The rows before the values go with the first range.
  const std::size_t first = range.first == 0 ? 0 : (kPartialHeaderRows + range.first) * kernels_.query_lanes;
  std::copy(total + first, total + (kPartialHeaderRows + range.end) * kernels_.query_lanes, kept + first);
}

}  // namespace sluice::cpu
