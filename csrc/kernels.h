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

// The same by plain products. `weights`, (batch, heads, queries, keys), may be kept in between.
void plain_attention(int threads, float scale, Array q, Array k, Array v, Array out, Maybe weights);
void plain_attention_backward(int threads, float scale, Array q, Array k, Array v, Maybe weights,
                              Array grad_out, Array grad_q, Array grad_k, Array grad_v);

// `log_totals`, (batch, heads, queries), is the base-2 logarithm of each softmax's denominator.
void softmax_attention(int threads, float scale, Array q, Array k, Array v, Array out,
                       Array log_totals);
void softmax_attention_backward(int threads, float scale, Array q, Array k, Array v, Array out,
                                Array log_totals, Array grad_out, Array grad_q, Array grad_k,
                                Array grad_v);

// The op of fastops/attention_mix/op.py. `attended` is (batch, heads, members * channels, tokens).
void attention_mix(int threads, Array spectrum, Array to_query, Array to_output, Array out,
                   Array attended);
void attention_mix_backward(int threads, Array spectrum, Array to_query, Array to_output,
                            Array attended, Array grad_out, Array grad_spectrum,
                            Array grad_to_query, Array grad_to_output);

// That op's matrices from a layer's weights, as in fastops/head_matrices/reference.py.
void head_matrices(int threads, float scale, Array qkv, Array out, Array to_query, Array to_output);
void head_matrices_backward(int threads, float scale, Array qkv, Array out, Array grad_to_query,
                            Array grad_to_output, Array grad_qkv, Array grad_out);

// The fused step of fastops/block/op.py. x, y and their gradients may be channels-last.
void block(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre, Maybe weight,
           Maybe bias, Maybe far, Maybe y, Maybe spectrum, MaybeDoubles mean,
           MaybeDoubles covariance);
// `grad_x` may be `grad_y` itself.
void block_backward(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre,
                    Maybe weight, Maybe bias, Maybe far, Maybe y, MaybeDoubles mean,
                    MaybeDoubles covariance, Maybe grad_y, Maybe passed, Maybe grad_spectrum,
                    MaybeDoubles grad_mean, MaybeDoubles grad_covariance, Array grad_x,
                    Maybe grad_weight, Maybe grad_bias, Maybe grad_far);

// Each channel's mean over the voxels that `_rough_mean` in fastops/block/op.py samples.
void sampled_mean(int threads, Array x, Array mean);

// The folding of fastops/fold_norm/reference.py. Returns whether terms `most_cancellation` times as
// large as a sample's variance within channels went into it. `known` replaces that variance.
bool fold_norm(int threads, double eps, double most_cancellation, Doubles mean, Doubles covariance,
               Maybe spectrum, Maybe far, Maybe weight, Maybe bias, Array gain, Array shift,
               MaybeDoubles known, Array centre, Array new_weight, Array new_bias, Maybe new_far,
               Doubles scale);
void fold_norm_backward(int threads, Doubles mean, Doubles covariance, Maybe spectrum, Maybe far,
                        Maybe weight, Maybe bias, Array gain, Doubles scale, Array grad_new_weight,
                        Array grad_new_bias, Maybe grad_new_far, Doubles grad_mean,
                        Doubles grad_covariance, Maybe grad_spectrum, Maybe grad_far,
                        Maybe grad_weight, Maybe grad_bias, Array grad_gain, Array grad_shift);

// The op of fastops/block/lone.py. Where terms cancel and nothing is `known`, it returns true
// instead of writing y. `moments` and `folded` are kept for the backward pass.
bool lone_block(int threads, std::optional<Bases> bases, bool skip, double eps,
                double most_cancellation, Array x, Maybe mixer, Maybe weight, Maybe bias,
                Array gain, Array shift, MaybeDoubles known, Array y, Doubles moments,
                Array folded);
void lone_block_backward(int threads, std::optional<Bases> bases, bool skip, bool of_x, Array x,
                         Maybe mixer, Maybe weight, Maybe bias, Array gain, Doubles moments,
                         Array folded, Array grad_y, Array grad_x, Maybe grad_mixer,
                         Maybe grad_weight, Maybe grad_bias, Array grad_gain, Array grad_shift);

// With one matrix for each frequency, output = weight (*) input. Writes the `missing` one of the
// three: the output, or the gradient of the weight or the input when `output` holds a gradient.
enum Missing { WEIGHT, INPUT, OUTPUT };
void frequency_conv(int threads, Index missing, Array weight, Array input, Array output);
// The same with one matrix for all frequencies. The output also gets the `bias` and the `addend`.
void mix_channels(int threads, Index missing, Array weight, Array input, Array output, Maybe bias,
                  Maybe addend);
// The same with complex matrices. The spectra are (batch, depth, height, width, channels).
void fourier_conv(int threads, Index missing, Array weight, Array input, Array output);
// The same for a convolution of kernel 3 and padding 1. A written map is contiguous or
// channels-last.
void local_conv(int threads, Index missing, Index groups, Array weight, Array input, Array output,
                Maybe bias);

// Of maps that are all contiguous, or all channels-last. `moments` are each sample's mean and
// 1 / deviation.
void volume_norm(int threads, Index activation, double eps, Array x, Array gain, Array shift,
                 Array y, Doubles moments);
void volume_norm_backward(int threads, Index activation, Array x, Array gain, Maybe shift, Maybe y,
                          Doubles moments, Array grad_y, Array grad_x, Array grad_gain,
                          Array grad_shift);

// Convolutions of kernel and stride 2, between an image and maps of half its size. `weight` is
// (the maps' channels, the image's channels, 2, 2, 2). `addend` may be `image` itself.
void upsample(int threads, std::vector<Array> maps, Array weight, Maybe bias, Maybe addend,
              Array image);
// Writes `maps`, if any. With `partners`, also their `products` with the image, which are the
// weight's gradient, and the sums of either one's channels, which are a bias's.
void downsample(int threads, Array image, Array weight, Maybe bias, std::vector<Array> partners,
                std::vector<Array> maps, Maybe products, Maybe partner_sums, Maybe image_sums);

// The kernels of fastops/pearson/op.py, on `voxels` of (batch, classes, all voxels) at a time.
// The first returns whether every label is a class.
bool pearson_sums(int threads, Index voxels, Array logits, AnyIndices labels, Array sums);
void pearson_backward(int threads, Index voxels, Array logits, AnyIndices labels, Array slopes,
                      Array grad);

// Patches of x, (batch, channels, vertices), times `weight`. With `taps`, (tables, vertices, 3),
// the patches index those, and `choice` holds each sample's table.
void embed(int threads, Array x, AnyIndices patches, std::optional<Indices> taps, Maybe tap_weights,
           std::optional<Indices> choice, Array weight, Maybe bias, Array out);
void embed_backward(int threads, Array x, AnyIndices patches, std::optional<Indices> taps,
                    Maybe tap_weights, std::optional<Indices> choice, Array weight, Array grad_out,
                    Maybe grad_x, Maybe grad_weight);

}  // namespace fastops
