#include <fmt/ranges.h>

#include "backend/cpu/cores.hpp"
#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "data/chat/conversation_dataset.hpp"
#include "data/chat/layouts.hpp"
#include "data/growing_bytes.hpp"
#include "data/npy.hpp"
#include "data/source_files.hpp"
#include "data/text/text_reader.hpp"
#include "data/text/token_files.hpp"
#include "engine/problem.hpp"
#include "infer/output_file.hpp"
#include "kernels/loss.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

std::uint64_t write_documents(TextReader& reader, const DataSource& source, const std::string& output,
                              Monitor& monitor) {
  constexpr std::size_t kWriteBytes = 1 << 20;
  const std::size_t bytes = std::max<std::size_t>(token_bytes(source.text->vocabulary), 2);
  const auto header = [&](std::uint64_t count) {
    return npy_header(fmt::format("<u{}", bytes), count, {}, tokenizer_record(*source.text->tokenizer));
  };
  AtomicFile file(output);
  std::string unwritten = header(0);
  const auto write_out = [&] {
    file.write(std::as_bytes(std::span(unwritten)), monitor);
    unwritten.clear();
  };
  std::uint64_t count = 0;
  tokenize_documents(reader, source, monitor, [&](std::span<const TokenId> ids) {
    count += ids.size();
    unwritten += narrowed(ids, bytes);
    if (unwritten.size() >= kWriteBytes) write_out();
  });
  if (count == 0) refuse("{} holds no text", source.data);
  monitor.phase("saving " + output);
  write_out();
  file.rewrite_start(header(count));
  file.commit();
  return count;
}

// A line for each sequence, as transformers' trainers take them.
std::uint64_t write_conversations(TextReader& reader, const DataSource& source, const std::string& output,
                                  Monitor& monitor) {
  MemoryBudget memory = MemoryBudget::share_of_host(1);
  GrowingBytes bytes(memory, "the conversations of " + source.data);
  const std::string summary = parse_conversations(reader, source, bytes, memory, monitor);
  const std::unique_ptr<Dataset> data = make_conversations({}, source, {bytes.view(), summary});
  for (const std::string& note : data->schema().notes) source.note(note);
  AtomicFile file(output);
  std::uint64_t count = 0;
  for (RowId row = 0; row < data->rows(); ++row, monitor.progress()) {
    const ConversationTokens conversation = data->conversation(row);
    for (std::size_t index = 0; index < conversation.sequences(); ++index) {
      std::vector<TokenId> ids;
      std::vector<TokenId> labels;
      for (const FlaggedToken token : conversation.sequence(index)) {
        ids.push_back(token.id);
        labels.push_back(token.is_trained ? ids.back() : kIgnoredClass);
      }
      file.write(fmt::format("{{\"conversation\":{},\"input_ids\":[{}],\"labels\":[{}]}}\n", row, fmt::join(ids, ","),
                             fmt::join(labels, ",")));
      count += ids.size();
    }
  }
  monitor.phase("saving " + output);
  file.commit(monitor);
  return count;
}

std::uint64_t write_tokens(const DataSource& source, const std::string& output, Monitor& monitor) {
  TextReader reader(source, monitor);
  const JsonRow* const first = reader.first_row();
  const bool has_conversations = first != nullptr && is_conversation(first->fields, source.read);
  if (has_conversations && !lower_case(output).ends_with(".jsonl"))
    refuse("{} holds conversations, so --output must name a .jsonl file", source.data);
  if (!has_conversations && !lower_case(output).ends_with(".npy")) {
    JsonRow row = first != nullptr ? *first : JsonRow();
    const std::string advice = advice_on_other_layout(row.fields, source.read);
    if (first != nullptr) take_document(row, source.read);  // Refuses a row that is no document either.
    refuse("{} holds documents, so --output must name a .npy file{}{}", source.data, advice.empty() ? "" : "; ",
           advice);
  }
  return (has_conversations ? write_conversations : write_documents)(reader, source, output, monitor);
}

}  // namespace

Result tokenize(Job& job, const TokenizeOptions& options) {
  if (options.data.empty()) refuse("--data is missing; give a text file, or a quoted glob");
  if (names_tokens(options.data, options.format)) refuse("{} holds tokens already", options.data);
  if (!lower_case(options.output).ends_with(".npy") && !lower_case(options.output).ends_with(".jsonl"))
    refuse("--output must name a .npy file, or for conversations a .jsonl file");
  prepare_output(job, options.output, {options.data});
  // A placeholder model with the largest context, so that no conversation is truncated.
  ProblemOptions problem{
      .data = options.data, .model = fmt::format("gpt2:positions={}", kMaxValuesInRow), .read = options.rows};
  problem.read.format = options.format;
  problem.read.tokenizer = options.tokenizer;
  const ModelOutline outline = outline_of(job, problem);
  DataSource source = source_for(problem, outline);
  source.cores = allowed_cores();
  source.note = [&job](std::string_view line) { job.note(line); };
  const std::uint64_t count =
      broadcast_value(job, job.rank() == 0 ? write_tokens(source, options.output, job) : 0, 0, "tokenizing");
  job.note(fmt::format("saved {} in {}", format_count(count, "token"), options.output));
  return {.ranks = job.size(), .tokens = count};
}

}  // namespace lockstep
