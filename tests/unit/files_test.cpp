#include "support/files.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <thread>

#include "core/atomic_file.hpp"
#include "core/input_file.hpp"

namespace lockstep {
namespace {

void write_file_atomically(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

std::ptrdiff_t count_files(const ScratchFolder& folder) {
  return std::distance(std::filesystem::directory_iterator(folder / "."), {});
}

TEST(AtomicFile, ReplacesOnlyOnCommitAndLeavesNothingAside) {
  const ScratchFolder folder;
  write_file_atomically(folder / "result", "old");
  AtomicFile(folder / "result").write("abandoned");
  EXPECT_EQ(count_files(folder), 1);

  AtomicFile file(folder / "result");
  file.write("ne");
  file.write("w");
  EXPECT_EQ(contents_of(folder / "result"), "old");
  file.commit();
  EXPECT_EQ(contents_of(folder / "result"), "new");
  EXPECT_EQ(count_files(folder), 1);
}

TEST(AtomicFile, FailsAsStorageWithTheCause) {
  const ScratchFolder folder;
  folder.write("taken/inner", "");
  expect_error(FailureKind::storage, [&] { write_file_atomically(folder / "no/file", "x"); }, "no/file: No such file");
  expect_error(FailureKind::storage, [&] { write_file_atomically(folder / "taken", "x"); }, "taken: Is a directory");
  EXPECT_EQ(count_files(folder), 1);
}

class InputFileTest : public testing::Test {
 protected:
  StoredBytes read(const std::filesystem::path& path, std::size_t bytes) {
    InputFile file(path, monitor);
    EXPECT_EQ(file.peek(2), "he");
    EXPECT_EQ(file.read_header(4), "head");
    return file.read_rest(bytes, memory);
  }

  StoredBytes read_piped(const std::string& contents, std::size_t bytes) {
    const ScratchFolder pipes;
    EXPECT_EQ(mkfifo((pipes / "pipe").c_str(), 0600), 0);
    const std::jthread writer([&] { pipes.write("pipe", contents); });
    return read(pipes / "pipe", bytes);
  }

  static std::string noise(std::size_t bytes) {
    std::string text(bytes, '\0');
    for (std::size_t index = 0; index < bytes; ++index) text[index] = static_cast<char>(RandomKey{7}.bits(index) % 16);
    return text;
  }

  ScratchFolder folder;
  RecordingMonitor monitor;
  MemoryBudget memory{1e9};
};

TEST_F(InputFileTest, GivesTheSameBytesPlainPackedAndPiped) {
  const std::string body = noise(300'000);
  const std::string whole = "head" + body;
  const StoredBytes plain = read(folder.write("plain.gz", whole), body.size());
  EXPECT_TRUE(plain.mapped());
  EXPECT_EQ(memory.reserved_bytes(), 0);
  const std::uint64_t hash = plain.hash(1, monitor);
  EXPECT_TRUE(std::ranges::equal(plain.view(), std::as_bytes(std::span(body))));

  for (const StoredBytes& other : {read(folder.write("packed", gzipped(whole)), body.size()),
                                   read(folder.write("two-members", gzipped("head") + gzipped(body)), body.size()),
                                   read_piped(whole, body.size()), read_piped(gzipped(whole), body.size())}) {
    EXPECT_FALSE(other.mapped());
    EXPECT_TRUE(std::ranges::equal(other.view(), plain.view()));
    EXPECT_EQ(other.hash(1, monitor), hash);
  }
  EXPECT_EQ(memory.reserved_bytes(), 4 * 300'000);
  EXPECT_GT(monitor.renewals, 4 * 4);
}

// zlib unpacks through its own 16 KiB buffer or straight into ours, depending on the sizes.
TEST_F(InputFileTest, RefusesGzipWithALostOrWrongChecksum) {
  for (const std::size_t bytes : {10, 16'380, 32'764, 60'000, 300'000}) {
    std::string packed = gzipped("head" + noise(bytes));
    for (std::size_t lost = 1; lost <= 12; ++lost) {
      const auto path = folder.write("cut", packed.substr(0, packed.size() - lost));
      expect_refusal([&] { InputFile(path, monitor).read_rest(4 + bytes, memory); }, "cut is cut short");
    }
    packed[packed.size() - 6] ^= 1;
    const auto path = folder.write("flipped", packed);
    expect_refusal([&] { InputFile(path, monitor).read_rest(4 + bytes, memory); }, "flipped is damaged");
  }
}

TEST_F(InputFileTest, RefusesGzipThatIsCutWhereAReadEnds) {
  std::string text(std::size_t{64} << 10, 'x');
  const std::string packed = gzipped(text);
  InputFile file(folder.write("cut", packed.substr(0, packed.size() - 8)), monitor);
  EXPECT_EQ(file.read(text), text.size());
  expect_refusal([&] { file.read(text); }, "cut is cut short");
}

TEST_F(InputFileTest, LetsOnlyZerosFollowGzip) {
  EXPECT_EQ(read(folder.write("padded", gzipped("head123") + std::string(100'000, '\0')), 3).view().size(), 3);
  expect_refusal([&] { read(folder.write("appended", gzipped("head123") + "4,5,6\n"), 3); }, "appended is damaged");
}

TEST_F(InputFileTest, RefusesByCause) {
  expect_refusal([&] { read(folder / "missing", 1); }, "missing: No such file");
  EXPECT_EQ(monitor.last_phase, "reading " + (folder / "missing").string());
  expect_refusal([&] { read(folder / ".", 1); }, "is a folder");
  for (const std::string& contents : {std::string("head123"), gzipped("head123")}) {
    expect_refusal([&] { read(folder.write("file", contents), 4); }, "promises 4 bytes of data, and it holds 3");
    expect_refusal([&] { read(folder.write("file", contents), 2); }, "trailing bytes");
  }
  expect_refusal([&] { read_piped("head123", 4); }, "cut short");
  expect_refusal([&] { read_piped("head123", std::size_t{1} << 60); }, "not enough memory");
}

}  // namespace
}  // namespace lockstep
