// The strided convolution onto so few channels that all their sums fit in registers. The image is
// then read once, where it lies: even lanes meet a kernel's left weight, and odd lanes its right.
#pragma once

#include "corners.h"

namespace fastops::strided {

bool is_thin(const Layout&, const Array& image);
void thin_downsample(int threads, const Layout&, const Array& image, const Array& weight,
                     const Maybe& bias, const Array& map);

}  // namespace fastops::strided
