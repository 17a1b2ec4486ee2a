#include "session/active_request.h"

namespace sluice::session {
namespace {

const PreparedRequest& completed(PreparedRequest& prepared) {
  prepared.complete();
  return prepared;
}

}  // namespace

ActiveRequest::ActiveRequest(PreparedRequest& prepared, TokenSource& source, Writer* stream,
                             Generation::LatencyObserver observer)
    : prepared_(completed(prepared)),
      source_(source),
      stream_(stream),
      generation_(prepared, source, std::move(observer)),
      collector_(prepared, stream) {}

ActiveRequest::Update ActiveRequest::next(std::chrono::milliseconds timeout) {
  Update update{generation_.await(timeout), {}};
  for (const Generation::Step& step : update.steps) collector_.add(step);
  update.events = collector_.take_events();
  return update;
}

void ActiveRequest::expect_next_turn(const Completion& completion) {
  if (completion.choices.size() != 1) return;
  Prompt start = prepared_.next_turn_start(completion.choices[0]);
  source_.expect(std::move(start.ids), prepared_.params.cache_salt, std::move(start.images));
}

}  // namespace sluice::session
