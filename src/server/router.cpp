#include "server/router.h"

#include <thread>

#include "server/metrics.h"
#include "server/remote_call.h"
#include "session/dialects/ollama.h"

namespace sluice::server {

using namespace session;

namespace {

constexpr std::uint64_t kMemoryPerHeldByte = 2;  // a string's capacity may be twice its size

// Returns null if the client leaves first.
Channel* await_worker(ModelPool::Claim& claim, Exchange& exchange) {
  while (!exchange.is_peer_gone()) {
    if (exchange.is_overdue()) throw RequestError::overloaded("the server is shutting down");
    if (Channel* worker = claim.poll()) return worker;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return nullptr;
}

}  // namespace

// The parsed body is freed here, since the request may then wait long.
Router::Destination Router::destination_of(const ModelCall& call, std::string_view text) {
  RequestMemory::Lease lease(memory_);
  lease.take((kMemoryPerBodyByte - kMemoryPerHeldByte) * text.size());
  const Field body = parse_body(text, lease.charge());
  const std::vector<ModelCard> models = pool_.cards();
  const std::optional<double> keep_alive =
      call.is_ollama() ? read_keep_alive(body["keep_alive"]) : std::nullopt;
  const bool unloads = call.only_loads(body) && keep_alive == 0.0;
  // A mistyped name must not unload the default model.
  const auto choose = unloads && models.size() > 1 ? find_model : choose_model;
  const std::size_t model = choose(models, body["model"].string_or_empty());
  return {model, models[model].name, keep_alive, unloads};
}

Report Router::answer(const ModelCall& call) {
  RequestMemory::Lease lease(memory_);
  const std::string body = call.exchange.read_body(lease.charge(kMemoryPerHeldByte));
  const Destination destination = destination_of(call, body);
  if (destination.only_unloads) {
    pool_.expire(destination.model);
    return call.confirm_loading(destination.name, "unload");
  }
  Report report{Report::kClientLeft};
  double waited = 0;
  try {
    const Stopwatch stopwatch;
    ModelPool::Claim claim(pool_, destination.model, destination.keep_alive);
    Channel* worker = await_worker(claim, call.exchange);
    waited = stopwatch.seconds();
    if (worker != nullptr) report = forward_call(*worker, call, body);
  } catch (const std::exception&) {
    report = send_error(call.exchange, call.path, RequestError::current());
  }
  return {report.status, fmt::format("model={} load={:.2f}s{}{}", printable(destination.name), waited,
                                     report.details.empty() ? "" : " ", report.details)};
}

void Router::check_health() {
  if (!spawner_.is_alive())
    throw RequestError(503, "model_failed", "the process that starts models has ended; restart the server");
}

std::string Router::metrics() {
  std::vector<std::pair<std::string, std::string>> parts = {{"", resident_metric()}};
  for (const ModelPool::Status& model : pool_.statuses()) {
    parts.emplace_back(model.name,
                       metric("model_loaded", model.worker ? 1 : 0, "Whether the model is loaded.") +
                           metric("model_loads_total", model.loads, "How often it was loaded.") +
                           (model.worker ? fetch_metrics(*model.worker) : ""));
  }
  return join_metrics(parts);
}

}  // namespace sluice::server
