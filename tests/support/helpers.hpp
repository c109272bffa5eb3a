#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>

#include "lockstep/error.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

inline void expect_error(FailureKind kind, const std::function<void()>& action, std::string_view words) {
  try {
    action();
    ADD_FAILURE() << "no error; expected one that says: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

inline void expect_refusal(const std::function<void()>& action, std::string_view words) {
  expect_error(FailureKind::input, action, words);
}

class RecordingMonitor : public Monitor {
 public:
  void phase(std::string_view name) override { last_phase = name; }
  void progress() override { ++renewals; }

  std::string last_phase;
  int renewals = 0;
};

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = std::filesystem::temp_directory_path() / "lockstep-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  std::filesystem::path write(std::string_view name, std::string_view contents) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << contents;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep
