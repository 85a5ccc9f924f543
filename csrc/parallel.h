// Loops over torch's OpenMP threads.
#pragma once

#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "simd.h"

namespace fastops {

// Calls task(thread, i) for each i below `count`. Threads take runs of neighbours as they become
// free, so a result must not depend on which thread ran a task. Tasks must not throw.
template <class Task>
void parallel_for([[maybe_unused]] int threads, Index count, Task task) {
#ifdef _OPENMP
  // One thread stays clear of OpenMP, whose pool does not survive a fork.
  if (threads > 1 && count > 1) {
    const Index run = ceil_div(count, 16 * Index(threads));
#pragma omp parallel for num_threads(threads) schedule(dynamic, run)
    for (Index i = 0; i < count; ++i) task(omp_get_thread_num(), i);
    return;
  }
#endif
  for (Index i = 0; i < count; ++i) task(0, i);
}

// A workspace for each thread, allocated here so that running out of memory can be reported.
template <class Workspace, class... Arguments>
std::vector<Workspace> per_thread(int threads, const Arguments&... arguments) {
  std::vector<Workspace> workspaces;
  workspaces.reserve(threads);
  for (int i = 0; i < threads; ++i) workspaces.emplace_back(arguments...);
  return workspaces;
}

}  // namespace fastops
