#include "ops/cuda/offload/offloader.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ops/cuda/offload/measure_rates.h"
#include "ops/cuda/thresholds.h"

namespace sluice::cuda {

class Offloader::Registration : public Buffer::Owner {
 public:
  explicit Registration(Offloader& offloader) : offloader_(offloader) {}

  ~Registration() override {
    offloader_.queue_.discard();
    offloader_.queue_.device().wait_nothrow();
    offloader_.ahead_layer_ = nullptr;
    if (offloader_.buffers_) offloader_.buffers_->wait_nothrow();
    for (const auto layer : layers_) {
      offloader_.cache_.remove(*layer);
      offloader_.layers_.erase(layer);
    }
  }

  void add(const ExpertProvider& provider, const Gpu& gpu) {
    layers_.push_back(offloader_.layers_.emplace(offloader_.layers_.end(), provider, offloader_.host_, gpu));
    offloader_.cache_.add(*layers_.back());
  }

  // Copies from memory that is not pinned work too, but are slower and hold up the host.
  void pin(std::span<const Buffer> memory) {
    for (const Buffer& buffer : memory) {
      if (buffer.bytes() == 0) continue;
      void* start = buffer.address().as<void>();
      if (const cudaError_t result = cudaHostRegister(start, buffer.bytes(), cudaHostRegisterDefault);
          result != cudaSuccess) {
        return warn(
            fmt::format("the weights in main memory cannot be pinned, so copies to the GPU are slower: {}",
                        cudaGetErrorString(result)));
      }
      pinned_.emplace_back(start);
    }
  }

 private:
  Offloader& offloader_;
  std::vector<std::list<OffloadedLayer>::iterator> layers_;
  std::vector<Owned<void*, cudaHostUnregister>> pinned_;
};

Offloader::Offloader(Queue& queue, ExpertDriver& driver, OffloadHost& host, std::optional<OffloadRates> rates)
    : queue_(queue), driver_(driver), host_(host), rates_(rates), cache_(queue.device()) {
  queue.set_cache(&cache_);
}

Offloader::~Offloader() { queue_.set_cache(nullptr); }

void Offloader::set_limits(const GpuLimits& limits) {
  cache_.set_limits(limits);
  buffers_.reset();
  if (limits.copy_buffer != 0) buffers_.emplace(queue_, limits.copy_buffer);
}

std::unique_ptr<Buffer::Owner> Offloader::add_layers(std::span<const ExpertProvider* const> layers,
                                                     std::span<const Buffer> memory, const Gpu& gpu) {
  queue_.wait();
  auto registration = std::make_unique<Registration>(*this);
  for (const ExpertProvider* provider : layers) registration->add(*provider, gpu);
  if (std::ranges::any_of(layers_, &OffloadedLayer::is_movable)) registration->pin(memory);
  for (const OffloadedLayer& layer : layers_) {
    if (!rates_ && may_copy(layer)) rates_ = measure_offload_rates(layer, host_, *buffers_);
  }
  return registration;
}

const OffloadedLayer* Offloader::find(const ExpertProvider* provider) const {
  const auto found =
      std::ranges::find(layers_, provider, [](const OffloadedLayer& layer) { return &layer.provider(); });
  return found != layers_.end() ? &*found : nullptr;
}

const OffloadedLayer* Offloader::find(const Mlp& dense) const {
  const auto found = std::ranges::find(
      layers_, dense.gate, [](const OffloadedLayer& layer) { return layer.provider().weights(0).gate; });
  return found != layers_.end() ? &*found : nullptr;
}

bool Offloader::may_copy(const OffloadedLayer& layer) const {
  const std::size_t bytes = layer.largest_bytes();
  return buffers_ && layer.is_movable() && bytes != 0 && bytes <= buffers_->buffer_bytes();
}

void Offloader::send_to_host(Tensor from, Tensor to) {
  queue_.add(copy_rows(queue_.stage(std::array{Copy{from, to, from.cols}}), from.rows, from.cols, 1));
  queue_.device().count_bytes(from.rows * from.cols * sizeof(float), cudaMemcpyDeviceToHost);
}

void Offloader::run(const OffloadedLayer& layer, const MoeArgs& op) {
  const std::size_t tokens = op.in.rows;
  const std::size_t top_k = op.routes.experts.cols;
  Step step{&layer, driver_.prepare(op), op.in, {}, {}};
  const Address pinned = queue_.pinned(inputs_, tokens * (op.in.cols + top_k) * sizeof(float));
  step.host_in = {pinned, tokens, op.in.cols, op.in.cols};
  step.host_routes = {pinned + tokens * op.in.cols * sizeof(float), tokens, top_k, top_k};
  step.launches.plan.copies = cache_.table(layer);
  op.provider->dispatch(op);
  cache_.grow();

  send_to_host(op.routes.experts.holding<float>(), step.host_routes.holding<float>());
  if (tokens <= kMaxSentTokens) send_to_host(op.in, step.host_in);
  queue_.add(plan_experts(step.launches.plan));
  queue_.then([this] { routed_.record(queue_.device().stream()); });
  step.launches.for_each_step([&](const Launch& launch) { queue_.add(launch); });
  queue_.then([this, step] { serve(step); });
  driver_.finish(op, step.launches);
}

// After the wait, the GPU has no plan kernel left to run, and has ended all the work of earlier layers.
void Offloader::serve(const Step& step) {
  const OffloadedLayer& layer = *step.layer;
  cache_.poll();
  queue_.device().wait_for(routed_);
  // Reading from disk may overwrite what the fills of the layer's last batch copy.
  if (!layer.provider().is_resident()) cache_.finish_copies(layer);
  if (std::exchange(ahead_layer_, nullptr) != &layer || ahead_tokens_ != step.in.rows) {
    ahead_.clear();
    if (buffers_) buffers_->drop_waves();
  }
  group_routes(step);
  list_missing(step);
  cache_.publish();
  cache_.touch(layer, last_tokens_);
  prepare_cpu_rows(step);
  layer.provider().provide(missing_,
                           [this, &step](std::span<const std::size_t> ready) { serve_ready(step, ready); });

  launch_now(scatter_rows({{cpu_outputs_, step.launches.outputs, cpu_outputs_.cols}, cpu_routes_},
                          cpu_outputs_.rows),
             queue_.device());
  queue_.device().count_bytes(cpu_outputs_.rows * (cpu_outputs_.cols + 1) * sizeof(float),
                              cudaMemcpyHostToDevice);
}

// This sorts the routes by expert, with a counting sort.
void Offloader::group_routes(const Step& step) {
  const std::size_t count = step.layer->count();
  routes_.resize(step.in.rows * step.top_k());
  rows_.assign(count, 0);
  last_tokens_.assign(count, 0);
  for (std::size_t route = 0; route < routes_.size(); ++route) {
    ++rows_[step.expert_of(route)];
    last_tokens_[step.expert_of(route)] = route / step.top_k() + 1;
  }
  first_routes_.resize(count);
  std::inclusive_scan(rows_.begin(), rows_.end(), first_routes_.begin());
  for (std::size_t route = routes_.size(); route-- > 0;)
    routes_[--first_routes_[step.expert_of(route)]] = route;
}

// Lists the experts that the GPU's plan has not found, and chooses which of them to copy.
void Offloader::list_missing(const Step& step) {
  const OffloadedLayer& layer = *step.layer;
  const ExpertCopy* cached = cache_.table(layer);
  // An expert that was copied ahead may have arrived in the cache since. Computing it twice does no harm.
  is_copied_.assign(layer.count(), false);
  for (const std::size_t expert : ahead_) is_copied_[expert] = true;
  missing_.clear();
  loads_.clear();
  for (std::size_t expert = 0; expert < layer.count(); ++expert) {
    if (rows_[expert] == 0 || !layer.provider().holds(expert) || is_copied_[expert]) continue;
    if (cached[expert].data != nullptr) {
      queue_.device().counts().cached_routes += rows_[expert];
      continue;
    }
    missing_.push_back(expert);
    loads_.push_back(
        {expert, layer.bytes(expert), static_cast<double>(rows_[expert] * layer.weights(expert))});
  }
  // A single token never waits for the bus.
  if (step.in.rows == 1 || !rates_ || !may_copy(layer)) return;
  for (const ExpertLoad& load : std::span(loads_).first(choose_copies(loads_, *rates_)))
    is_copied_[load.expert] = true;
}

void Offloader::prepare_cpu_rows(const Step& step) {
  Device& device = queue_.device();
  std::size_t rows = 0;
  for (const std::size_t expert : missing_) rows += is_copied_[expert] ? 0 : rows_[expert];
  device.counts().cpu_routes += rows;
  const std::size_t width = step.launches.outputs.cols;
  if (const std::size_t bytes = rows * (width + 1) * sizeof(float); bytes > outputs_.bytes()) {
    outputs_ = {};
    outputs_ = PinnedMemory(bytes + bytes / 4);
  }
  cpu_outputs_ = {outputs_.address(), rows, width, width};
  cpu_routes_ = (outputs_.address() + rows * width * sizeof(float)).as<int>();
  in_rows_.clear();
  out_rows_.clear();
  // The work points into these, so they must not move.
  in_rows_.reserve(rows);
  out_rows_.reserve(rows);
  if (rows != 0 && step.in.rows > kMaxSentTokens) {
    device.read_on_side_stream(step.in, step.host_in);
    ++device.counts().waits;
  }
}

void Offloader::serve_ready(const Step& step, std::span<const std::size_t> ready) {
  const OffloadedLayer& layer = *step.layer;
  const ExpertProvider& provider = layer.provider();
  chosen_.clear();
  work_.clear();
  for (const std::size_t expert : ready) {
    if (is_copied_[expert]) {
      chosen_.push_back(expert);
      continue;
    }
    for (const std::size_t route : std::span(routes_).subspan(first_routes_[expert], rows_[expert])) {
      cpu_routes_[out_rows_.size()] = static_cast<int>(route);
      in_rows_.push_back(step.host_in.row(route / step.top_k()));
      out_rows_.push_back(cpu_outputs_.row(out_rows_.size()));
    }
    work_.push_back({provider.weights(expert), std::span(in_rows_).last(rows_[expert]),
                     std::span(out_rows_).last(rows_[expert])});
  }
  copy_and_compute(step, chosen_);
  if (provider.is_resident()) copy_ahead(step);
  if (!work_.empty()) host_.mlps(work_);
  if (!provider.is_resident() && !chosen_.empty()) buffers_->wait_for_copies();

  chosen_.assign(ready.begin(), ready.end());
  std::ranges::sort(chosen_, std::greater(), [&](std::size_t expert) { return last_tokens_[expert]; });
  for (const std::size_t expert : chosen_) {
    // A dense MLP that main memory does not keep would be read for every token, so waiting for its copy pays.
    const bool is_kept = provider.is_kept(expert);
    if (!is_kept && layer.count() > 1) continue;
    cache_.admit(layer, expert);
    if (!is_kept) cache_.finish_copies(layer);
  }
}

// This also computes the waves that were copied ahead.
void Offloader::copy_and_compute(const Step& step, std::span<const std::size_t> experts) {
  while (!experts.empty() || (buffers_ && buffers_->has_waves())) {
    while (!experts.empty() && buffers_->has_free_buffer()) experts = buffers_->start(*step.layer, experts);
    buffers_->compute(step.launches, rows_);
  }
}

// The next layer's routes are not known yet. So its experts are copied only for a batch that will use nearly
// all of them, and only as many as even routing would have copied.
void Offloader::copy_ahead(const Step& step) {
  const auto own = std::ranges::find(layers_, step.layer, [](const OffloadedLayer& layer) { return &layer; });
  if (std::next(own) == layers_.end()) return;
  const OffloadedLayer& next = *std::next(own);
  const std::size_t rows = step.in.rows * (next.count() == 1 ? 1 : step.top_k()) / next.count();
  if (rows < kMinRowsAhead || !rates_ || !may_copy(next) || !next.provider().is_resident()) return;
  const ExpertCopy* cached = cache_.table(next);
  loads_.clear();
  for (std::size_t expert = 0; expert < next.count(); ++expert) {
    if (next.provider().holds(expert) && cached[expert].data == nullptr)
      loads_.push_back({expert, next.bytes(expert), static_cast<double>(rows * next.weights(expert))});
  }
  ahead_.clear();
  for (const ExpertLoad& load : std::span(loads_).first(choose_copies(loads_, *rates_)))
    ahead_.push_back(load.expert);
  std::span<const std::size_t> left = ahead_;
  while (!left.empty() && buffers_->has_free_buffer()) left = buffers_->start(next, left);
  ahead_.resize(ahead_.size() - left.size());
  ahead_layer_ = &next;
  ahead_tokens_ = step.in.rows;
}

}  // namespace sluice::cuda
