#include "ops/backend.h"

namespace sluice {

void Backend::matmul_heads(std::span<const Matrix* const> heads, Tensor in, Tensor out) {
  head_products_.clear();
  for (std::size_t i = 0; i < heads.size(); ++i) {
    head_products_.push_back({in.part(i, heads.size()).columns(0, heads[i]->cols), heads[i],
                              out.part(i, heads.size()).columns(0, heads[i]->rows)});
  }
  matmul(head_products_);
}

}  // namespace sluice
