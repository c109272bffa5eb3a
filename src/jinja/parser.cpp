// Recursive descent, with Jinja's precedences.

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "jinja/lexer.hpp"
#include "jinja/limits.hpp"
#include "jinja/syntax.hpp"

namespace lockstep::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

class TokenStream {
 public:
  TokenStream(std::string_view source, std::size_t& line) : tokens_(tokenize(source, line)), line_(line) {}

  std::size_t line() const { return peek().line; }
  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() {
    line_ = line();
    return tokens_[std::min(next_++, tokens_.size() - 1)];
  }

  /// Whether a name or a symbol among `words` comes next.
  bool is_at(Words words, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           std::ranges::count(words, token.text) > 0;
  }
  bool skip(std::string_view word) { return is_at({word}) && !take().text.empty(); }

  void expect(std::string_view word) {
    if (!skip(word)) unexpected(fmt::format("'{}'", word));
  }
  const std::string& expect(Token::Kind kind, std::string_view wanted) {
    if (peek().kind != kind) unexpected(wanted);
    return take().text;
  }
  const std::string& expect_name() { return expect(Token::Kind::name, "a name"); }
  void expect_tag_end() { expect(Token::Kind::tag_end, "the end of the tag"); }

  [[noreturn]] void unexpected(std::string_view wanted) {
    const Token& token = take();
    if (token.kind == Token::Kind::end) fault("the template ends where {} is expected", wanted);
    if (token.kind == Token::Kind::tag_end) fault("the tag ends where {} is expected", wanted);
    fault("'{}' is not implemented where {} is expected", token.text, wanted);
  }

 private:
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  std::size_t& line_;
};

class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  /// With the line of each one's first call.
  const std::map<std::string, std::size_t>& callees() const { return callees_; }

  Expression constant(Value value) const { return {.constant = std::move(value), .line = tokens_.line()}; }

  /// An expression, or several with commas between them.
  Expression tuple() {
    Expression first = conditional();
    if (!tokens_.is_at({","})) return first;
    std::vector<Expression> items = list_of(std::move(first));
    while (tokens_.skip(",") && !tokens_.is_at({")"}) && tokens_.peek().kind != Token::Kind::tag_end)
      items.push_back(conditional());
    return node(Kind::tuple, "", std::move(items));
  }

  Expression conditional() {
    const NestingScope nesting(depth_);
    Expression value = disjunction();
    while (tokens_.skip("if")) {
      Expression condition = disjunction();
      Expression otherwise = tokens_.skip("else") ? conditional() : constant({});
      value = node(Kind::conditional, "", list_of(std::move(condition), std::move(value), std::move(otherwise)));
    }
    return value;
  }

  Expression disjunction() { return chain(Kind::either, {"or"}, &ExpressionParser::conjunction); }

 private:
  using Kind = Expression::Kind;

  template <class... Parts>
  static std::vector<Expression> list_of(Parts... parts) {
    std::vector<Expression> all;
    (all.push_back(std::move(parts)), ...);
    return all;
  }

  // A long chain of operators needs no recursion to parse, but does to evaluate.
  Expression node(Kind kind, std::string name, std::vector<Expression> operands) const {
    Expression made{.kind = kind, .name = std::move(name), .operands = std::move(operands), .line = tokens_.line()};
    for (const Expression& operand : made.operands) made.depth = std::max(made.depth, operand.depth + 1);
    check_nesting(made.depth);
    return made;
  }

  Expression chain(Kind kind, Words symbols, Expression (ExpressionParser::*operand)()) {
    Expression left = (this->*operand)();
    while (tokens_.is_at(symbols)) {
      const std::string& symbol = tokens_.take().text;
      left = node(kind, symbol, list_of(std::move(left), (this->*operand)()));
    }
    return left;
  }

  Expression conjunction() { return chain(Kind::both, {"and"}, &ExpressionParser::negation); }

  Expression negation() {
    if (!tokens_.skip("not")) return comparison();
    const NestingScope nesting(depth_);
    return node(Kind::negation, "", list_of(negation()));
  }

  std::string take_comparison() {
    if (tokens_.is_at({"in"}, 1) && tokens_.skip("not")) return "not " + tokens_.take().text;
    return tokens_.is_at({"==", "!=", "<", "<=", ">", ">=", "in"}) ? tokens_.take().text : "";
  }

  Expression comparison() {
    Expression left = sum();
    const std::string symbol = take_comparison();
    if (symbol.empty()) return left;
    Expression right = sum();
    if (!take_comparison().empty()) fault("a chain of comparisons is not implemented");
    return node(Kind::comparison, symbol, list_of(std::move(left), std::move(right)));
  }

  Expression sum() { return chain(Kind::arithmetic, {"+", "-"}, &ExpressionParser::concatenation); }
  Expression concatenation() { return chain(Kind::arithmetic, {"~"}, &ExpressionParser::product); }
  Expression product() { return chain(Kind::arithmetic, {"*", "/", "//", "%"}, &ExpressionParser::filtered); }

  Expression filtered() {
    Expression value = signed_value();
    while (tokens_.is_at({"|", "is"}))
      value = tokens_.skip("|") ? apply(Family::filter, std::move(value)) : test(std::move(value));
    return value;
  }

  Expression signed_value() {
    if (!tokens_.skip("-")) return with_suffixes(primary());
    const NestingScope nesting(depth_);
    return node(Kind::arithmetic, "*", list_of(constant(Value::integer(-1)), signed_value()));
  }

  Expression test(Expression subject) {
    tokens_.expect("is");
    if (!tokens_.skip("not")) return apply(Family::test, std::move(subject));
    return node(Kind::negation, "", list_of(apply(Family::test, std::move(subject))));
  }

  // A test may have one argument without parentheses.
  Expression apply(Family family, Expression subject) {
    const Builtin& callee = builtin(family, tokens_.expect_name());
    std::vector<Expression> operands = list_of(std::move(subject));
    const Token::Kind next = tokens_.peek().kind;
    if (tokens_.skip("(")) {
      add_arguments(operands);
    } else if (family == Family::test && !tokens_.is_at({"and", "or", "else"}) &&
               (next == Token::Kind::name || next == Token::Kind::string || next == Token::Kind::number ||
                tokens_.is_at({"[", "{"}))) {
      operands.push_back(with_suffixes(primary()));
    }
    Expression made = node(Kind::builtin, "", std::move(operands));
    made.builtin = &callee;
    made.reads_contents = family == Family::test ? !callee.parameters.empty()
                                                 : callee.name != "length" && callee.name != "count" &&
                                                       callee.name != "default" && callee.name != "get";
    return made;
  }

  template <class ReadItem>
  void for_each_item(std::string_view closing, const ReadItem& read_item) {
    while (!tokens_.skip(closing)) {
      read_item();
      if (!tokens_.is_at({closing})) tokens_.expect(",");
    }
  }

  void add_arguments(std::vector<Expression>& operands) {
    for_each_item(")", [&] {
      std::string keyword = tokens_.is_at({"="}, 1) ? tokens_.expect_name() : "";
      if (!keyword.empty()) tokens_.take();
      operands.emplace_back(conditional()).keyword = std::move(keyword);
    });
  }

  Expression with_suffixes(Expression value) {
    for (;;) {
      if (tokens_.skip("[")) {
        value = subscript(std::move(value));
      } else if (!tokens_.skip(".")) {
        return value;
      } else if (tokens_.peek().kind == Token::Kind::number) {
        value = node(Kind::item, "", list_of(std::move(value), primary()));
      } else if (tokens_.is_at({"("}, 1)) {
        value = apply(Family::method, std::move(value));
      } else {
        value = node(Kind::attribute, tokens_.expect_name(), list_of(std::move(value)));
      }
    }
  }

  Expression subscript(Expression object) {
    constexpr std::size_t kSliceOperands = 4;
    std::vector<Expression> operands = list_of(std::move(object));
    do {
      operands.push_back(tokens_.is_at({":", "]"}) ? constant(Value::none()) : conditional());
    } while (operands.size() < kSliceOperands && tokens_.skip(":"));
    tokens_.expect("]");
    if (operands.size() == 2) return node(Kind::item, "", std::move(operands));
    operands.resize(kSliceOperands, constant(Value::none()));
    return node(Kind::slice, "", std::move(operands));
  }

  Expression primary() {
    if (tokens_.peek().kind == Token::Kind::name) return named(tokens_.take().text);
    if (tokens_.peek().kind == Token::Kind::number) return number(tokens_.take().text);
    if (tokens_.peek().kind == Token::Kind::string) {
      std::string text;
      while (tokens_.peek().kind == Token::Kind::string) text += tokens_.take().text;
      return constant(Value::string(std::move(text)));
    }
    std::vector<Expression> items;
    if (tokens_.skip("[")) {
      for_each_item("]", [&] { items.push_back(conditional()); });
      return node(Kind::list, "", std::move(items));
    }
    if (tokens_.skip("{")) {
      for_each_item("}", [&] {
        items.push_back(conditional());
        tokens_.expect(":");
        items.push_back(conditional());
      });
      return node(Kind::dict, "", std::move(items));
    }
    if (!tokens_.skip("(")) tokens_.unexpected("a value");
    Expression inner = tokens_.is_at({")"}) ? node(Kind::tuple, "", {}) : tuple();
    tokens_.expect(")");
    return inner;
  }

  Expression named(const std::string& name) {
    if (name == "true" || name == "True") return constant(Value::boolean(true));
    if (name == "false" || name == "False") return constant(Value::boolean(false));
    if (name == "none" || name == "None") return constant(Value::none());
    if (name == "varargs" || name == "kwargs" || name == "caller" || name == "self")
      fault("'{}' is not implemented", name);
    if (!tokens_.skip("(")) return node(Kind::variable, name, {});
    callees_.emplace(name, tokens_.line());
    std::vector<Expression> arguments;
    add_arguments(arguments);
    return node(Kind::call, name, std::move(arguments));
  }

  Expression number(const std::string& text) const {
    const auto parsed = [&](auto value) {
      if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
        fault("the number {} is out of range", text);
      return value;
    };
    return constant(text.find('.') == text.npos ? Value::integer(parsed(std::int64_t{0})) : Value::real(parsed(0.0)));
  }

  TokenStream& tokens_;
  std::size_t depth_ = 0;
  std::map<std::string, std::size_t> callees_;
};

class StatementParser {
 public:
  StatementParser(std::string_view source, std::size_t& line) : tokens_(source, line), line_(line) {}

  Syntax run() && {
    syntax_.body = block_until({}, {});
    for (const auto& [name, line] : expressions_.callees()) {
      line_ = line;
      if (!macros_.contains(name)) builtin(Family::function, name);
    }
    return std::move(syntax_);
  }

 private:
  using Kind = Statement::Kind;

  /// What encloses a statement.
  struct Context {
    bool is_in_loop = false;
    bool is_in_scope = false;  ///< Any but the template's own.
    bool is_captured = false;  ///< Its output becomes a value.
  };

  /// Stops before the name of a tag that is among `ends`.
  Block block_until(Words ends, Context context) {
    const NestingScope nesting(depth_);
    for (Block block;;) {
      if (tokens_.peek().kind == Token::Kind::end && ends.size() == 0) return block;
      if (tokens_.peek().kind == Token::Kind::end) tokens_.unexpected(*std::rbegin(ends));
      const Token& token = tokens_.take();
      if (token.kind == Token::Kind::block_begin && tokens_.is_at(ends)) return block;
      Statement& statement = block.emplace_back(Statement{.kind = Kind::output, .line = token.line});
      if (token.kind == Token::Kind::text) {
        statement.expressions.push_back(expressions_.constant(Value::string(token.text)));
        continue;
      }
      if (token.kind == Token::Kind::output_begin) statement.expressions.push_back(expressions_.tuple());
      if (token.kind == Token::Kind::block_begin) read_statement(statement, context);
      tokens_.expect_tag_end();
    }
  }

  /// Returns the name of the tag that ended the block.
  const std::string& add_block(Statement& statement, Words ends, Context context) {
    tokens_.expect_tag_end();
    statement.blocks.push_back(block_until(ends, context));
    return tokens_.take().text;
  }

  void read_statement(Statement& statement, Context context) {
    const std::string& name = tokens_.expect_name();
    if (name == "if") return read_branch(statement, context);
    if (name == "for") return read_loop(statement, context);
    if (name == "set") return read_assignment(statement);
    if (name == "macro" && !context.is_in_scope) return read_macro(statement);
    if (name == "generation" && !context.is_captured) {
      statement.kind = Kind::generation;
      syntax_.has_generation_blocks = true;
      add_block(statement, {"endgeneration"}, {.is_in_scope = true});
    } else if ((name == "break" || name == "continue") && context.is_in_loop) {
      statement.kind = name == "break" ? Kind::leave_loop : Kind::next_iteration;
    } else {
      fault("the tag '{}' is not implemented, or is out of place", name);
    }
  }

  void read_branch(Statement& statement, Context context) {
    statement.kind = Kind::branch;
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(expressions_.tuple());
      end = add_block(statement, {"elif", "else", "endif"}, context);
    }
    if (end == "else") add_block(statement, {"endif"}, context);
  }

  void read_targets(Statement& statement) {
    const bool has_parentheses = tokens_.skip("(");
    do {
      statement.names.push_back(tokens_.expect_name());
    } while (tokens_.skip(","));
    if (has_parentheses) tokens_.expect(")");
  }

  void read_loop(Statement& statement, Context context) {
    statement.kind = Kind::loop;
    read_targets(statement);
    tokens_.expect("in");
    statement.expressions.push_back(expressions_.disjunction());
    if (tokens_.skip("if")) statement.expressions.push_back(expressions_.conditional());
    if (add_block(statement, {"else", "endfor"}, {true, true, context.is_captured}) == "else")
      add_block(statement, {"endfor"}, {false, true, context.is_captured});
  }

  void read_assignment(Statement& statement) {
    read_targets(statement);
    statement.kind = statement.names.size() == 1 && tokens_.skip(".") ? Kind::attribute_assignment : Kind::assignment;
    if (statement.kind == Kind::attribute_assignment) statement.names.push_back(tokens_.expect_name());
    if (tokens_.skip("=")) {
      statement.expressions.push_back(expressions_.tuple());
    } else {
      add_block(statement, {"endset"}, {.is_in_scope = true, .is_captured = true});
    }
  }

  void read_macro(Statement& statement) {
    statement.kind = Kind::macro;
    macros_.insert(statement.names.emplace_back(tokens_.expect_name()));
    tokens_.expect("(");
    while (!tokens_.skip(")")) {
      if (statement.names.size() > 1) tokens_.expect(",");
      const std::string& parameter = statement.names.emplace_back(tokens_.expect_name());
      statement.expressions.push_back(tokens_.skip("=") ? expressions_.conditional()
                                                        : expressions_.constant(Value::undefined(parameter)));
    }
    add_block(statement, {"endmacro"}, {.is_in_scope = true, .is_captured = true});
  }

  TokenStream tokens_;
  ExpressionParser expressions_{tokens_};
  std::size_t& line_;
  std::size_t depth_ = 0;
  std::set<std::string> macros_;
  Syntax syntax_;
};

}  // namespace

Syntax parse(std::string_view source, std::size_t& line) { return StatementParser(source, line).run(); }

}  // namespace lockstep::jinja
