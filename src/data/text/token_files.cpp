#include "data/text/token_files.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.hpp"
#include "core/range.hpp"
#include "data/npy.hpp"
#include "data/source_files.hpp"
#include "data/synthetic.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kRecordStart = "tokenizer ";

/// Calls `visit(place, id)`. A double holds any id that could be right, and shows any that is not.
template <class Visit>
void for_each_id(const StoredTokens& tokens, Range places, const Visit& visit) {
  std::array<double, 512> values;
  for_each_run(places.size(), values.size(), [&](Range run) {
    const std::uint64_t first = places.begin + run.begin;
    const ElementTable one_row{&tokens.bytes.view()[first * size_of(tokens.type)], tokens.type, tokens.big_endian,
                               run.size()};
    tokens.bytes.read([&] { one_row.convert(std::array<std::uint64_t, 1>{0}, std::span(values).first(run.size())); });
    for (std::size_t i = 0; i < run.size(); ++i) visit(first + i, values[i]);
  });
}

StoredTokens open_npy_tokens(InputFile& file, MemoryBudget& memory) {
  const ArrayLayout layout = read_npy_header(file);
  if (layout.shape.size() != 1 || name_of(layout.type).find("int") == std::string_view::npos) {
    refuse("{} holds {} in {}; tokens are whole numbers in one", file.name(), name_of(layout.type),
           format_count(layout.shape.size(), "dimension"));
  }
  return {file.name(), file.read_rest(layout.checked_bytes(file.name()), memory), layout.type, layout.big_endian,
          layout.comment.starts_with(kRecordStart) ? layout.comment : ""};
}

// The upper half of a uint32 id is 0 to 3, for vocabularies of up to 262,144.
bool looks_wider_than_uint16(InputFile& file) {
  constexpr std::size_t kFewestWords = 16;
  const std::string start = file.peek(std::size_t{1} << 14);
  std::vector<std::uint32_t> words(start.size() / sizeof(std::uint32_t));
  start.copy(reinterpret_cast<char*>(words.data()), words.size() * sizeof words[0]);
  return start.size() % sizeof words[0] == 0 && words.size() >= kFewestWords && std::ranges::max(words) < 4U << 16 &&
         std::ranges::any_of(words, [](std::uint32_t word) { return (word & 0xffff) > 15; });
}

// llm.c's header is 256 int32: a magic number, a version, and the count. nanoGPT's files are bare uint16.
StoredTokens open_bin_tokens(InputFile& file, bool is_legacy, MemoryBudget& memory) {
  constexpr std::uint32_t kGpt2Magic = 20240520;
  constexpr std::uint32_t kLlama3Magic = 20240801;
  std::array<std::uint32_t, 256> header{};
  file.peek(sizeof header).copy(reinterpret_cast<char*>(header.data()), sizeof header);
  const auto [magic, version, count] = std::array{header[0], header[1], header[2]};
  if ((magic == kGpt2Magic && version == 1) || (magic == kLlama3Magic && version == 7)) {
    const ElementType type = magic == kGpt2Magic ? ElementType::uint16 : ElementType::uint32;
    file.read_header(sizeof header);
    return {file.name(), file.read_rest(count * size_of(type), memory), type};
  }
  if (magic == kGpt2Magic || magic == kLlama3Magic)
    refuse("{} is version {} of llm.c's tokens, which lockstep does not know", file.name(), version);
  if (file.peek(1).empty()) return {file.name()};
  if (!file.size())
    refuse("{} has no header that gives its length, so it must be a plain file; unpack it", file.name());
  if (*file.size() % 2 != 0)
    refuse("{} has an odd number of bytes, so it is not uint16 tokens; for text, give --format text", file.name());
  if (!is_legacy && looks_wider_than_uint16(file)) {
    refuse(
        "{0} does not say its type. A bare .bin is taken for uint16, but this one looks like uint32 or wider; save it "
        "with its type, as in numpy.save('tokens.npy', numpy.fromfile('{0}', 'uint32'))",
        file.name());
  }
  return {file.name(), file.read_rest(*file.size(), memory)};
}

}  // namespace

void StoredTokens::read(std::uint64_t first, std::span<TokenId> ids, std::size_t vocabulary) const {
  for_each_id(*this, {first, first + ids.size()}, [&](std::uint64_t place, double id) {
    ids[place - first] = static_cast<TokenId>(std::clamp(id, 0.0, static_cast<double>(vocabulary - 1)));
  });
}

std::size_t StoredTokens::check(std::size_t vocabulary, Monitor& monitor) const {
  constexpr std::size_t kTokensInPiece = 1 << 20;
  const auto limit = static_cast<double>(vocabulary);
  double largest = 0;
  monitor.phase("checking " + name);
  for_each_run(size(), kTokensInPiece, [&](Range piece) {
    for_each_id(*this, piece, [&](std::uint64_t place, double id) {
      if (id < 0 || id >= limit)
        refuse("token {} of {} (counting from 0) is {:.0f}, and the vocabulary has the ids 0 to {}",
               format_count(place), name, id, vocabulary - 1);
      largest = std::max(largest, id);
    });
    bytes.release({piece.begin * size_of(type), piece.end * size_of(type)});
    monitor.progress();
  });
  return static_cast<std::size_t>(largest) + 1;
}

std::string tokenizer_record(const Tokenizer& tokenizer) {
  return fmt::format("{}{}", kRecordStart, format_hash(tokenizer.vocabulary_hash));
}

bool names_tokens(const std::string& data, DataFormat format) {
  if (is_synthetic(data)) return true;
  const std::string extension = inner_extension(names_shards(data) ? data : expand_glob(data).front());
  return format == DataFormat::automatic && (extension == ".npy" || extension == ".bin");
}

StoredTokens open_token_file(const std::string& path, bool is_legacy, MemoryBudget& memory, Monitor& monitor) {
  InputFile file(path, monitor);
  if (is_npy(file)) return open_npy_tokens(file, memory);
  if (const std::string extension = inner_extension(path); extension != ".bin" && !extension.empty())
    refuse("{} is neither a sound .npy file nor a .bin, and tokens are expected; check it, or narrow the glob", path);
  return open_bin_tokens(file, is_legacy, memory);
}

}  // namespace lockstep
