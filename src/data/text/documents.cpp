#include "data/text/documents.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/input_file.hpp"
#include "data/chat/layouts.hpp"
#include "data/text/encoder_pool.hpp"
#include "data/text/text_reader.hpp"

namespace lockstep {
namespace {

/// Text that can be tokenized alone.
struct Passage {
  std::string text;
  std::string origin;      ///< Its file, or its row's place.
  std::uint64_t line = 0;  ///< Where it starts in a plain text. 0 for a row.
  bool starts_document = true;
  std::vector<TokenId> ids;
};

using TakePassage = std::function<void(Passage)>;

void read_plain(const std::string& path, const Tokenizer& tokenizer, Monitor& monitor, const TakePassage& take) {
  constexpr std::size_t kLongestCharacter = 4;
  constexpr std::size_t kBytesToSearch = 4096;
  InputFile file(path, monitor);
  file.begin_text();
  Passage passage{.origin = path, .line = 1};
  std::string& pending = passage.text;
  for (std::size_t valid = 0, more = 1; more != 0;) {
    more = read_more_text(file, pending, passage.line) ? 1 : 0;
    valid += valid_utf8_bytes(std::string_view(pending).substr(valid));
    const std::string_view whole(pending.data(), valid);
    if (pending.size() - valid > more * (kLongestCharacter - 1))
      refuse_text_encoding(path, passage.line + std::ranges::count(whole, '\n'), pending[valid]);
    if (more == 0 || valid < 2 * kBytesToSearch) continue;
    const std::optional<std::size_t> cut = tokenizer.find_cut(whole, character_start(whole, valid - kBytesToSearch));
    if (!cut) continue;
    Passage rest{pending.substr(*cut), path, passage.line + std::ranges::count(whole.substr(0, *cut), '\n'), false};
    pending.resize(*cut);
    valid -= *cut;
    take(std::exchange(passage, std::move(rest)));
  }
  take(std::move(passage));
}

/// Collects passages, tokenizes a batch of them side by side, and hands them on in order.
class TokenizingQueue {
 public:
  /// If it `frames_documents`, each gets the tokenizer's opening tokens and the end token. Otherwise that only parts
  /// them.
  TokenizingQueue(const DataSource& source, bool frames_documents, Monitor& monitor,
                  std::function<void(std::span<const TokenId>)> take)
      : text_(*source.text), frames_documents_(frames_documents), take_(std::move(take)), pool_(source, monitor) {}

  void add(Passage passage) {
    constexpr std::size_t kBytesForEachThread = 2 << 20;
    if (passage.text.empty()) return;
    waiting_bytes_ += passage.text.size() + sizeof passage;
    waiting_.push_back(std::move(passage));
    if (waiting_bytes_ >= pool_.size() * kBytesForEachThread) flush();
  }

  void finish() {
    flush();
    if (frames_documents_) end_document();
  }

 private:
  void begin_document(std::span<const TokenId> ids) {
    const std::vector<TokenId>& start = text_.tokenizer->prompt_start;
    if (frames_documents_ && std::ranges::mismatch(start, ids).in1 != start.end()) take_(start);
  }

  // The text may have its own.
  void end_document() {
    const std::span<const TokenId> ends = text_.encoding.end_of_text;
    if (bytes_done_ > 0 && !ends.empty() && !(frames_documents_ && last_id_ == ends.front())) take_(ends.first(1));
  }

  void flush() {
    pool_.run(waiting_.size(), [&](std::size_t index, Encoder& encoder) {
      waiting_[index].ids = encoder.encode(waiting_[index].text, /*continues=*/!waiting_[index].starts_document);
    });
    for (const Passage& passage : waiting_) {
      check_ids(passage);
      if (passage.starts_document) {
        end_document();
        begin_document(passage.ids);
      }
      take_(passage.ids);
      if (!passage.ids.empty()) last_id_ = passage.ids.back();
      bytes_done_ += passage.text.size();
    }
    waiting_.clear();
    waiting_bytes_ = 0;
    pool_.show_progress(format_bytes(static_cast<double>(bytes_done_)));
  }

  void check_ids(const Passage& passage) const {
    const auto beyond = std::ranges::find_if(passage.ids, [&](std::size_t id) { return id >= text_.vocabulary; });
    if (beyond == passage.ids.end()) return;
    const std::vector<std::string>& spellings = text_.tokenizer->spellings;
    std::uint64_t line = passage.line;
    for (auto id = passage.ids.begin(); id != beyond && line > 0; ++id)
      line += std::ranges::count(spellings[*id], '\n');
    text_.refuse_beyond_vocabulary(
        *beyond, line == 0 ? passage.origin : fmt::format("line {} of {}", format_count(line), passage.origin));
  }

  const TextSource& text_;
  bool frames_documents_;
  std::function<void(std::span<const TokenId>)> take_;
  EncoderPool pool_;
  std::vector<Passage> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::uint64_t bytes_done_ = 0;
  std::optional<TokenId> last_id_;
};

}  // namespace

std::string narrowed(std::span<const TokenId> ids, std::size_t bytes) {
  std::string all(ids.size() * bytes, '\0');
  for (auto next = all.begin(); const TokenId id : ids) {
    for (std::size_t byte = 0; byte < bytes; ++byte) *next++ = static_cast<char>(id >> 8 * byte);
  }
  return all;
}

void tokenize_documents(TextReader& reader, const DataSource& source, Monitor& monitor,
                        const std::function<void(std::span<const TokenId>)>& take) {
  if (reader.starts_with_plain_text() && (!source.read.prompt_field.empty() || !source.read.completion_field.empty()))
    refuse("--prompt-field and --completion-field are for rows, and {} is plain text; see --format", source.data);
  if (const JsonRow* const row = reader.first_row()) {
    if (const std::string advice = advice_on_other_layout(row->fields, source.read); !advice.empty())
      source.note(fmt::format("warning: {} has a text, so its rows are documents, and the loss is on all of each; {}",
                              source.data, advice));
  }
  TokenizingQueue queue(source, !reader.is_one_plain_text() && !source.is_legacy(), monitor, take);
  std::uint64_t nulls = 0;
  reader.read(
      [&](JsonRow row) {
        std::optional<std::string> text = take_document(row, source.read);
        if (text) queue.add({std::move(*text), std::move(row.place)});
        nulls += text ? 0 : 1;
      },
      [&](const std::string& file) {
        read_plain(file, *source.text->tokenizer, monitor, [&](Passage passage) { queue.add(std::move(passage)); });
      });
  queue.finish();
  if (nulls > 0)
    source.note(fmt::format("warning: left out {} of {} whose text is null", format_count(nulls, "row"), source.data));
}

}  // namespace lockstep
