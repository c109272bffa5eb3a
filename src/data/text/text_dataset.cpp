#include "data/text/text_dataset.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/error.hpp"
#include "data/chat/conversation_dataset.hpp"
#include "data/chat/layouts.hpp"
#include "data/growing_bytes.hpp"
#include "data/source_files.hpp"
#include "data/synthetic.hpp"
#include "data/text/documents.hpp"
#include "data/text/text_reader.hpp"

namespace lockstep {
namespace {

// Parsed text ends in a summary, whose first letter says what the rows turned out to be.
constexpr char kDocuments = 'd';
constexpr char kConversations = 'c';
constexpr char kNoRows = '-';

Buffer parse_text(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  if (!source.text->tokenizer) refuse("{} is text, and the model has no tokenizer; give --tokenizer", source.data);
  TextReader reader(source, monitor);
  const JsonRow* const first = reader.first_row();
  if (first != nullptr && is_conversation(first->fields, source.read)) {
    GrowingBytes parsed(memory, "the conversations of " + source.data);
    const std::string summary = parse_conversations(reader, source, parsed, memory, monitor);
    return std::move(parsed).finish(kConversations + summary);
  }
  const char kind = first != nullptr || reader.starts_with_plain_text() ? kDocuments : kNoRows;
  const std::size_t bytes = token_bytes(source.text->vocabulary);
  GrowingBytes ids(memory, fmt::format("the tokens of {}, which lockstep tokenize could keep in a file", source.data));
  tokenize_documents(reader, source, monitor,
                     [&](std::span<const TokenId> more) { ids.append(narrowed(more, bytes)); });
  return std::move(ids).finish({&kind, 1});
}

bool shards_hold_conversations(const DataSource& source, std::string_view own_kind) {
  std::string kinds;
  for (const std::string& kind : source.group->across_shards(own_kind)) kinds += kind;
  const std::size_t conversations = kinds.find(kConversations);
  if (const std::size_t documents = kinds.find(kDocuments); conversations != kinds.npos && documents != kinds.npos)
    refuse("shard {} holds conversations, and shard {} documents; they must be alike", conversations, documents);
  return conversations != kinds.npos;
}

StoredTokens stored_documents(const DataSource& source, const std::shared_ptr<const Buffer>& parsed) {
  const std::size_t bytes = token_bytes(source.text->vocabulary);
  const std::size_t size = split_summary(parsed->as<std::byte>()).first.size();
  return {source.data, StoredBytes(Buffer(parsed->as<std::byte>().data(), size, [parsed](std::byte*) {})),
          bytes == 1   ? ElementType::uint8
          : bytes == 2 ? ElementType::uint16
                       : ElementType::uint32};
}

void require_one_tokenizer(const TextSource& text, std::span<const StoredTokens> parts) {
  std::string expected = text.tokenizer ? tokenizer_record(*text.tokenizer) : "";
  std::string_view other = "the model's";
  for (const StoredTokens& part : parts) {
    if (part.tokenizer.empty() || part.tokenizer == expected) continue;
    if (!expected.empty())
      refuse(
          "{} was made with another tokenizer than {}; run lockstep tokenize again, with the model's folder as "
          "--tokenizer",
          part.name, other);
    std::tie(expected, other) = std::tie(part.tokenizer, part.name);
  }
}

std::size_t read_token_files(const DataSource& source, TextDataset::Stream& stream, MemoryBudget& memory,
                             Monitor& monitor) {
  const std::size_t known = source.text->vocabulary;
  std::size_t vocabulary = known;
  if (is_synthetic(source.data)) {
    SyntheticTokens made = make_synthetic_tokens(source.data, source.split, memory, monitor);
    stream.parts.push_back({"synthetic", StoredBytes(std::move(made.ids)), ElementType::int32});
    if (known == 0) vocabulary = made.vocabulary;
  } else {
    for (const std::string& file : source.files_of(source.data))
      stream.parts.push_back(open_token_file(file, source.is_legacy(), memory, monitor));
    require_one_tokenizer(*source.text, stream.parts);
  }
  for (const StoredTokens& part : stream.parts)
    vocabulary = std::max(vocabulary, part.check(known > 0 ? known : kMaxVocabulary, monitor));
  for (const std::vector<double>& theirs :
       source.group->numbers_across_shards(std::array{static_cast<double>(vocabulary)})) {
    vocabulary = std::max(vocabulary, static_cast<std::size_t>(theirs.front()));
  }
  return vocabulary;
}

}  // namespace

TextDataset::TextDataset(Schema schema, std::shared_ptr<const Stream> stream, Range tokens)
    : schema_(std::move(schema)), stream_(std::move(stream)), tokens_(tokens) {
  schema_.storage = format_count(tokens.size(), "token");
  if (tokens.size() > schema_.features || schema_.group->is_sharded()) return;
  refuse("{} has {}, and one window needs {}; give more text, or a lower --context", schema_.name, schema_.storage,
         format_count(schema_.features + 1));
}

std::uint64_t TextDataset::content_hash(Monitor& monitor) const {
  std::uint64_t hash = schema_.features;
  for (const StoredTokens& part : stream_->parts) hash = part.bytes.hash(hash + size_of(part.type), monitor);
  return hash;
}

void TextDataset::gather_ids(const IdRequest& request, std::span<const RowId> ids, std::span<TokenId> tokens) const {
  const std::size_t context = schema_.features;
  for (const RowId id : ids) {
    std::uint64_t place = std::min(tokens_.begin + id * context + request.text_shift, tokens_.end - 1 - context) +
                          (request.input == kNextTokensInput ? 1 : 0);
    for (const std::uint64_t end = place + context; place < end;) {
      const std::size_t file = std::ranges::upper_bound(stream_->ends, place) - stream_->ends.begin();
      const std::size_t count = std::min(end, stream_->ends[file]) - place;
      stream_->parts[file].read(place - (file == 0 ? 0 : stream_->ends[file - 1]), tokens.first(count),
                                schema_.declared_classes);
      tokens = tokens.subspan(count);
      place += count;
    }
  }
}

SplitData TextDataset::hold_out_end(double share) const {
  const std::uint64_t cut =
      tokens_.begin + static_cast<std::uint64_t>((1 - share) * static_cast<double>(tokens_.size()));
  const auto part = [&](std::string_view verb, Range tokens) {
    Schema schema = schema_;
    schema.name = fmt::format("what --eval-split {} of {}", verb, schema_.name);
    auto data = std::make_unique<TextDataset>(std::move(schema), stream_, tokens);
    if (total_rows(*data) == 0) refuse("no shard has a whole window in {}; lower --context", data->schema().name);
    return data;
  };
  return {part("leaves", {tokens_.begin, cut}), part("holds out", {cut, tokens_.end})};
}

std::unique_ptr<Dataset> open_text(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  const auto stream = std::make_shared<TextDataset::Stream>();
  Schema schema{.name = source.data,
                .features = source.text->encoding.context,
                .label_columns = 0,
                .declared_classes = source.text->vocabulary,
                .encoding{.text = source.text->encoding, .is_legacy = source.is_legacy()},
                .group = source.group};
  if (names_tokens(source.data, source.read.format)) {
    schema.declared_classes = read_token_files(source, *stream, memory, monitor);
  } else {
    const auto parsed =
        std::make_shared<const Buffer>(source.group->parse_once([&] { return parse_text(source, memory, monitor); }));
    const auto [bytes, summary] = split_summary(parsed->as<std::byte>());
    if (shards_hold_conversations(source, summary.substr(0, 1)))
      return make_conversations(std::move(schema), source, {bytes, summary.substr(1), parsed});
    stream->parts.push_back(stored_documents(source, parsed));
  }
  std::uint64_t tokens = 0;
  for (const StoredTokens& part : stream->parts) stream->ends.push_back(tokens += part.size());
  return std::make_unique<TextDataset>(std::move(schema), stream, Range{0, tokens});
}

}  // namespace lockstep
