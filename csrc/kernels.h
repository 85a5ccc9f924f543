// What Python can call. Each kernel checks its arrays against each other before touching them,
// and writes to those after its inputs.
#pragma once

#include "array.h"

namespace fastops {

void dht(int threads, std::array<Array, 3> bases, float scale, Array volume, Array spectrum);
void idht(int threads, std::array<Array, 3> bases, float scale, Array spectrum, Array volume);

void attention(int threads, float scale, Array q, Array k, Array v, Array out);
void attention_backward(int threads, float scale, Array q, Array k, Array v, Array grad_out,
                        Array grad_q, Array grad_k, Array grad_v);

}  // namespace fastops
