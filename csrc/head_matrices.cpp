// For each head, to_query = scale Q^T K and to_output = V^T O^T, from its rows Q, K and V of the
// projections and its columns O of the output's.
#include "kernels.h"
#include "large_product.h"
#include "parallel.h"

namespace fastops {
namespace {

struct Matrix {
  float* data;
  Index rows, columns, row, step;

  Matrix transposed() const { return {data, columns, rows, step, row}; }
};

// to = scale a b
void product(float scale, const Matrix& a, const Matrix& b, const Matrix& to) {
  large_product(a.rows, b.columns, b.rows, {a.data, a.row, a.step}, {b.data, b.row, b.step},
                {to.data, to.row});
  for (Index i = 0; scale != 1 && i < to.rows; ++i)
    for (Index j = 0; j < to.columns; ++j) to.data[i * to.row + j] *= scale;
}

struct Sizes {
  Index heads, channels, outputs, width;

  Sizes(const Array& qkv, const Array& out, const Array& to_query, const Array& to_output)
      : heads(to_query.size[0]), channels(qkv.size[1]), outputs(out.size[0]),
        width(out.size[1] / std::max<Index>(heads, 1)) {
    check(qkv, out);
    require(to_query.is_packed_floats({heads, channels, channels}) &&
                to_output.is_packed_floats({heads, channels, outputs}),
            "the matrices do not match the weights");
  }

  void check(const Array& qkv, const Array& out) const {
    require(qkv.is_packed_floats({3 * heads * width, channels}) &&
                out.is_packed_floats({outputs, heads * width}),
            "the weights do not match each other");
  }

  // Q, K and V are numbers 0, 1 and 2.
  Matrix projection(const Array& qkv, Index number, Index head) const {
    float* start = qkv.floats() + (number * heads + head) * width * channels;
    return {start, width, channels, channels, 1};
  }
  Matrix output(const Array& out, Index head) const {
    return {out.floats() + head * width, outputs, width, heads * width, 1};
  }
  Matrix of_head(const Array& matrices, Index head) const {
    const Index columns = matrices.size[2];
    return {matrices.floats() + head * channels * columns, channels, columns, columns, 1};
  }

  template <class Visit>
  void each_head(int threads, Visit visit) const {
    threads = useful_threads(threads, heads * width * channels * (channels + outputs) / 32);
    parallel_for(threads, heads, [&](int, Index head) { visit(head); });
  }
};

}  // namespace

void head_matrices(int threads, float scale, Array qkv, Array out, Array to_query,
                   Array to_output) {
  const Sizes n(qkv, out, to_query, to_output);
  n.each_head(threads, [&](Index head) {
    const Matrix q = n.projection(qkv, 0, head), k = n.projection(qkv, 1, head),
                 v = n.projection(qkv, 2, head), o = n.output(out, head);
    product(scale, q.transposed(), k, n.of_head(to_query, head));
    product(1, v.transposed(), o.transposed(), n.of_head(to_output, head));
  });
}

void head_matrices_backward(int threads, float scale, Array qkv, Array out, Array grad_to_query,
                            Array grad_to_output, Array grad_qkv, Array grad_out) {
  const Sizes n(qkv, out, grad_to_query, grad_to_output);
  n.check(grad_qkv, grad_out);
  n.each_head(threads, [&](Index head) {
    const Matrix q = n.projection(qkv, 0, head), k = n.projection(qkv, 1, head),
                 v = n.projection(qkv, 2, head), o = n.output(out, head);
    const Matrix of_query = n.of_head(grad_to_query, head),
                 of_output = n.of_head(grad_to_output, head);
    product(scale, k, of_query.transposed(), n.projection(grad_qkv, 0, head));
    product(scale, q, of_query, n.projection(grad_qkv, 1, head));
    product(1, o.transposed(), of_output.transposed(), n.projection(grad_qkv, 2, head));
    product(1, of_output.transposed(), v.transposed(), n.output(grad_out, head));
  });
}

}  // namespace fastops
