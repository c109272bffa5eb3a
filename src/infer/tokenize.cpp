#include <utility>

#include "backend/cpu/cores.hpp"
#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "data/npy.hpp"
#include "data/source_files.hpp"
#include "data/text/token_files.hpp"
#include "engine/problem.hpp"
#include "infer/output_file.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

std::uint64_t write_tokens(const DataSource& source, const std::string& output, Monitor& monitor) {
  constexpr std::size_t kWriteBytes = 1 << 20;
  const std::size_t bytes = std::max<std::size_t>(token_bytes(source.text->vocabulary), 2);
  const auto header = [&](std::uint64_t count) {
    return npy_header(fmt::format("<u{}", bytes), count, 1, tokenizer_record(*source.text->tokenizer));
  };
  AtomicFile file(output);
  std::string unwritten = header(0);
  std::uint64_t count = 0;
  tokenize_documents(source, monitor, [&](std::span<const TokenId> ids) {
    count += ids.size();
    unwritten += narrowed(ids, bytes);
    if (unwritten.size() >= kWriteBytes) file.write(std::exchange(unwritten, {}));
  });
  if (count == 0) refuse("{} holds no text", source.data);
  monitor.phase("saving " + output);
  file.write(unwritten);
  file.rewrite_start(header(count));
  file.commit();
  return count;
}

}  // namespace

Result tokenize(Job& job, const TokenizeOptions& options) {
  if (options.data.empty()) refuse("--data is missing; give a text file, or a quoted glob");
  if (names_tokens(options.data, options.format)) refuse("{} holds tokens already", options.data);
  if (!lower_case(options.output).ends_with(".npy")) refuse("--output must name a .npy file");
  prepare_output(job, options.output, {options.data});
  const ProblemOptions problem{
      .data = options.data, .model = "gpt2", .read{.format = options.format, .tokenizer = options.tokenizer}};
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
