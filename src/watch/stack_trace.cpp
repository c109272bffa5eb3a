#include "watch/stack_trace.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <memory>

namespace lockstep {
namespace {

// Without its arguments, which fill a screen in C++.
std::string function_name(const char* symbol) {
  if (symbol == nullptr) return "?";
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  const std::string_view name = plain ? plain.get() : symbol;
  return std::string(name.substr(0, std::min<std::size_t>(name.find('('), 100)));
}

}  // namespace

void StackTrace::capture() { depth_ = backtrace(frames_.data(), static_cast<int>(frames_.size())); }

void StackTrace::print() const { backtrace_symbols_fd(frames_.data(), depth_, STDERR_FILENO); }

std::string StackTrace::describe(int skipped) const {
  std::string text;
  for (int i = skipped; i < depth_; ++i) {
    Dl_info found{};
    if (dladdr(frames_[i], &found) == 0) continue;
    text += fmt::format("\n    {} ({}+{:#x})", function_name(found.dli_sname),
                        std::filesystem::path(found.dli_fname).filename().string(),
                        static_cast<char*>(frames_[i]) - static_cast<char*>(found.dli_fbase));
    if (found.dli_sname != nullptr && std::string_view(found.dli_sname) == "main") break;
  }
  return text;
}

}  // namespace lockstep
