#pragma once

#include <cstddef>

namespace lockstep {

/// How often any thread of this process, in any library, has taken memory from the heap.
std::size_t heap_allocations();

/// The same for the calling thread alone.
std::size_t heap_allocations_of_this_thread();

}  // namespace lockstep
