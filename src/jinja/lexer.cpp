#include "jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "jinja/limits.hpp"
#include "jinja/strings.hpp"

namespace lockstep::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameCharacters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

// Jinja takes any line end for \n, in strings too, and drops one at the very end.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::size_t& line) : source_(with_plain_line_ends(source)), line_(line) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) read_text_and_tag();
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(std::size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_space() { take(rest_.size() - strip(rest_, Sides::left).size()); }
  bool has_at(std::size_t place, std::string_view any) const {
    return place < rest_.size() && any.find(rest_[place]) != any.npos;
  }

  void read_text_and_tag() {
    std::size_t tag = rest_.find('{');
    while (tag != rest_.npos && !has_at(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view text = take(tag);
    const std::string_view opening = take(2);
    if (skip("-")) {
      text = strip(text, Sides::right);
    } else if (!skip("+") && (opening == "{%" || opening == "{#")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(text.substr(last_line), Sides::left).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Token::Kind::text, text);
    if (opening == "{#") skip_comment();
    if (opening == "{{" || opening == "{%") read_tag(opening == "{%");
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == rest_.npos) fault("a comment never ends");
    take(end > 0 && has_at(end - 1, "+-") ? end - 1 : end);
    skip_closing("#}");
  }

  bool skip_closing(const std::string& closing) {
    const bool trims = closing != "}}";
    if (skip("-" + closing)) {
      skip_space();
    } else if (skip(closing)) {
      if (trims) skip("\n");
    } else {
      return trims && skip("+" + closing);
    }
    return true;
  }

  // Within brackets, }} closes two dicts, and not the tag.
  void read_tag(bool is_block) {
    add(is_block ? Token::Kind::block_begin : Token::Kind::output_begin, "");
    open_brackets_ = 0;
    for (skip_space(); open_brackets_ > 0 || !skip_closing(is_block ? "%}" : "}}"); skip_space()) read_token();
    add(Token::Kind::tag_end, "");
  }

  void read_token() {
    if (rest_.empty()) fault("a tag never ends");
    if (has_at(0, kDigits)) return read_number();
    if (has_at(0, kNameCharacters)) return add(Token::Kind::name, take(rest_.find_first_not_of(kNameCharacters)));
    if (has_at(0, "'\"")) return read_string();
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (skip(pair)) return add(Token::Kind::symbol, pair);
    }
    if (!has_at(0, "+-*/%~<>=.,:|()[]{}")) fault("'{}' is not expected", take_character(rest_));
    open_brackets_ += int{has_at(0, "([{")} - int{has_at(0, ")]}")};
    add(Token::Kind::symbol, take(1));
  }

  // After a dot, as in x.0.1, a number is an index.
  void read_number() {
    std::size_t end = rest_.find_first_not_of(kDigits);
    const bool is_index = tokens_.back().kind == Token::Kind::symbol && tokens_.back().text == ".";
    if (!is_index && has_at(end, ".") && has_at(end + 1, kDigits)) end = rest_.find_first_not_of(kDigits, end + 1);
    if (has_at(end, "_xXoObBE") || (has_at(end, "e") && has_at(end + 1, "+-0123456789")))
      fault("the number {}... is not implemented", rest_.substr(0, end + 1));
    add(Token::Kind::number, take(end));
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) fault("a string never ends");
      text += skip("\\") ? read_escape() : std::string(take(1));
    }
    add(Token::Kind::string, text);
  }

  // As Python's. It keeps the backslash of an escape that it does not know.
  std::string read_escape() {
    constexpr std::string_view kLetters = "ntrabfv\\'\"";
    if (skip("\n")) return "";
    if (has_at(0, kLetters)) return {"\n\t\r\a\b\f\v\\'\""[kLetters.find(take(1))]};
    if (has_at(0, "N01234567") || (!rest_.empty() && (rest_.front() & 0x80) != 0))
      fault("the escape \\{} is not implemented", take_character(rest_));
    const std::size_t length = skip("x") ? 2 : skip("u") ? 4 : skip("U") ? 8 : 0;
    if (length == 0) return "\\";
    const std::string_view digits = take(length);
    std::uint32_t code = 0;
    if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.data() + length || code > 0x10ffff)
      fault("an escape has the digits '{}'", digits);
    return character_of(static_cast<std::int32_t>(code));
  }

  std::string source_;
  std::string_view rest_ = source_;
  std::size_t& line_;
  int open_brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, std::size_t& line) { return Lexer(source, line).run(); }

}  // namespace lockstep::jinja
