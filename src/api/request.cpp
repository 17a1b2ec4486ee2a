#include <atomic>
#include <deque>

#include "api/impl.h"

namespace sluice::api {

class Request::Impl {
 public:
  class Chat;
  class Pooling;

  virtual ~Impl() = default;
  virtual std::optional<std::string> next() = 0;
  virtual void cancel() = 0;
};

class Request::Impl::Chat final : public Request::Impl {
 public:
  Chat(std::shared_ptr<Model::Impl> model, session::ParsedRequest parsed)
      : model_(std::move(model)),
        writer_(std::move(parsed.writer)),
        lease_(model_->request_memory),
        prepared_(std::move(parsed.params), model_->served, lease_),
        request_(prepared_, model_->engine, prepared_.params.stream ? writer_.get() : nullptr) {
    writer_->note_prompts(prepared_.prompts);
    if (prepared_.params.stream) add_events(writer_->begin(prepared_.prompt_tokens()));
  }

  std::optional<std::string> next() override {
    try {
      while (events_.empty() && !is_over_) await_events();
    } catch (...) {
      is_over_ = true;
      cancel();
      throw;
    }
    if (events_.empty() || is_cancelled_) return std::nullopt;
    std::string event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  void cancel() override {
    is_cancelled_ = true;
    request_.cancel();
  }

 private:
  void await_events() {
    const session::ActiveRequest::Update update = request_.next(std::chrono::minutes(1));
    add_events(update.events);
    is_over_ = update.is_over;
    if (!is_over_ || is_cancelled_) return;
    const session::Completion& completion = request_.finish();
    request_.expect_next_turn(completion);
    if (prepared_.params.stream) {
      add_events(request_.last_events(completion));
    } else {
      events_.push_back(writer_->whole(completion).str());
    }
  }

  // Takes the JSON out of server-sent events, each of which is one line and a blank one.
  void add_events(std::string_view stream) {
    constexpr std::string_view kField = "data: ";
    for (std::size_t end = 0; (end = stream.find("\n\n")) != std::string_view::npos;
         stream.remove_prefix(end + 2)) {
      if (const std::string_view data = stream.substr(kField.size(), end - kField.size()); data != "[DONE]")
        events_.emplace_back(data);
    }
  }

  std::shared_ptr<Model::Impl> model_;
  std::unique_ptr<session::Writer> writer_;
  session::RequestMemory::Lease lease_;
  session::PreparedRequest prepared_;
  session::ActiveRequest request_;
  std::deque<std::string> events_;
  bool is_over_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

class Request::Impl::Pooling final : public Request::Impl {
 public:
  Pooling(std::shared_ptr<Model::Impl> model, session::ParsedPooling parsed)
      : model_(std::move(model)),
        write_(std::move(parsed.write)),
        request_(std::move(parsed.params), model_->served, model_->engine) {}

  std::optional<std::string> next() override {
    while (!request_.await(std::chrono::minutes(1))) {
    }
    if (is_over_.exchange(true)) return std::nullopt;
    return write_(request_.finish()).str();
  }

  void cancel() override {
    is_over_ = true;
    request_.cancel();
  }

  static Request start(const std::shared_ptr<Model::Impl>& model, std::string_view body,
                       decltype(session::read_embeddings) read);

 private:
  std::shared_ptr<Model::Impl> model_;
  std::function<session::JsonText(const session::Pooled&)> write_;
  session::PooledRequest request_;
  std::atomic<bool> is_over_ = false;
};

Request Request::Impl::Pooling::start(const std::shared_ptr<Model::Impl>& model, std::string_view body,
                                      decltype(session::read_embeddings) read) {
  return at_boundary([&] {
    const session::Body fields(session::parse_body(body), model->ignored_fields);
    session::RequestMemory::Lease lease(model->request_memory);
    session::ParsedPooling parsed = read(fields, model->served, {lease, model->engine.longest_prompt()});
    fields.check_unread();
    return Request(std::make_unique<Pooling>(model, std::move(parsed)));
  });
}

Request Model::submit(std::string_view body) const {
  return at_boundary([&] {
    const session::Body fields(session::parse_body(body), impl_->ignored_fields);
    session::ParsedRequest parsed = session::read_chat_completion(fields, impl_->served);
    fields.check_unread();
    return Request(std::make_unique<Request::Impl::Chat>(impl_, std::move(parsed)));
  });
}

Request Model::embed(std::string_view body) const {
  return Request::Impl::Pooling::start(impl_, body, session::read_embeddings);
}

Request Model::rerank(std::string_view body) const {
  return Request::Impl::Pooling::start(impl_, body, session::read_rerank);
}

Request::Request(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Request::Request(Request&& other) noexcept = default;
Request& Request::operator=(Request&& other) noexcept = default;
Request::~Request() = default;

std::optional<std::string> Request::next() {
  return at_boundary([&] { return impl_->next(); });
}

void Request::cancel() { impl_->cancel(); }

}  // namespace sluice::api
