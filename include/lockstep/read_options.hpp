#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/choices.hpp"

namespace lockstep {

/// How files are read.
struct ReadOptions {
  DataFormat format = DataFormat::automatic;
  std::string label_column;  ///< By default the last. A table may have several, as in "a,b".
  std::vector<std::string> ignore_columns;
  std::vector<std::string> columns;         ///< The only ones to use. In a TFRecord, "image:uint8" picks raw bytes.
  std::optional<std::uint64_t> features;    ///< The width of sparse data.
  std::string input_shape;                  ///< Such as "1x28x28", for images in flat rows.
  std::optional<std::uint64_t> image_size;  ///< The side to which image files are scaled and cut.
  std::string tokenizer;  ///< "bytes", a tokenizer.json, or a folder that has one. By default the model's.
  std::optional<std::uint64_t> context;  ///< The tokens in a window of text, or the most in a conversation.

  // For tables.
  std::vector<std::string> categorical;
  std::vector<std::string> embed;  ///< Such as "user:16".
  bool skip_unlabelled = false;
  HeaderRow header = HeaderRow::automatic;
  std::string separator;  ///< Such as ";", "::", "tab" or "space". By default it is found.
  DateOrder date_order = DateOrder::automatic;
  std::string encoding;  ///< As iconv names it. By default UTF-8.

  ClassOrder class_order = ClassOrder::automatic;  ///< Of folders named 0, 1, 2 and so on, for weights that do not say.

  // For rows of text. By default their fields are found by name.
  std::string text_field;
  std::string prompt_field;
  std::string completion_field;
  LossOn loss_on = LossOn::answers;
  std::string chat_template;                ///< A file of Jinja. By default the model's.
  std::vector<std::string> special_tokens;  ///< To add to the tokenizer.
};

}  // namespace lockstep
