#include "data/text/documents.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/input_file.hpp"
#include "data/source_files.hpp"
#include "data/text/json_lines.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPassageBytes = 128 << 10;
constexpr std::size_t kMaxUncutBytes = 256 << 20;

/// Text that can be tokenized alone.
struct Passage {
  std::string text;
  const std::string* file = nullptr;
  std::uint64_t line = 1;  ///< Where it starts.
  bool starts_document = true;
  bool is_in_json = false;  ///< Its own line ends are then not the file's.
  std::vector<TokenId> ids;
};

using TakePassage = std::function<void(Passage)>;

/// Appends to `pending`, and returns whether there was more.
bool read_more(InputFile& file, std::string& pending, std::uint64_t line) {
  if (pending.size() > kMaxUncutBytes)
    refuse("{} has over {} from line {} on that cannot be cut; split it into several files or lines", file.name(),
           format_bytes(kMaxUncutBytes), format_count(line));
  const std::size_t size = pending.size();
  pending.resize(size + kPassageBytes);
  pending.resize(size + file.read(std::span(pending).subspan(size)));
  return pending.size() > size;
}

[[noreturn]] void refuse_encoding(const std::string& file, std::uint64_t line, char byte) {
  refuse("{} is not UTF-8: line {} has the byte 0x{:02x}; convert it, as with iconv -f WINDOWS-1252 -t UTF-8", file,
         format_count(line), static_cast<unsigned char>(byte));
}

void read_plain(const std::string& path, const Tokenizer& tokenizer, Monitor& monitor, const TakePassage& take) {
  constexpr std::size_t kLongestCharacter = 4;
  constexpr std::size_t kBytesToSearch = 4096;
  InputFile file(path, monitor);
  file.begin_text();
  Passage passage{.file = &path};
  std::string& pending = passage.text;
  for (std::size_t valid = 0, more = 1; more != 0;) {
    more = read_more(file, pending, passage.line) ? 1 : 0;
    valid += valid_utf8_bytes(std::string_view(pending).substr(valid));
    const std::string_view whole(pending.data(), valid);
    if (pending.size() - valid > more * (kLongestCharacter - 1))
      refuse_encoding(path, passage.line + std::ranges::count(whole, '\n'), pending[valid]);
    if (more == 0 || valid < 2 * kBytesToSearch) continue;
    const std::optional<std::size_t> cut = tokenizer.find_cut(whole, character_start(whole, valid - kBytesToSearch));
    if (!cut) continue;
    Passage rest{pending.substr(*cut), &path, passage.line + std::ranges::count(whole.substr(0, *cut), '\n'), false};
    pending.resize(*cut);
    valid -= *cut;
    take(std::exchange(passage, std::move(rest)));
  }
  take(std::move(passage));
}

/// The row's text, or nothing if that is null.
std::optional<std::string> text_field(std::string_view json, const std::string& path, std::uint64_t line) {
  if (const std::size_t valid = valid_utf8_bytes(json); valid < json.size()) refuse_encoding(path, line, json[valid]);
  const std::string place = fmt::format("line {} of {}", format_count(line), path);
  SortedJson record = parse_json_line(json, place);
  if (record.contains("text") && record["text"].is_null()) return {};
  if (!record.contains("text") || !record["text"].is_string()) refuse("{} has no string under \"text\"", place);
  return std::move(record["text"].get_ref<std::string&>());
}

/// Returns how many rows it left out.
std::uint64_t read_json_lines(const std::string& path, Monitor& monitor, const TakePassage& take) {
  InputFile file(path, monitor);
  file.begin_text();
  std::string pending;
  std::uint64_t line = 1;
  std::uint64_t nulls = 0;
  for (bool more = true; more;) {
    std::size_t end = pending.size();
    more = read_more(file, pending, line);
    if (!more) pending += '\n';
    std::size_t start = 0;
    for (; (end = pending.find('\n', end)) != pending.npos; start = ++end, ++line) {
      const std::string_view json = trim(std::string_view(pending).substr(start, end - start));
      if (json.empty()) continue;
      std::optional<std::string> text = text_field(json, path, line);
      if (text) take({std::move(*text), &path, line, true, true});
      nulls += text ? 0 : 1;
    }
    pending.erase(0, start);
  }
  return nulls;
}

bool holds_json_lines(const std::string& file, DataFormat format) {
  if (format == DataFormat::text || format == DataFormat::jsonl) return format == DataFormat::jsonl;
  if (format != DataFormat::automatic)
    refuse("a language model reads --format text or jsonl, not {}", name_in(kFormatNames, format));
  const std::string extension = inner_extension(file);
  if (extension == ".npy" || extension == ".bin")
    refuse("{} holds tokens, and other files are text; narrow the glob", file);
  if (extension == ".parquet" || extension == ".arrow") refuse("{} is no text; save its documents as .jsonl", file);
  if (extension == ".json")
    refuse("{} may be plain text, or a document on each line; give --format text or --format jsonl", file);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".jsonlines" || extension == ".jl" ||
         extension == ".ldjson";
}

// mpirun may have bound this rank to one core, while the host's other ranks only wait. If the system refuses, the
// thread stays there.
void move_to_core(int core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

/// Collects passages, tokenizes a batch of them side by side, and hands them on in order.
class TokenizingQueue {
 public:
  /// If it `frames_documents`, each gets the tokenizer's opening tokens and the end token. Otherwise that only parts
  /// them.
  TokenizingQueue(const DataSource& source, bool frames_documents, Monitor& monitor,
                  std::function<void(std::span<const TokenId>)> take)
      : source_(source),
        text_(*source.text),
        frames_documents_(frames_documents),
        monitor_(monitor),
        take_(std::move(take)),
        encoders_(std::max<std::size_t>(source.cores.size(), 1), Encoder(*text_.tokenizer)) {}

  void add(Passage passage) {
    constexpr std::size_t kPassagesForEachThread = 16;
    if (passage.text.empty()) return;
    waiting_bytes_ += passage.text.size() + sizeof passage;
    waiting_.push_back(std::move(passage));
    if (waiting_bytes_ >= encoders_.size() * kPassagesForEachThread * kPassageBytes) flush();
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
    encode_waiting();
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
    if (constexpr double kSecondsBetweenLines = 3; now_seconds() - shown_at_ < kSecondsBetweenLines) return;
    source_.note(fmt::format("tokenizing {}: {} so far", source_.data, format_bytes(static_cast<double>(bytes_done_))));
    shown_at_ = now_seconds();
  }

  void encode_waiting() {
    std::atomic<std::size_t> next = 0;
    std::vector<std::future<void>> threads;
    for (std::size_t index = 0; index < std::min(encoders_.size(), waiting_.size()); ++index) {
      threads.push_back(std::async(std::launch::async, [&, index] {
        if (source_.cores.size() > 1) move_to_core(source_.cores[index]);
        for (std::size_t at = 0; (at = next++) < waiting_.size(); monitor_.progress())
          waiting_[at].ids = encoders_[index].encode(waiting_[at].text);
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
  }

  void check_ids(const Passage& passage) const {
    const auto beyond = std::ranges::find_if(passage.ids, [&](std::size_t id) { return id >= text_.vocabulary; });
    if (beyond == passage.ids.end()) return;
    const std::vector<std::string>& spellings = text_.tokenizer->spellings;
    std::uint64_t line = passage.line;
    for (auto id = passage.ids.begin(); id != beyond && !passage.is_in_json; ++id)
      line += std::ranges::count(spellings[*id], '\n');
    refuse(
        "line {} of {} has '{}', which is token {}, and the model has only {}; check --tokenizer, or train with "
        "--init and without an adapter, which adds rows for new tokens",
        format_count(line), *passage.file, spellings[*beyond], *beyond, format_count(text_.vocabulary));
  }

  const DataSource& source_;
  const TextSource& text_;
  bool frames_documents_;
  Monitor& monitor_;
  std::function<void(std::span<const TokenId>)> take_;
  std::vector<Encoder> encoders_;
  std::vector<Passage> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::uint64_t bytes_done_ = 0;
  std::optional<TokenId> last_id_;
  double shown_at_ = now_seconds();
};

}  // namespace

std::string narrowed(std::span<const TokenId> ids, std::size_t bytes) {
  std::string all(ids.size() * bytes, '\0');
  for (auto next = all.begin(); const TokenId id : ids) {
    for (std::size_t byte = 0; byte < bytes; ++byte) *next++ = static_cast<char>(id >> 8 * byte);
  }
  return all;
}

void tokenize_documents(const DataSource& source, Monitor& monitor,
                        const std::function<void(std::span<const TokenId>)>& take) {
  if (!source.text->tokenizer) refuse("{} is text, and the model has no tokenizer; give --tokenizer", source.data);
  const std::vector<std::string> files = expand_glob(source.data);
  const bool is_one_text = files.size() == 1 && !holds_json_lines(files.front(), source.read.format);
  TokenizingQueue queue(source, !is_one_text && !source.is_legacy(), monitor, take);
  const auto add = [&](Passage passage) { queue.add(std::move(passage)); };
  std::uint64_t nulls = 0;
  for (const std::string& file : files) {
    if (holds_json_lines(file, source.read.format)) {
      nulls += read_json_lines(file, monitor, add);
    } else {
      read_plain(file, *source.text->tokenizer, monitor, add);
    }
  }
  queue.finish();
  if (nulls > 0)
    source.note(fmt::format("warning: left out {} of {} whose text is null", format_count(nulls, "row"), source.data));
}

}  // namespace lockstep
