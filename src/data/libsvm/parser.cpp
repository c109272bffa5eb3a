#include "data/libsvm/parser.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "core/error.hpp"
#include "core/input_file.hpp"
#include "core/text.hpp"
#include "data/read_progress.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxLineBytes = std::size_t{64} << 20;
constexpr std::size_t kReadBytes = std::size_t{256} << 10;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Takes the next word off the front of `text`. It is empty at the end.
std::string_view take_word(std::string_view& text) {
  const auto* const begin = std::ranges::find_if_not(text, [](char letter) { return is_blank(letter); });
  const auto* const end = std::find_if(begin, text.end(), [](char letter) { return is_blank(letter); });
  text = {end, text.end()};
  return {begin, end};
}

// Short, and safe to print.
std::string excerpt(std::string_view word) {
  constexpr std::size_t kMaxShown = 40;
  std::string text;
  for (const char letter : word.substr(0, kMaxShown)) {
    const auto byte = static_cast<unsigned char>(letter);
    text += byte >= ' ' && byte <= '~' ? std::string(1, letter) : fmt::format("\\x{:02x}", byte);
  }
  return fmt::format("'{}{}'", text, word.size() > kMaxShown ? "..." : "");
}

std::optional<double> to_number(std::string_view text) {
  if (text.size() == 1 && is_digit(text[0])) return text[0] - '0';  // As most values in sparse data are.
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || !(std::abs(number) <= std::numeric_limits<float>::max())) return {};
  return number;
}

class Parser {
 public:
  Parser(std::span<const std::string> files, bool needs_labels, MemoryBudget& memory)
      : files_(files), needs_labels_(needs_labels), memory_(memory) {}

  void read_file(std::size_t index, Monitor& monitor) {
    InputFile file(files_[index], monitor);
    place_ = {index, 0, 1};
    purpose_ = "the rows of " + file.name();
    file.begin_text();
    std::string text;  // Between reads, the start of a line.
    for (std::size_t arrived = kReadBytes; arrived == kReadBytes;) {
      const std::size_t kept = text.size();
      text.resize(kept + kReadBytes);
      arrived = file.read(std::span(text).subspan(kept));
      text.resize(kept + arrived);
      std::size_t begin = 0;
      for (std::size_t end = text.find('\n', kept); end != std::string::npos; end = text.find('\n', begin)) {
        read_lines(std::string_view(text).substr(begin, end - begin));
        begin = end + 1;
      }
      text.erase(0, begin);
      check_length(text);
    }
    read_lines(text);
  }

  Buffer pack(Monitor& monitor) {
    summary_.rows = labels_.size();
    summary_.entries = entries_.size();
    const std::initializer_list<std::span<const std::byte>> parts{
        std::as_bytes(std::span(&summary_, 1)), std::as_bytes(std::span(starts_)), std::as_bytes(std::span(labels_)),
        std::as_bytes(std::span(entries_))};
    std::size_t bytes = 0;
    for (const auto part : parts) bytes += part.size();
    Buffer packed = allocate_host(bytes);
    std::byte* target = packed.as<std::byte>().data();
    for (const auto part : parts) {
      for (std::size_t done = 0; done < part.size(); done += kReadBytes) {
        target = std::copy_n(&part[done], std::min(kReadBytes, part.size() - done), target);
        monitor.progress();
      }
    }
    return packed;
  }

 private:
  struct Pair {
    std::uint32_t index;
    float value;
    std::uint32_t column;
  };

  void check_length(std::string_view line) const {
    if (line.size() <= kMaxLineBytes) return;
    refuse("{}: the line is longer than the limit of {}", TextPlace{place_.file, place_.line + 1, 1}.text(files_),
           format_bytes(kMaxLineBytes));
  }

  TextPlace place_at(std::size_t column) const { return {place_.file, place_.line, column}; }
  std::uint32_t column_of(std::string_view word) const { return static_cast<std::uint32_t>(word.data() - line_ + 1); }
  std::string where(std::string_view word) const { return place_at(column_of(word)).text(files_); }

  // A carriage return ends a line too, with or without a line feed.
  void read_lines(std::string_view text) {
    check_length(text);
    while (text.ends_with('\r')) text.remove_suffix(1);
    for (std::size_t end = 0; (end = text.find('\r')) != std::string_view::npos; text.remove_prefix(end + 1)) {
      read_line(text.substr(0, end));
    }
    read_line(text);
  }

  void read_line(std::string_view text) {
    ++place_.line;
    line_ = text.data();
    text = text.substr(0, text.find('#'));
    std::string_view word = take_word(text);
    if (word.empty()) return;
    const bool has_label = word.find(':') == std::string_view::npos;
    if (needs_labels_ && !has_label)
      refuse("{}: the line starts with {}, and not with a label", where(word), excerpt(word));
    const double label = needs_labels_ ? read_label(word) : 0;
    if (has_label) word = take_word(text);
    if (word.starts_with("qid:")) word = take_word(text);
    pairs_.clear();
    for (; !word.empty(); word = take_word(text)) pairs_.push_back(read_pair(word));
    sort_pairs();
    append_row(label);
    progress_.add_row(files_[place_.file]);
  }

  double read_label(std::string_view word) const {
    if (const std::optional<double> label = to_number(word)) return *label;
    refuse("{}: the label is {}, and must be one finite number, such as 0, +1 or 2.5", where(word), excerpt(word));
  }

  Pair read_pair(std::string_view word) const {
    std::uint64_t index = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), index);
    if (error == std::errc::invalid_argument || end == word.end() || *end != ':') {
      refuse("{}: {} is not a feature, which is written index:value, as in 7:0.5", where(word), excerpt(word));
    }
    if (error != std::errc() || index > kMaxLibsvmIndex) {
      refuse("{}: the index {} is above the limit of {}; hash the features into a smaller range", where(word),
             excerpt({word.begin(), end}), format_count(kMaxLibsvmIndex));
    }
    const std::string_view text(end + 1, word.end());
    const std::optional<double> value = to_number(text);
    if (!value) {
      refuse("{}: the value of index {} is {}, and must be a finite 32-bit float, such as 0.5", where(text), index,
             excerpt(text));
    }
    return {static_cast<std::uint32_t>(index), static_cast<float>(*value), column_of(word)};
  }

  void sort_pairs() {
    if (!std::ranges::is_sorted(pairs_, {}, &Pair::index)) std::ranges::stable_sort(pairs_, {}, &Pair::index);
    const auto twice = std::ranges::adjacent_find(pairs_, {}, &Pair::index);
    if (twice == pairs_.end()) return;
    refuse("{}: index {} is in this row twice, first at column {}; keep one, or add them up",
           place_at(std::next(twice)->column).text(files_), twice->index, twice->column);
  }

  void append_row(double label) {
    // Twice, since `pack` makes a copy.
    const std::size_t bytes = pairs_.size() * sizeof(SparseEntry) + sizeof(std::uint64_t) + sizeof label;
    memory_.reserve(2 * static_cast<double>(bytes), purpose_);
    for (const Pair& pair : pairs_) {
      if (pair.value != 0) entries_.push_back({pair.index, pair.value});
    }
    starts_.push_back(entries_.size());
    labels_.push_back(label);
    if (pairs_.empty()) return;
    if (pairs_.front().index == 0 && !summary_.zero.exists()) summary_.zero = place_at(pairs_.front().column);
    if (pairs_.back().index > summary_.greatest_index || !summary_.greatest.exists()) {
      summary_.greatest_index = pairs_.back().index;
      summary_.greatest = place_at(pairs_.back().column);
    }
  }

  std::span<const std::string> files_;
  bool needs_labels_;
  MemoryBudget& memory_;
  std::string purpose_;
  ReadProgress progress_;

  TextPlace place_;
  const char* line_ = nullptr;
  std::vector<Pair> pairs_;

  LibsvmSummary summary_;
  std::vector<std::uint64_t> starts_{0};
  std::vector<double> labels_;
  std::vector<SparseEntry> entries_;
};

}  // namespace

std::string TextPlace::text(std::span<const std::string> files) const {
  return fmt::format("{}, line {}, column {}", files[file], line, column);
}

LibsvmRows::LibsvmRows(const Buffer& parsed)
    : summary(parsed.as<const LibsvmSummary>().front()),
      contents(parsed.as<const std::byte>().subspan(sizeof summary)) {
  static_assert(sizeof(SparseEntry) == sizeof(std::uint64_t));  // So all three arrays count in the same unit.
  const std::size_t first = sizeof summary / sizeof(std::uint64_t);
  starts = parsed.as<const std::uint64_t>().subspan(first, summary.rows + 1);
  labels = parsed.as<const double>().subspan(first + starts.size(), summary.rows);
  entries = parsed.as<const SparseEntry>().subspan(first + starts.size() + labels.size(), summary.entries);
}

Buffer parse_libsvm(std::span<const std::string> files, bool needs_labels, MemoryBudget& memory, Monitor& monitor) {
  Parser parser(files, needs_labels, memory);
  for (std::size_t index = 0; index < files.size(); ++index) parser.read_file(index, monitor);
  return parser.pack(monitor);
}

}  // namespace lockstep
