#include "cli/workers.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "base/json.h"
#include "cli/hosted_model.h"
#include "server/remote_call.h"

namespace sluice::session {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelCard, name, aliases, capabilities, architecture, format, quantization,
                                   parameters, file_bytes, hidden_size, context, is_default, created)
}  // namespace sluice::session

namespace sluice::cli {
namespace {

using server::Channel;

constexpr double kUsualKeepAlive = 1800;
// An embedder or a reranker gets memory for texts of this length, unless it is given a context.
constexpr std::size_t kPooledContext = 8192;

std::uint64_t room_for_models(std::uint64_t limit, const server::Options& http) {
  // The server and the spawner's helper both start with this process's size. The margin is for the code and
  // the threads of connections.
  constexpr std::uint64_t kMargin = std::uint64_t{16} << 20;
  const std::uint64_t own = 2 * resident_bytes() + kMargin + http.request_memory + http.stored_responses;
  if (limit <= own)
    fail("--memory is {}, but the server takes {} without a model", format_bytes(limit), format_bytes(own));
  return limit - own;
}

void forbid_downloads() { setenv("HF_HUB_OFFLINE", "1", 1); }

}  // namespace

Workers::Workers(const ServeOptions& options, server::Options http, std::vector<ChosenModel> models,
                 std::uint64_t limit)
    : options_(options),
      http_(std::move(http)),
      models_(std::move(models)),
      room_(room_for_models(limit, http_)),
      spawner_([this](Channel& server) { work(server); }) {}

// A batch of embeddings is large beside a small model, so that model gets as much as the server.
std::uint64_t Workers::request_memory(const server::ModelCard& card, std::uint64_t share) const {
  return card.can("completion") ? request_memory_within(share) : http_.request_memory;
}

struct Workers::Planned {
  std::size_t index;
  std::size_t chunk;
  server::PoolModel model;
};

Workers::Planned Workers::plan_model(std::size_t index) {
  const ChosenModel& model = models_[index];
  const std::unique_ptr<Channel> worker = spawner_.spawn();
  worker->send({"plan", std::to_string(index)});
  const Channel::Message answer = worker->receive();
  worker->receive();  // which waits for its end
  if (answer.empty()) fail("its process has ended");
  if (answer.front() == "error") throw Error(answer.at(1));
  const Json plan = Json::from_cbor(answer.at(1));
  return {index,
          plan.at("chunk"),
          {plan.at("card"), plan.at("bytes"), plan.at("uses_gpu"), model.has_own_device_memory,
           model.keep_alive.value_or(kUsualKeepAlive)}};
}

std::vector<server::PoolModel> Workers::plan() {
  std::vector<Planned> planned;
  std::uint64_t spare = room_;
  for (std::size_t index = 0; index < models_.size(); ++index) {
    const ChosenModel& chosen = models_[index];
    try {
      spare = saturating_sub(spare, planned.emplace_back(plan_model(index)).model.bytes);
    } catch (const Error& error) {
      if (!chosen.is_optional || chosen.is_default) fail("{}: {}", chosen.name, error.what());
      warn(fmt::format("{} is left out: {}", chosen.name, error.what()));
    }
  }
  if (planned.empty()) fail("Sluice can run none of the models that have been pulled");

  std::vector<server::PoolModel> models;
  models.reserve(planned.size());
  for (Planned& each : planned) {
    // If all models fit at once, their prefix caches get the rest.
    if (!models_[each.index].own_memory) each.model.bytes += spare / planned.size();
    each.model.start = [this, index = each.index, bytes = each.model.bytes, chunk = each.chunk] {
      std::unique_ptr<Channel> worker = spawner_.spawn();
      worker->send({"serve", std::to_string(index), std::to_string(bytes), std::to_string(chunk)});
      return worker;
    };
    models.push_back(std::move(each.model));
  }
  return models;
}

void Workers::work(Channel& server) const {
  const Channel::Message job = server.receive();
  if (job.empty()) return;
  ChosenModel model = models_.at(std::stoull(job.at(1)));
  set_warning_handler([name = printable(model.name)](std::string_view message) {
    std::fputs(fmt::format("sluice: warning: {}: {}\n", name, printable(message)).c_str(), stderr);
  });
  const bool plans = job.front() == "plan";
  if (!plans || model.is_optional) forbid_downloads();
  // Until a model is ready it has no state to save, so its worker ends as soon as the server does.
  static std::atomic<bool> is_ready = false;
  std::thread([&server] {
    for (; !is_ready; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      if (server.has_peer_finished() && !is_ready) std::_Exit(EXIT_SUCCESS);
    }
  }).detach();
  if (plans) return report_plan(std::move(model), server);
  model.serving.model.memory = std::stoull(job.at(2));
  model.serving.model.chunk = std::stoull(job.at(3));
  serve_model(model, server, is_ready);
}

void Workers::report_plan(ChosenModel model, Channel& server) const {
  try {
    if (model.own_memory > room_)
      fail("its 'memory' is {}, but the models have only {}", format_bytes(model.own_memory.value_or(0)),
           format_bytes(room_));
    model.serving.model.memory = model.own_memory.value_or(room_);
    HostedModel hosted(model);
    session::ModelCard card = hosted.card();
    const bool is_shortened = !card.can("completion") && !model.serving.model.context;
    const MemoryShare share = hosted.serving().plan_share(
        is_shortened ? std::min(card.context, kPooledContext) : card.context, model.parallel,
        [&](std::uint64_t bytes) { return request_memory(card, bytes); });
    hosted.serving().download();
    hosted.warn_of_template();
    card.context = share.context;
    const Json plan = {{"card", card},
                       {"bytes", model.own_memory.value_or(share.bytes)},
                       {"chunk", share.chunk},
                       {"uses_gpu", hosted.serving().open().backend->gpu() != nullptr}};
    std::string bytes;
    Json::to_cbor(plan, bytes);
    server.send({"planned", bytes});
  } catch (const Error& error) {
    server.send({"error", error.what()});
  }
}

void Workers::serve_model(const ChosenModel& model, Channel& server, std::atomic<bool>& is_ready) const {
  const Stopwatch stopwatch;
  HostedModel hosted(model);
  server::Options http = http_;
  http.request_memory = request_memory(hosted.card(), model.serving.model.memory.value());
  http.stored_responses = 0;
  server::Models& endpoint = hosted.start(options_, http);
  std::fputs(fmt::format("Process {} loaded in {:.2f} s, with room for {} tokens: {}.\n", getpid(),
                         stopwatch.seconds(), hosted.card().context, hosted.description())
                 .c_str(),
             stderr);
  is_ready = true;
  server.send({"ready", std::to_string(getpid()), std::to_string(hosted.card().context),
               std::to_string(hosted.card().gpu_bytes)});
  server::answer_calls(server, endpoint);
}

}  // namespace sluice::cli
