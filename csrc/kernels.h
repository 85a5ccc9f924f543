// What Python can call. Each kernel checks its arrays against each other before touching them,
// and writes to those after its inputs.
#pragma once

#include "array.h"

namespace fastops {

void dht(int threads, Bases bases, float scale, Array volume, Array spectrum);
void idht(int threads, Bases bases, float scale, Array spectrum, Array volume);

void attention(int threads, float scale, Array q, Array k, Array v, Array out);
void attention_backward(int threads, float scale, Array q, Array k, Array v, Array grad_out,
                        Array grad_q, Array grad_k, Array grad_v);

// The fused step of fastops/block/op.py. Sums come one for each plane, as
// (batch, depth, channels, channels + 1): products of pairs of channels, then plain sums.
void block(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre, Maybe weight,
           Maybe bias, Maybe far, Maybe y, Maybe spectrum, Maybe sums);
void block_backward(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre,
                    Maybe weight, Maybe bias, Maybe far, Maybe grad_y, Maybe grad_spectrum,
                    Maybe pull, Maybe push, Array grad_x, Maybe grad_far, Maybe sums);

// Convolutions of kernel and stride 2, between an image and maps of half its size. `weight` is
// (the maps' channels, 8 * the image's channels). `addend` may be `image` itself.
void upsample(int threads, std::vector<Array> maps, Array weight, Maybe bias, Maybe addend,
              Array image);
// Writes `maps`, if any. With `partners`, also their products with the image, which is the weight's
// gradient, as partial `sums`: (parts, the partners' channels, 8 * the image's channels + 1),
// whose last column is unused.
void downsample(int threads, Array image, Array weight, Maybe bias, std::vector<Array> partners,
                std::vector<Array> maps, Maybe sums);

// Patches of x, (batch, channels, vertices), times `weight`. With `taps`, (tables, vertices, 3),
// the patches index those, and `choice` holds each sample's table.
void embed(int threads, Array x, Indices patches, std::optional<Indices> taps, Maybe tap_weights,
           std::optional<Indices> choice, Array weight, Maybe bias, Array out);
void embed_backward(int threads, Array x, Indices patches, std::optional<Indices> taps,
                    Maybe tap_weights, std::optional<Indices> choice, Array weight, Array grad_out,
                    Maybe grad_x, Maybe grad_weight);

}  // namespace fastops
