#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "data/text/encoder.hpp"
#include "engine/agreement.hpp"
#include "engine/option_checks.hpp"
#include "infer/continuation.hpp"
#include "infer/decoder.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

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

Continuation continue_prompt(Job& job, const LanguageModel& model, const GenerateOptions& options,
                             const SamplingOptions& sampling) {
  Continuation continuation(encode_prompt(options.prompt, model.text()), model.text(), sampling,
                            random_key(sampling.seed, RandomUse::generation));
  if (continuation.ids().size() > model.positions())
    job.note(
        fmt::format("warning: the model sees only the prompt's last {}", format_count(model.positions(), "token")));
  Decoder decoder(model);
  SequenceCache cache;
  const auto show = [&](const std::string& text) { return !options.on_text || options.on_text(text); };
  for (bool is_wanted = show(options.prompt); is_wanted && !continuation.has_ended();)
    is_wanted =
        show(continuation.advance(decoder.logits_after(std::array{Decoder::Request{continuation.ids(), &cache}})));
  return continuation;
}

}  // namespace

Result generate(Job& job, const GenerateOptions& options) {
  const SamplingOptions sampling{options.tokens, options.temperature, options.top_k, options.top_p, options.seed};
  check_options(sampling);
  if (valid_utf8_bytes(options.prompt) < options.prompt.size()) refuse("--prompt is not UTF-8");
  agree_on(job, options);
  const ProblemOptions problem{.data = "", .model = options.model, .read{.tokenizer = options.tokenizer}};
  const LanguageModel model(job, options.weights, options.base, problem, options.compute);
  const std::optional<Continuation> own =
      job.rank() == 0 ? std::optional(continue_prompt(job, model, options, sampling)) : std::nullopt;
  const std::string text = job.broadcast_text(own ? options.prompt + own->text() : "", 0, "generating");
  return {.ranks = job.size(),
          .extra_fields{{"text", json_line(text)}},
          .tokens = broadcast_value(job, own ? own->tokens() : 0, 0, "generating")};
}

}  // namespace lockstep
