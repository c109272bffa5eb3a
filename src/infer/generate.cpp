#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "engine/agreement.hpp"
#include "engine/model.hpp"
#include "engine/option_checks.hpp"
#include "engine/saved_weights.hpp"
#include "lockstep/train.hpp"
#include "nn/workspace.hpp"

namespace lockstep {
namespace {

/// Gives the logits that follow a text, and keeps what it has seen in a KV cache.
class Continuation {
 public:
  /// The model's samples are single tokens. It sees at most `positions` of them.
  Continuation(const Model& model, std::size_t positions)
      : model_(model),
        engine_(model.engine()),
        positions_(positions),
        workspace_(model.network(), evaluation_instructions(model.network()), engine_.backend(), kTokensAtOnce,
                   engine_.backend_memory()),
        ids_(engine_.backend().allocate(kTokensAtOnce * sizeof(TokenId))) {
    engine_.memory().reserve(
        static_cast<double>(positions) * static_cast<double>(model.network().cache_floats() * sizeof(float)),
        "the KV cache");
    cache_ = engine_.backend().allocate(positions * model.network().cache_floats() * sizeof(float));
  }

  /// `text` has grown since the last call.
  std::vector<float> logits_after(std::span<const TokenId> text) {
    // Each key depends on all before it, so a full cache starts again. Keeping half makes that rare.
    if (text.size() - seen_.begin > positions_)
      seen_.begin = seen_.end = text.size() - (seen_.empty() ? positions_ : ceil_div(positions_, 2));
    ConstMatrix logits;
    while (seen_.end < text.size())
      logits = see(text.subspan(seen_.end, std::min(kTokensAtOnce, text.size() - seen_.end)));
    return engine_.read(logits.part({logits.rows - 1, logits.rows}).values());
  }

 private:
  static constexpr std::size_t kTokensAtOnce = 64;

  ConstMatrix see(std::span<const TokenId> tokens) {
    engine_.backend().upload(
        std::as_writable_bytes(ids_.as<TokenId>().first(tokens.size())),
        [&](std::span<std::byte> bytes) { std::ranges::copy(std::as_bytes(tokens), bytes.begin()); });
    const Pass pass{.backend = engine_.backend(),
                    .parameters = model_.parameters(),
                    .cache{cache_.floats().data(), positions_, seen_.size()}};
    seen_.end += tokens.size();
    PassListener nobody;
    return workspace_.forward(pass, {tokens.size(), {{.ids = ids_.as<TokenId>().data()}}}, nullptr, nobody);
  }

  const Model& model_;
  Engine& engine_;
  std::size_t positions_;
  Workspace workspace_;
  Buffer ids_;
  Buffer cache_;
  Range seen_;  ///< The tokens of the text that the cache holds.
};

/// `uniform` is from 0 to below 1.
TokenId choose_token(std::span<const float> logits, const GenerateOptions& options, double uniform) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    throw_error(FailureKind::non_finite, "the model's logits hold NaN or infinity");
  const auto likeliest = std::ranges::max_element(logits);
  if (options.temperature == 0) return static_cast<TokenId>(likeliest - logits.begin());
  std::vector<TokenId> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (const std::size_t kept = options.top_k.value_or(ids.size()); kept < ids.size()) {
    std::ranges::partial_sort(ids, ids.begin() + static_cast<std::ptrdiff_t>(kept), {},
                              [&](TokenId id) { return std::pair(-logits[id], id); });
    ids.resize(kept);
  }
  std::vector<double> totals;
  for (double total = 0; const TokenId id : ids)
    totals.push_back(total += std::exp((logits[id] - *likeliest) / options.temperature));
  return ids[std::ranges::upper_bound(totals, uniform * totals.back()) - totals.begin()];
}

/// Takes the whole characters from the start of `bytes`. What can begin none becomes U+FFFD.
std::string take_characters(std::string& bytes, bool is_last) {
  const auto is_continuation = [](char byte) { return (byte & 0xc0) == 0x80; };
  std::string text;
  while (!bytes.empty()) {
    const std::size_t valid = valid_utf8_bytes(bytes);
    text += bytes.substr(0, valid);
    bytes.erase(0, valid);
    if (bytes.empty()) break;
    const auto promised = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(bytes.front())));
    const std::size_t length = promised < 2 || promised > 4
                                   ? 1
                                   : std::find_if_not(bytes.begin() + 1, bytes.end(), is_continuation) - bytes.begin();
    if (!is_last && length == bytes.size() && length < promised && promised <= 4) break;
    text += "\uFFFD";
    bytes.erase(0, std::min(length, promised));
  }
  return text;
}

std::vector<TokenId> encode_prompt(const std::string& prompt, const TextSource& source) {
  const Tokenizer& tokenizer = *source.tokenizer;
  std::vector<TokenId> ids = tokenizer.prompt_start;
  std::ranges::copy(Encoder(tokenizer).encode(prompt), std::back_inserter(ids));
  if (ids.empty() && source.encoding.end_of_text.empty())
    refuse("--prompt is missing, and the model has no end-of-text token to start from");
  if (ids.empty()) ids.push_back(source.encoding.start_of_text.value_or(source.encoding.end_of_text.front()));
  for (const std::size_t id : ids) {
    if (id >= source.vocabulary)
      refuse("--prompt has '{}', which is token {}, and the model has only {}", tokenizer.spellings[id], id,
             format_count(source.vocabulary));
  }
  return ids;
}

struct Generated {
  std::string text;
  std::uint64_t tokens = 0;
};

Generated continue_prompt(const Model& model, const TextSource& source, std::size_t positions,
                   const GenerateOptions& options) {
  const std::vector<std::string>& spellings = source.tokenizer->spellings;
  std::vector<TokenId> ids = encode_prompt(options.prompt, source);
  if (ids.size() > positions)
    model.engine().job().note(
        fmt::format("warning: the model sees only the prompt's last {}", format_count(positions, "token")));
  Continuation continuation(model, std::min(positions, ids.size() + std::min(options.tokens, positions)));
  Generated generated;
  const auto show = [&](const std::string& text) {
    generated.text += text;
    return !options.on_text || options.on_text(text);
  };
  std::string unshown;
  for (bool is_wanted = show(options.prompt); is_wanted && generated.tokens < options.tokens; ++generated.tokens) {
    model.engine().computing("generating");
    const std::vector<float> logits = continuation.logits_after(ids);
    // A vocabulary may be padded beyond the tokenizer's.
    ids.push_back(choose_token(std::span(logits).first(std::min(logits.size(), spellings.size())), options,
                               random_key(options.seed, RandomUse::generation).uniform(generated.tokens)));
    if (std::ranges::count(source.encoding.end_of_text, ids.back()) > 0) break;
    is_wanted = show(take_characters(unshown += spellings[ids.back()], false));
  }
  show(take_characters(unshown, true));
  return generated;
}

}  // namespace

Result generate(Job& job, const GenerateOptions& options) {
  check_options(options);
  agree_on(job, options);
  const ProblemOptions problem{.data = "", .model = options.model, .read{.tokenizer = options.tokenizer}};
  std::optional<SavedWeights> saved(std::in_place, job, options.weights, options.base);
  const ModelOutline outline = saved->outline(problem);
  if (!outline.text)
    refuse("{} holds no language model, or does not say which; give the model's folder, or --model", options.weights);
  const TextSource& source = outline.text->source;
  Engine engine(job, compute_for(problem, outline, options.compute));
  const ModelSpec spec = outline.spec->with_outputs(source.vocabulary);
  BuildOptions build = options_for_inference(saved->stored_types());
  build.generates = true;
  Model model(engine, {spec.text(), 1, {Loss::ce, source.vocabulary}, {}, {.text = source.encoding}, outline.adapter()},
              problem.extensions, build);
  saved->give_to(model);
  saved.reset();

  const Generated own =
      job.rank() == 0 ? continue_prompt(model, source, spec.transformer.value().count("positions"), options) : Generated();
  const std::string text = job.broadcast_text(own.text, 0, "generating");
  return {.ranks = job.size(),
          .extra_fields{{"text", json_line(text)}},
          .tokens = broadcast_value(job, own.tokens, 0, "generating")};
}

}  // namespace lockstep
