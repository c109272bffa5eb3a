#include "watch/script/own_script.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <sstream>
#include <typeinfo>

#include "core/clock.hpp"
#include "core/file_descriptor.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsWithoutTheGil = 1;
constexpr double kLongestTickSeconds = 0.5;  // A longer one means that the process was suspended.
constexpr double kBusyShareOfACore = 0.2;

template <class Function>
Function* in_library(const char* library, const char* name) {
  void* const loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return loaded == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(loaded, name));
}

std::string_view between(std::string_view text, std::string_view before, std::string_view after) {
  const std::size_t start = text.find(before);
  if (start == text.npos) return {};
  text.remove_prefix(start + before.size());
  return after.empty() ? text : text.substr(0, text.find(after));
}

// What faulthandler prints from its own thread, which has no GIL either. Python 3.13 and 3.14 do not export it.
std::string dump_traceback(void* thread) {
  using Dump = void(int, void*);
  Dump* dump = in_library<Dump>(nullptr, "PyUnstable_DumpTraceback");
  if (dump == nullptr) dump = in_library<Dump>(nullptr, "_Py_DumpTraceback");
  const FileDescriptor file(memfd_create("stack", MFD_CLOEXEC));
  if (dump == nullptr || thread == nullptr || !file) return {};
  dump(file.get(), thread);
  std::string text(1 << 15, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

constexpr const char* kCppLibrary = "libstdc++.so.6";

/// An exception_ptr, which is returned through memory as the real one is.
struct ThrownObject {
  ~ThrownObject() {}  // NOLINT(modernize-use-equals-default): a trivial one would be returned in a register.
  const std::exception* thrown = nullptr;
};

std::string gloos_uncaught_error() {
  auto* const type = in_library<const std::type_info*()>(kCppLibrary, "__cxa_current_exception_type");
  auto* const current = in_library<ThrownObject()>(kCppLibrary, "_ZSt17current_exceptionv");
  if (type == nullptr || current == nullptr || type() == nullptr) return {};
  return std::string_view(type()->name()) == "N4gloo13EnforceNotMetE" ? current().thrown->what() : "";
}

}  // namespace

OwnScript::OwnScript(void* main_thread, std::string standard_library)
    : main_thread_(main_thread),
      standard_library_(std::move(standard_library)),
      own_{.process{.presence = Presence::present, .pid = getpid()}},
      looked_at_(now_seconds()) {}

void OwnScript::update(ScriptState state, bool advanced) {
  if (own_.is(Presence::gone)) return;
  own_.script = std::move(state);
  own_.advances += advanced ? 1 : 0;
  seconds_since_update_ = 0;
  has_read_stack_ = false;
}

void OwnScript::note_exit(int code) {
  own_.process.presence = Presence::gone;
  own_.process.exit_code = code & 0xff;
  if (own_.process.exit_code == 0) own_.script.uncaught = {};
  ++own_.advances;
}

bool OwnScript::note_abort_on_size(bool reports_it) {
  std::array<std::uint64_t, 2> bytes{};
  std::string versus;
  std::istringstream sizes(std::string(between(gloos_uncaught_error(), "op.preamble.length <= op.nbytes. ", "")));
  if (!(sizes >> bytes[0] >> versus >> bytes[1])) return false;
  read_main_stack();
  own_.process = {.presence = Presence::gone,
                  .pid = getpid(),
                  .signal = SIGABRT,
                  .aborted_on_bytes = bytes,
                  .has_reported = reports_it};
  own_.script.ledgers_are_current = false;
  ++own_.advances;
  return true;
}

const ScriptRank& OwnScript::look(bool wants_details) {
  const double now = now_seconds();
  const double elapsed = now - std::exchange(looked_at_, now);
  const double cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  const bool is_busy = elapsed > 0.05 && cpu_seconds - cpu_seconds_ > kBusyShareOfACore * elapsed;
  cpu_seconds_ = cpu_seconds;
  seconds_since_update_ += std::min(elapsed, kLongestTickSeconds);
  if (waking_seconds_ >= 0) waking_seconds_ += std::min(elapsed, kLongestTickSeconds);

  // Some frameworks hold the GIL while they join, which the package has said beforehand.
  own_.process.holds_gil = seconds_since_update_ > kSecondsWithoutTheGil && own_.is(Presence::present) &&
                           !own_.script.is_finalizing && !own_.script.wait.is_joining;
  if (!own_.process.holds_gil) return own_;
  own_.script.wait = {};
  own_.script.ledgers_are_current = false;
  own_.advances += is_busy ? 1 : 0;
  // Frames stand still while one call keeps the GIL. Once it returns, the sampler takes the GIL and waits for us.
  if (wants_details && waking_seconds_ > kSecondsWithoutTheGil && !std::exchange(has_read_stack_, true))
    read_main_stack();
  return own_;
}

// Each line is like:   File "/a/b.py", line 5 in clean
void OwnScript::read_main_stack() {
  const std::string dump = dump_traceback(main_thread_);
  Stack stack;
  for (const std::string_view line : split(dump, '\n')) {
    const std::string_view path = between(line, "File \"", "\", line ");
    if (path.empty()) continue;
    Frame frame{std::string(path.substr(path.rfind('/') + 1)), 0,
                std::string(between(between(line, "\", line ", ""), " in ", "")),
                std::string(between(path, "-packages/", "/"))};
    std::istringstream(std::string(between(line, "\", line ", " "))) >> frame.line;
    if (frame.library.empty() && (path.starts_with(standard_library_) || path.starts_with("<frozen")))
      frame.library = "Python";
    if (path.find("/lockstep/_") == path.npos) stack.insert(stack.begin(), frame);
  }
  if (!stack.empty()) own_.script.stack = std::move(stack);
}

void call_before_terminate(void (*handler)()) {
  using Handler = void (*)();
  static Handler own = nullptr;
  static Handler earlier = nullptr;
  auto* const set_terminate = in_library<Handler(Handler)>(kCppLibrary, "_ZSt13set_terminatePFvvE");
  if (set_terminate == nullptr || std::exchange(own, handler) != nullptr) return;
  earlier = set_terminate([] {
    own();
    earlier();
  });
}

}  // namespace lockstep
