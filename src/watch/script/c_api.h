// The watchdog for a process that lockstep only watches. A process starts it once, and any thread may then call it.
// A function that returns text returns null, or else what went wrong. That lasts until the thread's next call.

#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/// Reads a time such as "30s". `what` is for the message.
const char* lockstep_watch_parse_seconds(const char* text, const char* what, double* seconds);

/// `reserved` is the contact that the launcher gave out for this rank, or empty. `contact` gets the one to give out.
const char* lockstep_watch_start(int rank, int ranks, int one_host, double timeout_seconds, int json,
                                 const char* reserved, const char** contact);

const char* lockstep_watch_introduce(int rank, const char* contact);

/// `state` is a `ScriptState` as JSON. One that is not renewed within a second is stale.
const char* lockstep_watch_update(const char* state, int advanced);

/// Ends the job. An echo is an error that another rank may have caused.
const char* lockstep_watch_fail(const char* message, const char* traceback, int is_echo);

/// Returns once all ranks have ended. `exit` calls it by itself, and `_exit` does not.
const char* lockstep_watch_end(int exit_code);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
