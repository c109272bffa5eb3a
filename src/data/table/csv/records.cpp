#include "data/table/csv/records.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

bool ends_line(char c) { return c == '\n' || c == '\r'; }

}  // namespace

RecordReader::RecordReader(std::string name, std::string text, Syntax syntax, InputFile* rest)
    : name_(std::move(name)), text_(std::move(text)), syntax_(std::move(syntax)), rest_(rest) {
  for (const unsigned char c : {'\n', '\r', syntax_.separator, syntax_.joins_blanks ? '\t' : '\n'})
    ends_cell_[c] = true;
}

bool RecordReader::next() {
  while (start_ < text_.size() || rest_ != nullptr) {
    line_ = next_line_;
    if (!take_record()) {
      read_more();
    } else if (cells_.size() > 1 || !double_quoted_.empty() || !is_empty()) {
      return true;
    }
  }
  return false;
}

std::string RecordReader::place(std::size_t index) const {
  return fmt::format("{}, line {}, column {}", name_, line_, index + 1);
}

// False if the record may continue in text that is still to be read.
bool RecordReader::take_record() {
  const char* at = split(syntax_);
  if (rest_ != nullptr && end() - at < 2) return false;
  if (cells_.size() < syntax_.width && !is_empty() && (syntax_.joins_blanks || !single_quoted_.empty())) {
    if (split({syntax_.separator}) != at || cells_.size() != syntax_.width) split(syntax_);
  }
  if (at < end()) at += at[0] == '\r' && at[1] == '\n' ? 2 : 1;  // A std::string ends in a 0 that may be read.
  start_ = at - text_.data();
  ++next_line_;
  for (const std::size_t index : double_quoted_) unescape(cells_[index], '"');
  for (const std::size_t index : single_quoted_) unescape(cells_[index], '\'');
  return true;
}

// Returns where the record ends.
const char* RecordReader::split(const Syntax& syntax) {
  cells_.clear();
  double_quoted_.clear();
  single_quoted_.clear();
  for (const char* at = text_.data() + start_;; ++at) {
    if (cells_.size() == kMaxTableColumns) {
      refuse("{}: the limit is {} columns", place(cells_.size()), format_count(kMaxTableColumns));
    }
    const char* const untrimmed = at;
    while (syntax.joins_blanks ? is_blank(*at) : *at == ' ' && syntax.separator != ' ') ++at;
    if (syntax.joins_blanks && !cells_.empty() && ends_cell(at)) return at;
    const char* const begin = at;
    if (*at == '"') at = take_double_quoted(at);
    if (at == begin && *at == '\'' && syntax.has_single_quotes) at = take_single_quoted(at);
    if (at == begin) {
      while (!ends_cell(at)) ++at;
      const std::string_view trimmed = trimmed_cell({begin, at});
      cells_.push_back(syntax.keeps_blanks && !trimmed.empty() ? std::string_view(untrimmed, at) : trimmed);
    }
    if (at == end() || ends_line(*at)) return at;
    at += std::min<std::size_t>(syntax_.separator_tail.size(), end() - at - 1);
  }
}

// One that may be completed by the next read counts, since the record is then split again.
bool RecordReader::has_tail(const char* at) const {
  const std::string_view after(at + 1, end());
  return ends_line(*at) || after.starts_with(syntax_.separator_tail) ||
         (rest_ != nullptr && syntax_.separator_tail.starts_with(after));
}

const char* RecordReader::after_blanks(const char* at) const {
  while (is_blank(*at) && !ends_cell(at)) ++at;
  return at;
}

const char* RecordReader::take_double_quoted(const char* quote) {
  const char* close = std::find(quote + 1, end(), '"');
  while (close < end() && close[1] == '"') close = std::find(close + 2, end(), '"');
  if (close == end() && rest_ == nullptr) refuse("{}: a quote opens here and never closes", place(cells_.size()));
  const char* const after = close == end() ? close : after_blanks(close + 1);
  if (!ends_cell(after))
    refuse("{}: text follows a closing quote; within quotes, write a quote twice", place(cells_.size()));
  double_quoted_.push_back(cells_.size());
  cells_.push_back(syntax_.keeps_blanks ? std::string_view(quote + 1, close) : trimmed_cell({quote + 1, close}));
  return after;
}

// Weka's, within which a backslash escapes. Unless it closes at the end of a cell on its line, it is an apostrophe,
// and nothing is taken.
const char* RecordReader::take_single_quoted(const char* quote) {
  const char* close = quote + 1;
  while (close < end() && !ends_line(*close) && (*close != '\'' || close[1] == '\'')) {
    const bool escapes = (*close == '\\' && (close[1] == '\\' || close[1] == '\'')) || *close == '\'';
    close += escapes ? 2 : 1;
  }
  if (*close != '\'' || !ends_cell(after_blanks(close + 1))) return quote;
  single_quoted_.push_back(cells_.size());
  cells_.push_back(trimmed_cell({quote + 1, close}));
  return after_blanks(close + 1);
}

// In place, so only once the record is known to be whole.
void RecordReader::unescape(std::string_view& cell, char quote) {
  char* const begin = text_.data() + (cell.data() - text_.data());
  char* out = begin;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    const bool is_backslash = quote == '\'' && cell[i] == '\\' && cell.find_first_of("\\'\"%", i + 1) == i + 1;
    if ((cell[i] == quote || is_backslash) && i + 1 < cell.size()) ++i;
    if (cell[i] == '\n') ++next_line_;
    *out++ = cell[i];
  }
  cell = {begin, out};
}

void RecordReader::read_more() {
  constexpr std::size_t kFirstReadBytes = 4096;
  constexpr std::size_t kReadBytes = std::size_t{256} << 10;
  const std::size_t wanted = std::clamp(2 * text_.size(), kFirstReadBytes, kReadBytes);
  text_.erase(0, std::exchange(start_, 0));
  const std::size_t held = text_.size();
  if (held >= kMaxRecordBytes) {
    refuse("{}: the row is longer than the limit of {}; is a quote left open?", place(cells_.size() - 1),
           format_bytes(kMaxRecordBytes));
  }
  text_.resize(std::min(held + std::max(held, wanted), kMaxRecordBytes));
  const std::size_t arrived = rest_->read(std::span(text_).subspan(held));
  text_.resize(held + arrived);
  if (arrived == 0) rest_ = nullptr;
}

}  // namespace lockstep
