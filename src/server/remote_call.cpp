// The server's first message is "call" or "metrics". The worker then sends what it would do with the Exchange
// and the ResponseStore, and at last a "report" or an "error".
#include "server/remote_call.h"

#include <future>
#include <list>

namespace sluice::server {

using session::RequestError;
using session::ResponseStore;

namespace {

unsigned status_in(const Channel::Message& message) {
  return static_cast<unsigned>(std::stoul(message.at(1)));
}

void append_response(std::vector<std::string_view>& message, const ResponseStore::Response& response) {
  message.insert(message.end(), {response.id, response.previous_id, response.input, response.output});
}

std::vector<ResponseStore::Response> take_responses(Channel::Message message) {
  std::vector<ResponseStore::Response> responses;
  responses.reserve(message.size() / 4);
  for (std::size_t i = 1; i + 3 < message.size(); i += 4) {
    responses.push_back({std::move(message[i]), std::move(message[i + 1]), std::move(message[i + 2]),
                         std::move(message[i + 3])});
  }
  return responses;
}

// Stands for the client and for its stored responses, which stay in the server so that they outlive a worker.
class RemoteClient final : public Exchange, public ResponseStore {
 public:
  RemoteClient(Channel& channel, std::string body) : channel_(channel), body_(std::move(body)) {}

  std::string read_body(const MemoryCharge& charge) override {
    charge(body_.size());
    return std::move(body_);
  }
  void respond(unsigned status, std::string_view type, std::string_view body) override {
    channel_.send({"respond", std::to_string(status), type, body});
  }
  void begin_events(std::string_view type) override { channel_.send({"begin", type}); }
  void send_events(std::string_view events) override { channel_.send({"events", events}); }
  void end_events() override { channel_.send({"end"}); }
  bool is_peer_gone() override {
    if (!channel_.await({})) return false;
    if (channel_.receive().empty()) return true;
    is_overdue_ = true;  // the only message that the server sends unasked
    return false;
  }
  bool is_overdue() const override { return is_overdue_; }

  bool add(Response response) override {
    std::vector<std::string_view> message = {"add"};
    append_response(message, response);
    channel_.send(message);
    return await_answer() == Channel::Message{"added"};
  }
  Conversation find(std::string_view id) override {
    if (id.empty()) return {};
    channel_.send({"find", id});
    std::vector<Response> found = take_responses(await_answer());
    Conversation conversation(found.size());
    std::ranges::transform(found, conversation.begin(),
                           [](Response& each) { return std::make_shared<const Response>(std::move(each)); });
    return conversation;
  }

 private:
  Channel::Message await_answer() {
    Channel::Message message = channel_.receive();
    if (message != Channel::Message{"overdue"}) return message;
    is_overdue_ = true;
    return channel_.receive();
  }

  Channel& channel_;
  std::string body_;
  bool is_overdue_ = false;
};

// Does what the worker asks of the client. Returns whether that has completed the response.
bool carry_out(Channel::Message message, const ModelCall& call, Channel& channel) {
  const std::string kind = message.front();
  if (kind == "respond") {
    call.exchange.respond(status_in(message), message.at(2), message.at(3));
  } else if (kind == "begin") {
    call.exchange.begin_events(message.at(1));
  } else if (kind == "events") {
    call.exchange.send_events(message.at(1));
  } else if (kind == "end") {
    call.exchange.end_events();
  } else if (kind == "add") {
    channel.send({call.store.add(std::move(take_responses(std::move(message)).at(0))) ? "added" : "refused"});
  } else if (kind == "find") {
    const ResponseStore::Conversation conversation = call.store.find(message.at(1));
    std::vector<std::string_view> answer = {"found"};
    for (const auto& response : conversation) append_response(answer, *response);
    channel.send(answer);
  }
  return kind == "respond" || kind == "end";
}

// Returns the call's status.
unsigned answer_call(Channel& channel, Models& model) {
  try {
    Channel::Message message = channel.receive();
    if (message.empty()) return Report::kClientLeft;
    if (message.front() == "metrics") {
      channel.send({model.metrics()});
      return 200;
    }
    RemoteClient client(channel, std::move(message.at(3)));
    const Report report = model.answer({message.at(1), message.at(2), client, client});
    channel.send({"report", std::to_string(report.status), report.details});
    return report.status;
  } catch (const std::exception&) {
    const RequestError error = RequestError::current();
    channel.send({"error", std::to_string(error.status()), error.code(), error.what()});
    return error.status();
  }
}

// A new process may succeed where this one has failed for good.
void exit_unless_healthy(Models& model) {
  try {
    model.check_health();
  } catch (const std::exception&) {
    std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace

Report forward_call(Channel& worker, const ModelCall& call, std::string_view body) {
  const std::unique_ptr<Channel> channel = worker.connect();
  channel->send({"call", call.path, call.api_key, body});
  bool is_answered = false;
  for (bool knows_overdue = false;;) {
    if (!is_answered && call.exchange.is_peer_gone()) return {Report::kClientLeft};
    if (call.exchange.is_overdue() && !std::exchange(knows_overdue, true)) channel->send({"overdue"});
    if (!channel->await(std::chrono::milliseconds(25))) continue;
    Channel::Message message = channel->receive();
    if (message.empty() && is_answered) return {};
    if (message.empty())
      throw RequestError(500, "model_failed",
                         "the model's process has ended; the next request loads it again");
    if (message.front() == "report") return {status_in(message), message.at(2)};
    if (message.front() == "error") throw RequestError(status_in(message), message.at(2), message.at(3));
    is_answered = carry_out(std::move(message), call, *channel);
  }
}

std::string fetch_metrics(Channel& worker) {
  const std::unique_ptr<Channel> channel = worker.connect();
  channel->send({"metrics"});
  const Channel::Message answer =
      channel->await(std::chrono::seconds(5)) ? channel->receive() : Channel::Message();
  return answer.size() == 1 ? answer.front() : "";
}

void answer_calls(Channel& server, Models& model) {
  std::list<std::future<void>> calls;  // each waits for its thread when it is destroyed
  while (std::unique_ptr<Channel> channel = server.accept()) {
    calls.remove_if([](const std::future<void>& call) {
      return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    calls.push_back(std::async(std::launch::async, [&model, own = std::move(channel)]() mutable {
      if (answer_call(*own, model) == 500) exit_unless_healthy(model);
      own.reset();
    }));
  }
}

}  // namespace sluice::server
