// A spectrum in either layout of fastops/hartley/layout.py.
#pragma once

#include "array.h"

namespace fastops {

struct Spectrum {
  float* data;
  Index batch, channels, sample_stride, channel_stride;
  // Along each axis: its groups and their stride, then the frequencies in a group and theirs.
  std::array<Index, 3> groups, group_stride, members, member_stride;

  explicit Spectrum(const Array& array) : data(array.floats()) {
    require(!array.is_bfloat16 && (array.rank == 5 || array.rank == 8), "bad spectrum");
    const bool grouped = array.rank == 8;
    const int channel = grouped ? 7 : 1, first = grouped ? 1 : 2;
    batch = array.size[0], sample_stride = array.stride[0];
    channels = array.size[channel], channel_stride = array.stride[channel];
    for (int axis = 0; axis < 3; ++axis) {
      groups[axis] = array.size[first + axis], group_stride[axis] = array.stride[first + axis];
      members[axis] = grouped ? array.size[4 + axis] : 1;
      member_stride[axis] = grouped ? array.stride[4 + axis] : 0;
    }
  }

  Index side(int axis) const { return groups[axis] * members[axis]; }
  Index frequencies() const { return side(0) * side(1) * side(2); }
  Index place(int axis, Index i) const {
    return i / members[axis] * group_stride[axis] + i % members[axis] * member_stride[axis];
  }
  // The stride that walks all frequencies in their order of storage, or 0 if none does.
  Index frequency_stride() const {
    Index step = 0, run = 1;
    for (const auto& [sizes, strides] : {std::pair{members, member_stride}, {groups, group_stride}})
      for (int axis = 2; axis >= 0; run *= sizes[axis--]) {
        if (sizes[axis] == 1) continue;
        if (run == 1) step = strides[axis];
        if (strides[axis] != step * run) return 0;
      }
    return step;
  }
  float* at(Index sample, Index channel) const {
    return data + sample * sample_stride + channel * channel_stride;
  }
};

}  // namespace fastops
