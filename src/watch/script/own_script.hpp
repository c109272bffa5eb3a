#pragma once

#include <string>

#include "watch/script/script_state.hpp"

namespace lockstep {

/// The script of this process: what its sampler last said, and what can be seen while the sampler cannot run.
class OwnScript {
 public:
  /// `main_thread` is Python's state of that thread, or null. `standard_library` is its folder.
  OwnScript(void* main_thread, std::string standard_library);

  void update(ScriptState state, bool advanced);

  /// The sampler has slept, and needs the GIL; and it has got it.
  void note_sampler_waking() { waking_seconds_ = 0; }
  void note_sampler_awake() { waking_seconds_ = -1; }

  void note_exit(int code);

  /// Call it from a terminate handler. Whether the exception is Gloo's, about a message of the wrong size.
  bool note_abort_on_size(bool reports_it);

  bool has_gone() const { return own_.is(Presence::gone); }

  const ScriptRank& look(bool wants_details);

 private:
  void read_main_stack();

  void* main_thread_;
  std::string standard_library_;
  ScriptRank own_;
  double looked_at_;
  double cpu_seconds_ = 0;
  double waking_seconds_ = -1;
  double seconds_since_update_ = 0;
  bool has_read_stack_ = false;
};

/// Has `handler` called before the abort that an uncaught C++ exception brings, in the C++ library that the frameworks
/// use. This library may have its own copy of that.
void call_before_terminate(void (*handler)());

}  // namespace lockstep
