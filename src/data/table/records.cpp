#include "data/table/records.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kReadBytes = std::size_t{256} << 10;

bool is_space(char c) { return c == ' ' || c == '\t'; }

std::string_view trimmed(const char* begin, const char* end) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  for (std::string_view cell(begin, end);;) {
    if (cell.empty()) return cell;
    if (is_space(cell.front())) {
      cell.remove_prefix(1);
    } else if (is_space(cell.back())) {
      cell.remove_suffix(1);
    } else if (cell.starts_with(kNoBreakSpace)) {
      cell.remove_prefix(kNoBreakSpace.size());
    } else if (cell.ends_with(kNoBreakSpace)) {
      cell.remove_suffix(kNoBreakSpace.size());
    } else {
      return cell;
    }
  }
}

}  // namespace

bool RecordReader::next() {
  while (start_ < text_.size() || rest_ != nullptr) {
    line_ = next_line_;
    if (!split_record()) {
      read_more();
    } else if (cells_.size() > 1 || !quoted_.empty() || !is_empty()) {
      return true;
    }
  }
  return false;
}

std::string RecordReader::place(std::size_t index) const {
  return fmt::format("{}, line {}, column {}", name_, line_, index + 1);
}

// False if the record may go on in text that is still to be read.
bool RecordReader::split_record() {
  cells_.clear();
  quoted_.clear();
  const char separator = separator_;
  const auto ends_cell = [=](char c) { return c == separator || c == '\n' || c == '\r'; };
  const char* const end = text_.data() + text_.size();
  const char* at = text_.data() + start_;
  for (;; ++at) {
    if (cells_.size() == kMostTableColumns) {
      refuse("{}: the limit is {} columns", place(cells_.size()), format_count(kMostTableColumns));
    }
    while (at < end && *at == ' ') ++at;
    if (at < end && *at == '"') {
      at = take_quoted(at, end);
      while (at < end && is_space(*at) && *at != separator) ++at;
      if (at < end && !ends_cell(*at)) {
        refuse("{}: text follows a closing quote; within quotes, write a quote twice", place(cells_.size() - 1));
      }
    } else {
      const char* const begin = at;
      while (at < end && !ends_cell(*at)) ++at;
      cells_.push_back(trimmed(begin, at));
    }
    if (at == end || *at != separator) break;
  }
  if (rest_ != nullptr && end - at < 2) return false;
  if (at < end) at += at[0] == '\r' && at[1] == '\n' ? 2 : 1;  // A std::string ends in a 0 that may be read.
  start_ = at - text_.data();
  ++next_line_;
  undouble_quotes();
  return true;
}

const char* RecordReader::take_quoted(const char* quote, const char* end) {
  const char* close = std::find(quote + 1, end, '"');
  while (close < end && close[1] == '"') close = std::find(close + 2, end, '"');
  if (close == end && rest_ == nullptr) refuse("{}: a quote opens here and never closes", place(cells_.size()));
  quoted_.push_back(cells_.size());
  cells_.push_back(trimmed(quote + 1, close));
  return close == end ? end : close + 1;
}

// In place, so only once the record is known to be whole.
void RecordReader::undouble_quotes() {
  for (const std::size_t index : quoted_) {
    const std::string_view cell = cells_[index];
    char* const begin = text_.data() + (cell.data() - text_.data());
    char* out = begin;
    for (std::size_t i = 0; i < cell.size(); ++i) {
      const char c = cell[i];
      *out++ = c;
      if (c == '"') ++i;
      if (c == '\n') ++next_line_;
    }
    cells_[index] = {begin, out};
  }
}

void RecordReader::read_more() {
  text_.erase(0, std::exchange(start_, 0));
  const std::size_t held = text_.size();
  if (held >= kMostRecordBytes) {
    refuse("{}: the row is longer than the limit of {}; is a quote left open?", place(cells_.size() - 1),
           format_bytes(kMostRecordBytes));
  }
  text_.resize(std::min(held + std::max(held, kReadBytes), kMostRecordBytes));
  const std::size_t arrived = rest_->read(std::span(text_).subspan(held));
  text_.resize(held + arrived);
  if (arrived == 0) rest_ = nullptr;
}

}  // namespace lockstep
