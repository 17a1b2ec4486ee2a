#include "session/output_collector.h"

#include <algorithm>

namespace sluice::session {

OutputCollector::OutputCollector(const PreparedRequest& prepared, Writer* stream)
    : prepared_(prepared), stream_(stream), open_(prepared.choices()), call_ids_(prepared.call_ids) {
  completion_.choices.resize(prepared.choices());
  completion_.usage.prompt = prepared.prompt_tokens();
}

void OutputCollector::add(const Generation::Step& step) {
  using Kind = ReplyPiece::Kind;
  const std::size_t choice = step.choice;
  if (step.score) {
    completion_.choices[choice].scores.push_back(*step.score);
    if (stream_ != nullptr) stream_->note_logprobs(choice, *step.score);
  }
  std::optional<ContentBlock>& block = open_[choice];
  for (const ReplyPiece& piece : step.pieces) {
    if (piece.kind == Kind::kCall) {
      open(choice, {.kind = ContentBlock::Kind::kCall,
                    .name = piece.text,
                    .id = id_for(piece),
                    .is_cut = true,
                    .is_raw_json = piece.is_raw_json});
    } else if (piece.kind == Kind::kCallEnd) {
      block->is_cut = false;
      close(choice);
    } else {
      const ContentBlock::Kind prose =
          piece.kind == Kind::kText ? ContentBlock::Kind::kText : ContentBlock::Kind::kReasoning;
      if (piece.kind != Kind::kArguments && (!block || block->kind != prose)) open(choice, {prose});
      block->text += piece.text;
      if (stream_ != nullptr) events_ += stream_->grow(choice, *block, piece.text);
    }
  }
}

void OutputCollector::open(std::size_t choice, ContentBlock block) {
  close(choice);
  if (stream_ != nullptr) events_ += stream_->open(choice, block);
  open_[choice] = std::move(block);
}

void OutputCollector::close(std::size_t choice) {
  std::optional<ContentBlock> block = std::exchange(open_[choice], std::nullopt);
  if (!block) return;
  if (stream_ != nullptr) events_ += stream_->close(choice, *block);
  if (!block->is_cut) completion_.choices[choice].blocks.push_back(std::move(*block));
}

// A model may repeat a tool call id, but clients match results by id, so each must be unique.
std::string OutputCollector::id_for(const ReplyPiece& call) {
  const bool is_usable =
      prepared_.params.keeps_native_call_ids && !call.id.empty() && call_ids_.insert(call.id).second;
  return is_usable ? call.id : new_id(prepared_.params.call_id_prefix);
}

void OutputCollector::finish_choice(std::size_t index, const OutputProcessor& processor, const Reply& reply) {
  using End = Reply::End;
  using Finish = Choice::Finish;
  if (reply.is_system_failure) throw SystemFailure(reply.error);
  if (processor.has_schema_failure()) throw Error(reply.error);
  if (reply.end == End::kFailed) throw RequestError(500, "server_error", reply.error);
  if (reply.end == End::kCancelled && !processor.has_ended())
    throw RequestError::overloaded("the server is shutting down");
  const bool has_cut_call = open_[index] && open_[index]->is_cut;
  close(index);
  Choice& choice = completion_.choices[index];
  if (!processor.has_ended() && (reply.end != End::kStopToken || has_cut_call)) {
    const bool is_full = reply.end == End::kContextFull || reply.end == End::kMemoryFull;
    choice.finish = is_full ? Finish::kContextFull : Finish::kLength;
  } else if (std::ranges::count(choice.blocks, ContentBlock::Kind::kCall, &ContentBlock::kind) != 0) {
    choice.finish = Finish::kCalls;
  } else if (processor.stop_string()) {
    choice.finish = Finish::kStopString;
    choice.stop_string = *processor.stop_string();
  } else if (processor.has_reached_line_limit()) {
    choice.finish = Finish::kLength;
  }
}

const Completion& OutputCollector::finish(const Generation& generation) {
  Usage& usage = completion_.usage;
  for (std::size_t index = 0; index < prepared_.choices(); ++index) {
    const Reply& reply = generation.reply(index);
    finish_choice(index, generation.processor(index), reply);
    if (index == 0) completion_.first = reply;
    if (index % prepared_.params.choices == 0) usage.cached += reply.reuse.tokens;
    usage.generated += reply.tokens.size();
    usage.reasoning += generation.processor(index).reasoning_tokens();
    usage.accepted_drafts += reply.accepted_drafts;
    usage.rejected_drafts += reply.rejected_drafts;
  }
  usage.cached = std::min(usage.cached, usage.prompt);
  return completion_;
}

}  // namespace sluice::session
