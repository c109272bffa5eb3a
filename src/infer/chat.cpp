#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "data/chat/chat_format.hpp"
#include "engine/agreement.hpp"
#include "engine/option_checks.hpp"
#include "infer/continuation.hpp"
#include "infer/decoder.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

/// A conversation under way. Its KV cache lasts from turn to turn.
class Chat {
 public:
  Chat(Job& job, const LanguageModel& model, const ChatOptions& options)
      : job_(job),
        model_(model),
        options_(options),
        format_(model.text()),
        encoder_(*model.text().tokenizer),
        decoder_(model) {
    if (!options.system.empty()) conversation_.add("system", options.system);
  }

  const Json& answers() const { return answers_; }
  std::uint64_t tokens() const { return tokens_; }

  /// Returns whether the reader wants more.
  bool answer(std::string message) {
    conversation_.place = fmt::format("message {}", answers_.size() + 1);
    if (valid_utf8_bytes(message) < message.size()) refuse("{} is not UTF-8", conversation_.place);
    conversation_.add("user", std::move(message));
    Continuation reply(prompt_that_fits(), model_.text(), options_.sampling,
                       random_key(options_.sampling.seed, RandomUse::generation).fork(answers_.size()), &format_);
    bool is_wanted = true;
    while (is_wanted && !reply.has_ended())
      is_wanted = show(reply.advance(decoder_.logits_after(std::array{Decoder::Request{reply.ids(), &cache_}})));
    is_wanted = is_wanted && show("\n");
    if (reply.was_cut()) job_.note(fmt::format("warning: the answer was cut off at --tokens {}", reply.tokens()));
    conversation_.add("assistant", reply.text());
    answers_.push_back(reply.text());
    tokens_ += reply.tokens();
    return is_wanted;
  }

 private:
  bool show(std::string_view text) const { return !options_.on_text || options_.on_text(text); }

  // Whole turns are dropped, oldest first, so that the system message and the template's shape stay.
  std::vector<TokenId> prompt_that_fits() {
    const std::size_t positions = model_.positions();
    const std::size_t limit = positions - std::min(options_.sampling.tokens, positions / 4);
    const std::ptrdiff_t first = options_.system.empty() ? 0 : 1;
    Json& messages = conversation_.messages;
    std::vector<TokenId> ids = format_.encode_prompt(conversation_, encoder_);
    const bool forgets = ids.size() > (std::ssize(messages) > first + 1 ? limit : positions);
    if (forgets && !std::exchange(has_overflowed_, true))
      job_.note(fmt::format("warning: the chat has outgrown the model's {}, so its start is forgotten",
                            format_count(positions, "position")));
    while (ids.size() > limit && std::ssize(messages) > first + 1) {
      messages.erase(messages.begin() + first, messages.begin() + first + 2);
      ids = format_.encode_prompt(conversation_, encoder_);
    }
    return ids;
  }

  Job& job_;
  const LanguageModel& model_;
  const ChatOptions& options_;
  ChatFormat format_;
  Encoder encoder_;
  Decoder decoder_;
  SequenceCache cache_;
  Conversation conversation_;
  Json answers_ = Json::array();
  std::uint64_t tokens_ = 0;
  bool has_overflowed_ = false;
};

}  // namespace

Result chat(Job& job, const ChatOptions& options) {
  check_options(options.sampling);
  if (valid_utf8_bytes(options.system) < options.system.size()) refuse("--system is not UTF-8");
  agree_on(job, options);
  const ProblemOptions problem{.data = "",
                               .model = options.model,
                               .read{.tokenizer = options.tokenizer, .chat_template = options.chat_template}};
  const LanguageModel model(job, options.weights, options.base, problem, options.compute);
  if (model.text().chat_template.text.empty())
    refuse("{} has no chat template; give one with --chat-template, or use lockstep generate", options.weights);
  std::optional<Chat> own;
  if (job.rank() == 0) own.emplace(job, model, options);
  while (own && options.next_message) {
    job.phase("waiting for a message");
    std::optional<std::string> message = options.next_message();
    if (!message || !own->answer(std::move(*message))) break;
  }
  return {.ranks = job.size(),
          .extra_fields{{"answers", job.broadcast_text(own ? json_line(own->answers()) : "", 0, "chatting")}},
          .tokens = broadcast_value(job, own ? own->tokens() : 0, 0, "chatting")};
}

}  // namespace lockstep
