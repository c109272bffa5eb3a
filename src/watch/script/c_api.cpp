#include "watch/script/c_api.h"

#include <pthread.h>

#include <cstdlib>

#include "core/error.hpp"
#include "watch/script/in_process_watcher.hpp"

namespace lockstep {
namespace {

std::atomic<InProcessWatcher*> the_watcher = nullptr;

InProcessWatcher& watcher() {
  if (the_watcher == nullptr) throw_error(FailureKind::internal, "this process is not watched");
  return *the_watcher;
}

template <class Call>
const char* error_of(Call call) noexcept {
  try {
    call();
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::array<char, 1000> message;
    message[std::string_view(error.what()).copy(message.data(), message.size() - 1)] = '\0';
    return message.data();
  }
}

void note_exit(int code, void* /*unused*/) {
  if (the_watcher != nullptr) error_of([&] { watcher().note_exit(code); });
}

void note_terminate() {
  if (the_watcher != nullptr) error_of([] { watcher().note_terminate(); });
}

// A forked child has a copy of the watcher, but not its thread.
void forget_in_child() {
  if (const InProcessWatcher* const parents = the_watcher.exchange(nullptr)) parents->close_descriptors();
}

}  // namespace
}  // namespace lockstep

using namespace lockstep;

const char* lockstep_watch_parse_seconds(const char* text, const char* what, double* seconds) {
  return error_of([&] { *seconds = parse_seconds(text, what); });
}

const char* lockstep_watch_open(void* main_thread, const char* standard_library) {
  return error_of([&] {
    if (the_watcher != nullptr) return;
    static const bool has_hooks =
        on_exit(note_exit, nullptr) == 0 && pthread_atfork(nullptr, nullptr, forget_in_child) == 0;
    require_call(has_hooks, "learn of exits and forks");
    the_watcher = new InProcessWatcher(main_thread, standard_library);
  });
}

const char* lockstep_watch_attach(const char* agent, int* is_attached) {
  return error_of([&] { *is_attached = watcher().attach(agent) ? 1 : 0; });
}

const char* lockstep_watch_start(int rank, int ranks, int one_host, int listed_port, uint64_t listed_job,
                                 int knows_only_rank_0, const char** contact) {
  return error_of([&] {
    std::optional<ListedPort> listed;
    if (listed_port >= 0) listed = {static_cast<std::uint16_t>(listed_port), listed_job};
    thread_local std::string text;
    text = to_text(watcher().start(rank, ranks, one_host != 0, listed, knows_only_rank_0 != 0));
    *contact = text.c_str();
  });
}

const char* lockstep_watch_introduce(int rank, const char* contact) {
  return error_of([&] {
    const std::optional<Contact> parsed = parse_contact(contact);
    if (!parsed) throw_error(FailureKind::mismatch, "a rank runs another version of lockstep");
    watcher().introduce(rank, *parsed);
  });
}

const char* lockstep_watch_list(int rank, const char* host, int port, const char* task) {
  return error_of([&] { watcher().list(rank, host, static_cast<std::uint16_t>(port), task); });
}

const char* lockstep_watch_begin_listing_by_pmix(const char* job, int first_port) {
  return error_of([&] { watcher().begin_listing_by_pmix(job, first_port); });
}

const char* lockstep_watch_finish_listing_by_pmix(int* is_listed) {
  return error_of([&] { *is_listed = watcher().finish_listing_by_pmix() ? 1 : 0; });
}

const char* lockstep_watch_update(const char* state, int advanced) {
  return error_of([&] { watcher().update(parse_script_state(state), advanced != 0); });
}

const char* lockstep_watch_pause(double seconds, int* wants_details) {
  return error_of([&] { *wants_details = watcher().pause(seconds) ? 1 : 0; });
}

const char* lockstep_watch_note_awake() {
  return error_of([] { watcher().note_awake(); });
}

const char* lockstep_watch_note_gloos_aborts() {
  return error_of([] { call_before_terminate(note_terminate); });
}

int lockstep_watch_probe(void* has_run) {
  *static_cast<int*>(has_run) = 1;
  return 0;
}
