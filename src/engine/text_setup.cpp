#include "engine/text_setup.hpp"

#include <filesystem>
#include <set>

#include "checkpoint/run_files.hpp"
#include "checkpoint/tokenizer_folder.hpp"
#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/input_file.hpp"
#include "data/text/token_files.hpp"
#include "engine/chat_setup.hpp"
#include "engine/problem.hpp"
#include "jinja/limits.hpp"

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
void refuse_contradiction(const Tokenizer& given, const Tokenizer& trained, const ChosenTokenizer& own,
                          const std::string& option, const std::string& weights) {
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

Tokenizer parse_chosen(Job& job, const ChosenTokenizer& chosen, bool is_legacy) {
  job.phase("reading " + chosen.origin);
  Tokenizer tokenizer = parse_tokenizer(chosen.files.at(kTokenizerName), chosen.origin);
  if (chosen.files.contains(kTokenizerConfigName) && !is_legacy) {
    apply_tokenizer_config(tokenizer, chosen.files.at(kTokenizerConfigName),
                           std::filesystem::path(chosen.origin).replace_filename(kTokenizerConfigName));
  }
  return tokenizer;
}

// Many models have theirs in a tokenizer_config.json.
std::string read_template(const std::string& file, Monitor& monitor) {
  std::string text = read_text_file(file, 8 * jinja::kMaxSourceBytes, monitor);
  return file.ends_with(".json") ? chat_template_in({{kTokenizerConfigName, text}}, "").text : text;
}

// The result is saved with the model, so even the tokenizer of bytes is from now on known by its file.
void add_template_and_tokens(Job& job, ChosenTokenizer& chosen, const ReadOptions& options, bool is_legacy) {
  if (options.chat_template.empty() && options.special_tokens.empty()) return;
  if (chosen.origin == kBytes) chosen.origin = "the tokenizer of bytes";
  if (!options.chat_template.empty()) {
    const std::string text = job.broadcast_text(job.rank() == 0 ? read_template(options.chat_template, job) : "", 0,
                                                "sending the chat template");
    if (trim(text).empty()) refuse("--chat-template {} has no template", options.chat_template);
    replace_chat_template(chosen.files, text);
  }
  if (options.special_tokens.empty()) return;
  for (const std::string& token : options.special_tokens) {
    if (token.empty() || valid_utf8_bytes(token) < token.size())
      refuse("--special-tokens has a token that is empty, or is not UTF-8");
  }
  std::string& file = chosen.files.at(kTokenizerName);
  file = with_special_tokens(file, parse_chosen(job, chosen, is_legacy), options.special_tokens);
}

std::vector<TokenId> find_new_tokens(const TextSource& source, const Tokenizer* trained, const ModelOutline& outline,
                                     std::span<const std::string> named, bool has_new_template) {
  const Tokenizer& tokenizer = *source.tokenizer;
  const std::size_t rows = outline.saved == nullptr ? tokenizer.spellings.size() : outline.saved->task.outputs;
  std::set<TokenId> ids;
  for (std::size_t id = 0; id < tokenizer.spellings.size(); ++id) {
    const bool is_other =
        trained != nullptr && (id >= trained->spellings.size() || trained->spellings[id] != tokenizer.spellings[id]);
    if (id >= rows || is_other) ids.insert(static_cast<TokenId>(id));
  }
  // A base model often has the tokens of its family's template, and has never seen them.
  if (has_new_template) std::ranges::copy(added_tokens_in_template(source), std::inserter(ids, ids.end()));
  for (const std::string& text : named) ids.insert(tokenizer.added_id(text).value());
  return {ids.begin(), ids.end()};
}

}  // namespace

TextSetup set_up_text(Job& job, const ProblemOptions& options, const ModelOutline& outline, const ModelPlace& weights) {
  const Encoding none;
  const Encoding& saved = outline.saved == nullptr ? none : outline.saved->encoding;
  const bool is_ours = !saved.text.tokenizer.empty();
  TextSource source{saved.text, outline.spec->outputs().value_or(outline.outputs.value_or(0))};
  source.encoding.context = resolve_context(options, outline, saved.text);
  source.conversation_context = options.read.context.value_or(outline.spec->transformer.value().count("positions"));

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
  add_template_and_tokens(job, chosen, options.read, saved.is_legacy);
  source.encoding.tokenizer = chosen.identity();

  Tokenizer tokenizer = parse_chosen(job, chosen, saved.is_legacy);
  std::optional<Tokenizer> trained;
  if (!own.files.empty() && own.identity() != chosen.identity()) {
    trained = parse_chosen(job, own, saved.is_legacy);
    refuse_contradiction(tokenizer, *trained, own, given, weights.path);
  }
  if (own.files.empty() && is_ours && saved.text.tokenizer != chosen.identity())
    job.note(fmt::format("warning: {} was trained with another tokenizer", weights.path));
  if (source.vocabulary == 0 || outline.may_grow)
    source.vocabulary = std::max(source.vocabulary, tokenizer.spellings.size());
  source.tokenizer = std::make_shared<Tokenizer>(std::move(tokenizer));
  resolve_special_tokens(source, chosen.files, is_ours || saved.is_legacy);

  const bool had_template = !chat_template_in(own.files, "").text.empty();
  set_up_chat(job, source, {chosen.files, chosen.origin, options.read.chat_template, outline.is_resumed});
  std::vector<TokenId> new_tokens;
  if (!given.empty() || !options.read.chat_template.empty() || !options.read.special_tokens.empty()) {
    new_tokens =
        find_new_tokens(source, trained ? &*trained : nullptr, outline, options.read.special_tokens, !had_template);
  }
  return {source, std::move(chosen.files), std::move(new_tokens)};
}

}  // namespace lockstep
