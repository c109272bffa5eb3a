// The C interface of InProcessWatcher, which says what each call does. lockstep_watch_open comes first, once in each
// process. Each function that returns `const char*` returns null on success, and otherwise an error message that is
// valid until the thread's next call.

#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/// Reads a time such as "30s". `what` is for the message. It needs no lockstep_watch_open.
const char* lockstep_watch_parse_seconds(const char* text, const char* what, double* seconds);

const char* lockstep_watch_open(void* main_thread, const char* standard_library);
const char* lockstep_watch_attach(const char* agent, int* is_attached);

/// `listed_port` is negative for a job with tokens. `contact` gets the one to give out.
const char* lockstep_watch_start(int rank, int ranks, int one_host, int listed_port, uint64_t listed_job,
                                 int knows_only_rank_0, const char** contact);

const char* lockstep_watch_introduce(int rank, const char* contact);
const char* lockstep_watch_list(int rank, const char* host, int port, const char* task);
const char* lockstep_watch_begin_listing_by_pmix(const char* job, int first_port);
const char* lockstep_watch_finish_listing_by_pmix(int* is_listed);

/// `state` is a `ScriptState` as JSON.
const char* lockstep_watch_update(const char* state, int advanced);

const char* lockstep_watch_pause(double seconds, int* wants_details);
const char* lockstep_watch_note_awake(void);
const char* lockstep_watch_note_gloos_aborts(void);

/// For Py_AddPendingCall, which has it called when the main thread next runs Python. It sets the int at `has_run`.
int lockstep_watch_probe(void* has_run);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
