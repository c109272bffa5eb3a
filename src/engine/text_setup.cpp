#include "engine/text_setup.hpp"

#include <filesystem>

#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/text/token_files.hpp"
#include "engine/problem.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kBytes = "bytes";
constexpr const char* kGenerationConfigName = "generation_config.json";
constexpr const char* kModelConfigName = "config.json";

bool is_directory_at(const std::string& path) {
  std::error_code shows_when_opened;
  return std::filesystem::is_directory(path, shows_when_opened);
}

/// The tokenizer.json at `path`, if there is one or it is `needed`, and those beside it that belong to it.
TextFiles share_tokenizer_files(Job& job, const std::filesystem::path& path, bool needed) {
  constexpr std::size_t kMostBytes = std::size_t{64} << 20;
  TextFiles files;
  const auto share = [&](const char* name, const std::filesystem::path& file, bool is_needed) {
    std::error_code missing;
    const bool reads = job.rank() == 0 && (is_needed || exists(file, missing));
    std::string text =
        job.broadcast_text(reads ? read_text_file(file, kMostBytes, job) : "", 0, "sending the tokenizer");
    if (is_needed || !text.empty()) files[name] = std::move(text);
  };
  share(kTokenizerName, path, needed);
  if (files.empty()) return files;
  for (const char* const name :
       {kTokenizerConfigName, "chat_template.jinja", kGenerationConfigName, kModelConfigName}) {
    share(name, path.filename() == kTokenizerName ? path.parent_path() / name : "", false);
  }
  return files;
}

struct ChosenTokenizer {
  std::string origin;
  TextFiles files;  ///< Empty if there is none.

  std::string identity() const {
    return files.empty() ? "" : origin == kBytes ? origin : format_hash(hash_text(files.at(kTokenizerName)));
  }
};

ChosenTokenizer choose_tokenizer(Job& job, const ProblemOptions& options, const TextEncoding& saved,
                                 const std::string& weights) {
  const auto bytes = [] { return ChosenTokenizer{std::string(kBytes), {{kTokenizerName, byte_tokenizer_json()}}}; };
  const std::string& given = options.read.tokenizer;
  if (given.empty() ? saved.tokenizer == kBytes : lower_case(given) == kBytes) return bytes();
  const std::filesystem::path path = given.empty() ? weights : given;
  const bool is_folder = broadcast_value(job, is_directory_at(path), 0, "sending the tokenizer");
  const std::filesystem::path file = is_folder       ? path / kTokenizerName
                                     : given.empty() ? path.parent_path() / kTokenizerName
                                                     : path;
  const ChosenTokenizer chosen{file, path.empty() ? TextFiles() : share_tokenizer_files(job, file, !given.empty())};
  if (given.empty() && !saved.tokenizer.empty() && chosen.identity() != saved.tokenizer) {
    refuse("the tokenizer that {} was trained with is not {}; copy it there, or give --tokenizer", weights,
           file.string());
  }
  return chosen.files.empty() && !names_tokens(options.data, options.read.format) ? bytes() : chosen;
}

std::size_t settle_context(const ProblemOptions& options, const ModelOutline& outline, const TextEncoding& saved) {
  const TransformerSpec& spec = outline.spec->transformer.value();
  const std::size_t context = options.read.context.value_or(
      std::min({saved.context > 0 ? saved.context : kMostUsualContext, spec.count("positions"), kMostUsualContext}));
  if (context <= spec.count("positions") || (!spec.has("positions") && outline.saved == nullptr)) return context;
  refuse("--context is {}, and the model has {}", context, format_count(spec.count("positions"), "position"));
}

void settle_end_of_text(TextSource& source, const TextFiles& files) {
  std::vector<TokenId>& ends = source.encoding.end_of_text;
  const auto add_those_in = [&](const char* name) {
    if (!files.contains(name)) return;
    for (const TokenId id : special_tokens_in(parse_json(files.at(name), name), source.vocabulary).end_of_text) {
      if (std::ranges::count(ends, id) == 0) ends.push_back(id);
    }
  };
  if (ends.empty()) add_those_in(kModelConfigName);
  add_those_in(kGenerationConfigName);
  const std::optional<TokenId> usual = source.tokenizer->added_id("<|endoftext|>");
  if (ends.empty() && usual && std::cmp_less(*usual, source.vocabulary)) ends = {*usual};
}

}  // namespace

TextSetup set_up_text(Job& job, const ProblemOptions& options, const ModelOutline& outline,
                      const std::string& weights) {
  const TextEncoding saved = outline.saved == nullptr ? TextEncoding() : outline.saved->encoding.text;
  TextSource source{saved, outline.spec->outputs().value_or(outline.outputs.value_or(0))};
  source.show_progress = [&job](std::string_view line) { job.note(line); };
  source.encoding.context = settle_context(options, outline, saved);
  ChosenTokenizer chosen = choose_tokenizer(job, options, saved, weights);
  source.encoding.tokenizer = chosen.identity();
  if (chosen.files.empty()) return {source};

  job.phase("reading " + chosen.origin);
  source.tokenizer = std::make_shared<Tokenizer>(parse_tokenizer(chosen.files[kTokenizerName], chosen.origin));
  const std::size_t own_tokens = source.tokenizer->spellings.size();
  if (source.vocabulary == 0) source.vocabulary = own_tokens;
  if (!saved.tokenizer.empty() && saved.tokenizer != source.encoding.tokenizer)
    job.note(fmt::format("warning: {} was trained with another tokenizer", weights));
  if (saved.tokenizer.empty() && options.read.tokenizer.empty() && chosen.origin == kBytes && !weights.empty()) {
    constexpr std::size_t kMostTokensOfAByteModel = 1024;
    if (source.vocabulary > kMostTokensOfAByteModel)
      refuse("{} has {} and no tokenizer.json; save one there, or give --tokenizer", weights,
             format_count(source.vocabulary, "token"));
    job.note(
        fmt::format("warning: there is no tokenizer.json with {}, so each byte is a token; see --tokenizer", weights));
  }
  settle_end_of_text(source, chosen.files);
  chosen.files.erase(kModelConfigName);
  return {source, std::move(chosen.files)};
}

}  // namespace lockstep
