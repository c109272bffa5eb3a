#include "engine/text_setup.hpp"

#include <filesystem>

#include "checkpoint/run_files.hpp"
#include "checkpoint/tokenizer_folder.hpp"
#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/text/token_files.hpp"
#include "engine/problem.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kBytes = "bytes";
constexpr std::string_view kSendingTokenizer = "sending the tokenizer";

struct ChosenTokenizer {
  std::string origin;
  TextFiles files;  ///< Empty if there is none.

  std::string identity() const {
    return files.empty() ? "" : origin == kBytes ? origin : format_hash(hash_text(files.at(kTokenizerName)));
  }
};

ChosenTokenizer byte_tokenizer() { return {std::string(kBytes), {{kTokenizerName, byte_tokenizer_json()}}}; }

/// `place` is a folder, or else either the tokenizer itself or, if it need not be there, weights that it lies beside.
ChosenTokenizer share_tokenizer(Job& job, const ModelPlace& place, bool is_named) {
  ChosenTokenizer own;
  if (job.rank() == place.rank) {
    const std::filesystem::path path = place.path;
    std::error_code missing;
    own.origin = is_directory(path, missing) ? path / kTokenizerName
                 : is_named                  ? path
                                             : path.parent_path() / kTokenizerName;
    if (is_named || std::filesystem::exists(own.origin, missing)) own.files = read_tokenizer_files(own.origin, job);
  }
  std::string bytes;
  SortedJson::to_cbor(SortedJson::array({own.origin, own.files}), bytes);
  const SortedJson shared = SortedJson::from_cbor(job.broadcast_text(bytes, place.rank, kSendingTokenizer));
  return {shared[0], shared[1]};
}

ChosenTokenizer tokenizer_of_weights(Job& job, const TextEncoding& saved, const ModelPlace& weights) {
  if (saved.tokenizer == kBytes) return byte_tokenizer();
  return weights.path.empty() ? ChosenTokenizer() : share_tokenizer(job, weights, /*is_named=*/false);
}

// Added tokens may be renamed, and new ones may follow.
void refuse_contradiction(const Tokenizer& given, const ChosenTokenizer& own, const std::string& option,
                          const std::string& weights) {
  const Tokenizer trained = parse_tokenizer(own.files.at(kTokenizerName), own.origin);
  for (std::size_t id = 0; id < std::min(given.spellings.size(), trained.spellings.size()); ++id) {
    const std::string& spelling = trained.spellings[id];
    if (given.spellings[id] == spelling || spelling.empty() || trained.added_id(spelling)) continue;
    refuse(
        "--tokenizer {} contradicts the one that {} was trained with, {}: token {} is '{}' to the model, and '{}' to "
        "it. Leave the option out",
        option, weights, own.origin, id, spelling, given.spellings[id]);
  }
}

std::size_t resolve_context(const ProblemOptions& options, const ModelOutline& outline, const TextEncoding& saved) {
  const TransformerSpec& spec = outline.spec->transformer.value();
  const std::size_t context = options.read.context.value_or(
      std::min({saved.context > 0 ? saved.context : kMaxDefaultContext, spec.count("positions"), kMaxDefaultContext}));
  if (context <= spec.count("positions") || (!spec.has("positions") && outline.saved == nullptr)) return context;
  refuse("--context is {}, and the model has {}", context, format_count(spec.count("positions"), "position"));
}

// A model of ours keeps its own end token first. For any other, the tokenizer's is the one that transformers appends.
void resolve_special_tokens(TextSource& source, const TextFiles& files, bool is_ours) {
  std::vector<TokenId>& ends = source.encoding.end_of_text;
  const auto fits = [&](std::optional<TokenId> id) { return id && std::cmp_less(*id, source.vocabulary); };
  const auto add_those_in = [&](const char* name) {
    if (!files.contains(name)) return;
    for (const TokenId id : special_tokens_in(parse_json(files.at(name), name), source.vocabulary).end_of_text) {
      if (std::ranges::count(ends, id) == 0) ends.push_back(id);
    }
  };
  if (ends.empty()) add_those_in(kHubConfigName);
  add_those_in(kGenerationConfigName);
  if (const std::optional<TokenId> own = named_token(files, "eos_token", *source.tokenizer);
      own && fits(own) && !is_ours) {
    std::erase(ends, *own);
    ends.insert(ends.begin(), *own);
  }
  if (const std::optional<TokenId> gpt2s = source.tokenizer->added_id("<|endoftext|>");
      ends.empty() && gpt2s && fits(gpt2s))
    ends = {*gpt2s};
  const std::optional<TokenId> start = named_token(files, "bos_token", *source.tokenizer);
  if (!source.encoding.start_of_text && fits(start) && !is_ours) source.encoding.start_of_text = start;
}

void warn_of_bytes_by_default(Job& job, std::size_t vocabulary, const std::string& weights) {
  constexpr std::size_t kMaxTokensOfAByteModel = 1024;
  if (vocabulary > kMaxTokensOfAByteModel)
    refuse("{} has {} and no tokenizer.json; save one there, or give --tokenizer", weights,
           format_count(vocabulary, "token"));
  job.note(
      fmt::format("warning: there is no tokenizer.json with {}, so each byte is a token; see --tokenizer", weights));
}

}  // namespace

TextSetup set_up_text(Job& job, const ProblemOptions& options, const ModelOutline& outline, const ModelPlace& weights) {
  const Encoding none;
  const Encoding& saved = outline.saved == nullptr ? none : outline.saved->encoding;
  const bool is_ours = !saved.text.tokenizer.empty();
  TextSource source{saved.text, outline.spec->outputs().value_or(outline.outputs.value_or(0))};
  source.encoding.context = resolve_context(options, outline, saved.text);

  const std::string& given = options.read.tokenizer;
  ChosenTokenizer own = tokenizer_of_weights(job, saved.text, weights);
  if (is_ours && own.identity() != saved.text.tokenizer) {
    if (given.empty())
      refuse("the tokenizer that {} was trained with is not {}; copy it there, or give --tokenizer", weights.path,
             own.origin);
    own.files.clear();
  }
  ChosenTokenizer chosen = given.empty()                 ? own
                           : lower_case(given) == kBytes ? byte_tokenizer()
                                                         : share_tokenizer(job, {given}, /*is_named=*/true);
  if (chosen.files.empty()) {
    if (names_tokens(options.data, options.read.format)) return {source};
    if (!weights.path.empty()) warn_of_bytes_by_default(job, source.vocabulary, weights.path);
    chosen = byte_tokenizer();
  }
  source.encoding.tokenizer = chosen.identity();

  job.phase("reading " + chosen.origin);
  Tokenizer tokenizer = parse_tokenizer(chosen.files[kTokenizerName], chosen.origin);
  if (chosen.files.contains(kTokenizerConfigName) && !saved.is_legacy) {
    apply_tokenizer_config(tokenizer, chosen.files[kTokenizerConfigName],
                           std::filesystem::path(chosen.origin).replace_filename(kTokenizerConfigName));
  }
  if (!own.files.empty() && own.identity() != chosen.identity())
    refuse_contradiction(tokenizer, own, given, weights.path);
  if (own.files.empty() && is_ours && saved.text.tokenizer != chosen.identity())
    job.note(fmt::format("warning: {} was trained with another tokenizer", weights.path));
  if (source.vocabulary == 0 || outline.may_grow)
    source.vocabulary = std::max(source.vocabulary, tokenizer.spellings.size());
  source.tokenizer = std::make_shared<Tokenizer>(std::move(tokenizer));
  resolve_special_tokens(source, chosen.files, is_ours || saved.is_legacy);
  return {source, std::move(chosen.files)};
}

}  // namespace lockstep
