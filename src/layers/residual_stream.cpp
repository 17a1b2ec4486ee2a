#include "layers/residual_stream.h"

namespace sluice {
namespace {

class PreNorm : public ResidualConnection {
 public:
  explicit PreNorm(const Norm& norm) : norm_(norm) {}

  void read(const Batch& batch, const ResidualStream& stream, Tensor out) const override {
    norm_.apply(batch.backend, stream.sum(), out);
  }

 private:
  Norm norm_;
};

}  // namespace

void ResidualStream::start_block(Backend& backend, Tensor update) {
  ++closed;
  backend.assign(update, sum());
}

void ResidualStream::rewind(Backend& backend) {
  closed -= messages.cols / width;
  backend.assign(entries.columns((closed + 1) * width, messages.cols), messages);
}

void ResidualStream::keep(Backend& backend, std::span<const std::size_t> rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] != i) backend.assign(entries.slice(rows[i], 1), entries.slice(i, 1));
  }
  entries = entries.slice(0, rows.size());
  mixing = mixing.slice(0, rows.size());
}

Connection pre_norm(const Norm& norm) { return std::make_unique<PreNorm>(norm); }

}  // namespace sluice
