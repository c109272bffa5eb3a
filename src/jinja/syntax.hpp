#pragma once

// A parsed template.

#include <string>
#include <vector>

#include "jinja/builtins.hpp"
#include "jinja/value.hpp"

namespace lockstep::jinja {

struct Expression {
  // Each comment lists the operands.
  enum class Kind {
    constant,
    variable,
    list,         ///< The items.
    tuple,        ///< The items.
    dict,         ///< Keys and values in turn.
    attribute,    ///< The object.
    item,         ///< The object, and the key.
    slice,        ///< The object, the start, the stop and the step.
    arithmetic,   ///< Left and right.
    comparison,   ///< Left and right.
    both,         ///< Left and right.
    either,       ///< Left and right.
    negation,     ///< What is negated.
    conditional,  ///< The condition, the value if it is true, and the value otherwise.
    builtin,      ///< The subject of a filter, a test or a method, and then its arguments.
    call,         ///< The arguments of a macro or a function.
  };

  Kind kind = Kind::constant;
  std::string name;  ///< Of a variable, an attribute or a callee, or an operator's symbol.
  std::vector<Expression> operands;
  Value constant;
  const Builtin* builtin = nullptr;
  bool reads_contents = true;  ///< Of its operands, so that their size counts toward the limit of steps.
  std::string keyword;         ///< If it is a named argument.
  std::size_t line = 0;
  std::size_t depth = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind {
    output,                ///< One expression.
    branch,                ///< A block for each condition, and perhaps one for else.
    loop,                  ///< The targets; the sequence and the filter; the body and the block for else.
    assignment,            ///< The targets, and an expression or else a block.
    attribute_assignment,  ///< The namespace and its attribute, and an expression or else a block.
    macro,                 ///< Its name and parameters; their defaults; its body.
    generation,            ///< One block.
    leave_loop,
    next_iteration,
  };

  Kind kind;
  std::vector<std::string> names;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::size_t line = 0;
};

struct Syntax {
  Block body;
  bool has_generation_blocks = false;
};

/// Refuses by name whatever is not implemented. `line` follows the progress, so that it is right for a fault.
Syntax parse(std::string_view source, std::size_t& line);

}  // namespace lockstep::jinja
