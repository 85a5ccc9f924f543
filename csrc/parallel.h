// Loops over torch's OpenMP threads.
#pragma once

#include <atomic>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "simd.h"

namespace fastops {

// Calls task(thread, i) for each i below `count`. A thread begins with its own run of neighbours,
// which it is likely to have in cache, and then helps with the others'. So a result must not depend
// on which thread ran a task. Tasks must not throw.
template <class Task>
void parallel_for([[maybe_unused]] int threads, Index count, Task task) {
#ifdef _OPENMP
  // One thread stays clear of OpenMP, whose pool does not survive a fork.
  if (threads > 1 && count > 1) {
    struct alignas(64) Run {
      std::atomic<Index> taken{0};
    };
    std::vector<Run> runs(threads);
#pragma omp parallel num_threads(threads)
    for (int thread = omp_get_thread_num(), turn = 0; turn < threads; ++turn) {
      const int owner = (thread + turn) % threads;
      const Index first = ceil_div(owner * count, threads);
      const Index end = ceil_div((owner + 1) * count, threads);
      for (Index i; (i = first + runs[owner].taken.fetch_add(1, std::memory_order_relaxed)) < end;)
        task(thread, i);
    }
    return;
  }
#endif
  for (Index i = 0; i < count; ++i) task(0, i);
}

// Fewer threads for less `work`, counted in elements of a volume: each costs buffers, and waiting
// for another core's cache.
inline int useful_threads(int threads, Index work) {
  return int(std::clamp<Index>(work / (1 << 14), 1, threads));
}

// Whether threads that each take whole items finish at about the same time.
inline bool shares_evenly(int threads, Index items) {
  return items % threads == 0 || items >= 8 * threads;
}

// Into how many shares each item must be cut, so that threads are idle a tenth of the time at most.
inline Index shares_for(int threads, Index items) {
  Index shares = 1;
  while (10 * items * shares < 9 * threads * ceil_div(items * shares, threads)) ++shares;
  return shares;
}

// Threads that take different items `apart`, or else work on one together.
struct Teams {
  int count, size;
  Teams(int threads, bool apart) : count(apart ? threads : 1), size(threads / count) {}
};

// A workspace for each thread, allocated here so that running out of memory can be reported.
template <class Workspace, class... Arguments>
std::vector<Workspace> per_thread(int threads, const Arguments&... arguments) {
  std::vector<Workspace> workspaces;
  workspaces.reserve(threads);
  for (int i = 0; i < threads; ++i) workspaces.emplace_back(arguments...);
  return workspaces;
}

}  // namespace fastops
