#include "output/reply_parser.h"

#include "output/readers.h"

namespace sluice {
namespace {

class PlainReader final : public ReplyReader {
 public:
  void read() override { out.write(ReplyPiece::Kind::kText, in.read_until({}).text); }
};

}  // namespace

ReplyParser::ReplyParser(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), decoder_(tokenizer), reader_(std::make_unique<PlainReader>()) {}

ReplyParser::ReplyParser(const Tokenizer& tokenizer, CallSyntax syntax, ReplyStart start,
                         const ReplyRules& rules)
    : tokenizer_(tokenizer),
      decoder_(tokenizer),
      reader_(make_reply_reader(tokenizer, syntax, start, rules)) {}

ReplyParser::ReplyParser(ReplyParser&& other) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyParser::Pieces ReplyParser::push(Token token) {
  reader_->in.append(tokenizer_.is_special(token)
                         ? decoder_.finish() + marked_special(tokenizer_.bytes(token))
                         : decoder_.push(token));
  reader_->read();
  return reader_->out.take();
}

bool ReplyParser::is_reasoning() const { return reader_->is_reasoning(); }

ReplyParser::Pieces ReplyParser::finish(bool is_cut) {
  reader_->in.append(decoder_.finish());
  reader_->in.close(is_cut);
  reader_->read();
  return reader_->out.take();
}

}  // namespace sluice
