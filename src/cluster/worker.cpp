#include "cluster/worker.h"

#include "cluster/expert_parallel.h"
#include "cluster/pipeline.h"

namespace sluice::cluster {
namespace {

Partition meet(Link& link, const Model& model, const Backend& backend, const Hello& own) {
  link.send(0, Channel::kControl,
            Writer(kProtocolVersion, own.settings, own.digest, own.fingerprint, own.capacity));
  Reader answer = link.receive(0, Channel::kControl);
  const auto split = answer.get<Split>();
  return {model, backend, split, answer.list<std::uint64_t>()};
}

}  // namespace

Worker::Worker(Link& link, Model& model, Backend& backend, const Hello& own)
    : link_(link),
      model_(model),
      backend_(backend),
      partition_(meet(link, model, backend, own)),
      run_config_(link.receive(0, Channel::kControl).get<RunConfig>()) {
  partition_.keep_shard(model, link.rank());
}

void Worker::serve(std::uint64_t state_limit) {
  std::optional<Stage> stage;
  std::optional<ExpertHost> experts;
  if (partition_.split() == Split::kLayers) {
    stage.emplace(link_, model_, backend_, partition_, run_config_);
  } else {
    experts.emplace(link_, model_, backend_, run_config_);
  }
  link_.send(0, Channel::kControl, Writer(Ready{state_limit, !model_.weights.placement().is_resident()}));
  while (true) {
    Reader message = link_.receive(0, Channel::kControl);
    const auto command = message.get<Command>();
    if (command == Command::kStop) return;
    if (command == Command::kReport) {
      link_.send(0, Channel::kControl, Writer(report_of(link_, model_, backend_)));
    } else if (stage) {
      stage->execute_command(command, message);
    } else {
      experts->compute(message);
    }
  }
}

Report report_of(const Link& link, const Model& model, const Backend& backend) {
  return {model.weights.loaded_bytes(backend), model.weights.bytes_read(), peak_resident_bytes(),
          link.traffic()};
}

}  // namespace sluice::cluster
