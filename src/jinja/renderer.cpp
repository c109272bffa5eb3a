#include <algorithm>

#include "core/error.hpp"
#include "jinja/limits.hpp"
#include "jinja/operators.hpp"
#include "jinja/printing.hpp"
#include "jinja/syntax.hpp"
#include "jinja/template.hpp"

namespace lockstep::jinja {
namespace {

/// The variables of all open scopes, outermost first.
class Variables {
 public:
  /// A scope, while it lives. A macro's hides those of its caller, all but the template's own.
  class Scope {
   public:
    explicit Scope(Variables& variables, bool is_macro = false) : variables_(variables), floor_(variables.floor_) {
      variables.starts_.push_back(variables.all_.size());
      if (is_macro) variables.floor_ = variables.all_.size();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      variables_.all_.resize(variables_.starts_.back());
      variables_.starts_.pop_back();
      variables_.floor_ = floor_;
    }

   private:
    Variables& variables_;
    std::size_t floor_;
  };

  std::size_t size() const { return all_.size(); }

  /// `name` must outlive the scope.
  void set(std::string_view name, Value value) {
    Value* const own = find_in({starts_.empty() ? 0 : starts_.back(), size()}, name);
    (own != nullptr ? *own : all_.emplace_back(name, Value()).second) = std::move(value);
  }

  const Value* find(std::string_view name) {
    const Value* const inner = find_in({floor_, size()}, name);
    return inner != nullptr || floor_ == 0 ? inner : find_in({0, starts_.front()}, name);
  }

 private:
  Value* find_in(Range places, std::string_view name) {
    for (std::size_t at = places.end; at-- > places.begin;) {
      if (all_[at].first == name) return &all_[at].second;
    }
    return nullptr;
  }

  std::vector<std::pair<std::string_view, Value>> all_;
  std::vector<std::size_t> starts_;
  std::size_t floor_ = 0;  ///< Where the innermost macro's variables start.
};

Value loop_variable(const Value::Items& items, std::size_t index) {
  const auto number = [](std::size_t value) { return Value::integer(static_cast<std::int64_t>(value)); };
  const std::size_t left = items.size() - index;
  return Value::mapping({{"index0", number(index)},
                         {"first", Value::boolean(index == 0)},
                         {"last", Value::boolean(left == 1)},
                         {"index", number(index + 1)},
                         {"length", number(items.size())},
                         {"revindex", number(left)},
                         {"revindex0", number(left - 1)},
                         {"depth", number(1)},
                         {"depth0", number(0)},
                         {"previtem", index > 0 ? items[index - 1] : Value()},
                         {"nextitem", left > 1 ? items[index + 1] : Value()}});
}

class Renderer {
 public:
  Renderer(const Value::Entries& variables, std::int64_t local_time, std::size_t& line)
      : local_time_(Value::integer(local_time)), line_(line) {
    for (const auto& [name, value] : variables) variables_.set(name, value);
  }

  Rendering render(const Block& body) && {
    run(body);
    return std::move(output_);
  }

 private:
  enum class Flow { onward, leave_loop, next_iteration };

  void spend(std::size_t steps) {
    if ((steps_ += steps) > kMaxSteps) fault("it takes more than the limit of {} steps", format_count(kMaxSteps));
  }

  // Looking a name up takes time with their number.
  void step(std::size_t line) {
    line_ = line;
    spend(1 + variables_.size() / kItemBytes);
  }

  static std::size_t steps_to_read(const Value& value) { return value.bytes() / kItemBytes; }
  static std::size_t steps_to_index(const Value& value) {
    return value.is(Value::Kind::string) ? steps_to_read(value) : value.entries().size() / 8;
  }

  Flow run(const Block& block) {
    const NestingScope nesting(depth_);
    for (const Statement& statement : block) {
      if (const Flow flow = run(statement); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow run(const Statement& statement) {
    using enum Statement::Kind;
    step(statement.line);
    switch (statement.kind) {
      case output:
        write(to_text(evaluate(statement.expressions[0])));
        break;
      case branch:
        return run_branch(statement);
      case loop:
        run_loop(statement);
        break;
      case assignment:
        assign(statement.names, assigned_value(statement));
        break;
      case attribute_assignment:
        spend(steps_to_index(look_up(statement.names[0])));
        look_up(statement.names[0]).assign(statement.names[1], assigned_value(statement));
        break;
      case macro:
        variables_.set(statement.names[0], Value::macro(macros_.size()));
        macros_.push_back(&statement);
        break;
      case generation:
        run_generation(statement.blocks[0]);
        break;
      case leave_loop:
        return Flow::leave_loop;
      case next_iteration:
        return Flow::next_iteration;
    }
    return Flow::onward;
  }

  void write(std::string_view text) {
    check_size(output_.text.size() + text.size());
    spend(text.size() / kItemBytes);
    output_.text += text;
  }

  Flow run_branch(const Statement& branch) {
    std::size_t chosen = 0;
    while (chosen < branch.expressions.size() && !evaluate(branch.expressions[chosen]).is_true()) ++chosen;
    return chosen < branch.blocks.size() ? run(branch.blocks[chosen]) : Flow::onward;
  }

  Value::Items items_of(const Value& value) {
    Value::Items items = value.iterate();
    spend(items.size());
    return items;
  }

  // Jinja runs the block for else unless some iteration has reached the end of the body.
  void run_loop(const Statement& loop) {
    Value::Items items = items_of(evaluate(loop.expressions[0]));
    std::erase_if(items, [&](const Value& item) {
      if (loop.expressions.size() == 1) return false;
      const Variables::Scope scope(variables_);
      assign(loop.names, item);
      return !evaluate(loop.expressions[1]).is_true();
    });
    bool has_completed_one = false;
    for (std::size_t index = 0; index < items.size(); ++index) {
      const Variables::Scope scope(variables_);
      const Value state = loop_variable(items, index);
      spend(state.entries().size());
      variables_.set("loop", state);
      assign(loop.names, items[index]);
      const Flow flow = run(loop.blocks[0]);
      if (flow == Flow::leave_loop) break;
      has_completed_one = has_completed_one || flow == Flow::onward;
    }
    const Variables::Scope scope(variables_);
    if (!has_completed_one && loop.blocks.size() > 1) run(loop.blocks[1]);
  }

  void run_generation(const Block& block) {
    const Variables::Scope scope(variables_);
    const std::size_t begin = output_.text.size();
    run(block);
    output_.generations.push_back({begin, output_.text.size()});
  }

  Value capture(const Block& block) {
    std::string before = std::exchange(output_.text, {});
    run(block);
    return Value::string(std::exchange(output_.text, std::move(before)));
  }

  Value assigned_value(const Statement& assignment) {
    if (assignment.blocks.empty()) return evaluate(assignment.expressions[0]);
    const Variables::Scope scope(variables_);
    return capture(assignment.blocks[0]);
  }

  void assign(const std::vector<std::string>& names, const Value& value) {
    if (names.size() == 1) return variables_.set(names[0], value);
    const Value::Items parts = items_of(value);
    if (parts.size() != names.size()) fault("{} values are given to {} names", parts.size(), names.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      step(line_);
      variables_.set(names[i], parts[i]);
    }
  }

  Value look_up(const std::string& name) {
    if (const Value* const value = variables_.find(name)) return *value;
    return find_builtin(Family::function, name) != nullptr ? Value::function() : Value::undefined(name);
  }

  Value evaluate(const Expression& expression) {
    using enum Expression::Kind;
    const NestingScope nesting(depth_);
    const std::vector<Expression>& operands = expression.operands;
    step(expression.line);
    if (expression.kind == constant) return expression.constant;
    if (expression.kind == variable) return look_up(expression.name);
    if (expression.kind == conditional) return evaluate(operands[evaluate(operands[0]).is_true() ? 1 : 2]);
    if (expression.kind == both || expression.kind == either) {
      Value left = evaluate(operands[0]);
      return left.is_true() == (expression.kind == both) ? evaluate(operands[1]) : left;
    }
    Arguments values;
    for (const Expression& operand : operands) {
      Value value = evaluate(operand);
      if (operand.keyword.empty()) {
        values.positional.push_back(std::move(value));
      } else {
        values.named.emplace_back(operand.keyword, std::move(value));
      }
    }
    line_ = expression.line;
    return combine(expression, std::move(values));
  }

  /// For an expression whose operands have all been evaluated.
  Value combine(const Expression& expression, Arguments values) {
    Value::Items& operands = values.positional;
    switch (expression.kind) {
      case Expression::Kind::list:
        return Value::sequence(std::move(operands));
      case Expression::Kind::tuple:
        return Value::sequence(std::move(operands), Value::Kind::tuple);
      case Expression::Kind::dict:
        return make_dict(operands);
      case Expression::Kind::attribute:
        spend(steps_to_index(operands[0]));
        return attribute_of(operands[0], expression.name);
      case Expression::Kind::item:
        spend(steps_to_index(operands[0]) + steps_to_read(operands[1]));
        return item_of(operands[0], operands[1]);
      case Expression::Kind::slice:
        spend(steps_to_index(operands[0]) + operands[0].items().size());
        return slice_of(operands[0], operands[1], operands[2], operands[3]);
      case Expression::Kind::arithmetic:
        return paid_for(calculate(expression.name, operands[0], operands[1]));
      case Expression::Kind::comparison:
        spend(steps_to_read(operands[0]) + steps_to_read(operands[1]));
        return Value::boolean(compare(expression.name, operands[0], operands[1]));
      case Expression::Kind::negation:
        return Value::boolean(!operands[0].is_true());
      case Expression::Kind::builtin:
        return apply(expression, std::move(values));
      default:
        return call(expression.name, std::move(values));
    }
  }

  Value paid_for(Value made) {
    spend(steps_to_read(made));
    return made;
  }

  Value make_dict(const Value::Items& keys_and_values) {
    Value::Entries entries;
    for (std::size_t at = 0; at < keys_and_values.size(); at += 2) {
      spend(entries.size() / 8 + steps_to_read(keys_and_values[at]));
      set_entry(entries, keys_and_values[at].as_string(), keys_and_values[at + 1]);
    }
    return Value::mapping(std::move(entries));
  }

  // A filter such as select reads its arguments again for each item.
  Value apply(const Expression& expression, Arguments arguments) {
    const Value subject = arguments.positional.front();
    arguments.positional.erase(arguments.positional.begin());
    if (!expression.reads_contents) {
      spend(steps_to_index(subject));
      return expression.builtin->call(subject, std::move(arguments));
    }
    std::size_t steps = 1;
    for (const Value& argument : arguments.positional) steps += steps_to_read(argument);
    for (const auto& argument : arguments.named) steps += steps_to_read(argument.second);
    const bool repeats = expression.builtin->parameters == "*" && !subject.has_items();
    spend(steps_to_read(subject) + steps * (1 + (repeats ? subject.bytes() : subject.items().size())));
    return paid_for(expression.builtin->call(subject, std::move(arguments)));
  }

  Value call(const std::string& name, Arguments arguments) {
    const Value* const callee = variables_.find(name);
    if (callee == nullptr) return paid_for(builtin(Family::function, name).call(local_time_, std::move(arguments)));
    if (!callee->is(Value::Kind::macro)) fault("'{}' is {}, and cannot be called", name, callee->description());
    const Statement& macro = *macros_[callee->macro_index()];
    const std::vector<std::string_view> parameters(macro.names.begin() + 1, macro.names.end());
    spend(parameters.size() * (1 + arguments.named.size()));
    const Value::Items values = bind_arguments(name, parameters, arguments);
    const Variables::Scope scope(variables_, /*is_macro=*/true);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      step(line_);
      const bool is_given = i < arguments.positional.size() ||
                            std::ranges::count(arguments.named, parameters[i], &Value::Entries::value_type::first) > 0;
      variables_.set(parameters[i], is_given ? values[i] : evaluate(macro.expressions[i]));
    }
    return capture(macro.blocks[0]);
  }

  Value local_time_;
  std::size_t& line_;
  Variables variables_;
  std::vector<const Statement*> macros_;
  Rendering output_;
  std::size_t steps_ = 0;
  std::size_t depth_ = 0;
};

/// Calls `work(line)`, and refuses a fault at the line that it had reached.
template <class Work>
auto naming_faults(const std::string& origin, const Work& work) {
  std::size_t line = 1;
  try {
    return work(line);
  } catch (const Fault& fault) {
    refuse("line {} of {}: {}", line, origin, fault.what());
  }
}

}  // namespace

Template::Template(std::string_view source, std::string origin) : origin_(std::move(origin)) {
  if (source.size() > kMaxSourceBytes)
    refuse("{} is larger than the limit of {}", origin_, format_bytes(kMaxSourceBytes));
  if (valid_utf8_bytes(source) < source.size()) refuse("{} is not UTF-8", origin_);
  syntax_ = std::make_shared<Syntax>(naming_faults(origin_, [&](std::size_t& line) { return parse(source, line); }));
}

bool Template::has_generation_blocks() const { return syntax_->has_generation_blocks; }

Rendering Template::render(const Value::Entries& variables, std::int64_t local_time) const {
  return naming_faults(origin_,
                       [&](std::size_t& line) { return Renderer(variables, local_time, line).render(syntax_->body); });
}

}  // namespace lockstep::jinja
