#pragma once

#include <zlib.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "kernels/random.hpp"
#include "support/helpers.hpp"

namespace lockstep {

template <class Number>
std::string bytes_of(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

inline std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

inline std::string gzipped(std::string_view bytes) {
  const ScratchFolder folder;
  gzFile file = gzopen((folder / "packed").c_str(), "wb1");
  EXPECT_EQ(gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size())), static_cast<int>(bytes.size()));
  EXPECT_EQ(gzclose(file), Z_OK);
  return contents_of(folder / "packed");
}

/// Overwrites, inserts or removes up to three bytes among the first `reach`, often with ones that parsers look for.
inline std::string mutated(std::string bytes, std::size_t reach, RandomKey key) {
  constexpr std::string_view kSyntax = "0123456789-,:'\"()[]{} ";
  for (std::uint64_t edit = 1; edit <= 1 + key.bits(0) % 3; ++edit) {
    const RandomKey draw = key.fork(edit);
    const std::size_t place = draw.bits(0) % std::min(reach, bytes.size());
    const char byte = draw.bits(1) % 2 == 0 ? kSyntax[draw.bits(2) % kSyntax.size()] : static_cast<char>(draw.bits(2));
    const std::uint64_t kind = draw.bits(3) % 6;
    bytes.replace(place, kind == 0 ? 0 : 1, kind == 1 ? 0 : 1, byte);
  }
  return bytes;
}

/// Whether `action` was refused. Any other error, or a refusal that does not name `file`, fails the test.
inline bool refuses_naming(std::string_view file, const std::function<void()>& action) {
  try {
    action();
    return false;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), FailureKind::input) << error.what();
    EXPECT_NE(std::string_view(error.what()).find(file), std::string_view::npos) << error.what();
    return true;
  }
}

}  // namespace lockstep
